"""The pictures of a tree, by kind. The keywords of each function here are that kind's options."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.runtime.options import as_list, check_choice, check_number
from fissure.tree.records import (
    FirmRecord,
    ModelNode,
    ModelTreeRecord,
    Node,
    Training,
    TreeRecord,
)
from fissure.views.plots.kinds import draw_kind
from fissure.views.plots.trees.cards import NodePanel, NodeText
from fissure.views.plots.trees.drawing import Content, draw_tree
from fissure.views.plots.trees.forest import coefficient_panels, forest_plot
from fissure.views.plots.trees.growth_panels import growth_panels
from fissure.views.plots.trees.heat_map import heat_map
from fissure.views.plots.trees.layout import outline
from fissure.views.plots.trees.panels import Panels, firm_colours, share_panels, spread_panels
from fissure.views.plots.trees.profile_panels import profile_panels
from fissure.views.plots.trees.regression_panels import regression_panels
from fissure.views.plots.trees.regressor import Regressor
from fissure.views.plots.trees.survival_panels import survival_panels

_MOST_LEVELS = 30  # of a regressor on a panel's axis
_MOST_TESTED_NODES = 36


def plot_tree(tree: TreeRecord, training: Training | None, kind: str, **options: Any) -> Figure:
    """Draw one kind of picture. `training` is None for a loaded or a streamed tree."""
    return draw_kind(KINDS, kind, (tree, training), options)


def default_panels(
    tree: TreeRecord,
    training: Training | None,
    tips: Sequence[Any],
    regressor: str | None = None,
    *,
    rows: bool = True,
) -> Panels | None:
    """Return the panels that suit a tree's model. Without `rows`, no mark is a single row."""
    if isinstance(tree, FirmRecord):
        if colours := firm_colours(tree):
            return share_panels(tree, colours)
        return spread_panels(tree, training if rows else None, tips)
    spec = tree.specification
    if profiles := profile_panels(tree, tips):
        return profiles
    if spec.model.takes_regressors and spec.model.prediction_kinds:
        axis = Regressor(tree, training, tips, regressor)
        if _can_draw(axis, tips):
            # A custom model need not say how to predict, and a saved Cox tree may lack baselines.
            with suppress(OptionError):
                if "survival" in spec.model.prediction_kinds:
                    return survival_panels(tree, axis, tips)
                paths = growth_panels(tree, training if rows else None, axis, tips)
                return paths or regression_panels(tree, axis, tips, rows=rows)
    return coefficient_panels(tree, tips)


def _can_draw(axis: Regressor, tips: Sequence[ModelNode]) -> bool:
    """Without rows, a fit can be drawn only over levels that every tip is known to hold."""
    if len(axis.levels or ()) > _MOST_LEVELS:
        return False
    complete = not any(np.isnan(tip.fit.coefficients).any() for tip in tips)
    return axis.data is not None or (axis.levels is not None and axis.stands_alone and complete)


def _tree(
    tree: TreeRecord,
    training: Training | None,
    *,
    node: int = 1,
    depth: int | None = None,
    orientation: Literal["auto", "vertical", "horizontal"] = "auto",
    regressor: str | None = None,
    text: NodeText | None = None,
    panel: NodePanel | bool = True,
    rows: bool = True,
    title: str | None = None,
) -> Figure:
    check_choice("orientation", orientation, ("auto", "vertical", "horizontal"))
    if depth is not None:
        check_number("depth", depth, whole=True)
    if not (text is None or callable(text)):
        raise OptionError(f"text is {text!r}. Give a function that takes a node and returns text.")
    if not (isinstance(panel, bool) or callable(panel)):
        raise OptionError(f"panel is {panel!r}. Give False, or a function of Axes and a node.")
    shown = outline(tree, node, depth)
    panels: Panels | NodePanel | None = panel if callable(panel) else None
    if panel is True:
        panels = default_panels(tree, training, shown.tips, regressor, rows=rows)
    return draw_tree(Content(tree, shown, panels, text), orientation, title).figure


def _coefficients(
    tree: TreeRecord,
    training: Training | None,
    *,
    nodes: Iterable[int] | None = None,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
) -> Figure:
    check_number("level", level, 0, 1)
    return forest_plot(tree, _named(tree, nodes) or outline(tree).tips, terms, level)


def _tests(
    tree: TreeRecord, training: Training | None, *, nodes: Iterable[int] | None = None
) -> Figure:
    named = _named(tree, nodes)
    return heat_map(named or tree.nodes, len(named) or _MOST_TESTED_NODES)


def _process(
    tree: TreeRecord, training: Training | None, *, node: int = 1, variable: str | None = None
) -> Figure:
    from fissure.mob.process import fluctuation_process
    from fissure.views.plots.trees.process import process_plot

    if isinstance(tree, FirmRecord):
        raise OptionError("Only a model tree has a fluctuation process. Ask for 'merges'.")
    if "treatment" in tree.options:
        raise OptionError("The process of a treatment's tree is not kept. Ask for 'effects'.")
    if tree.specification.shared is not None:
        raise OptionError(
            "A tree with shared terms is not tested by that process. Ask for 'tests'."
        )
    if training is None:
        raise OptionError(
            "The 'process' plot needs the training rows, which a loaded tree lacks. Grow it again."
        )
    return process_plot(tree, tree.node(node), fluctuation_process(tree, training, node, variable))


def _merges(
    tree: TreeRecord, training: Training | None, *, node: int = 1, variable: str | None = None
) -> Figure:
    from fissure.firm.trace import merge_trace
    from fissure.views.plots.trees.merges import merges_plot

    if isinstance(tree, ModelTreeRecord):
        raise OptionError("Only a FIRM tree merges categories. Ask for 'process'.")
    return merges_plot(tree, merge_trace(tree, training, node, variable))


def _named(tree: TreeRecord, ids: Iterable[int] | int | None) -> list[Node]:
    return list(map(tree.node, as_list(ids)))


KINDS: dict[str, Callable[..., Figure]] = {
    "tree": _tree,
    "coefficients": _coefficients,
    "tests": _tests,
    "process": _process,
    "merges": _merges,
}
