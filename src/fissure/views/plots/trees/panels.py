"""What a tree's leaves show, and the two panels of FIRM trees: class shares, mean and spread."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from fissure.data.encoding import encode
from fissure.data.expression import display_name, evaluate
from fissure.data.sample import read_weights
from fissure.data.types import Label
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.estimates import node_estimates
from fissure.tree.prediction import class_shares
from fissure.tree.records import FirmNode, FirmRecord, ModelTreeRecord, Node, Training, TreeRecord
from fissure.tree.routing import apply_tree, rows_by_node
from fissure.tree.target import target_position
from fissure.views.formats import rate
from fissure.views.plots.frames import TICK_SIZE, UNIT, Frame, Scale, numeric_scale, share_scale
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry
from fissure.views.plots.style import BLUE, FAINT, INK, LUMA, MUTED, PALETTE, WASH

PANEL_WIDTH = 124.0
PALE = "#bcdcf0"
_REST = "#cfd6de"  # the class that is not the target
_RARE = 0.3  # below this, bars on an axis to 100% look alike
_BOX_QUANTILES = (0.05, 0.25, 0.75, 0.95)
BOX_KEY = KeyEntry("middle half of the cases, with whiskers to 5% and 95%", PALE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Panels:
    """How to draw each tip of a tree, on scales that all of them share."""

    draw: Callable[[Frame, Any], None]  # takes a node of the tree
    values: Scale
    positions: Scale | None = None  # None for a strip, which lies down in a sideways tree
    key: Sequence[KeyEntry] = ()
    note: str = ""
    width: float = PANEL_WIDTH
    least_height: float = 0.0  # in a sideways tree
    shows_estimates: bool = False  # so that the card need not list them
    shows_rows: bool = False  # whether any mark is one row of the data


def own_panels(panel: Callable[[Axes, Node], object]) -> Panels:
    """Return panels that a user's function draws, on Axes with their own ticks."""

    def draw(frame: Frame, node: Node) -> None:
        left, top, width, height = frame.box
        axes = frame.sheet.axes(Box(left + 30, top, width - 30, height - 16))
        axes.tick_params(labelsize=TICK_SIZE, length=2, pad=2)
        axes.locator_params(nbins=3)
        panel(axes, node)

    return Panels(draw=draw, values=UNIT, positions=UNIT, width=146, least_height=84)


def rows_by_tip(tree: TreeRecord, training: Training, tips: Sequence[Node]) -> dict[int, Ints]:
    """Return the positions in `training.rows` of the rows that pass through each tip."""
    reaching = rows_by_node(tree, apply_tree(tree, training.rows))
    return {tip.id: reaching[tip.id] for tip in tips}


def response_name(tree: TreeRecord) -> str:
    """Return the response as an axis's title. That of `cbind` is its first column."""
    return display_name(tree.response.expressions[-2 if tree.response.form == "surv" else 0])


def box_ends(values: Floats, weights: Floats) -> Floats:
    """Return the weighted quantiles that a box is drawn from, or NaN if there are no values."""
    if not len(values):
        return np.full(4, np.nan)
    uneven = weights if np.ptp(weights) else None  # without weights, there is no sort
    return np.quantile(values, _BOX_QUANTILES, weights=uneven, method="inverted_cdf")


def draw_box(frame: Frame, position: float, ends: Floats) -> None:
    """Draw a box from the second of four values to the third, with whiskers to the others."""
    if np.isfinite(ends).all():
        frame.whiskers([position], ends[:1], ends[3:], FAINT, 1)
        frame.bar((position - 0.27, position + 0.27), (ends[1], ends[2]), PALE)


def ink_on(fill: str) -> str:
    """Return the colour of text that reads well on a fill."""
    return "white" if np.dot(to_rgb(fill), LUMA) < 0.5 else INK


