"""Random responses for the regression models.

Each simulator takes a generator and a linear predictor, and returns the response's columns.
"""

import numpy as np
import pandas as pd
from scipy import special

from fissure import model_tree, models
from fissure.data.formula import parse_formula
from fissure.models.catalog import resolve_model
from fissure.models.inputs import prepare


def _binomial_counts(rng, eta):
    trials = rng.integers(1, 9, len(eta))
    successes = rng.binomial(trials, special.expit(eta))
    return {"successes": successes, "failures": trials - successes}


def _overdispersed_counts(rng, eta):
    return {"y": rng.poisson(np.exp(1 + eta) * rng.gamma(2.0, 0.5, len(eta)))}


def _classes(rng, eta):
    logits = np.outer(eta, [0.0, 1.0, -0.7]) + rng.gumbel(size=(len(eta), 3))
    return {"y": np.array(["a", "b", "c"])[logits.argmax(axis=1)]}


def _ordered_classes(rng, eta):
    return {"y": np.searchsorted([-1.2, 0.0, 1.5], eta + rng.logistic(size=len(eta)))}


def _with_zeros(spread):
    def simulate(rng, eta):
        means = np.exp(1.2 + eta) * (rng.gamma(1 / spread, spread, len(eta)) if spread else 1)
        return {"y": rng.poisson(means) * (rng.random(len(eta)) < special.expit(0.6 + eta))}

    return simulate


def _proportions(rng, eta):
    means = special.expit(eta)
    return {"y": rng.beta(12 * means, 12 * (1 - means)).clip(1e-9, 1 - 1e-9)}


def _censored(errors, scale):
    def simulate(rng, eta):
        times = np.exp(eta + scale * errors(rng, len(eta)))
        ends = rng.exponential(3.0, len(eta))
        return {"time": np.minimum(times, ends), "event": (times <= ends).astype(int)}

    return simulate


def _extreme(rng, size):
    return np.log(rng.exponential(size=size))


def _binary(probability):
    return lambda rng, eta: {"y": (rng.random(len(eta)) < probability(eta)).astype(int)}


def _positive_mean(eta):
    """Return a predictor for the links under which it must stay above zero."""
    return np.maximum(2 + eta / 2, 0.2)


# By name: the `model=` option or the arguments of a GLM, and the simulator.
MODELS = {
    "linear": ("linear", lambda rng, eta: {"y": rng.normal(eta)}),
    "gaussian": (("gaussian",), lambda rng, eta: {"y": rng.normal(eta)}),
    "gaussian_log": (("gaussian", "log"), lambda rng, eta: {"y": rng.normal(np.exp(2 + eta / 3))}),
    "logistic": ("logistic", _binary(special.expit)),
    "probit": (("binomial", "probit"), _binary(special.ndtr)),
    "cloglog": (("binomial", "cloglog"), _binary(lambda eta: -np.expm1(-np.exp(eta - 0.5)))),
    "binomial_counts": ("logistic", _binomial_counts),
    "quasibinomial": (("quasibinomial",), _binomial_counts),
    "poisson": ("poisson", lambda rng, eta: {"y": rng.poisson(np.exp(0.5 + eta))}),
    "quasipoisson": (("quasipoisson",), _overdispersed_counts),
    "gamma": (("gamma",), lambda rng, eta: {"y": rng.gamma(4, 0.25 / _positive_mean(eta))}),
    "gamma_log": ("gamma", lambda rng, eta: {"y": rng.gamma(3, np.exp(eta) / 3)}),
    "inverse_gaussian": (
        ("inverse_gaussian",),
        lambda rng, eta: {"y": rng.wald(_positive_mean(eta) ** -0.5, 8)},
    ),
    "negative_binomial": ("negative_binomial", _overdispersed_counts),
    "multinomial": ("multinomial", _classes),
    "ordinal": ("ordinal", _ordered_classes),
    "zero_inflated_poisson": ("zero_inflated_poisson", _with_zeros(0)),
    "zero_inflated_negative_binomial": ("zero_inflated_negative_binomial", _with_zeros(0.3)),
    "hurdle_poisson": ("hurdle_poisson", _with_zeros(0)),
    "hurdle_negative_binomial": ("hurdle_negative_binomial", _with_zeros(0.3)),
    "beta": ("beta", _proportions),
    "weibull": ("weibull", _censored(_extreme, 0.7)),
    "exponential": ("exponential", _censored(_extreme, 1.0)),
    "lognormal": ("lognormal", _censored(lambda rng, size: rng.normal(size=size), 0.8)),
    "loglogistic": ("loglogistic", _censored(lambda rng, size: rng.logistic(size=size), 0.5)),
    "cox": ("cox", _censored(_extreme, 0.7)),
}


def model_of(name):
    """Return what `model=` takes for one of `MODELS`."""
    option = MODELS[name][0]
    return option if isinstance(option, str) else models.GLM(*option)


def responses(name, rng, eta):
    """Return the response's columns as a table, given a linear predictor near zero."""
    return pd.DataFrame(MODELS[name][1](rng, eta))


def left_side(frame):
    """Return the left side of a formula for a table that holds some `responses`."""
    if "time" in frame:
        return "Surv(time, event)"
    return "cbind(successes, failures)" if "successes" in frame else "y"


def table(name, rng, shift, n_regressors=2):
    """Return responses and regressors x1, x2, ...; `shift` moves each row's intercept and slope."""
    X = rng.normal(size=(len(shift), n_regressors))
    eta = X @ (0.4 * (-1.0) ** np.arange(n_regressors)) + shift * (0.5 + X[:, :1].sum(axis=1))
    return responses(name, rng, eta).assign(**{f"x{j + 1}": x for j, x in enumerate(X.T)})


def bind(model, frame, right=None, **options):
    """Return a bound model and its data. By default every column x1, x2, ... is a regressor."""
    right = right or " + ".join(["1", *frame.filter(regex=r"^x\d+$")])
    formula = parse_formula(f"{left_side(frame)} ~ {right}", frame.columns, max_parts=2)
    if len(formula.parts) == 2:
        options["precision_terms"] = formula.terms(1)
    model = resolve_model(model_of(model) if isinstance(model, str) else model)
    prepared = prepare(model, formula.response, formula.terms(), frame, {}, **options)
    return prepared.specification.model, prepared.data


def two_leaves(name, right="x1 + x2"):
    """Grow one split on simulated rows. Return the tree, and each leaf with its rows."""
    rng = np.random.default_rng(4)
    z = rng.random(900)
    frame = table(name, rng, np.where(z > 0.4, 0.8, -0.4)).assign(z=z)
    tree = model_tree(f"{left_side(frame)} ~ {right} | z", frame, model=model_of(name), max_depth=1)
    assert len(tree.leaves) == 2
    return tree, [(leaf, frame[tree.apply(frame) == leaf.id]) for leaf in tree.leaves]
