"""Leaf panels for survival models: Kaplan-Meier curves, with the fitted curves over them."""

from collections.abc import Sequence

import numpy as np

from fissure.runtime.arrays import Floats
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.views.plots.frames import Frame, numeric_scale, share_scale
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import MUTED, PALETTE
from fissure.views.plots.trees.panels import Panels, response_name
from fissure.views.plots.trees.regressor import Regressor

_MOST_CURVES = 4
_N_TIMES = 80  # curves are read at round intervals, so they give away no row's own time


def kaplan_meier(times: Floats, events: Floats, weights: Floats, at: Floats) -> Floats:
    """Return the product-limit estimate at some times, with NaN after the last one observed."""
    distinct, slots = np.unique(times, return_inverse=True)
    at_risk = np.cumsum(np.bincount(slots, weights)[::-1])[::-1]
    surviving = np.cumprod(np.append(1.0, 1 - np.bincount(slots, weights * events) / at_risk))
    return np.where(at <= distinct[-1], surviving[np.searchsorted(distinct, at, "right")], np.nan)


def survival_panels(
    tree: ModelTreeRecord, regressor: Regressor, tips: Sequence[ModelNode]
) -> Panels:
    """Return a curve for each level of a categorical regressor, or else one for each tip."""
    model, data = tree.model, regressor.data
    levels = regressor.levels if len(regressor.levels or ()) <= _MOST_CURVES else None
    times = np.linspace(0, _last_time(tree, regressor), _N_TIMES)

    def curves(node: ModelNode) -> list[tuple[int, Floats, Floats | None]]:
        """Return each group's number, its fitted curve and its observed one."""
        rows, found = regressor.rows[node.id], []
        for code in regressor.levels_in(node) if levels else [0] * bool(len(rows)):
            group = rows[regressor.x[rows] == code] if levels else rows
            typical = regressor.along(node, np.array([code])) if levels else regressor.mean(node)
            fitted = model.predict(node.fit, typical, "survival", times)[0]
            observed = None
            if data is not None:
                observed = kaplan_meier(*data.y[group].T[:2], data.weights[group], times)  # type: ignore[call-arg]
            found.append((code, fitted, observed))
        return found

    by_tip = {tip.id: curves(tip) for tip in tips}

    def draw(frame: Frame, node: ModelNode) -> None:
        for code, fitted, observed in by_tip[node.id]:
            if observed is not None:
                frame.line(times, observed, PALETTE[code], 1.3, drawstyle="steps-post")
            frame.line(times, fitted, PALETTE[code], 1, linestyle=(0, (2.5, 1.5)))

    named = levels if levels and regressor.name else ()
    key = [KeyEntry(f"{regressor.name} = {v}", c) for v, c in zip(named, PALETTE, strict=False)]
    key += [KeyEntry("Kaplan-Meier", MUTED, "line")] * (data is not None)
    return Panels(
        draw=draw,
        values=share_scale("surviving", 0.03),
        positions=numeric_scale([times], response_name(tree)),
        key=[*key, KeyEntry("fitted", MUTED, "dashes")],
        note=regressor.caveat if levels else "Fits are at the node's mean of every term.",
    )


def _last_time(tree: ModelTreeRecord, regressor: Regressor) -> float:
    """Return where the curves end: near the last time seen or, with no rows, where 25% survive."""
    if regressor.data is not None:
        return float(f"{np.quantile(regressor.data.y[:, 0], 0.99):.2g}")
    root = tree.nodes[0]
    typical = regressor.along(root, regressor.levels_in(root))
    ends = tree.model.predict(root.fit, typical, "quantile", np.array([0.75]))
    return float(np.max(ends, where=np.isfinite(ends), initial=0.0)) or 1.0
