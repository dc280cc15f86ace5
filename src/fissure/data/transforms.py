"""formulaic's transforms that learn from the training rows: scaling, polynomials and splines."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fissure import limits
from fissure.runtime.arrays import Floats

# For each transform, the arguments that it takes after the values, in order.
_SPLINE = ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation")
ARGUMENTS: Mapping[str, tuple[str, ...]] = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": (
        *("df", "knots", "degree", "include_intercept"),
        *("lower_bound", "upper_bound", "extrapolation"),
    ),
    "cr": _SPLINE,
    "cs": _SPLINE,
    "cc": _SPLINE,
}


class Transforms:
    """The transforms of one expression. The n-th call made reads, or learns, the n-th state."""

    def __init__(self, states: tuple[str, ...] = ()) -> None:
        self.states = list(states)  # JSON, which is also what predicting will read
        self._n_calls = 0

    def functions(self) -> dict[str, Callable[..., Floats]]:
        """Return the transforms by name, for the interpreter."""
        return {name: functools.partial(self._apply, name) for name in ARGUMENTS}

    def _apply(self, name: str, values: Floats, /, *positional: Any, **keywords: Any) -> Floats:
        from formulaic.transforms import TRANSFORMS

        if len(positional) > len(ARGUMENTS[name]) or not set(keywords) <= set(ARGUMENTS[name]):
            raise TypeError(f"{name} takes only the arguments {['x', *ARGUMENTS[name]]}")
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            raise TypeError(f"{name} needs one column of values")
        arguments = dict(zip(ARGUMENTS[name], positional, strict=False)) | keywords
        for size in {"df", "degree"} & set(arguments):
            limits.BASIS_SIZE.check(arguments[size], f"The call to {name}")
            if arguments[size] != int(arguments[size]) or arguments[size] < 1:
                raise ValueError(f"{size} must be a whole number of at least 1")
            arguments[size] = int(arguments[size])
        if name == "bs":
            arguments.setdefault("extrapolation", "extend")  # new rows may lie beyond the old
        transform = functools.partial(TRANSFORMS[name], **arguments)

        present = np.isfinite(values)
        if self._n_calls == len(self.states):
            learnt: dict[str, Any] = {}
            transform(values[present], _state=learnt)
            self.states.append(json.dumps(learnt, default=lambda array: array.tolist()))
        state = read_state(self.states[self._n_calls])
        self._n_calls += 1

        # The transforms refuse missing values and empty input, so they see a stand-in.
        stand_in = state.get("lower_bound", 0.0)
        result = transform(np.append(np.where(present, values, stand_in), stand_in), _state=state)
        result = getattr(result, "__wrapped__", result)
        if isinstance(result, dict):
            result = np.column_stack(list(result.values()))
        result = np.array(result[:-1], dtype=np.float64)
        result[~present] = np.nan
        return result


def read_state(text: str) -> dict[str, Any]:
    """Return what one call of a transform learnt."""
    return json.loads(text, object_hook=_with_integer_keys)


def _with_integer_keys(state: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in state.items()}
