"""A forest's cut, routing and local solution, done the slow and obvious way."""

import numpy as np


def best_cut(codes, scores, least):
    """Return the rows left of the cut with the largest |S|²/(n_left·n_right). 255 is missing."""
    missing, candidates = codes == 255, []
    for cut in np.unique(codes[~missing]):
        for left in (codes <= cut, (codes <= cut) | missing):
            if min(left.sum(), (~left).sum()) >= least:
                gain = np.square(scores[left].sum(axis=0)).sum() / left.sum() / (~left).sum()
                candidates.append((gain, left))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def whitened_scores(Z, y, weights):
    """Return the scores of weighted least squares, in orthogonal regressors, with variance 1."""
    root = np.sqrt(weights)[:, None]
    Q = np.linalg.qr(Z * root)[0] / root
    scores = Q * (weights * (y - Q @ (Q.T @ (weights * y))))[:, None]
    return scores / np.sqrt(np.square(scores).mean(axis=0))


def leaf_of(row, root, splits, sets):
    node = root
    while node >= 0:
        variable, rule, left, right = splits[node].tolist()
        code = int(row[variable])
        if rule < 0:
            goes_right = np.unpackbits(sets[~rule], bitorder="little")[code]
        else:
            goes_right = rule // 256 == 0 if code == 255 else code > rule % 256 - rule // 256
        node = right if goes_right else left
    return ~node


def solution(leaves):
    """Return (μ, τ) from each tree's leaf, and the variance of τ by little bags, not debiased."""
    A, b = leaves[:, [0, 1, 1, 2]].reshape(-1, 2, 2), leaves[:, 3:]
    theta = np.linalg.solve(A.mean(axis=0), b.mean(axis=0))
    psi = ((b - A @ theta) @ np.linalg.inv(A.mean(axis=0)))[:, 1].reshape(-1, 2)
    return theta, np.square(psi.mean(axis=1)).mean(), psi.var(axis=1).mean()
