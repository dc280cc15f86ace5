"""The report's tables of leaves: ranked segments, quoted effects, and items that differ."""

import pandas as pd

from fissure.assess.segments import own_segments
from fissure.tree.records import FirmRecord, ModelTreeRecord, TreeRecord
from fissure.tree.target import target_class
from fissure.views.formats import capitalised, count, mean_date, number, percent, rate
from fissure.views.plots.trees.panels import response_name
from fissure.views.report.page import MOST_ROWS_WRITTEN, Section, Table
from fissure.views.tables.quoted import LEVEL, leading, quoted_estimates, tested_terms
from fissure.views.tables.tree import bias_table
from fissure.views.text.assessment import with_rules
from fissure.views.text.profiles import profile_line, titled_profiles
from fissure.views.text.tree import interval_caveat

_MOST_TERMS = 3  # a click on a row shows the rest
_MOST_UNCLEAR = 5
_MOST_PROFILES = 40  # leaves side by side


def leaf_tables(tree: TreeRecord) -> list[Table]:
    """Return a row for each leaf, and then any profiles."""
    if isinstance(tree, FirmRecord):
        return [_segments(tree)]
    profiles = [
        Table.of(table.iloc[:, :_MOST_PROFILES].add_prefix("node ").reset_index(), title)
        for title, table in titled_profiles(tree).values()
    ]
    return [_effects(tree), *profiles]


def _segments(tree: FirmRecord) -> Table:
    table = with_rules(tree, own_segments(tree, None, LEVEL))
    write = rate if tree.classes else mean_date if tree.target.variable.is_date else number
    rows = [
        (str(node), rule, count(n), percent(share), *map(write, values), number(lift, 3))
        for node, rule, n, share, *values, lift in table.head(MOST_ROWS_WRITTEN).to_numpy(object)
    ]
    name = response_name(tree)
    subject = "Rate" if tree.classes else "Mean"
    name += f" = {target_class(tree)}" if tree.classes else ""
    header = ("Node", "Rule", "Cases", "Share", subject, "Lower", "Upper", "Lift")
    caption = f"{subject} of {name}, with 95% intervals. Lift divides it by that of all cases."
    return Table(header, rows, 2, caption, "node", table["node"].tolist(), table)


def _effects(tree: ModelTreeRecord) -> Table:
    leaves = [node for node in tree.descend() if not node.children]
    table = with_rules(tree, pd.DataFrame({"node": [leaf.id for leaf in leaves]}))
    table["cases"] = [count(leaf.n) for leaf in leaves]
    if leaves[0].events is not None:
        table["events"] = [count(leaf.events or 0) for leaf in leaves]
    if tree.model.profiles:
        table["summary"], caption = [profile_line(tree.model, leaf.fit, 3) for leaf in leaves], ""
    else:
        most, caption = max(_MOST_TERMS, len(tested_terms(tree))), "With 95% intervals."
        quoted = (leading(tree, quoted_estimates(tree, leaf))[:most] for leaf in leaves)
        effects = [{f"{row.scale}: {row.term}": str(row) for row in rows} for rows in quoted]
        table = table.join(pd.DataFrame(effects).fillna("n/a"))
    rows = table.head(MOST_ROWS_WRITTEN).astype(str).to_numpy().tolist()
    header = list(map(capitalised, table.columns))
    return Table(header, rows, 2, caption, "node", table["node"].tolist(), table)


def bias_sections(tree: TreeRecord) -> list[Section]:
    """Return the items or objects that differ across a split, if the model has such."""
    if isinstance(tree, FirmRecord) or tree.model.scaling is None or len(tree.nodes) == 1:
        return []
    table, has_items = bias_table(tree), tree.model.scaling.has_items
    title = f"{'Items' if has_items else 'Objects'} that differ"
    if table["differs"].any():
        table = table[table["differs"]]
    else:
        table, title = table.head(_MOST_UNCLEAR), "The largest differences, of which none is clear"
    table = table.drop(columns=["std_error", "p", "differs", "anchor"])
    caption = "Log-worth in the node less that in the baseline, from the mean of all objects."
    if has_items:
        caption = (
            "Difficulty in the node less that in the baseline, in logits, measured from the items "
            "that do not differ. Delta is the Mantel-Haenszel difference on the ETS scale."
        )
    block = Table.of(table, f"{caption} {interval_caveat(tree)}", "node", table["node"])
    return [Section(title, [block])]
