"""Change a grown tree by hand. The nodes that an edit does not touch keep their ids and numbers."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.growers import TreeCall
from fissure.assess.resampling import weights_of
from fissure.data.encoding import MISSING, codes_of, encode
from fissure.data.table import require_columns
from fissure.data.types import Variable
from fissure.distributions.tails import log_chi2_tail, log_f_tail
from fissure.errors import DataError, OptionError, listing, suggestion
from fissure.firm.refit import cases_of, reestimate
from fissure.mixed.refit import refit_shared
from fissure.mob.refit import refit
from fissure.runtime.arrays import Array, Bools
from fissure.runtime.options import as_list
from fissure.tree.moments import children_moments
from fissure.tree.pruning import prune_nodes
from fissure.tree.records import FirmRecord, Group, Node, Split, Training, TreeRecord, VariableTest
from fissure.tree.routing import apply_tree, route
from fissure.tree.selection import tested_estimates
from fissure.tree.variances import with_variances


class AskedSplit(NamedTuple):
    """The arguments of `Tree.split`."""

    variable: str
    at: Any
    groups: Iterable[Any] | None
    missing: int | Literal["alone"] | None


def collapsed(tree: TreeRecord, node_id: int) -> TreeRecord:
    """Return the tree with a node made a leaf."""
    if not (node := tree.node(node_id)).children:
        raise OptionError(f"Node {node_id} is a leaf already. Name a node that is split.")
    return _with_branch(tree, [_leaf(node, tests=node.tests)])


def split_at(
    tree: TreeRecord, own: Training, call: TreeCall | None, node_id: int, asked: AskedSplit
) -> TreeRecord:
    """Return the tree with a node split as asked, in place of any split that it has."""
    node, rows, name = tree.node(node_id), own.rows, asked.variable
    names = [variable.name for variable in tree.variables]
    try:
        if name not in names:
            raise OptionError(
                f"The tree has no such variable.{suggestion(name, names)} It has {listing(names)}."
            )
        if (asked.at is None) == (asked.groups is None):
            raise OptionError("Give either at, for cuts, or groups, for levels.")
        if (variable := tree.variable(name)).kind != "numeric" and not variable.levels:
            raise OptionError("The model file omits its levels. Edit the tree before saving it.")
        require_columns(rows.columns, [name])
        values = encode(variable, rows[name][rows_through(tree, rows, node_id)])
        split = _asked_split(variable, values, asked)
        first = tree.nodes[-1].id + 1
        ids = range(first, first + len(split.groups or (None, *split.thresholds)))
        children = [_leaf(node, id=id, parent=node_id, depth=node.depth + 1) for id in ids]
        top = replace(node, split=split, children=tuple(ids), stop_reason=None)
        edited = _with_branch(tree, [top, *children])
        reached = apply_tree(edited, rows, "largest")
        for place in np.flatnonzero(~np.isin(ids, reached))[:1]:
            raise OptionError(
                f"Child {place + 1} of {len(ids)} would have no rows. Leave that cut or group out."
            )
        return _tested(_estimated(edited, own, call, node_id, ids), node_id, values)
    except (OptionError, DataError) as error:
        raise OptionError(f"Node {node_id} cannot be split on {name!r}. {error}") from None


def merged(
    tree: TreeRecord, own: Training, call: TreeCall | None, ids: Sequence[int]
) -> TreeRecord:
    """Return the tree with some children of one node made one leaf, which takes the lowest id."""
    nodes = list({node.id: node for node in map(tree.node, ids)}.values())
    refusal = f"Nodes {listing(ids)} cannot be merged"
    if len(nodes) < 2 or len({node.parent for node in nodes}) > 1:
        raise OptionError(f"{refusal}. Name two or more children of one node.")
    parent, kept = tree.node(nodes[0].parent or 1), tree.node(min(ids))
    if len(nodes) == len(parent.children):
        return collapsed(tree, parent.id)
    new = {child: kept.id if child in ids else child for child in parent.children}
    way, split = route(tree, parent, "stop"), parent.split
    assert split is not None
    if way.variable.kind == "numeric":
        way = replace(way, targets=tuple(map(new.__getitem__, way.targets)))
        runs = [child for child, _ in itertools.groupby(way.targets)]
        if len(set(runs)) < len(runs):
            raise OptionError(
                f"{refusal}: their ranges of {split.variable!r} do not touch. "
                "Merge those between them too."
            )
        split, children = _as_thresholds(split, way.cuts, way.targets, new.get(way.missing))
    else:
        members: dict[int, Group] = {}
        for child, group in zip(parent.children, split.groups or (), strict=True):
            members[new[child]] = members.get(new[child], ()) + group
        split, children = replace(split, groups=tuple(members.values())), tuple(members)
    others = [node for child in children if child != kept.id for node in tree.descend(child)]
    top = replace(parent, split=replace(split, edited=True, permuted=False), children=children)
    edited = _with_branch(tree, [top, _leaf(kept), *others])
    edited = _estimated(edited, own, call, parent.id, [kept.id])
    rows = own.rows
    values = encode(way.variable, rows[split.variable][rows_through(tree, rows, parent.id)])
    return _tested(edited, parent.id, values)


def grafted(
    tree: TreeRecord,
    own: Training,
    call: TreeCall | None,
    node_id: int,
    branch: TreeRecord,
    given: Collection[str],
) -> TreeRecord:
    """Return the tree with a node's splits replaced by those of a tree grown on its rows.

    A leaf that stops for one of the options `given` cannot cite the tree's own value.
    """
    top, last = tree.node(node_id), tree.nodes[-1].id
    ids = {node.id: last + place for place, node in enumerate(branch.nodes)} | {1: node_id}
    penalty = math.log(tree.nodes[0].n / top.n) if tree.options.get("alpha_by_share") else 0.0
    has_same_bins = branch.variables == tree.variables

    def adjusted(log_p: float) -> float:
        return float(np.minimum(log_p + penalty, 0.0))

    def moved(node: Node) -> Node:
        split, children = node.split, node.children
        # Where the branch has bins of its own, whatever counts in those is restated or left out.
        is_binned = split and split.groups and tree.variable(split.variable).kind == "numeric"
        if split and is_binned and not has_same_bins:
            way = route(branch, node, "stop")
            missing = None if way.missing == node.id else way.missing
            split, children = _as_thresholds(split, way.cuts, way.targets, missing)
        tests = {}
        for name, test in node.tests.items():
            plain = VariableTest(**{f.name: getattr(test, f.name) for f in fields(VariableTest)})
            tests[name] = replace(
                test if has_same_bins else plain, log_p_adjusted=adjusted(test.log_p_adjusted)
            )
        return replace(
            top if node.id == 1 else node,
            id=ids[node.id],
            parent=top.parent if node.parent is None else ids[node.parent],
            depth=top.depth + node.depth,
            children=tuple(ids[child] for child in children),
            split=split
            and replace(split, log_p_adjusted=adjusted(split.log_p_adjusted), edited=node.id == 1),
            stop_reason="edited" if node.stop_reason in given else node.stop_reason,
            tests=tests,
        )

    nodes = list(map(moved, branch.nodes))
    new = [node.id for node in nodes[1:]]
    return _estimated(_with_branch(tree, nodes), own, call, node_id, new)


def rows_through(tree: TreeRecord, rows: pd.DataFrame, node_id: int) -> Bools:
    """Mark the rows that pass through a node."""
    stops = apply_tree(tree, rows, "largest" if tree.unseen == "largest" else "stop")
    return np.isin(stops, [node.id for node in tree.descend(node_id)])


def _leaf(node: Node, **changes: Any) -> Node:
    bare: Any = {"children": (), "split": None, "children_variance": None, "tests": {}}
    return replace(node, stop_reason="edited", **bare | changes)


def _with_branch(tree: Any, branch: Sequence[Node]) -> Any:
    """Put some nodes in place of the first one's namesake and all below that."""
    old = {node.id for node in tree.descend(branch[0].id)}
    nodes = sorted([*(n for n in tree.nodes if n.id not in old), *branch], key=lambda n: n.id)
    return replace(tree, nodes=tuple(nodes), fingerprint=None)


