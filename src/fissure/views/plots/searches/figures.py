"""The pictures of the forward searches: one entry point for each kind of result."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from fissure.errors import OptionError, listing
from fissure.forward.core.records import Panel
from fissure.forward.record import SearchRecord
from fissure.forward.searches.clusters import ClusterRecord
from fissure.forward.searches.multivariate_fan import TransformationRecord
from fissure.runtime.options import check_choice
from fissure.views.plots.kinds import draw_kind
from fissure.views.plots.searches import kinds as search_kinds
from fissure.views.plots.searches.clusters import groups_plot, starts_plot
from fissure.views.plots.searches.links import links_plot
from fissure.views.plots.searches.panels import panel_plot
from fissure.views.plots.searches.qq import qq_plot
from fissure.views.plots.searches.scatter_matrix import scatter
from fissure.views.plots.searches.transformation import estimates_plot, fans_plot
from fissure.views.plots.style import styled

_KINDS: dict[str, Callable[..., Figure]] = {
    "overview": search_kinds.overview,
    "statistic": search_kinds.statistic,
    "residuals": search_kinds.residuals,
    "coefficients": search_kinds.coefficients,
    "t": search_kinds.t_values,
    "fit": search_kinds.fit,
    "leverage": search_kinds.leverage,
    "cook": search_kinds.cook,
    "link": search_kinds.link,
    "scatter": scatter,
    "qq": qq_plot,
}


def plot_search(record: SearchRecord, kind: str = "overview", **options: Any) -> Figure:
    """Draw one kind of picture of a search."""
    check_choice("kind", kind, _KINDS)
    if kind != "qq" and not search_kinds.has_kind(record.trace, kind):
        known = [other for other in _KINDS if search_kinds.has_kind(record.trace, other)]
        raise OptionError(
            f"A search of {record.source.title} has no {kind!r} plot. Choose from {listing(known)}."
        )
    return _draw(_KINDS, kind, record, options)


def plot_panel(panel: Panel, kind: str = "curves") -> Figure:
    """Draw the fan, the added-variable t statistics or Cp."""
    return draw_kind({"curves": panel_plot}, kind, (panel,), {})


def plot_clusters(record: ClusterRecord, kind: str = "starts", **options: Any) -> Figure:
    """Draw the searches from random starts or, as "scatter", the groups among the data."""
    return _draw({"starts": starts_plot, "scatter": groups_plot}, kind, record, options)


def plot_transformation(record: TransformationRecord, kind: str = "fans", **options: Any) -> Figure:
    """Draw a fan for each variable, or the "estimates" of the powers."""
    return _draw({"fans": fans_plot, "estimates": estimates_plot}, kind, record, options)


@styled
def plot_links(records: Mapping[str, SearchRecord]) -> Figure:
    """Draw searches of one generalised linear model side by side, each under its name."""
    for name, record in records.items():
        if not search_kinds.has_kind(record.trace, "link"):
            raise OptionError(
                f"The search {name!r} is of {record.source.title}, which has no link to test. "
                "Give searches of generalised linear models."
            )
    return links_plot(records)


def _draw(
    kinds: Mapping[str, Callable[..., Figure]], kind: str, record: Any, options: Mapping[str, Any]
) -> Figure:
    return draw_kind(kinds, kind, (record,), {k: v for k, v in options.items() if v is not None})
