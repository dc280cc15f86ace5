"""The pictures of one forward search. The keywords of each function are that kind's options."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.forward.core.trace import Trace
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import as_list, check_choice
from fissure.views.formats import capitalised, count, counted
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.envelopes import draw_statistic, shade_outliers
from fissure.views.plots.searches.row_curves import draw_row_curves, followed_rows
from fissure.views.plots.searches.steps import (
    draw_band,
    draw_curve,
    formula_line,
    label_ends,
    set_limits,
    settled,
    step_axis,
)
from fissure.views.plots.style import BLUE, add_key, subplots

_MOST_TERMS = 9
_WORDS = {
    "min_distance": "minimum distance outside the subset",
    "s2": "s²",
    "r2": "R²",
    "pearson_dispersion": "Pearson dispersion",
    "cov_determinant": "determinant of the covariance",
    "cov_trace": "trace of the covariance",
    "cook": "Cook distance",
    "modified_cook": "modified Cook distance",
    "link_test": "goodness-of-link test",
}
_FIT_CURVES = ("s2", "r2", "deviance", "pearson_dispersion", "cov_determinant", "cov_trace")
_COOK_CURVES = ("cook", "modified_cook")
LINK_BOUND, T_BOUND = 1.96, 2.576


def words(name: str) -> str:
    """Return a monitored quantity's name as a reader would say it."""
    return _WORDS.get(name, name.replace("min_", "minimum ").replace("_", " "))


def has_kind(record: SearchRecord, kind: str) -> bool:
    """Say whether a search's model has the quantities for a kind of picture."""
    if kind == "t":
        return record.trace.t_values is not None
    if kind == "leverage":
        return "leverage" in record.trace.row_values(len(record.data))
    needs = {"fit": _FIT_CURVES, "cook": _COOK_CURVES, "link": ("link_test",)}.get(kind)
    return needs is None or any(name in record.trace.curves for name in needs)


def subtitle(record: SearchRecord) -> str:
    """Give the formula, and count the outliers."""
    n_outliers, rows = len(record.ranked), counted(len(record.data), "row")
    found = f"{count(n_outliers)} of {rows} declared outlying"
    if not n_outliers:
        is_untested = record.is_published and record.trace.verdict.outcome == "untested"
        found = f"{rows}, not tested" if is_untested else f"no outlier in {rows}"
    return f"{formula_line(record.source)}  ·  {found}"


def overview(record: SearchRecord, *, highlight: Iterable[Any] = ()) -> Figure:
    """Draw every row's residual or distance above the monitored statistic."""
    trace, title = record.trace, f"Forward search: {record.source.title}"
    figure, (above, below) = subplots(title, subtitle(record), n_panels=2, size=(7.5, 5.6))
    ends = draw_row_curves(above, record, followed_rows(record, highlight), trace.row_curves)
    label_ends(above, ends, 135)
    above.set(title=_rows_title(trace), xlabel="")
    shade_outliers(above, trace, label="")
    draw_statistic(below, trace, normal=False)
    below.set_title(capitalised(words(trace.statistic_name)))
    add_key(figure)
    return figure


def statistic(record: SearchRecord, *, normal: bool = False) -> Figure:
    """Draw the monitored statistic in its envelopes, which `normal` makes straight."""
    check_choice("normal", normal, (True, False))
    figure, (axes,) = subplots(capitalised(words(record.trace.statistic_name)), subtitle(record))
    draw_statistic(axes, record.trace, normal=normal)
    add_key(figure)
    axes.set_ylabel("normal score" * normal)
    return figure


def residuals(record: SearchRecord, *, highlight: Iterable[Any] = ()) -> Figure:
    """Draw every row's residual or distance."""
    trace = record.trace
    figure, (axes,) = subplots(_rows_title(trace), subtitle(record), size=(7.5, 4.4))
    ends = draw_row_curves(axes, record, followed_rows(record, highlight), trace.row_curves)
    label_ends(axes, ends, 230)
    shade_outliers(axes, trace)
    add_key(figure)
    return figure


def leverage(record: SearchRecord, *, highlight: Iterable[Any] = ()) -> Figure:
    """Draw each row's leverage while it is in the subset."""
    trace = record.trace

    def leverages(steps: Ints, rows: Ints) -> Floats:
        return np.array([trace.row_values(m)["leverage"][rows] for m in steps.tolist()])

    followed = followed_rows(record, highlight, with_leverage=True)
    figure, (axes,) = subplots("Leverage of the rows in the subset", subtitle(record))
    ends = draw_row_curves(axes, record, followed, leverages, by_size=True)
    axes.set_ylim(bottom=0)
    label_ends(axes, ends, 180)
    shade_outliers(axes, trace)
    add_key(figure)
    return figure


def coefficients(record: SearchRecord, *, terms: Sequence[str] | None = None) -> Figure:
    """Draw each estimate on a scale of its own."""
    title = "Coefficients" if record.source.response else "Means"
    return _by_term(record, title, record.trace.coefficients, terms)


