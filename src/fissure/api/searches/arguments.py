"""The keyword arguments that the searches share, grouped by the stage that reads them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, cast

from fissure.errors import OptionError
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.options import Function, listed_options


class SearchArguments(TypedDict, total=False):
    """What every search takes. Any option of `SearchOptions` given as well overrides `rules`.

    Attributes:
        rules: "calibrated", the default, or "fsda" for the defaults of that MATLAB toolbox.
        types: The type of any column that should not be inferred, by name.
        seed: Decides the random starts and any simulation. The default is 0.
        n_threads: By default, every core. The result does not depend on it.
    """

    rules: str
    types: Mapping[str, Any] | None
    seed: int
    n_threads: int | None


class RegressionStart(SearchArguments, total=False):
    start_method: Literal["lms", "lts", "ellipse", "boxplot"] | None
    n_subsets: int | Literal["all"]
    refine_start: bool


class OutlierRule(SearchArguments, total=False):
    withdraw_signal: bool
    peak_refinement: bool
    bonferroni: float | None
    calibrate: bool


class FanArguments(RegressionStart, OutlierRule, total=False):
    """The fan chooses for itself the step from which to monitor."""


class SelectionArguments(FanArguments, total=False):
    monitor_from: int | Literal["half", "early"]


class MultivariateArguments(OutlierRule, total=False):
    start_method: Literal["ellipse", "boxplot"] | None
    monitor_from: int | Literal["half", "early"]
    n_simulations: int


class ForwardArguments(SelectionArguments, total=False):
    n_simulations: int
    balanced: bool


def search_function(arguments: type) -> Callable[[Function], Function]:
    """Make a public search list these `arguments`, refuse others, and use one BLAS thread."""

    def decorate(function: Function) -> Function:
        listed = listed_options(arguments)(one_blas_thread()(function))

        @functools.wraps(listed)
        def search(*given: Any, weights: Any = None, **keywords: Any) -> Any:
            if weights is not None:
                raise OptionError(
                    "A forward search takes no weights, because it moves one row at a time. Repeat "
                    "the rows, or give binomial counts as cbind(successes, failures)."
                )
            return listed(*given, **keywords)

        return cast(Function, search)

    return decorate
