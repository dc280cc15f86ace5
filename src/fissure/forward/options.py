"""The options of a forward search, for every kind of data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fissure.errors import OptionError
from fissure.runtime.options import check_choice, check_fields, check_number, number


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchOptions:
    """How a forward search starts, and how it judges outliers.

    Attributes:
        start_method: How the first subset is chosen. A regression takes "lms" (least median of
            squares, the default) or "lts" (least trimmed squares). Multivariate data take
            "ellipse" (the default) or "boxplot".
        n_subsets: The random subsets that a robust start tries, or "all". If there are no more
            than this, all are tried.
        refine_start: Improve a regression's robust fit by concentration steps, and start from the
            rows that it fits best, so that the verdict does not hang on the seed.
        monitor_from: The subset size from which the envelopes are read. For a regression,
            "half" is just over half of the rows, so that no more than half can be declared, and
            "early" is three rows a coefficient. For multivariate data both mean 60% of the rows.
        withdraw_signal: Declare no outlier if the envelopes of smaller samples do not bear a
            signal out. Otherwise such a signal costs the last row to enter.
        peak_refinement: Where a peak is followed by a dip, end the clean rows at the peak.
        bonferroni: The confidence of the default rule's bound, if not 0.99. With `calibrate` off,
            the clean rows end where the monitored statistic first passes such a bound.
        calibrate: Declare the rows beyond a simultaneous bound from the reweighted fit, and any
            group that a gap sets apart. Otherwise the envelopes alone decide, as published.
        n_simulations: The most searches simulated for the envelopes of a GLM.
        balanced: For a binary response, keep the share of ones in each subset as in the data.
    """

    start_method: Literal["lms", "lts", "ellipse", "boxplot"] | None = None
    n_subsets: int | Literal["all"] = 1000
    refine_start: bool = True
    monitor_from: int | Literal["half", "early"] = "half"
    withdraw_signal: bool = True
    peak_refinement: bool = False
    bonferroni: float | None = number(None, 0, 1)
    calibrate: bool = True
    n_simulations: int = number(500, 100, 100_000)
    balanced: bool = True

    def __post_init__(self) -> None:
        check_fields(self)
        if self.n_subsets != "all":
            check_number("n_subsets", self.n_subsets, 1, whole=True)
        if isinstance(self.monitor_from, str):
            check_choice("monitor_from", self.monitor_from, ("half", "early"))
        else:
            check_number("monitor_from", self.monitor_from, 1, whole=True)
        if self.bonferroni is not None and not 0.5 <= self.bonferroni < 1:
            raise OptionError(f"bonferroni is {self.bonferroni!r}. Give a level such as 0.99.")


RULE_SETS: Mapping[str, Mapping[str, Any]] = {
    "calibrated": {},
    "fsda": {
        "refine_start": False,
        "monitor_from": "early",
        "withdraw_signal": False,
        "calibrate": False,
    },
}