def t_values(record: SearchRecord, *, terms: Sequence[str] | None = None) -> Figure:
    """Draw each coefficient's t statistic."""
    assert record.trace.t_values is not None
    return _by_term(record, "t statistics", record.trace.t_values, terms, T_BOUND)


def fit(record: SearchRecord) -> Figure:
    """Draw the measures of spread and fit, such as s² and R²."""
    return _named_curves(record, "The fit", _FIT_CURVES)


def cook(record: SearchRecord) -> Figure:
    """Draw how far each step moves the coefficients."""
    return _named_curves(record, "Influence of the rows that enter", _COOK_CURVES)


def link(record: SearchRecord) -> Figure:
    """Draw the goodness-of-link test."""
    figure, (axes,) = subplots("Goodness-of-link test", subtitle(record))
    draw_link_test(axes, record.trace)
    add_key(figure)
    return figure


def draw_link_test(axes: Axes, trace: Trace) -> None:
    """Draw the goodness-of-link test in its band."""
    _draw_in_band(axes, trace, trace.curves["link_test"], LINK_BOUND, "95% band")
    step_axis(axes, trace.path.steps, n_ticks=5)


def _draw_in_band(axes: Axes, trace: Trace, values: Floats, bound: float, name: str) -> None:
    """Draw a curve, with a band from `-bound` to `bound` unless that is zero."""
    steps = trace.path.steps
    if bound:
        draw_band(axes, steps[[0, -1]], -bound, bound, name)
    draw_curve(axes, steps, values, color=BLUE)
    set_limits(axes, settled(steps, values), [-bound, bound] if bound else [np.nan])
    shade_outliers(axes, trace)


def _rows_title(trace: Trace) -> str:
    if trace.null.is_multivariate:
        return "Scaled Mahalanobis distances"
    return capitalised(f"{words(trace.residual_name)}s")


def _named_curves(record: SearchRecord, title: str, names: Sequence[str]) -> Figure:
    curves = record.trace.curves
    chosen = {capitalised(words(n)) if n != "s2" else "s²": curves[n] for n in names if n in curves}
    return _grid(record, title, subtitle(record), chosen)


def named_terms(record: SearchRecord) -> list[str]:
    """Return the terms whose conclusions the outliers or single rows change."""
    changes = sorted(record.changes, key=lambda change: (change.kind == "shift", -change.distance))
    influential = () if record.is_published else record.influential
    return [change.term for change in changes] + [each.term for each in influential]


def a_few(
    names: Sequence[str], leading: Sequence[str], most: int, noun: str
) -> tuple[list[str], str]:
    """Choose the `leading` names and then the first others. Return them in order, and a remark."""
    leading = [name for name in leading if name in names]
    kept = list(dict.fromkeys([*leading, *names]))[:most]
    which = ", with those that the finding names" if leading else ", from the first on"
    note = f"{len(kept)} of {len(names)} {noun} are drawn{which}." * (len(kept) < len(names))
    return [name for name in names if name in kept], note


def chosen_terms(
    names: Sequence[str], terms: Sequence[str] | None, leading: Sequence[str] = ()
) -> tuple[list[str], str]:
    """Return the terms asked for, or else a few, and any remark for the subtitle."""
    note = ""
    if terms is None:
        most = _MOST_TERMS + 3 * (len(set(leading)) > _MOST_TERMS)
        terms, note = a_few(names, leading, most, "terms")
        note = f". {note}" * bool(note)
    terms = as_list(terms)
    if not terms:
        raise OptionError("terms is empty. Name at least one, or leave the option out.")
    for term in terms:
        check_choice("A term", term, names)
    return terms, note


def _by_term(
    record: SearchRecord, title: str, table: Floats, terms: Sequence[str] | None, bound: float = 0
) -> Figure:
    names = record.trace.names
    terms, note = chosen_terms(names, terms, named_terms(record))
    curves = {term: table[:, names.index(term)] for term in terms}
    return _grid(record, title, subtitle(record) + note, curves, bound)


def _grid(
    record: SearchRecord, title: str, under: str, curves: Mapping[str, Floats], bound: float = 0
) -> Figure:
    """Draw a panel for each curve."""
    n_columns = 2 if len(curves) == 4 else min(len(curves), 3)
    n_rows, steps = -(-len(curves) // n_columns), record.trace.path.steps
    size = (7.5, 1.0 + 1.85 * n_rows)
    figure, panels = subplots(title, under, n_panels=len(curves), n_columns=n_columns, size=size)
    for at, (axes, (name, values)) in enumerate(zip(panels, curves.items(), strict=True)):
        _draw_in_band(axes, record.trace, values, bound, f"±{bound:.2f}")
        step_axis(axes, steps, labelled=at >= len(curves) - n_columns, n_ticks=7 - n_columns)
        axes.set_title(wrapped(name, 370 / n_columns - 16))
        axes.locator_params(axis="y", nbins=5)
    add_key(figure)
    return figure
