"""The one protocol through which the engines know a statistical model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from fissure.data.encoding import learn_column
from fissure.data.types import Label, Numeric
from fissure.errors import FitError, OptionError
from fissure.models.data import ModelData as ModelData
from fissure.models.data import ResponseColumns as ResponseColumns
from fissure.models.descriptions import ClosedForm, ProfilePanel
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.progress import pulse

if TYPE_CHECKING:
    from fissure.models.psychometric.profiled import ScalingModel
    from fissure.models.regression.glm import GLM

TIE_TOLERANCE = 1e-10  # sums of objectives this close, relative to the node's own, are tied

Names: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class State:
    """What a fit needs besides its coefficients. A subclass's fields are arrays of floats, or None.

    A model file stores the fields by name, so a new one needs a default.
    """

    optional: ClassVar[bool] = False  # a fit may have a bare `State` in its place
    reveals_rows: ClassVar[bool] = False  # so it is saved only if asked, and must be optional

    @classmethod
    def of(cls, fit: "Fit") -> Self:
        """Return a fit's state, which must be of this type."""
        if not isinstance(fit.state, cls):
            raise TypeError(f"the fit has no {cls.__name__}")
        return fit.state

    def arrays(self) -> dict[str, Floats]:
        """Return what a model file stores."""
        return {name: array for name, array in vars(self).items() if array is not None}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Fit:
    """A model fitted to some rows. It holds none of them, so a model file can keep it whole."""

    names: tuple[str, ...]
    coefficients: Floats  # by `names`; NaN where these rows cannot estimate one
    objective: float  # what the fit minimised
    covariance: Floats | None = None  # of the coefficients; NaN in the rows of those that are NaN
    log_likelihood: float | None = None
    n_parameters: int | None = None  # estimated, with any variance; None counts the coefficients
    residual_df: float = math.inf  # of the t law for intervals; infinite means the normal
    separated: bool = False  # the optimum is at infinity, so Wald statistics mean nothing
    # If not `separated`: coefficients that alone are at infinity, such as that of a centre with no
    # events. Each holds a large value, which predicts rightly, and has no standard error.
    unbounded: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # sentences for the user, such as what could not be estimated
    state: State = field(default_factory=State)  # of the model's `state_type`

    @property
    def is_finite(self) -> bool:
        """Whether no coefficient is at infinity."""
        return not (self.separated or self.unbounded)


@dataclass(frozen=True, slots=True)
class Choice:
    """The best of some candidate splits."""

    index: int | None  # among the candidates; None if none could be fitted
    objective: float  # summed over the two children
    n_failed: int = 0  # candidates skipped because a fit raised `FitError`


# Takes candidates as (n_candidates, n_levels), True for the levels that go left. If a choice is
# costly, it may have a method `estimates`, which returns a rough objective for each candidate.
GroupingSearch: TypeAlias = Callable[[Bools], Choice]


