"""Compare the links of a generalised linear model in one picture."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fissure.api.searches.search import Search
from fissure.errors import OptionError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINKS = 8


def plot_links(searches: Mapping[str, Search]) -> Figure:
    """Draw the residuals and the goodness-of-link test of several searches, on shared axes.

    Under a link that suits the data, the test stays in its band to the last step.

    Args:
        searches: Forward searches of one generalised linear model, by the name of their link.
    """
    from fissure.views.plots.searches.links import links_plot

    if not (
        isinstance(searches, Mapping)
        and 1 <= len(searches) <= _MOST_LINKS
        and all(isinstance(search, Search) for search in searches.values())
    ):
        raise OptionError(
            f"Give a dict of 1 to {_MOST_LINKS} results of forward_search, by their links' names."
        )
    return links_plot({str(name): search.record for name, search in searches.items()})
