"""What the regressions of unordered and of ordered classes share."""

from dataclasses import dataclass

import numpy as np

from fissure.data.types import Label
from fissure.models.base import ResponseColumns
from fissure.models.regression import responses
from fissure.models.regression.model import Regression
from fissure.runtime.arrays import Floats


@dataclass(frozen=True)
class CategoricalRegression(Regression):
    """The response is each row's position among the `classes`, and the effects are log odds."""

    regressors: tuple[str, ...] = ()
    classes: tuple[Label, ...] = ()

    ratio_name = "odds_ratio"

    @property
    def class_labels(self) -> tuple[Label, ...] | None:
        return self.classes

    def encode_response(self, response: ResponseColumns) -> Floats:
        return responses.class_codes(response.columns[0], self.classes)[:, np.newaxis]
