"""Leaf panels that show a profile: worths, item difficulties, thresholds, or several means."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.views.plots.frames import Frame, category_scale, numeric_scale
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import BLUE, FAINT, PALETTE
from fissure.views.plots.trees.panels import PANEL_WIDTH, Panels

_WIDEST = 210.0
_MOST_JOINED = 16


def profile_panels(tree: ModelTreeRecord, tips: Sequence[ModelNode]) -> Panels | None:
    """Return each tip's profile over that of all cases, if the model has profiles."""
    if (panel := tree.model.profile_panel(tree.nodes[0].fit)) is None:
        return None
    tables = {node.id: pd.DataFrame(panel.values(node.fit)) for node in (tree.nodes[0], *tips)}
    names, n_lines = list(tables[1].index), tables[1].shape[1]
    positions = np.arange(len(names))
    colours = [PALETTE[line % len(PALETTE)] for line in range(n_lines)]
    wanted = len(names) * (max(text_width(str(name), 7) for name in names) + 2.1)
    width = max(PANEL_WIDTH, wanted if wanted <= _WIDEST else min(8.0 * len(names), _WIDEST))
    is_crowded = len(names) > _MOST_JOINED
    dot = 2.8 if is_crowded else 4.0

    def draw_shifts(frame: Frame, node: ModelNode) -> None:
        """Join each value to that of all cases, since among many a zigzag hides the change."""
        overall, values = (tables[id].to_numpy()[:, 0] for id in (1, node.id))
        frame.dots(positions, overall, FAINT, dot)
        frame.whiskers(positions, overall, values, BLUE, 1.2)
        frame.dots(positions, values, BLUE, dot)

    def draw(frame: Frame, node: ModelNode) -> None:
        for overall in tables[1].to_numpy().T:
            frame.line(positions, overall, FAINT, 0.9, linestyle=(0, (2.5, 1.5)))
        for values, colour in zip(tables[node.id].to_numpy().T, colours, strict=True):
            frame.line(positions, values, colour, 1.2)
            frame.dots(positions, values, colour, dot)

    key = [KeyEntry("this node", BLUE, "dot")]
    if n_lines > 1:
        key = [KeyEntry(f"threshold {at}", colour, "dot") for at, colour in enumerate(colours, 1)]
    as_shifts = is_crowded and n_lines == 1
    return Panels(
        draw=draw_shifts if as_shifts else draw,
        values=numeric_scale([table.to_numpy() for table in tables.values()], panel.value_title),
        positions=category_scale(names, panel.position_title, width),
        key=[*key, KeyEntry("all cases", FAINT, "dot" if as_shifts else "dashes")],
        width=width,
        shows_estimates=True,
    )
