"""Are these the training rows, and if not, how far has the population moved?"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from fissure.assess.outcomes import (
    outcomes,
    response_values,
    row_weights,
    sample_of,
    weight_columns,
    with_priors,
)
from fissure.data.encoding import MISSING, UNSEEN, encode
from fissure.data.jobs import Job
from fissure.data.sample import Sample, read_weights
from fissure.data.table import require_columns
from fissure.data.types import Variable
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.tree.privacy import unused_variables
from fissure.tree.records import Marginal, Node, Training, TreeRecord, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_node, split_variables

_BINS = 10
_FEWEST_LABELS = 30  # fewer rows might agree by chance
_ROWS_FOR_CUTS = 100_000

_Tally: TypeAlias = dict[int | str, Floats]
_ROWS = 0  # the key, no node's id, of the rows, those with a weight, and the squared weights


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class DriftRecord:
    """The population stability index (PSI) of some rows against a tree's training rows."""

    tree: TreeRecord
    sample: Sample
    n: float
    design_effect: float  # Kish's, of any sampling weights
    psi: float  # over the leaves
    leaves: pd.DataFrame  # node, n, expected, observed, psi
    variables: pd.DataFrame  # variable, psi, leaf_psi, missing, unseen


def fingerprint(tree: TreeRecord, frame: pd.DataFrame) -> str:
    """Return a sum of hashes of the rows, as the tree reads them, which ignores their order.

    Numbers are hashed in single precision, so that a trip through a text file changes nothing.
    """
    seen = outcomes(tree, frame)
    columns = [encode(v, seen.rows[v.name]) for v in split_variables(tree)]
    columns += _responses(tree, seen.rows)
    if len(tree.nodes) == 1:  # two samples may well have the same class counts
        numbers = (v for v in tree.variables if v.kind == "numeric" and v.name in frame.columns)
        columns += [encode(variable, seen.rows[variable.name]) for variable in numbers]
    return f"{int(_row_hashes(columns).sum()):016x}"


def _row_hashes(columns: list[Any]) -> Array:
    with np.errstate(over="ignore"):
        table = np.nan_to_num(np.column_stack(columns).astype(np.float32) + 0, nan=np.inf)
    return pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy()


def _responses(tree: TreeRecord, rows: pd.DataFrame) -> list[Any]:
    if (values := response_values(tree, rows)) is not None:
        return [values]
    return [
        pd.to_numeric(rows[name], errors="coerce").astype(float) for name in tree.response.columns
    ]


