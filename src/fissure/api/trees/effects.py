"""The table, picture and verdict of a model tree that was grown with `treatment=`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.errors import OptionError
from fissure.forest.estimates import Heterogeneity, arm_counts, treatment_columns, with_ratios
from fissure.models.inputs import new_data
from fissure.tree.estimates import hazard_estimates, node_estimates
from fissure.tree.records import ModelNode, ModelTreeRecord, Training
from fissure.tree.routing import apply_tree, rows_by_node
from fissure.views.tables.quoted import with_limits
from fissure.views.text import effects as text
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ["estimate", "std_error", "lower", "upper", "p"]
_INTERVAL = ["estimate", "lower", "upper"]


def effects_table(
    tree: ModelTreeRecord, nodes: tuple[ModelNode, ...], level: float
) -> pd.DataFrame:
    """Return some nodes' effects on the link scale, with the model's ratios beside them."""
    design, wording = tree.specification.design, Wording(tree)
    names = [design.names[column] for column in treatment_columns(design, _treatment(tree))]

    def table(estimates: Any) -> pd.DataFrame:
        found = [row for n in nodes for row in with_limits(n, estimates(tree, n, level))]
        return pd.DataFrame([row[1:6] for row in found if row.term in names], columns=_COLUMNS)

    effects = with_ratios(table(node_estimates), tree.model.ratio_name)
    if len(hazards := table(hazard_estimates)):
        effects = effects.join(with_ratios(hazards, "hazard_ratio").drop(columns=_COLUMNS))
    lines = [(node.id, wording.path(node), node.n) for node in nodes for _ in names]
    about = pd.DataFrame(lines, columns=["node", "rule", "n"])
    if len(names) > 1:
        about["arm"] = list(tree.options["arms"][1:]) * len(nodes)
    return about.join(effects)


def effects_plot(tree: ModelTreeRecord, training: Training | None) -> Figure:
    """Return the forest plot of the leaves' effects, above that of all rows."""
    from fissure.views.plots.effects import journal_plot

    subject = text.Subject.of(tree.formula, tree.model, _treatment(tree))
    leaves, root = effects_table(tree, tree.leaves, 0.95), effects_table(tree, tree.nodes[:1], 0.95)
    if "hazard_ratio" in leaves:  # which is what the rest of the tree's views quote
        subject = subject._replace(title="hazard ratio")
        for table in (leaves, root):
            with np.errstate(divide="ignore"):
                table[_INTERVAL] = np.log(table.filter(like="hazard_ratio"))
    leaves["p_interaction"] = Heterogeneity.of(tree).p
    rules = [Wording(tree).path(leaf) for leaf in tree.leaves]
    lines = text.lines_of(leaves, "Leaves", rules, _counts(tree, training, tree.leaves))
    lines = lines if len(rules) > 1 else lines[:1]
    lines += text.lines_of(root, None, ["All rows"], _counts(tree, training, tree.nodes[:1]))
    return journal_plot(subject, lines, tree.options["arms"], interval_caveat(tree))


def effects_verdict(tree: ModelTreeRecord) -> list[str]:
    """Say whether the effect differs at all, if the tree has a treatment."""
    name = tree.options.get("treatment")
    return [] if name is None else [text.heterogeneity_sentence(*Heterogeneity.of(tree), name)]


def _treatment(tree: ModelTreeRecord) -> str:
    if "treatment" not in tree.options:
        raise OptionError("This tree has no treatment. Grow it with treatment= for effects.")
    return tree.options["treatment"]


def _counts(
    tree: ModelTreeRecord, training: Training | None, nodes: tuple[ModelNode, ...]
) -> list[Any] | None:
    if training is None:
        return None
    spec, rows, n_arms = tree.specification, training.rows, len(tree.options["arms"])
    data = new_data(spec, rows, with_response=True)
    W = data.X[:, treatment_columns(spec.design, _treatment(tree))]
    arms = (W.min(axis=0) < W) @ np.arange(1, W.shape[1] + 1) * bool(n_arms)
    reaching = rows_by_node(tree, apply_tree(tree, rows))
    parts = (reaching[node.id] for node in nodes)
    return [arm_counts(spec.model, data.take(own), arms[own], n_arms or 1) for own in parts]
