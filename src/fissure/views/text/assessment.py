"""Validation, stability and the tables that judge a tree, in words."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.assess.stability import StabilityRecord
from fissure.assess.validation import ValidationRecord
from fissure.views.cells import cells, confusion_cells
from fissure.views.formats import (
    counted,
    joined,
    number,
    paragraph,
    percent,
    plain,
    text_table,
)

_MOST_VARIABLES = 15
_STEADY = 0.8  # a variable chosen this often counts as steady


def loss_table(record: ValidationRecord) -> pd.DataFrame:
    """Return a row for each measure of loss."""
    return pd.DataFrame(list(record.losses)).rename(columns={"name": "loss"})


def validation_title(record: ValidationRecord) -> str:
    """Name the kind of validation."""
    if record.holdout is None:
        return f"{record.folds}-fold cross-validation"
    return f"Validation on a hold-out of {percent(record.holdout)}"


def validation_finding(record: ValidationRecord) -> list[str]:
    """Say whether the splits help, and on what that rests."""
    loss = record.losses[0]
    verdict = "not clearly better or worse"
    if loss.upper < 0 or loss.lower > 0:
        verdict = "better" if loss.upper < 0 else "worse"
    fewest, most = min(record.n_leaves), max(record.n_leaves)
    leaves = f"{fewest} to " * (fewest < most) + counted(most, "leaf", "leaves")
    sentences = [
        f"On new rows the tree predicts {verdict} than the unsplit model: {loss.name} "
        f"{number(loss.tree)} against {number(loss.unsplit)}.",
        f"Each of {counted(record.n_scored, 'case')} was scored by a tree grown afresh without "
        f"it, which had {leaves}.",
    ]
    if record.n_unscored:
        sentences.append(
            f"{counted(record.n_unscored, 'case')} could not be scored, for a missing value or a "
            "level that the other rows lack."
        )
    return sentences


def validation_text(record: ValidationRecord) -> str:
    """Return the printed form of a validation."""
    parts = [
        f"{validation_title(record)}\n{paragraph(record.tree.formula)}",
        paragraph(" ".join(validation_finding(record))),
        text_table(*cells(loss_table(record))),
    ]
    if record.confusion is not None:
        parts.append(text_table(*confusion_cells(record.confusion)))
    return "\n\n".join(parts)


def validation_dict(record: ValidationRecord) -> dict[str, Any]:
    """Return a validation as strict JSON values."""
    names = ("folds", "holdout", "seed", "n_scored", "n_unscored", "losses", "n_leaves")
    confusion = None if record.confusion is None else record.confusion.to_dict("index")
    head = {"formula": record.tree.formula, "finding": " ".join(validation_finding(record))}
    return plain(head | {name: getattr(record, name) for name in names} | {"confusion": confusion})


def stability_title(record: StabilityRecord) -> str:
    """Name the resampling."""
    return f"Stability over {len(record.n_leaves)} subsamples of {percent(record.share)}"


def stability_finding(record: StabilityRecord) -> list[str]:
    """Say which of the tree's variables keep coming back, and how alike the trees are."""
    own = record.variables[record.variables["in_tree"]]
    steady = own["variable"][own["chosen"] >= _STEADY].tolist()
    shaky = own["variable"][own["chosen"] < _STEADY].tolist()
    sentences = []
    if own.empty:
        sentences.append(
            f"The tree has no split, and nor do {percent(np.mean(record.n_leaves == 1))} of the "
            "subsamples' trees."
        )
    if steady:
        sentences.append(f"At least {percent(_STEADY)} of the trees split on {joined(steady)}.")
    if shaky:
        sentences.append(f"The tree's use of {joined(shaky)} depends on the sample.")
    low, middle, high = np.quantile(record.n_leaves, [0.1, 0.5, 0.9], method="nearest")
    span = f"{low} to " * int(low < high) + str(high)
    sentences.append(
        f"It has {counted(len(record.tree.leaves), 'leaf', 'leaves')}; the subsamples' trees have "
        f"a median of {middle}, and at least eight in ten have {span}. Their median agreement with "
        f"it is {np.median(record.agreement):.2f}, where 1 is the same grouping of the rows and 0 "
        "is chance."
    )
    if record.n_failed:
        sentences.append(f"No tree could be grown on {record.n_failed} further subsamples.")
    return sentences


def stability_text(record: StabilityRecord) -> str:
    """Return the printed form of a stability analysis."""
    variables = record.variables
    shown = variables[variables["in_tree"] | (variables.index < _MOST_VARIABLES)]
    parts = [
        f"{stability_title(record)}\n{paragraph(record.tree.formula)}",
        paragraph(" ".join(stability_finding(record))),
        text_table(*cells(shown)),
    ]
    if len(shown) < len(variables):
        parts.append(f"`variables` has {len(variables) - len(shown)} more.")
    return "\n\n".join(parts)


def stability_dict(record: StabilityRecord) -> dict[str, Any]:
    """Return a stability analysis as strict JSON values."""
    names = ("share", "seed", "n_failed", "n_leaves", "agreement")
    head = {"formula": record.tree.formula, "finding": " ".join(stability_finding(record))}
    tables = {
        "variables": record.variables.to_dict("records"),
        "cutpoints": record.cutpoints.to_dict("records"),
        "together": record.together.to_dict("index"),
    }
    return plain(head | {name: getattr(record, name) for name in names} | tables)