class ClassColours:
    """A colour for each class. If there are more classes than colours, the rarest share grey.

    Attributes:
        top: Where the axis of shares ends. Of two classes, a rare target has a lower one.
    """

    top = 1.0

    def __init__(
        self, classes: Sequence[Label], sizes: Array, target: int, *, ordered: bool = False
    ) -> None:
        self.shown = np.arange(len(classes))
        self.colours = list(PALETTE[: len(classes)])
        if len(classes) == 2:
            self.shown, self.colours = np.array([1 - target, target]), [_REST, BLUE]
        elif ordered and len(classes) <= 12:
            self.colours = list(map(to_hex, colormaps["cividis"](np.linspace(0, 1, len(classes)))))
        elif len(classes) > len(PALETTE):
            self.shown = np.sort(np.argsort(-sizes, kind="stable")[: len(PALETTE)])
        self.labels = [str(classes[at]) for at in self.shown.tolist()]
        if n_others := len(classes) - len(self.shown):
            self.colours.append(FAINT)
            self.labels.append(f"{n_others} other" + "s" * (n_others > 1))

    @property
    def key(self) -> list[KeyEntry]:
        if self.top < 1:
            return [KeyEntry(f"class {self.labels[1]}; a full bar is {rate(self.top)}", BLUE)]
        return list(map(KeyEntry, self.labels, self.colours))

    def zoom(self, shares: Iterable[Floats]) -> None:
        """End the axis at a round share just above the target's highest, if all are rare."""
        if len(self.labels) == 2:
            highest = max((np.nanmax(self.pooled(s)[..., 1], initial=0) for s in shares), default=1)
            self.top, self.colours[0] = 1.0, _REST
            if 0 < highest <= _RARE:
                tops = 10.0 ** np.floor(np.log10(highest)) * np.array([1, 2, 3, 4, 6, 8, 10])
                self.top, self.colours[0] = tops[tops >= highest][0], WASH

    def scale(self, response: str, headroom: float = 0.0, prefix: str = "") -> Scale:
        """Return the axis of shares. Of two classes, it reads off the target."""
        what = f"with {response} = {self.labels[1]}" if len(self.labels) == 2 else f"of {response}"
        return share_scale(f"{prefix}share {what}", headroom, self.top)

    def pooled(self, shares: Floats) -> Floats:
        """Return shares by colour, from shares by class along the last axis."""
        kept = shares[..., self.shown]
        rest = 1 - kept.sum(axis=-1, keepdims=True)
        return np.concatenate([kept, rest], axis=-1)[..., : len(self.colours)]

    def stack(self, frame: Frame, span: tuple[float, float], shares: Floats) -> None:
        """Draw shares as one bar, with the figure in each part that has room for it.

        Of two classes, only the target has a figure, and it starts at zero so as to read off the
        axis.
        """
        parts = list(zip(self.pooled(shares), self.colours, strict=True))
        is_binary = len(parts) == 2
        parts = parts if frame.lies and not is_binary else parts[::-1]
        ends = np.cumsum([0.0, *(share for share, _ in parts)])
        boxes = [
            frame.bar(span, (start, start + share), colour) if share > 0 else None
            for (share, colour), start in zip(parts, ends, strict=False)
        ]
        for (share, colour), box in zip(parts[:1] if is_binary else parts, boxes, strict=False):
            text = rate(share) if self.top < 1 else _whole_percent(share)
            width, height = text_width(text, TICK_SIZE) + 2, TICK_SIZE + 2
            if is_binary and not _holds(box, width, height) and (rest := boxes[1]):
                beside = rest._replace(width=width + 2)
                above = rest._replace(top=rest.bottom - height - 2, height=height + 2)
                box, colour = beside if frame.lies else above, parts[1][1]
            if box and _holds(box, width, height):
                font = {"size": TICK_SIZE, "color": ink_on(colour)}
                frame.sheet.text(box.centre, box.middle, text, "center", **font)


def _holds(box: Box | None, width: float, height: float) -> bool:
    return box is not None and box.width >= width and box.height >= height


def _whole_percent(share: float) -> str:
    """Write a share to the nearest per cent, without rounding it to all or nothing."""
    if 1e-6 < share < 0.005 or 0.995 <= share < 1 - 1e-6:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"


def firm_colours(tree: TreeRecord) -> ClassColours | None:
    """Return the colours of a FIRM tree's classes, if it has classes."""
    if isinstance(tree, ModelTreeRecord) or not tree.classes:
        return None
    ordered = tree.target.variable.kind == "ordinal"
    overall = class_shares(tree.nodes[0])
    colours = ClassColours(tree.classes, overall, target_position(tree), ordered=ordered)
    colours.zoom(map(class_shares, tree.nodes))
    return colours


def share_panels(tree: FirmRecord, colours: ClassColours) -> Panels:
    """Return a stacked bar of each tip's classes."""

    def draw(frame: Frame, node: FirmNode) -> None:
        colours.stack(frame, (0.08, 0.92), class_shares(node))

    scale = colours.scale(response_name(tree))
    return Panels(draw=draw, values=scale, key=colours.key, shows_estimates=True)


def spread_panels(tree: FirmRecord, training: Training | None, tips: Sequence[FirmNode]) -> Panels:
    """Return each tip's mean with its interval, over a box that shows the spread of its cases."""
    means = {node.id: node_estimates(tree, node)[0] for node in (tree.nodes[0], *tips)}
    if training is None:
        box_key = KeyEntry("one standard deviation each way", PALE)
        sds = {tip.id: tip.outcome.sd or 0.0 for tip in tips}
        ends = {id: means[id].estimate + sd * np.array([-1, -1, 1, 1]) for id, sd in sds.items()}
    else:
        table, column = training.rows, tree.options.get("weights")
        y = encode(tree.target.variable, evaluate(tree.target.response.expressions[0], table))
        weights = read_weights(table[column]) if column else np.ones(len(table))
        box_key, reaching = BOX_KEY, rows_by_tip(tree, training, tips)
        ends = {id: box_ends(y[rows], weights[rows]) for id, rows in reaching.items()}

    def draw(frame: Frame, node: FirmNode) -> None:
        mean = means[node.id]
        draw_box(frame, 0.5, ends[node.id])
        frame.level(means[1].estimate)
        frame.estimate(mean.estimate, mean.lower, mean.upper)

    values = [*ends.values(), [mean.estimate for mean in means.values()]]
    is_date = tree.target.variable.is_date
    scale = numeric_scale(values, response_name(tree), n_ticks=5, is_date=is_date)
    key = [
        KeyEntry("mean, with 95% interval", BLUE, "dot"),
        box_key,
        KeyEntry("mean of all cases", MUTED, "dashes"),
    ]
    return Panels(draw=draw, values=scale, key=key, shows_rows=training is not None)
