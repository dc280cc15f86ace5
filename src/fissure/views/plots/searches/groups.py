"""The residuals or distances of each group that was searched."""

import numpy as np
from matplotlib.figure import Figure

from fissure.views.formats import counted
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.qq import shrink_far_values
from fissure.views.plots.searches.steps import formula_line
from fissure.views.plots.style import MUTED, RED, add_key, subplots
from fissure.views.tables.search_groups import Groups, group_name

_MOST_GROUPS, _MOST_DOTS = 30, 300


def groups_plot(groups: Groups) -> Figure:
    """Draw a line of dots for each group, those with the most outliers first."""
    records = sorted(groups.records.items(), key=lambda item: -len(item[1].ranked))[:_MOST_GROUPS]
    under = formula_line(groups.source)
    if len(records) < len(groups.records):
        under += f"  ·  {len(records)} of {counted(len(groups.records), 'group')}"
    title = wrapped(f"Outliers by {', '.join(groups.by)}", 500, most_lines=1)
    figure, (axes,) = subplots(title, under, size=(7.5, 2.0 + 0.22 * len(records)))
    rng = np.random.default_rng(0)
    for at, (_, record) in enumerate(records):
        looks = ((record.clean, MUTED, "o", "other rows"), (~record.clean, RED, "D", "outliers"))
        for rows, colour, marker, label in looks:
            if len(values := np.sort(record.judgement.residuals[rows])):
                shown = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).astype(int)
                heights = at + rng.uniform(-0.25, 0.25, len(shown))
                axes.plot(values[shown], heights, marker, color=colour, ms=2.8, label=label)
    names = [wrapped(group_name(name), 150, most_lines=1) for name, _ in records]
    axes.set_yticks(range(len(names)), names)
    shrink_far_values(axes, "x", axes.dataLim.intervalx)
    name = "residual / s.d." if groups.source.response else "distance"
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=name)
    add_key(figure)
    return figure
