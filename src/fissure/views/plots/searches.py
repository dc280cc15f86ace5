"""The pictures of the forward searches: one entry point for each kind of result."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from fissure.errors import OptionError, listing
from fissure.forward.trace import SearchRecord
from fissure.views.plots import search_kinds
from fissure.views.plots.kinds import draw_kind
from fissure.views.plots.scatter_matrix import scatter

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
}


def plot_search(record: SearchRecord, kind: str | None = None, **options: Any) -> Figure:
    """Draw one kind of picture of a search. The default is the overview."""
    kind = "overview" if kind is None else kind
    if kind in tuple(_KINDS) and kind not in (known := search_kinds.available_kinds(record.trace)):
        raise OptionError(
            f"A search of {record.source.title} has no {kind!r} plot. Choose from {listing(known)}."
        )
    return draw_kind(_KINDS, kind, (record,), options)
