"""The pictures of the forward searches, by the kind of record and the kind of picture."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from fissure.errors import OptionError, listing
from fissure.forward.core.records import Panel
from fissure.forward.record import SearchRecord
from fissure.forward.searches.clusters import ClusterRecord
from fissure.forward.searches.multivariate_fan import TransformationRecord
from fissure.runtime.options import check_choice
from fissure.views.plots.kinds import draw_kind
from fissure.views.plots.searches import clusters, groups, kinds, panels, transformation
from fissure.views.plots.searches.qq import qq_plot
from fissure.views.plots.searches.scatter_matrix import scatter
from fissure.views.tables.search_groups import Groups

_KINDS: dict[type, dict[str, Callable[..., Figure]]] = {
    SearchRecord: {
        "overview": kinds.overview,
        "statistic": kinds.statistic,
        "residuals": kinds.residuals,
        "coefficients": kinds.coefficients,
        "t": kinds.t_values,
        "fit": kinds.fit,
        "leverage": kinds.leverage,
        "cook": kinds.cook,
        "link": kinds.link,
        "scatter": scatter,
        "qq": qq_plot,
    },
    Groups: {"groups": groups.groups_plot},
    Panel: {"curves": panels.panel_plot},
    ClusterRecord: {"starts": clusters.starts_plot, "scatter": clusters.groups_plot},
    TransformationRecord: {
        "fans": transformation.fans_plot,
        "estimates": transformation.estimates_plot,
    },
}


def plot_record(record: Any, kind: str, **options: Any) -> Figure:
    """Draw one kind of picture. An option that is None is left out."""
    own = next(each for record_type, each in _KINDS.items() if isinstance(record, record_type))
    check_choice("kind", kind, own)
    if isinstance(record, SearchRecord) and not kinds.has_kind(record, kind):
        known = [other for other in own if kinds.has_kind(record, other)]
        raise OptionError(
            f"A search of {record.source.title} has no {kind!r} plot. Choose from {listing(known)}."
        )
    return draw_kind(own, kind, (record,), {k: v for k, v in options.items() if v is not None})
