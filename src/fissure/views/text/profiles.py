"""The parts of a printed tree that show worths, item difficulties, or means and correlations."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from fissure.assess.anchoring import anchored_differences
from fissure.assess.changes import split_changes
from fissure.models.base import Fit, NodeModel
from fissure.models.psychometric.profiled import Profile
from fissure.tree.moments import reported_fit
from fissure.tree.records import FirmRecord, ModelNode, Node, TreeRecord
from fissure.views.formats import WIDTH, number, some, text_table

_ALPHA = 0.05
_MOST_NAMES = 6  # in one line of the outline
_MOST_ROWS = 60  # of a table
_TITLES = {
    "worth": "Worths, which sum to 1 in each leaf",
    "difficulty": "Item difficulties in logits, which average 0 in each leaf",
    "thresholds": "Item thresholds in logits; the items' mean thresholds average 0 in each leaf",
    "steps": "Thresholds in logits, from each item's difficulty",
    "mean": "Means",
    "sd": "Standard deviations",
    "correlation": "Correlations",
}
_IN_OWN_UNITS = ("mean", "sd")


def profile_table(profile: Profile, nodes: Sequence[ModelNode]) -> pd.DataFrame:
    """Return a column for each node."""
    columns = {node.id: profile(reported_fit(node)) for node in nodes}
    return pd.DataFrame(columns).rename_axis(columns="node")


def profile_line(model: NodeModel, fit: Fit, digits: int) -> str:
    """Sum a node up: its order of preference, its easiest and hardest items, or its means."""
    if "ranking" in model.profiles:
        ranks = model.profiles["ranking"](fit)
        tiers = [" = ".join(tier.index) for _, tier in ranks.groupby(ranks)]
        shown = tiers[:_MOST_NAMES] + ["..."] * (len(tiers) > _MOST_NAMES)
        order = " > ".join(shown) or "no object can be ranked"
        if len(fit.names) < len(ranks):  # no coefficient for ties
            return order
        return f"{order}; {fit.names[-1]} {number(fit.coefficients[-1], digits)}"
    if "difficulty" in model.profiles:
        values = model.profiles["difficulty"](fit)
        if not values.count():
            return "no item can be estimated"
        among = f", of the {values.count()} items with an estimate" if values.hasnans else ""
        return f"easiest {values.idxmin()}, hardest {values.idxmax()}{among}"
    means = model.profiles["mean"](fit)
    return "mean " + some([f"{y} {number(mean, digits)}" for y, mean in means.items()], _MOST_NAMES)


def bias_lines(tree: TreeRecord, node: Node) -> list[str]:
    """Name the items or objects that differ between the children of a split."""
    if isinstance(tree, FirmRecord) or (model := tree.model.scaling) is None or not node.children:
        return []
    baseline, *others = map(tree.node, node.children)
    lines = []
    for other in others:
        table = anchored_differences(tree, baseline, other)
        lost = list(table.index[table["difference"].isna()])
        if model.has_items and not table["differs"].any() and not model.origin_free_terms:
            table = anchored_differences(tree, baseline, other, by_threshold=True)
        shifts = table.loc[table["differs"], "difference"].sort_values(key=abs, ascending=False)
        words = ("harder", "easier") if model.has_items else ("more preferred", "less preferred")
        for word, part in zip(words, (shifts[shifts > 0], shifts[shifts < 0]), strict=True):
            if sizes := [f"{_label(name)} {shift:+.2f}" for name, shift in part.items()]:
                names = some(sizes, _MOST_NAMES)
                lines.append(f"{word} in [{other.id}] than in [{baseline.id}]: {names}")
        if names := some(lost, _MOST_NAMES):
            lines.append(f"not estimated in both [{other.id}] and [{baseline.id}]: {names}")
    if terms := model.origin_free_terms:
        changes = split_changes(tree, node, 1 - _ALPHA)
        if any(change.differs and change.term in terms for change in changes):
            subject = "spacing of the categories" if model.has_items else "rate of ties"
            lines.append(f"the {subject} differs")
    return lines or [f"no single {'item' if model.has_items else 'object'} differs clearly"]


def profile_tables(tree: TreeRecord, digits: int) -> list[str]:
    """Return the leaves' profiles side by side, each table with its title."""
    tables = titled_profiles(tree).items()
    return [f"{title}\n{_table_text(table, kind, digits)}" for kind, (title, table) in tables]


def titled_profiles(tree: TreeRecord) -> dict[str, tuple[str, pd.DataFrame]]:
    """Return, by kind, the title and table of each profile that is worth showing."""
    if isinstance(tree, FirmRecord):
        return {}
    profiles = tree.model.profiles
    tables = {k: profile_table(profiles[k], tree.leaves) for k in profiles if k in _TITLES}
    if "thresholds" in tables and (
        "steps" in tables or len(tables["thresholds"]) == len(tables["difficulty"])
    ):
        del tables["thresholds"]  # it follows from the others
    return {kind: (_TITLES[kind], table) for kind, table in tables.items() if len(table)}


def _table_text(table: pd.DataFrame, kind: str, digits: int) -> str:
    """Write a table in as many blocks of columns as the width needs."""

    def cell(value: float) -> str:
        if kind in _IN_OWN_UNITS or math.isnan(value):
            return number(value, digits)
        return f"{value:z.{max(digits - 1, 1)}f}"

    shown = table.iloc[:_MOST_ROWS]
    labels = [_label(name) for name in shown.index]
    columns = [[f"[{node}]", *map(cell, shown[node])] for node in shown]
    widest = max(len(text) for column in columns for text in column)
    step = max((WIDTH - max(map(len, labels))) // (widest + 2), 1)
    blocks = []
    for start in range(0, len(columns), step):
        header, *rows = zip(["", *labels], *columns[start : start + step], strict=True)
        blocks.append(text_table(header, rows))
    rest = f"\nand {len(table) - len(shown):,} more rows, in profiles({kind!r})"
    return "\n\n".join(blocks) + rest * (len(table) > len(shown))


def _label(name: Any) -> str:
    """Name an item, one of its thresholds, or a pair of responses."""
    return ":".join(name) if isinstance(name, tuple) else name
