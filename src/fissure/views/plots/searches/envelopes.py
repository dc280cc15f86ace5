"""The statistic that a forward search monitors, against its envelopes."""

from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes

from fissure.distributions.envelopes import NullDistribution
from fissure.forward.core.trace import Trace
from fissure.forward.verdict.signals import penalised_scores
from fissure.runtime.arrays import Floats, Ints
from fissure.views.formats import count
from fissure.views.plots.searches.steps import (
    draw_band,
    set_limits,
    settled,
    some_steps,
    step_axis,
    thinned,
)
from fissure.views.plots.style import INK, MUTED, ORANGE, RED, SKY

EXTREME_LEVEL = 0.9999
_LEVELS = (0.01, 0.5, 0.99, EXTREME_LEVEL)
_LOWEST_SCORE, _HIGHEST_SCORE = -6.0, 10.0


def draw_envelopes(
    axes: Axes, null: NullDistribution, steps: Ints, n_rows: int, *, normal: bool = False
) -> Floats:
    """Draw pointwise envelopes. Return values that must stay in view."""
    at = some_steps(min(int(steps[0]), n_rows - 1), n_rows - 1, 160)
    if normal:
        curves = np.outer(np.ones(len(at)), [NormalDist().inv_cdf(level) for level in _LEVELS])
    else:
        curves = np.column_stack([null.quantiles(level, at, n_rows) for level in _LEVELS])
    curves[~np.isfinite(curves)] = np.nan
    lower, median, upper, extreme = curves.T
    draw_band(axes, at, lower, upper, "1% to 99% envelope")
    axes.plot(at, median, color=SKY, linewidth=0.8)
    axes.plot(at, extreme, color=ORANGE, lw=1, linestyle=(0, (4, 2)), zorder=2.1, label="99.99%")
    return settled(at, curves[:, :3])


def draw_statistic(axes: Axes, trace: Trace, *, normal: bool) -> None:
    """Draw r(m), or its normal score, with the signal."""
    path, verdict = trace.path, trace.verdict
    marked = [m for m in (verdict.first_signal, verdict.clean_size) if m and m < path.n_rows]
    kept = np.union1d(thinned(trace.statistic), np.array(marked, dtype=np.intp) - path.first)
    steps, values = path.steps[kept], trace.statistic[kept]
    if normal:
        values = trace.null.scores(values, steps, path.n_rows)
    envelopes = draw_envelopes(axes, trace.null, steps, path.n_rows, normal=normal)
    shown = settled(steps, values)
    set_limits(axes, envelopes, shown)
    if normal:
        set_limits(axes, [-3, 4.5], np.clip(shown, _LOWEST_SCORE, _HIGHEST_SCORE))
    low, high = axes.get_ylim()
    values = np.clip(values, 2 * low - high, 2 * high - low)  # an exact fit makes r(m) infinite
    first_tested = np.searchsorted(steps, verdict.monitor_from) * (verdict.outcome != "untested")
    axes.plot(steps[: first_tested + 1], values[: first_tested + 1], color=MUTED, linewidth=0.8)
    axes.plot(steps[first_tested:], values[first_tested:], color=INK, linewidth=1.4)
    if verdict.threshold is not None and normal:
        tested = steps[steps < path.n_rows]
        limits = verdict.threshold - penalised_scores(0.0, tested, path.n_rows)
        axes.plot(tested, limits, color=RED, linewidth=0.8, label="simulated limit")
    if verdict.outcome != "untested":
        label = f"tested from m = {count(verdict.monitor_from)}"
        axes.axvline(verdict.monitor_from, color=MUTED, linewidth=0.8, linestyle=":", label=label)
    if (signal := verdict.first_signal) is not None:
        height = np.clip(values[np.searchsorted(steps, signal)], low, high)
        label = f"signal at m = {count(signal)}"
        axes.plot(signal, height, "o", color=RED, ms=7, mec="white", clip_on=False, label=label)
    step_axis(axes, path.steps)
    shade_outliers(axes, trace)


def shade_outliers(axes: Axes, trace: Trace, label: str = "outliers enter") -> None:
    """Tint the steps at which the outliers enter."""
    if (clean_size := trace.verdict.clean_size) < (n_rows := trace.path.n_rows):
        axes.axvspan(clean_size, n_rows, color=RED, alpha=0.09, linewidth=0, zorder=0, label=label)