class NodeModel(ABC):
    """A statistical model. A subclass needs only `fit` and `scores`.

    Built-in models are frozen dataclasses whose fields are plain JSON values, which is how a model
    file stores them. What a model learns from the whole table, such as class labels, goes in such
    fields when `bind` is called. Methods run in several threads at once.
    """

    takes_regressors: ClassVar[bool] = True
    takes_offset: ClassVar[bool] = True
    takes_precision_part: ClassVar[bool] = False
    repeats_regressors: ClassVar[bool] = False  # in that part, if the formula has none
    keeps_partial_responses: ClassVar[bool] = False  # drop a row only if every response is missing
    never_drops_partial_responses: ClassVar[bool] = False  # not even under missing="drop"
    runs_in_threads: ClassVar[bool] = True  # False if its methods must be called one at a time
    is_least_squares: ClassVar[bool] = False  # linear, with normal errors
    has_free_baseline: ClassVar[bool] = False  # which has no coefficient, and is never tested
    state_type: ClassVar[type[State]] = State

    @property
    def title(self) -> str:
        """The model's name in a sentence, such as "logistic regression"."""
        return type(self).__name__

    @property
    def class_labels(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response, in the order of `predict`'s "proba" columns."""
        return None

    @property
    def coefficients_fix_spread(self) -> bool:
        """Whether the response cannot vary more than the model says, as a class or an item cannot.

        Otherwise the tests guard against a change in spread that leaves the coefficients alone.
        """
        return self.class_labels is not None or self.keeps_partial_responses

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        """What `predict` offers, the default first."""
        return ()

    @property
    def ratio_name(self) -> str | None:
        """What exp(coefficient) is, such as "odds_ratio", if it is anything."""
        return None

    def ratio_title(self, term: str) -> str | None:
        """Name in words what exp(coefficient) is for one regressor's term."""
        return self.ratio_name and self.ratio_name.replace("_", " ")

    @property
    def profiles(self) -> Mapping[str, Callable[[Fit], pd.Series]]:
        """By kind, the default first: labelled values that are predicted for a whole node."""
        return {}

    @property
    def scaling(self) -> "ScalingModel | None":
        """What compares two fits, if the model's scale has no natural origin."""
        return None

    @property
    def glm(self) -> "GLM | None":
        """What gives the family, the link and their residuals, if the model has them."""
        return None

    @property
    def foreign_fitter(self) -> Callable[[ModelData, Fit], Any] | None:
        """What fits the model with another library and returns that library's own result."""
        return None

    @property
    def strata_column(self) -> str | None:
        """The column whose levels each have a baseline of their own."""
        return None

    def stratified(self, column: str | None) -> Self:
        """Return the model with the option `strata=`."""
        if column is not None:
            raise OptionError(
                f"The {self.title} model has no baseline hazard to stratify. Use model='cox', or "
                f"add {column!r} to the regressors."
            )
        return self

    def with_own_baselines(self, data: ModelData, groups: Ints) -> tuple[Self, ModelData]:
        """Return a model and data in which groups of rows share nothing but coefficients."""
        return self, data

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        """Return the matrix that turns coefficients of centred designs into the user's.

        The arguments do that for each design; the second is empty if there is one design. A model
        that returns None, as one must whose columns are not linear terms, is never centred.
        """
        return None

    def restore_state(self, arrays: Mapping[str, Floats]) -> State:
        """Return the state that a model file stored. Raises `TypeError` if the names are wrong."""
        return self.state_type(**arrays) if arrays or not self.state_type.optional else State()

    def check_loaded(self, root: Fit, fit: Fit) -> None:
        """Raise a `ValueError` if a fit from a file has arrays of the wrong shapes."""
        return

    def hazard_ratios(self, fit: Fit) -> Fit | None:
        """Return the log hazard ratios as a fit, if the model has them besides its coefficients."""
        return None

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        """Return the model set up for these training responses and design columns.

        Raises a `FissureError` if the response does not suit the model.
        """
        return self

    def encode_response(self, response: ResponseColumns) -> Floats:
        """Return `ModelData.y` for training or new rows, with NaN where an answer is missing."""
        return np.column_stack([learn_column(c, Numeric()).values for c in response.columns])

    @abstractmethod
    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        """Minimise the objective, or raise `FitError`. `start` is a fit to similar rows."""

    @abstractmethod
    def scores(self, data: ModelData, fit: Fit) -> Floats:
        """Return each row's weighted score, with a column for each coefficient that is not NaN.

        Each column sums to zero at the fit. A row is minus the gradient of its part of the
        objective, up to one positive factor for all rows.
        """

    def information(self, data: ModelData, fit: Fit) -> Floats:
        """Return minus the derivative of the summed `scores` in the estimated coefficients.

        The default is right where the scores are those of a log-likelihood.
        """
        return symmetric_inverse(self._covariance_of_estimates(fit)) * self._score_scale(fit)

    def bread(self, data: ModelData, fit: Fit) -> Floats:
        """Return the inverse of `information`: the bread of a sandwich covariance."""
        if type(self).information is not NodeModel.information:
            return symmetric_inverse(self.information(data, fit))
        return self._covariance_of_estimates(fit) / (self._score_scale(fit) or math.inf)

    def influences(self, data: ModelData, fit: Fit) -> Floats:
        """Return `scores` times `bread`: how far each row moves the estimates, to first order."""
        return self.scores(data, fit) @ self.bread(data, fit)

    def working_weights(self, data: ModelData, fit: Fit) -> Floats:
        """Return the W for which X′WX is in proportion to the information. It gives leverages."""
        return data.weights

    def offset_derivatives(self, data: ModelData, fit: Fit) -> tuple[Floats, Floats] | None:
        """Return each row's weighted slope g and curvature h of the log-likelihood in its offset.

        Then g/h is the working residual. Both may lack one positive factor, such as a dispersion.
        """
        return None

    def events(self, data: ModelData) -> Floats | None:
        """Return each row's events or successes for a weight of 1, if the response has them."""
        return None

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        """Return one of `prediction_kinds` for each row, as (n_rows,) or (n_rows, n_values).

        `at` holds times or probabilities for the kinds that need them. `data.y` is NaN unless
        `needs_response(kind)`. A row with a missing regressor gets NaN.
        """
        raise OptionError(f"The {self.title} model does not predict.")

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        """Describe the default prediction for SQL. Overriding `predict` voids it."""
        return None

    def profile_panel(self, root: Fit) -> ProfilePanel | None:
        """Describe the leaves' panel, if a fit is best drawn as labelled values."""
        return None

    def comparable(self, before: Fit, after: Fit) -> tuple[Fit, Fit]:
        """Return two fits in terms that mean the same in both, so that they can be subtracted."""
        return before, after

    def needs_response(self, kind: str) -> bool:
        """Whether a kind of prediction reads the response, as a person's ability does."""
        return False

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        """Return each row's weighted log-likelihood under `fit`. The rows may be new."""
        raise OptionError(f"The {self.title} model has no log-likelihood for new rows.")

    def held_out_losses(self, fit: Fit, data: ModelData) -> Floats:
        """Return each row's weighted loss, for the held-out rows of one leaf.

        The leaf's fit and the root's get the same rows, so the loss may depend on them all, as a
        partial likelihood does through its risk sets.
        """
        return -self.log_likelihoods(fit, data)

    def n_penalised(self, root: Fit) -> int:
        """Return the K that pruning charges for a leaf, and that sets the default child size."""
        return len(root.coefficients)

    def split_objective(self, parent: Fit, children: Sequence[Fit]) -> float:
        """Return the children's objective, in a form that pruning can compare with the parent's."""
        return sum(child.objective for child in children)

    def deviance(self, objective: float, size: float) -> float:
        """Return an objective on the scale of AIC: minus twice a log-likelihood."""
        return 2.0 * objective

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        """Choose among the splits that send the rows `order[:cut]` left and the others right.

        `fit` is the fit to all of `data`, and `cuts` increase. This refits at every cut; a faster
        version must make the same choice.
        """
        ordered = data.take(order)
        children = ((ordered.take(slice(cut)), ordered.take(slice(cut, None))) for cut in cuts)
        return self._refit_each(children, fit)

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        """Return a function that chooses among groupings of the levels `codes` (0 and up).

        It may be called many times, so a faster version sums what it can by level here, once.
        """

        def choose(candidates: Bools) -> Choice:
            sides = (left[codes] for left in candidates)
            return self._refit_each(((data.take(left), data.take(~left)) for left in sides), fit)

        return choose

    def _covariance_of_estimates(self, fit: Fit) -> Floats:
        if fit.covariance is None:
            raise FitError(f"The {self.title} model gives no covariance of its coefficients.")
        estimated = ~np.isnan(fit.coefficients)
        return fit.covariance.compress(estimated, axis=0).compress(estimated, axis=1)

    def _score_scale(self, fit: Fit) -> float:
        """Return `scores` over those of the log-likelihood that `fit.covariance` is from."""
        return 1.0

    def _refit_each(self, children: Iterable[tuple[ModelData, ModelData]], fit: Fit) -> Choice:
        objectives = []
        for left, right in children:
            pulse()
            try:
                objectives.append(self._objective(left, fit) + self._objective(right, fit))
            except FitError:
                objectives.append(math.nan)
        return first_best(np.array(objectives), fit.objective)

    def _objective(self, data: ModelData, start: Fit) -> float:
        return self.fit(data, start).objective


def closed_form_of(model: NodeModel, fit: Fit) -> ClosedForm | None:
    """Return the model's closed form, unless that describes a `predict` since overridden."""
    nearest = next(c for c in type(model).__mro__ if {"predict", "closed_form"} & vars(c).keys())
    return model.closed_form(fit) if "closed_form" in vars(nearest) else None


def first_best(objectives: Floats, node_objective: float) -> Choice:
    """Choose the first objective that ties with the smallest. NaN marks a failed fit."""
    failed = np.isnan(objectives)
    smallest = np.min(objectives, initial=np.inf, where=~failed)
    n_failed = int(np.count_nonzero(failed))
    if smallest == np.inf:
        return Choice(None, math.inf, n_failed)
    index = int(np.argmax(objectives <= smallest + TIE_TOLERANCE * abs(node_objective)))
    return Choice(index, float(objectives[index]), n_failed)
