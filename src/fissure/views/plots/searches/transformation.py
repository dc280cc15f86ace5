"""The powers of multivariate data along the search: their estimates, and a fan for each."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from fissure.forward.searches.fan import CRITICAL
from fissure.forward.searches.multivariate_fan import TransformationRecord
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.envelopes import shade_outliers
from fissure.views.plots.searches.kinds import chosen_terms, subtitle
from fissure.views.plots.searches.panels import NamedCurve, draw_named_curves, power_name
from fissure.views.plots.searches.steps import (
    draw_band,
    draw_curve,
    label_ends,
    set_limits,
    step_axis,
)
from fissure.views.plots.style import INK, add_key, subplots


def fans_plot(record: TransformationRecord, *, terms: Sequence[str] | None = None) -> Figure:
    """Draw, for each variable, the test of each power while the others keep the power chosen."""
    names, steps = record.source.names, record.steps
    terms, note = chosen_terms(names, terms)
    n_columns = min(len(terms), 2)
    figure, panels = subplots(
        "A fan for each variable",
        subtitle(record.search) + note,
        n_panels=len(terms),
        n_columns=n_columns,
        size=(7.5, 0.7 + 2.2 * -(-len(terms) // n_columns)),
    )
    for place, (axes, term) in enumerate(zip(panels, terms, strict=True)):
        at = names.index(term)
        draw_band(axes, steps, -CRITICAL, CRITICAL, "99% band")
        curves = [
            NamedCurve(power_name(power), steps, values, power == record.best[at])
            for power, values in zip(record.lambdas, record.fans[at], strict=True)
        ]
        ends = draw_named_curves(axes, curves)
        set_limits(axes, record.fans[at], [-CRITICAL, CRITICAL])
        step_axis(axes, steps, labelled=place >= len(terms) - n_columns, n_ticks=5)
        axes.set_title(wrapped(term, 340 / n_columns, most_lines=2))
        axes.set_ylabel("signed root of the\nlikelihood ratio" * (place % n_columns == 0))
        label_ends(axes, sorted(ends, key=lambda end: not end.bold), 100)
        shade_outliers(axes, record.trace)
    add_key(figure)
    return figure


def estimates_plot(record: TransformationRecord, *, terms: Sequence[str] | None = None) -> Figure:
    """Draw the estimated powers above the test of those chosen."""
    names, steps = record.source.names, record.steps
    terms, note = chosen_terms(names, terms)
    under = subtitle(record.search) + note
    figure, (above, below) = subplots("The powers", under, n_panels=2, size=(7.5, 5.6))
    curves = [NamedCurve(term, steps, record.estimates[:, names.index(term)]) for term in terms]
    ends = draw_named_curves(above, curves)
    set_limits(above, *(curve.values for curve in curves))
    step_axis(above, steps, labelled=False)
    above.set_title("Estimates of λ")
    label_ends(above, ends, 135)
    shade_outliers(above, record.trace, label="")
    limit = float(special.chdtri(len(names), 0.01))
    draw_band(below, steps, 0.0, limit, "99% band")
    draw_curve(below, steps, record.likelihood_ratio, color=INK)
    set_limits(below, record.likelihood_ratio, np.array([0.0, limit]))
    step_axis(below, steps)
    below.set_title("Likelihood ratio against the powers chosen")
    shade_outliers(below, record.trace)
    add_key(figure)
    return figure