def repeated_rows(tree: TreeRecord, training: Training | None, frame: pd.DataFrame) -> Bools:
    """Mark the training rows in a table that holds some of them, or others too.

    They are known by their labels, if all rows with the same label agree, or else by their values.
    A new row equals some training row about as often as a training row equals another (Good, 1953).
    """
    none = np.zeros(len(frame), dtype=bool)
    if training is None:
        return none
    variables = [variable for variable in tree.variables if variable.name in frame.columns]

    def hashes(rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        inputs = [np.zeros(len(rows)), *(encode(v, rows[v.name]) for v in variables)]
        whole = inputs + _responses(tree, rows)
        return pd.Series(_row_hashes(inputs)), pd.Series(_row_hashes(whole))

    (own_inputs, own), (new_inputs, new) = hashes(training.frame), hashes(frame)
    if training.frame.index.is_unique and own.nunique() > 1:
        places = training.frame.index.get_indexer(frame.index)
        agrees = (own.to_numpy()[places] == new.to_numpy())[places >= 0]
        if len(agrees) >= _FEWEST_LABELS and agrees.all():
            return places >= 0
    by_chance = (own_inputs.duplicated(keep=False).sum() + 1) / len(own)

    def is_beyond_chance(marked: pd.Series) -> bool:
        return bool(special.bdtrc(marked.sum() - 1, len(new), 3 * by_chance) < 1e-4)

    # The same cases with fresh responses are other rows, though many of those responses agree.
    equal, known = new.isin(own), new_inputs.isin(own_inputs)
    if by_chance < 0.05 and is_beyond_chance(equal) and not is_beyond_chance(known & ~equal):
        return equal.to_numpy()
    return none


def are_training_rows(tree: TreeRecord, training: Training | None, frame: pd.DataFrame) -> bool:
    """Tell by the fingerprint. A tree that has none, as a streamed one, is known by its sizes."""
    if training is not None and frame is training.frame:
        return True
    if training is not None:
        tables = (training.frame, training.rows)  # these differ if it is honest or robust
        return fingerprint(tree, frame) in (fingerprint(tree, table) for table in tables)
    if tree.fingerprint is not None:
        return fingerprint(tree, frame) == tree.fingerprint
    seen = outcomes(tree, frame)
    if len(seen.rows) != tree.sample.n_used:
        return False
    reaching = rows_by_node(tree, apply_tree(tree, seen.rows, "largest"))
    for node in tree.nodes:
        rows, mean = reaching[node.id], getattr(getattr(node, "outcome", None), "mean", None)
        if not math.isclose(seen.counts[rows].sum(), node.n):
            return False
        if mean is not None and seen.values is not None:
            found = np.average(seen.values[rows], weights=seen.weights[rows])
            if not math.isclose(found, mean, rel_tol=1e-6, abs_tol=1e-12):
                return False
    return True


def with_population(tree: TreeRecord, training: Training | None) -> TreeRecord:
    """Return the tree with what a model file keeps of its training rows.

    A categorical variable that no split uses has no marginal, as the file omits its levels.
    """
    if training is None:
        return tree
    unused = unused_variables(tree)
    kept = tuple(m for m in with_marginals(tree, training).marginals if m.variable not in unused)
    return replace(tree, fingerprint=fingerprint(tree, training.frame), marginals=kept)


def with_marginals(tree: TreeRecord, training: Training | None) -> TreeRecord:
    """Give the tree each variable's distribution, over its levels or about ten bins."""
    if training is None:
        return tree
    rows = training.rows
    weights, found = row_weights(tree, rows)[1], []
    if tree.options.get("priors"):
        weights = with_priors(tree, response_values(tree, rows), weights)
    for variable in tree.variables:
        values = encode(variable, rows[variable.name])
        cuts = _deciles(values) if variable.kind == "numeric" else ()
        sizes = _sizes(variable, cuts, values, weights)
        found.append(Marginal(variable=variable.name, cuts=cuts, sizes=tuple(sizes.tolist())))
    return replace(tree, marginals=tuple(found))


def _deciles(values: Floats) -> tuple[float, ...]:
    """Cut between neighbouring values, so that a model file holds no row's own."""
    present = np.sort(values[~np.isnan(values)][:: len(values) // _ROWS_FOR_CUTS + 1])
    if not len(present):
        return ()
    lows = present[len(present) * np.arange(1, _BINS) // _BINS]
    after = np.searchsorted(present, lows, side="right")
    # A point mass at the top gets a bin of its own too.
    after = np.unique(np.where(after < len(present), after, np.searchsorted(present, lows)))
    after = after[after > 0]
    return tuple((present[after - 1] / 2 + present[after] / 2).tolist())


def _sizes(variable: Variable, cuts: tuple[float, ...], values: Array, weights: Floats) -> Array:
    if variable.kind == "numeric":
        values = np.where(np.isnan(values), MISSING, np.searchsorted(cuts, values))
    return np.bincount(values - UNSEEN, weights, (len(variable.levels) or len(cuts) + 1) - UNSEEN)


def shares_of(sizes: Array) -> Floats:
    """Return some bins' shares. An empty one counts half a case, which keeps logarithms finite."""
    return np.where(sizes > 0, sizes, 0.5) / sizes.sum()


def psi_terms(expected: Array, observed: Array) -> Floats:
    """Return each bin's (p − q) log(p / q), from sizes."""
    p, q = shares_of(observed), shares_of(expected)
    return np.where(expected + observed > 0, (p - q) * np.log(p / q), 0.0)


def tally(tree: TreeRecord, frame: pd.DataFrame) -> _Tally:
    """Return each node's cases and weight by its id, and the weights of each variable's bins."""
    counts, weights = row_weights(tree, frame)
    if (sampling := weight_columns(tree)[1]) in frame.columns:  # on one scale in every part
        weights = np.nan_to_num(read_weights(frame[sampling]))
    stops = apply_tree(tree, frame, "largest")
    by_node = _node_sums(tree, stops, counts), _node_sums(tree, stops, weights)
    sums: _Tally = {node.id: np.array([own[node.id] for own in by_node]) for node in tree.nodes}
    squares = np.sum(weights[counts > 0] ** 2 / counts[counts > 0])
    sums[_ROWS] = np.array([len(frame), np.count_nonzero(counts), squares])
    for marginal in (m for m in tree.marginals if m.variable in frame.columns):
        name, variable = marginal.variable, tree.variable(marginal.variable)
        sums[name] = _sizes(variable, marginal.cuts, encode(variable, frame[name]), weights)
    return sums


def tally_job(tree: TreeRecord, head: pd.DataFrame, n_threads: int) -> Job[_Tally]:
    """Return the job that adds up `tally` over the parts of a table, given its first rows."""
    require_columns(head.columns, (variable.name for variable in split_variables(tree)))
    wanted = {*(m.variable for m in tree.marginals), *(v.name for v in split_variables(tree))}
    columns = [name for name in head.columns if name in wanted or name in weight_columns(tree)]

    def add(first: _Tally, second: _Tally) -> _Tally:
        return {key: sums + second[key] for key, sums in first.items()}

    return Job(
        columns or [head.columns[0]], partial(tally, tree), lambda parts: parts.reduce(dict, add)
    )


def _node_sums(tree: TreeRecord, stops: Ints, values: Floats) -> Floats:
    """Return, by id, each node's sum over the rows that pass through it."""
    sums = np.bincount(stops, values, tree.nodes[-1].id + 1).astype(np.float64)
    for node in reversed(tree.nodes):
        sums[node.id] += sums[list(node.children)].sum()
    return sums


def drift_of(tree: TreeRecord, training: Training | None, sums: _Tally) -> DriftRecord:
    """Compare a `tally` of the leaves, and of each variable, with the training rows."""
    n_cases, total = sums[1]
    if not total > 0:
        raise DataError("The table has no rows with a positive weight. Pass one that has.")
    now, then = np.zeros((2, tree.nodes[-1].id + 1))
    for node in tree.nodes:
        now[node.id], then[node.id] = sums[node.id][1] * n_cases / total, population_of(node)
    if training is not None and not tree.options.get("priors"):
        stops = apply_tree(tree, training.rows, "largest")
        then = _node_sums(tree, stops, row_weights(tree, training.rows)[1])
    ids = [leaf.id for leaf in tree.leaves]
    expected, observed = then[ids], now[ids]
    leaves = pd.DataFrame({"node": ids, "n": [whole_if_possible(sums[id][0]) for id in ids]})
    leaves["expected"], leaves["observed"] = expected / expected.sum(), observed / observed.sum()
    leaves["psi"] = psi_terms(expected, observed)

    # PSI is a sum of two Kullback-Leibler divergences, so the chain rule divides it among splits.
    by_splits = dict.fromkeys((variable.name for variable in tree.variables), 0.0)
    for node in tree.nodes:
        if node.split is not None and now[node.id] > 0:
            q, p = (np.where(side > 0, side, 0.5)[list(node.children)] for side in (then, now))
            log_ratios = np.log(p / p.sum() * q.sum() / q)
            by_splits[node.split.variable] += (p / now[1] - q / then[1]) @ log_ratios
    rows = {name: [name, math.nan, part, math.nan, math.nan] for name, part in by_splits.items()}
    for marginal in (m for m in tree.marginals if m.variable in sums):
        name, found = marginal.variable, sums[marginal.variable] * n_cases / total
        psi = _pooled_psi(np.array(marginal.sizes, float), found)
        rows[name] = [name, psi, by_splits[name], *(found[1::-1] / found.sum())]
    variables = pd.DataFrame(
        rows.values(), columns=["variable", "psi", "leaf_psi", "missing", "unseen"]
    )
    variables = variables.sort_values(["psi", "leaf_psi"], ascending=False, ignore_index=True)
    n_rows, n_used = map(int, sums[_ROWS][:2])
    return DriftRecord(
        tree=tree,
        sample=sample_of(n_rows, {"no weight": n_rows - n_used}),
        n=float(n_cases),
        design_effect=float(n_cases * sums[_ROWS][2] / total**2),
        psi=float(leaves["psi"].sum()),
        leaves=leaves,
        variables=variables,
    )


def _pooled_psi(expected: Floats, observed: Floats) -> float:
    """Of over ten levels, pool the unseen with those under 1%: each bin adds noise to the PSI."""
    bins = np.arange(len(expected))
    if len(expected) > _BINS - UNSEEN:
        bins[(expected < expected.sum() / 100) & (bins != MISSING - UNSEEN)] = 0
    return float(psi_terms(np.bincount(bins, expected), np.bincount(bins, observed)).sum())


def population_of(node: Node) -> float:
    """Return a node's size, weighted where sampling weights or priors say so."""
    return getattr(node, "weight", None) or node.n
