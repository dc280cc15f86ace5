"""What the regressions of unordered and of ordered classes share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.types import Label
from fissure.errors import DataError, listing
from fissure.models.base import ResponseColumns
from fissure.models.regression import responses
from fissure.models.regression.model import Regression
from fissure.runtime.arrays import Floats


@dataclass(frozen=True)
class CategoricalRegression(Regression):
    """The response is each row's position among the `classes`, and the effects are log odds."""

    regressors: tuple[str, ...] = ()
    classes: tuple[Label, ...] = ()

    @property
    def class_labels(self) -> tuple[Label, ...] | None:
        return self.classes

    @property
    def ratio_name(self) -> str | None:
        return "odds_ratio"

    def encode_response(self, response: ResponseColumns) -> Floats:
        return responses.class_codes(response.columns[0], self.classes)[:, np.newaxis]


def checked_classes(
    response: ResponseColumns,
    column: pd.Series,
    read: Callable[[ResponseColumns, pd.Series], tuple[Label, ...]],
) -> tuple[Label, ...]:
    """Return the classes that `read` finds, unless they are too many or too few to fit."""
    limits.MULTINOMIAL_CLASSES.check(column.nunique(), f"The response {column.name!r}")
    classes = read(response, column)
    if len(classes) < 2:
        raise DataError(
            f"The response {column.name!r} has only the value {listing(classes)}, so there is "
            "nothing to fit."
        )
    return classes
