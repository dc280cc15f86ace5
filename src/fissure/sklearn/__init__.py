"""scikit-learn estimators. Each wraps one entry point, and takes text and missing values as is."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("These estimators need scikit-learn. Install fissure[sklearn].") from error

from fissure.sklearn.outliers import ForwardSearchOutliers
from fissure.sklearn.trees import (
    FirmClassifier,
    FirmRegressor,
    ModelForestClassifier,
    ModelForestRegressor,
    ModelTreeClassifier,
    ModelTreeRegressor,
)

__all__ = [
    "FirmClassifier",
    "FirmRegressor",
    "ForwardSearchOutliers",
    "ModelForestClassifier",
    "ModelForestRegressor",
    "ModelTreeClassifier",
    "ModelTreeRegressor",
]