def _as_thresholds(
    split: Split, cuts: Sequence[float], targets: Sequence[int], missing: int | None
) -> tuple[Split, tuple[int, ...]]:
    """Return a split of a number by thresholds, and its children, from each interval's child."""
    steps = zip(cuts, targets, targets[1:], strict=False)
    ends, children = [cut for cut, a, b in steps if a != b], list(dict.fromkeys(targets))
    if missing is not None and missing not in children:
        ends, children = [*ends, math.inf], [*children, missing]
    place = None if missing is None else children.index(missing)
    split = replace(split, threshold=ends[0], later_thresholds=tuple(ends[1:]))
    return replace(split, groups=None, missing_child=place), tuple(children)


def _asked_split(variable: Variable, values: Array, asked: AskedSplit) -> Split:
    _, at, groups, missing = asked
    split = Split(variable=variable.name, log_p=0.0, log_p_adjusted=0.0, edited=True)
    if variable.kind == "numeric":
        if at is None:
            raise OptionError("It is a number, so give at and not groups.")
        cuts = encode(variable, pd.Series(as_list(at), name=variable.name)).tolist()
        if not np.isfinite(cuts).all() or cuts != sorted(set(cuts)):
            raise OptionError(f"at is {at!r}. Give finite values in increasing order.")
        sizes = np.bincount(np.searchsorted(cuts, values[~np.isnan(values)]), None, len(cuts) + 1)
        place = _missing_place(sizes, missing, bool(np.isnan(values).any()))
        return _as_thresholds(split, cuts, range(len(sizes)), place)[0]
    if groups is not None:
        parts = [
            _codes(variable, as_list(group) or [None] * (group is None))
            for group in as_list(groups)
        ]
    elif variable.kind == "ordinal":
        ends = [-1, *_codes(variable, as_list(at)), len(variable.levels) - 1]
        parts = [list(range(low + 1, high + 1)) for low, high in itertools.pairwise(ends)]
    else:
        raise OptionError("Its levels have no order, so give groups and not at.")
    listed, labels = list(itertools.chain(*parts)), (*variable.levels, None)
    if not all(parts) or len(set(listed)) < len(listed):
        raise OptionError("A group is empty or a level comes twice. Give each level one place.")
    if left := set(values.tolist()) - {*listed, MISSING}:
        raise OptionError(
            f"No group has {listing(labels[c] for c in sorted(left))}. Give each level one place."
        )
    if MISSING not in listed:
        sizes = np.array([np.isin(values, part).sum() for part in parts])
        if (place := _missing_place(sizes, missing, MISSING in values)) is not None:
            parts += [[]] * (place == len(parts))
            parts[place] = [*parts[place], MISSING]
    if len(parts) < 2:
        raise OptionError("Give at least two groups.")
    return replace(split, groups=tuple(tuple(labels[code] for code in part) for part in parts))


