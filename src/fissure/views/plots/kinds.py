"""Choose a picture by the name of its kind, and check its options."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from fissure.errors import OptionError, listing
from fissure.runtime.options import check_choice
from fissure.views.plots.style import styled


@styled
def draw_kind(
    kinds: Mapping[str, Callable[..., Figure]],
    kind: str,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
) -> Figure:
    """Call the function for `kind`, whose keyword-only parameters are the options that it takes."""
    check_choice("kind", kind, kinds)
    parameters = inspect.signature(kinds[kind]).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            raise OptionError(
                f"The {kind!r} plot has no option {name!r}. It takes {listing(known) or 'none'}."
            )
    return kinds[kind](*arguments, **options)
