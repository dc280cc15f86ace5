"""Read a fitted statsmodels regression as a formula, a table and the options of a call."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fissure import models
from fissure.data.design import learn_design
from fissure.data.expression import quote
from fissure.data.formula import parse_formula
from fissure.errors import FissureError, OptionError

_MODELS = {"OLS": "linear", "WLS": "linear", "Logit": "logistic", "Poisson": "poisson"}
_MODELS |= {"NegativeBinomial": "negative_binomial", "NegativeBinomialP": "negative_binomial"}
_MODELS |= {"PHReg": "cox"}
_LINKS = {"InversePower": "inverse", "InverseSquared": "inverse_squared", "Cauchy": "cauchit"}


def call_of(result: Any) -> tuple[str, pd.DataFrame, dict[str, Any]]:
    """Return the formula, the rows that were fitted, and the options that give the same model.

    The result's own formula is kept if it reads the same here. Otherwise its design's columns are
    the regressors. Weights, offsets and clusters become columns of the table.
    """
    own: Any = getattr(result, "model", None)
    if not hasattr(own, "exog") or not hasattr(own, "endog"):
        raise OptionError(
            f"diagnose takes a formula and a table, or a fitted statsmodels result, and this is a "
            f"{type(result).__name__}. Write, for example, diagnose('y ~ x', data)."
        )
    options, (formula, frame) = {"model": _model(result, own)}, _formula_and_rows(own)
    is_clustered = getattr(result, "cov_type", "") == "cluster"
    offsets = [
        v for v in (getattr(own, name, None) for name in ("offset", "exposure")) if v is not None
    ]
    columns = {
        "offset": sum(offsets) if offsets else None,  # the exposure is held as its logarithm
        "precision_weights": getattr(own, "var_weights", getattr(own, "weights", None)),
        "weights": getattr(own, "freq_weights", None),
        "cluster": result.cov_kwds["groups"] if is_clustered else getattr(own, "groups", None),
        "strata": getattr(own, "strata", None),
    }
    for option, values in columns.items():
        if values is not None and (option == "offset" or np.any(np.asarray(values) != 1)):
            if np.shape(values) != (len(frame),):
                raise OptionError(f"This result's {option} is not one value for each row.")
            same = [name for name in frame if np.array_equal(frame[name], values)]
            options[option] = same[0] if same else f"{option}_"
            frame = frame.assign(**{options[option]: np.asarray(values)})
    if options["model"] == "cox":
        times = [np.asarray(own.endog), np.asarray(own.status)]
        times = times if own.entry is None else [np.asarray(own.entry), *times]
        names = ["entry_", "time_", "status_"][-len(times) :]
        frame = frame.assign(**dict(zip(names, times, strict=True)))
        formula = f"Surv({', '.join(names)}) ~{formula.partition('~')[2]}"
    return formula, frame, options


def _model(result: Any, own: Any) -> Any:
    if (name := type(own).__name__) in _MODELS:
        return _MODELS[name]
    if name == "Probit":
        return models.GLM("binomial", "probit")
    family = type(getattr(own, "family", None)).__name__
    if name not in ("GLM", "GEE") or family == "Tweedie":
        raise OptionError(
            f"diagnose does not know this statsmodels {name}. It takes OLS, WLS, GLM, GEE, Logit, "
            "Probit, Poisson, NegativeBinomial and PHReg. Give a formula and a table instead."
        )
    link = _LINKS.get(link := type(own.family.link).__name__, link.lower())
    if family == "NegativeBinomial":
        return models.NegativeBinomial(link)
    if (family, link) == ("Gaussian", "identity"):
        return "linear"
    family = {"InverseGaussian": "inverse_gaussian"}.get(family, family.lower())
    is_quasi = family in ("poisson", "binomial") and result.scale != 1
    return models.GLM(
        "quasi" * is_quasi + family,
        getattr(own.family.link, "power", link) if link == "power" else link,
    )


def _formula_and_rows(own: Any) -> tuple[str, pd.DataFrame]:
    X, labels = np.asarray(own.exog, float), own.data.row_labels
    with suppress(FissureError, AttributeError, KeyError):
        frame = pd.DataFrame(own.data.frame)
        frame = frame if len(frame) == len(X) else frame.loc[labels]
        text = re.sub(r"""Q\((["'])(.*?)\1\)""", r"`\2`", re.sub(r"\bnp\.", "", own.formula))
        formula = parse_formula(text, frame.columns)
        ours = learn_design(formula.terms(), frame, {})[1]
        ranks = {
            np.linalg.matrix_rank(M / np.abs(M).max(axis=0).clip(1e-300))
            for M in (ours, np.hstack([ours, X]))
        }
        if len(ranks) == 1 and len(frame) == len(X) and np.ndim(own.data.orig_endog.squeeze()) == 1:
            return text, frame
    frame = pd.DataFrame(X, labels, list(map(str, own.exog_names[: X.shape[1]])))
    is_constant = (frame == 1).all()
    right = ["0"] * (not is_constant.any() and not hasattr(own, "status"))
    right += map(quote, frame.columns[~is_constant])
    name, y = own.endog_names if isinstance(own.endog_names, str) else "y", np.asarray(own.endog)
    if np.any((trials := getattr(own, "n_trials", 1)) != 1):
        frame = frame.assign(successes=np.rint(y * trials), failures=np.rint((1 - y) * trials))
        return f"cbind(successes, failures) ~ {' + '.join(right) or 1}", frame
    return f"{quote(name)} ~ {' + '.join(right) or 1}", frame.assign(**{name: y})
