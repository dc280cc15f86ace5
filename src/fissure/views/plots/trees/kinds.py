"""The pictures of a tree, by kind. The keywords of each function here are that kind's options."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.runtime.options import check_choice, check_number
from fissure.tree.records import FirmRecord, Node, Training, TreeRecord
from fissure.views.plots.trees.cards import NodeText
from fissure.views.plots.trees.drawing import draw_tree
from fissure.views.plots.trees.forest import coefficient_panels, forest_plot
from fissure.views.plots.trees.heat_map import heat_map
from fissure.views.plots.trees.layout import outline
from fissure.views.plots.trees.merges import merges_plot
from fissure.views.plots.trees.panels import (
    Panels,
    firm_colours,
    own_panels,
    share_panels,
    spread_panels,
)
from fissure.views.plots.trees.process import process_plot
from fissure.views.plots.trees.profile_panels import profile_panels
from fissure.views.plots.trees.regression_panels import regression_panels
from fissure.views.plots.trees.regressor import Regressor
from fissure.views.plots.trees.survival_panels import survival_panels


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
        if axis.can_be_drawn:
            # A custom model need not say how to predict, and a saved Cox tree may lack baselines.
            with suppress(OptionError):
                if "survival" in spec.model.prediction_kinds:
                    return survival_panels(tree, axis, tips)
                return regression_panels(tree, axis, tips, rows=rows)
    return coefficient_panels(tree, tips)


def _tree(
    tree: TreeRecord,
    training: Training | None,
    *,
    node: int = 1,
    depth: int | None = None,
    orientation: Literal["auto", "vertical", "horizontal"] = "auto",
    regressor: str | None = None,
    text: NodeText | None = None,
    panel: Callable[[Axes, Node], object] | bool = True,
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
    panels = own_panels(panel) if callable(panel) else None
    if panel is True:
        panels = default_panels(tree, training, shown.tips, regressor, rows=rows)
    return draw_tree(tree, shown, panels, text, orientation, title).figure


KINDS: dict[str, Callable[..., Figure]] = {
    "tree": _tree,
    "coefficients": forest_plot,
    "tests": heat_map,
    "process": process_plot,
    "merges": merges_plot,
}