def _codes(variable: Variable, labels: list[Any]) -> list[int]:
    found = codes_of(variable, labels)[:-1].tolist()
    codes = [MISSING if pd.isna(label) else code for label, code in zip(labels, found, strict=True)]
    for label in (label for label, code in zip(labels, codes, strict=True) if code < MISSING):
        raise OptionError(f"It has no level {label!r}. Choose from {listing(variable.levels)}.")
    return codes


def _missing_place(sizes: Array, missing: int | str | None, has_missing: bool) -> int | None:
    if missing == "alone":
        return len(sizes)
    if len(sizes) < 2:
        raise OptionError("That leaves one child. Give at least one cut, or two groups.")
    if missing is None:
        return int(sizes.argmax()) if has_missing else None
    if missing not in range(len(sizes)):
        raise OptionError(
            f"missing is {missing!r}. Give 'alone', or a position from 0 to {len(sizes) - 1}."
        )
    return int(missing)


def refitted(tree: TreeRecord, own: Training, call: TreeCall | None) -> TreeRecord | None:
    """Fit every leaf afresh if all move together: with a treatment, or with shared terms."""
    if "treatment" in tree.options:  # its grower alone has the centred rows
        if call is None:
            raise OptionError("A loaded tree cannot adjust new leaves. Edit it before saving it.")
        grower = call.engine(own.frame)
        return grower.refit(tree, weights_of(grower, own.used))
    if isinstance(tree, FirmRecord) or not tree.specification.shared:
        return None
    return refit_shared(tree, own.rows)


