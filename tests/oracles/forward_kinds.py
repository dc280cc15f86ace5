"""Textbook forward searches for multivariate data, GLMs and nonlinear models: refit every step."""

import numpy as np
from scipy import optimize, special


def smallest(values, size):
    """Return a mask of the `size` smallest values, with ties going to the lower row."""
    mask = np.zeros(len(values), dtype=bool)
    mask[np.argsort(values, kind="stable")[:size]] = True
    return mask


def mask_of(rows, n_rows):
    return np.isin(np.arange(n_rows), rows)


def mahalanobis(Y, inside):
    centred = Y - Y[inside].mean(axis=0)
    precision = np.linalg.inv(np.atleast_2d(np.cov(Y[inside].T)))
    return np.sqrt(np.einsum("ij,jk,ik->i", centred, precision, centred))


def multivariate_search(Y, start):
    """Yield the subset and all the distances at each step."""
    inside = mask_of(start, len(Y))
    for size in range(len(start), len(Y) + 1):
        distances = mahalanobis(Y, inside)
        yield inside, distances
        inside = smallest(distances, size + 1)


MEANS = {
    "log": (np.exp, np.exp),
    "identity": (lambda eta: eta, np.ones_like),
    "sqrt": (np.square, lambda eta: 2 * eta),
    "inverse": (lambda eta: 1 / eta, lambda eta: -1 / eta**2),
    "logit": (special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtr, lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), lambda eta: np.exp(eta - np.exp(eta))),
}
VARIANCES = {
    "binomial": lambda mu: mu * (1 - mu),
    "poisson": lambda mu: mu,
    "gamma": lambda mu: mu**2,
    "inverse_gaussian": lambda mu: mu**3,
}
DEVIANCES = {
    "binomial": lambda y, mu: 2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)),
    "poisson": lambda y, mu: 2 * special.kl_div(y, mu),
    "gamma": lambda y, mu: 2 * ((y - mu) / mu - np.log(y / mu)),
    "inverse_gaussian": lambda y, mu: (y - mu) ** 2 / (y * mu**2),
}


class Glm:
    """A generalized linear model, fitted to subsets by IRLS."""

    def __init__(self, family, link, X, y, totals=1.0, offset=0.0):
        self.family, self.X, self.y = family, X, y
        self.mean, self.slope = MEANS[link]
        self.totals, self.offset = totals + np.zeros(len(y)), offset + np.zeros(len(y))

    def working(self, inside, beta):
        """Return η, the weights and the working residuals of a subset."""
        eta = self.X[inside] @ beta + self.offset[inside]
        mu, slope = self.mean(eta), self.slope(eta)
        weights = self.totals[inside] * slope**2 / VARIANCES[self.family](mu)
        return eta, weights, (self.y[inside] - mu) / slope

    def fit(self, inside, beta):
        X = self.X[inside]
        for _ in range(200):
            _, weights, residuals = self.working(inside, beta)
            step = np.linalg.solve(X.T * weights @ X, X.T @ (weights * residuals))
            beta = beta + step
            if np.abs(step).max() < 1e-12 * (1 + np.abs(beta).max()):
                return beta
        raise ArithmeticError("IRLS did not converge")

    def deviances(self, beta):
        return self.totals * DEVIANCES[self.family](self.y, self.mean(self.X @ beta + self.offset))

    def monitored(self, inside, beta):
        """Return the deviance, Pearson dispersion, t statistics and goodness-of-link test."""
        X = self.X[inside]
        eta, weights, residuals = self.working(inside, beta)
        pearson = weights @ residuals**2 / (len(X) - len(beta))
        dispersion = 1.0 if self.family in ("binomial", "poisson") else pearson
        t = beta / np.sqrt(dispersion * np.diag(np.linalg.inv(X.T * weights @ X)))
        wider = np.column_stack([X, eta**2])
        inverse = np.linalg.inv(wider.T * weights @ wider)
        added = (inverse @ wider.T @ (weights * residuals))[-1]
        link_test = added / np.sqrt(dispersion * inverse[-1, -1])
        return self.deviances(beta)[inside].sum(), pearson, t, link_test

    def search(self, start, beta, balanced=False):
        """Yield the subset and its coefficients at each step."""
        inside = mask_of(start, len(self.y))
        for size in range(len(start), len(self.y) + 1):
            beta = self.fit(inside, beta)
            yield inside, beta
            deviances = self.deviances(beta)
            if balanced:
                n_ones = min(max(round((size + 1) * self.y.sum() / len(self.y)), 1), size)
                ones = smallest(np.where(self.y == 1, deviances, np.inf), n_ones)
                inside = ones | smallest(np.where(self.y, np.inf, deviances), size + 1 - n_ones)
            else:
                inside = smallest(deviances, size + 1)


def nonlinear_search(mean, X, y, start, beta):
    """Yield the subset and its least-squares coefficients at each step."""

    def residuals(beta, rows):
        return y[rows] - mean(X[rows], beta)

    inside = mask_of(start, len(y))
    for size in range(len(start), len(y) + 1):
        tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
        beta = optimize.least_squares(residuals, beta, "3-point", args=[inside], **tight).x
        yield inside, beta
        inside = smallest(np.abs(y - mean(X, beta)), size + 1)


def is_separated(X, y):
    """Whether some direction puts no binary row on the wrong side, and some on the right one."""
    margins = X * (2 * y - 1)[:, np.newaxis]
    best = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(y)), bounds=(-1, 1))
    return -best.fun > 1e-7
