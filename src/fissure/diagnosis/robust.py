"""Grow a model tree with the outliers of its leaves set aside."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.sample import Sample
from fissure.diagnosis.account import Levels, Problem
from fissure.diagnosis.residuals import require_regression
from fissure.diagnosis.settling import SCALE, SUBGROUPS
from fissure.diagnosis.spread import decide_spread
from fissure.diagnosis.subgroups import decide_subgroups, grown
from fissure.diagnosis.tails import settle_with_tails
from fissure.errors import OptionError
from fissure.mob.request import Request, grow_tree
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Bools
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, Training

OUTLIER_LEVEL = 0.01  # the chance that a clean table loses any row


@one_blas_thread()
def robust_tree(request: Request, frame: pd.DataFrame) -> tuple[ModelTreeRecord, Training]:
    """Alternate between growing the tree and searching its leaves, as a diagnosis does."""
    require_regression(request.model, "robust=True")
    if request.weights is not None:
        raise OptionError(
            "robust=True sets single rows aside, so it takes no weights. Repeat the rows instead."
        )
    stump, training = grow_tree(request.unsplit(), frame)
    assert stump.specification is not None
    problem = Problem(
        rows=training.rows,
        specification=stump.specification,
        data=new_data(stump.specification, training.rows, with_response=True),
        variables=tuple(variable.name for variable in stump.variables),
        request=request,
        levels=Levels(scale=0.0, curves=0.0, outliers=OUTLIER_LEVEL),
    )
    decisions = [(SCALE, decide_spread), (SUBGROUPS, decide_subgroups)]
    account = settle_with_tails(problem, decisions)[0]
    tree = account.tree or grown(problem, account)
    tree, training = set_aside(tree, account.outliers, frame, training.used, stump.sample)
    return replace(
        tree, formula=request.formula, options={**tree.options, "robust": True}
    ), training


def set_aside(
    tree: ModelTreeRecord, is_outlier: Bools, frame: pd.DataFrame, used: Bools, sample: Sample
) -> tuple[ModelTreeRecord, Training]:
    """Return a tree as one grown on `frame`, with the outliers among its `used` rows left out."""
    outliers = np.flatnonzero(used)[is_outlier]
    kept = used.copy()
    kept[outliers] = False
    sample = replace(
        sample,
        n_used=sample.n_used - len(outliers),
        dropped={**sample.dropped, **({"outlier": len(outliers)} if len(outliers) else {})},
        notes=tuple(dict.fromkeys([*sample.notes, *tree.sample.notes])),
    )
    return replace(tree, sample=sample), Training(frame, kept, outliers)
