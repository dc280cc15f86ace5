"""The Bradley-Terry model for paired comparisons, with Davidson's extension to ties."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from fissure.data.encoding import as_numbers
from fissure.errors import DataError, FormulaError, OptionError, listing
from fissure.limits import Limit
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ProfilePanel
from fissure.models.psychometric.conditional import ConditionalModel, Description, Parameters
from fissure.models.psychometric.estimable import Estimates, reachable, require_linked
from fissure.models.psychometric.likelihood import Likelihood
from fissure.models.psychometric.profiled import Profile, Shifts
from fissure.models.psychometric.rows import NO_STRATUM, Rows
from fissure.models.psychometric.symmetric import Strata
from fissure.runtime.arrays import Array, Bools, Floats, Ints

OBJECTS = Limit(250, "objects", "Compare fewer objects at a time.")

_UNDECIDED = "(undecided)"
_SAME_WORTH = 1e-8  # log-worths this close share a rank
_CODING = "Code 1 if the first object won, -1 if the second did, and 0 for a tie."


@dataclass(frozen=True, kw_only=True, eq=False)
class WorthParameters(Parameters):
    """The parameters, and how the comparisons connect the objects."""

    reach: Floats  # 1 or 0 for each pair of objects
    placed: Floats  # 1 for each object whose worth is estimated


@dataclass(frozen=True)
class BradleyTerry(ConditionalModel):
    """The Bradley-Terry model. A row is a judge, and a response column is a pair of objects.

    A cell holds 1 if the first object won, −1 if the second did, 0 for a tie, and nothing if the
    pair was not judged. The coefficients are log-worths relative to the last object. If the table
    has a tie, `(undecided)` follows: the log-odds of a tie against a win between equal objects.

    Attributes:
        objects: The objects' names, the reference last. By default they are read from column
            names such as `A_vs_B` or `A:B`. Other columns must be all the pairs, in the order
            (1, 2), (1, 3), (2, 3), (1, 4) and so on.
        pairs: The two positions in `objects` of each column. Learnt from the table.
        has_ties: Whether the table has a tie. Learnt from the table.
    """

    objects: Sequence[str] | None = None
    _: KW_ONLY
    pairs: tuple[tuple[int, int], ...] = ()
    has_ties: bool = False

    title = "Bradley-Terry"
    state_type = WorthParameters
    has_items = False
    never_drops_partial_responses = True

    def __post_init__(self) -> None:
        if self.objects is None:
            return
        is_list = isinstance(self.objects, Iterable) and not isinstance(self.objects, str)
        names = tuple(map(str, self.objects)) if is_list else ()
        if len(names) < 2 or len(set(names)) < len(names):
            raise OptionError(f"objects is {self.objects!r}. List two or more different names.")
        object.__setattr__(self, "objects", names)

    @property
    def profiles(self) -> Mapping[str, Profile]:
        return {
            "worth": self.worths,
            "ranking": self.ranks,
            "preference": lambda fit: self._chances(fit)["preference"],
            "tie": lambda fit: self._chances(fit)["tie"],
            "worth_std_error": self._worth_errors,
        }

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return (*self.profiles, "best")

    @property
    def origin_free_terms(self) -> tuple[str, ...]:
        return self._parameter_names[len(self._names) :]

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        if response.form not in ("cbind", "single"):
            raise FormulaError(
                "The Bradley-Terry model needs a column for each pair on the left, as in "
                "'cbind(A_vs_B, A_vs_C, B_vs_C) ~ age + sex'."
            )
        columns = [str(column.name) for column in response.columns]
        objects, pairs = _read_pairs(columns, self.objects)
        OBJECTS.check(len(objects), "The model")
        y = replace(self, has_ties=True).encode_response(response)
        has_ties = bool((y == 0).any())
        if has_ties and not (y == -1).any():
            raise DataError(
                f"The comparisons {listing(columns, 3)} hold no -1, so the second object would "
                f"never have won. {_CODING}"
            )
        bound = replace(self, objects=objects, pairs=pairs, has_ties=has_ties)
        require_linked(objects, bound._not_beaten(y), "comparison")
        return bound

    def encode_response(self, response: ResponseColumns) -> Floats:
        y = np.column_stack([_outcomes(column) for column in response.columns])
        valid = (np.abs(y) == 1) | np.isnan(y) | ((y == 0) & self.has_ties)
        if not valid.all():
            row, column = np.argwhere(~valid)[0]
            series, value = response.columns[column], y[row, column]
            advice = "The training rows had no tie; make it missing." if value == 0 else _CODING
            raise DataError(
                f"Column {series.name!r} contains {value:g}, in row {series.index[row]}. {advice}"
            )
        return y

    def profile_panel(self, root: Fit) -> ProfilePanel:
        return ProfilePanel(self.worths, "worth")

    def worths(self, fit: Fit) -> pd.Series:
        """Return each object's worth. They sum to 1.

        An object that never lost or tied takes it all. NaN marks one that cannot be placed.
        """
        log_worths, reach = self._standings(fit)
        outclassed = (reach & ~reach.T).any(axis=0)
        leading = reach.diagonal() & ~outclassed
        worths = np.where(outclassed, 0.0, np.nan)
        if leading.any() and reach[np.ix_(leading, leading)].all():
            worths[leading] = np.exp(log_worths[leading] - log_worths[leading].max())
            worths /= np.nansum(worths)
        return self._by_object(worths, "worth")

    def ranks(self, fit: Fit) -> pd.Series:
        """Return one plus the number of better objects. NaN marks one that cannot be placed."""
        log_worths, reach = self._standings(fit)
        better = reach & (~reach.T | (log_worths[:, np.newaxis] > log_worths + _SAME_WORTH))
        return self._by_object(np.where(reach.diagonal(), 1.0 + better.sum(axis=0), np.nan), "rank")

    def shifts(self, before: Fit, after: Fit, *, by_threshold: bool = False) -> Shifts:
        values = self._standings(after)[0] - self._standings(before)[0]
        values[WorthParameters.of(before).placed * WorthParameters.of(after).placed == 0] = np.nan
        covariance = self._covariance(before) + self._covariance(after)
        return Shifts(self._by_object(values, "shift"), covariance[: len(values), : len(values)])

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        if kind != "best":
            return super().predict(fit, data, kind, at)
        worths = self.worths(fit)
        return np.full(len(data), worths.idxmax() if (worths > 0).any() else None, dtype=object)

    def _chances(self, fit: Fit) -> pd.DataFrame:
        """Return the chances that the first object of each pair wins, and of a tie."""
        log_worths, reach = self._standings(fit)
        first, second = np.transpose(self.pairs)
        lead = (log_worths[first] - log_worths[second]) / 2
        tie = WorthParameters.of(fit).parameters[-1] if self.has_ties else -np.inf
        chances = special.softmax([lead, np.full_like(lead, tie), -lead], axis=0)[:2].T
        chances[~reach[first, second] & ~reach[second, first]] = np.nan
        names = np.array(self._names, dtype=object)
        pairs = pd.MultiIndex.from_arrays([names[first], names[second]], names=["first", "second"])
        return pd.DataFrame(chances, pairs, ["preference", "tie"])

    def _worth_errors(self, fit: Fit) -> pd.Series:
        worths = self.worths(fit)
        shares = worths.fillna(0.0).to_numpy()
        slopes = np.zeros((len(shares), len(self._parameter_names)))
        slopes[:, : len(shares)] = np.diag(shares) - np.outer(shares, shares)
        return self._std_errors(fit, worths.where(WorthParameters.of(fit).placed > 0), slopes)

    def _by_object(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, pd.Index(self._names, name="object"), name=name)

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.objects or ())

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        return (*self._names, _UNDECIDED) if self.has_ties else self._names

    @property
    def _references(self) -> Ints:
        return np.arange(len(self._names))[::-1]

    def _likelihood(self, data: ModelData) -> Likelihood:
        """Treat two objects as items that share one point, or with ties two points."""
        n_objects, n_pairs, points = len(self._names), len(self.pairs), 1 + self.has_ties
        identity = np.eye(n_objects, dtype=np.float32)
        first, second = identity[np.transpose(self.pairs)]
        cells = np.empty((len(data), n_objects, points), dtype=np.int16)
        cells[..., -1] = (data.y == 1) @ first + (data.y == -1) @ second
        design = np.zeros((n_objects, points, n_objects + self.has_ties))
        design[:, -1, :n_objects] = -identity
        if self.has_ties:
            cells[..., 0] = (data.y == 0) @ (first + second)
            design[:, 0, :n_objects], design[:, 0, -1] = -identity / 2, -0.5
        strata = np.where(np.isnan(data.y), NO_STRATUM, np.arange(n_pairs, dtype=np.int32))
        return Likelihood(
            design=design.reshape(n_objects * points, -1),
            origin=np.repeat([1.0, 0.0], [n_objects, self.has_ties]),
            strata=Strata(
                first_cell=np.arange(n_objects + 1) * points,
                answered=first + second > 0,
                patterns=np.arange(n_pairs),
                totals=np.full(n_pairs, points),
            ),
            rows=Rows(cells.reshape(len(data), n_objects * points), strata, data.weights),
            pattern_length=2,
        )

    def _not_beaten(self, y: Floats) -> Bools:
        """Return whether object i ever won or tied against object j."""
        first, second = np.transpose(self.pairs)
        held = np.zeros((len(self._names), len(self._names)), dtype=bool)
        for outcomes, ours, theirs in ((y >= 0, first, second), (y <= 0, second, first)):
            ever = outcomes.any(axis=0)
            held[ours[ever], theirs[ever]] = True
        return held

    def _describe(self, data: ModelData, estimates: Estimates, varies: Bools) -> Description:
        n_objects, reference = len(self._names), estimates.held[-1]
        if estimates.determined.all():
            everything = np.ones((n_objects, n_objects))
            return [], {"reach": everything, "placed": everything[0]}
        held = self._not_beaten(data.y)
        linked = reachable(held | held.T)
        if linked[reference].sum() == 1:
            reference = int(linked.sum(axis=1).argmax())
        reach = reachable(held) & linked[reference]
        estimated = estimates.determined[:n_objects] & (estimates.determined[:n_objects].sum() > 1)
        wins, loses = held.any(axis=1), held.any(axis=0)
        reasons = np.select(
            [~wins & ~loses, ~linked[reference], ~loses, ~wins],
            ["never compared", "not linked to the others", "won every time", "lost every time"],
            "no chain of wins leads both to and from the others",
        )
        notes = [
            f"{listing(itertools.compress(self._names, ~estimated & (reasons == reason)))} cannot "
            f"be estimated here: {reason}."
            for reason in dict.fromkeys(reasons[~estimated])
        ]
        if self.has_ties and not estimates.determined[-1]:
            amount = "many" if (data.y == 0).any() else "few"
            notes.append(f"{_UNDECIDED!r} cannot be estimated here: there are too {amount} ties.")
        return notes, {"reach": 1.0 * reach, "placed": 1.0 * estimated}

    def _standings(self, fit: Fit) -> tuple[Floats, Bools]:
        """Return the log-worths, and whether a chain of wins and ties leads from i to j.

        An object that is not linked to the reference does not even reach itself.
        """
        state = WorthParameters.of(fit)
        return state.parameters[: len(self._names)], state.reach > 0


def _outcomes(series: pd.Series) -> Floats:
    try:
        return as_numbers(series)
    except DataError as error:
        raise DataError(f"{error} {_CODING}") from None


def _read_pairs(
    columns: Sequence[str], given: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[tuple[int, int], ...]]:
    """Return the objects, and the positions among them that each column compares."""
    named = [column.split("_vs_" if "_vs_" in column else ":") for column in columns]
    unread = [
        column
        for column, pair in zip(columns, named, strict=True)
        if len(pair) != 2 or not all(pair) or pair[0] == pair[1]
    ]
    found = tuple(dict.fromkeys(itertools.chain.from_iterable(named)))
    if not unread and (given is None or set(found) <= set(given)):
        objects = tuple(given or found)
        return objects, tuple((objects.index(a), objects.index(b)) for a, b in named)
    if given is None:
        raise FormulaError(
            f"The column {unread[0]!r} does not name two objects, as 'A_vs_B' does. Rename it, or "
            "pass model=fs.models.BradleyTerry(objects=[...])."
        )
    OBJECTS.check(len(given), "The model")
    standard = tuple((first, second) for second in range(len(given)) for first in range(second))
    in_order = unread or standard == tuple((found.index(a), found.index(b)) for a, b in named)
    if len(columns) != len(standard) or not in_order:
        raise FormulaError(
            f"The {len(columns)} columns {listing(columns, 3)} do not match the objects "
            f"{listing(given)}. Name each column after its two objects, as in "
            f"'{given[0]}_vs_{given[1]}', or list all {len(standard)} pairs in the order (1, 2), "
            "(1, 3), (2, 3), (1, 4), ..."
        )
    return tuple(given), standard