def _estimated(
    tree: Any, own: Training, call: TreeCall | None, node_id: int, new: Iterable[int]
) -> TreeRecord:
    """Give the new nodes below a node their sizes and estimates. Only the way to them is fitted."""
    new, top, rows = set(new), tree.node(node_id), own.rows
    if (whole := refitted(tree, own, call)) is not None:
        if len(whole.nodes) < len(tree.nodes):
            raise DataError(f"The model cannot be fitted in a child of node {node_id}.")
        return whole
    if not new:
        return tree
    part = replace(tree, nodes=prune_nodes(tree.nodes, lambda node: new.isdisjoint(node.children)))
    if isinstance(part, FirmRecord):
        fitted: Any = reestimate(part, *cases_of(part, rows)[1:])
    else:
        fitted = with_variances(refit(part, rows), rows)
    found = {node.id: node for node in fitted.nodes}
    if node_id not in found or not math.isclose(found[node_id].n, top.n):
        raise DataError(f"Node {node_id}'s estimates came from other rows than these. Pass those.")
    if not new <= found.keys():
        raise DataError(
            f"The model cannot be fitted in a child of node {node_id}. Make that child larger."
        )
    changed = {id: found[id] for id in new}
    changed[node_id] = replace(top, children_variance=found[node_id].children_variance)
    return replace(tree, nodes=tuple(changed.get(node.id, node) for node in tree.nodes))


def _tested(tree: Any, node_id: int, values: Array) -> TreeRecord:
    """Give a split the Wald test of its children, whose variable has these `values` in the node.

    The first p-value is for a split fixed in advance. The user may have looked at the data, so the
    adjusted one allows for every grouping of every variable, and for the node's share of the cases.
    Of c values in k groups it takes Scheffé's bound, or Bonferroni's over the groupings with a
    share 1/(k(k − 1)) of the level for each k.
    """
    node = tree.node(node_id)
    moments, k = children_moments(tree, node), len(node.children)
    tested = tested_estimates(tree, moments)
    log_p = log_adjusted = math.nan
    if tested.any():
        _, difference, precision = moments.wald(np.eye(k)[1:] - np.eye(k)[0], tested)
        statistic = float(difference @ precision @ difference)
        df = float(moments.df[np.tile(tested, k)].min())

        def log_tail(n_groups: int) -> float:
            size = (n_groups - 1) * int(tested.sum())
            if df >= 1e9:
                return log_chi2_tail(statistic, size)
            return log_f_tail(statistic / size, size, df)

        c, kind = len(np.unique(values)), tree.variable(node.split.variable).kind
        log_groupings = c * math.log(k) - math.lgamma(k + 1)
        if kind == "numeric":  # missing values may join any child
            log_groupings = math.lgamma(c) - math.lgamma(k) - math.lgamma(c - k + 1)
            log_groupings += math.log(k) * bool(np.isnan(values).any())
        log_p = log_tail(k)
        searched = min(log_tail(c), log_p + log_groupings + math.log(k * (k - 1)))
        log_adjusted = min(searched + math.log(len(tree.variables) * tree.nodes[0].n / node.n), 0.0)
    if tree.honest:  # unlike a regrown split, this one may follow the estimates
        by_hand = sorted({node_id, *tree.options.get("by_hand", ())})
        tree = replace(tree, options={**tree.options, "by_hand": by_hand})
    node = replace(node, split=replace(node.split, log_p=log_p, log_p_adjusted=log_adjusted))
    return replace(tree, nodes=tuple(node if own.id == node_id else own for own in tree.nodes))
