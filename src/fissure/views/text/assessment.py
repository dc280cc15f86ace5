"""Validation, stability and the tables that judge a tree, in words."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fissure.assess.drift import DriftRecord
from fissure.assess.stability import StabilityRecord
from fissure.assess.validation import ValidationRecord
from fissure.tree.records import TreeRecord
from fissure.tree.target import target_class
from fissure.views.cells import cells, confusion_cells
from fissure.views.formats import (
    counted,
    joined,
    number,
    paragraph,
    percent,
    plain,
    some,
    text_table,
)
from fissure.views.text.conditions import Wording

DRIFT_TITLE = "Drift from the training rows"
_MOST_LEAVES = 30
_MOST_VARIABLES = 15
_STEADY = 0.8  # a variable chosen this often counts as steady


def loss_table(record: ValidationRecord) -> pd.DataFrame:
    """Return a row for each measure of loss."""
    return pd.DataFrame(list(record.losses)).rename(columns={"name": "loss"})


def validation_title(record: ValidationRecord) -> str:
    """Name the kind of validation."""
    how = {"cases": "", "clusters": ", by cluster", "time": ", forwards in time"}[record.division]
    if record.holdout is not None:
        return f"Validation on a hold-out of {percent(record.holdout)}{how}"
    return (
        f"{record.folds}-fold cross-validation{how}" if record.folds else "Validation on other rows"
    )


def validation_finding(record: ValidationRecord) -> list[str]:
    """Say whether the splits help, and on what that rests."""
    loss = record.losses[0]
    verdict = "not clearly better or worse"
    if loss.upper < 0 or loss.lower > 0:
        verdict = "better" if loss.upper < 0 else "worse"
    fewest, most = min(record.n_leaves), max(record.n_leaves)
    leaves = f"{fewest} to " * (fewest < most) + counted(most, "leaf", "leaves")
    sentences = [
        f"On {'new' if record.is_regrown else 'these'} rows the tree predicts {verdict} than the "
        f"unsplit model: {loss.name} {number(loss.tree)} against {number(loss.unsplit)}."
    ]
    if not record.is_regrown:
        sentences += _calibration_sentences(record)
        sentences.append(f"The tree scored {counted(record.n_scored, 'case')} as it stands.")
    else:
        source = "on earlier times" if record.division == "time" else "without it"
        sentences.append(
            f"Each of {counted(record.n_scored, 'case')} was scored by a tree grown afresh "
            f"{source}, which had {leaves}."
        )
    if record.n_repeated:
        sentences.append(
            f"Left out {counted(record.n_repeated, 'row')} that the tree was grown on."
        )
    if record.n_unscored:
        sentences.append(
            f"{counted(record.n_unscored, 'case')} could not be scored, for a missing value or a "
            "level that the other rows lack."
        )
    return sentences


def _calibration_sentences(record: ValidationRecord) -> list[str]:
    if record.measures is None:
        return []
    measures, label = record.measures.set_index("measure"), target_class(record.tree)
    write = number if label is None else percent
    seen, lower, upper = map(write, measures.loc["observed", ["estimate", "lower", "upper"]])
    expected = write(measures["estimate"]["expected"])
    subject = f"a mean of {expected}" if label is None else f"class {label} in {expected} of cases"
    return [f"It expects {subject}, and {seen} was observed (95% interval {lower} to {upper})."]


def with_rules(tree: TreeRecord, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of nodes with each one's rule as the second column."""
    wording, table = Wording(tree), table.copy()
    table.insert(1, "rule", [wording.path(tree.node(node)) for node in table["node"]])
    return table


def _first_rows(table: pd.DataFrame, name: str, most: int = _MOST_LEAVES) -> str:
    rest = f"\n`{name}` has {len(table) - most:,} more." * (len(table) > most)
    return text_table(*cells(table.head(most))) + rest


def drift_finding(record: DriftRecord) -> list[str]:
    """Say how far the rows have moved, by the usual limits of 0.1 and 0.25, and what moved them."""
    # Without any change, PSI is about (1/n + 1/m) times a chi-squared (Yurdakul and Naranjo, 2020).
    scale = 1 / record.n + 1 / record.tree.nodes[0].n

    def is_past(psi: float, limit: float, n_bins: int) -> bool:
        return psi >= limit and psi > scale * special.chdtri(max(n_bins - 1, 1), 0.05)

    n_leaves, verdict = len(record.leaves), "much as the training rows did"
    if is_past(record.psi, 0.1, n_leaves):
        verdict = f"{'very' if record.psi >= 0.25 else 'somewhat'} differently from training"
    elif record.psi >= 0.1:
        verdict = "no more differently from training than chance explains"
    sentences = [
        f"The {counted(record.n, 'case')} fall into the leaves {verdict}: "
        f"PSI {number(record.psi, 3)}."
    ]
    table = record.variables
    if moved := table["variable"][table["psi"] >= 0.1].tolist():
        sentences.append(f"The PSI is 0.1 or more for {some(moved, 6)}.")
    if unknown := table["variable"][table["psi"].isna()].tolist():
        sentences.append(
            f"There is no PSI for {some(unknown, 6)}, for lack of the column or of its "
            "distribution in training."
        )
    return sentences


def drift_text(record: DriftRecord) -> str:
    """Return the printed form of drift."""
    parts = [f"{DRIFT_TITLE}\n{paragraph(record.tree.formula)}"]
    parts += [paragraph(" ".join(drift_finding(record))), _first_rows(record.leaves, "leaves")]
    return "\n\n".join([*parts, _first_rows(record.variables, "variables", _MOST_VARIABLES)])


def drift_dict(record: DriftRecord) -> dict[str, Any]:
    """Return drift as strict JSON values."""
    head = {"formula": record.tree.formula, "finding": " ".join(drift_finding(record))}
    leaves = with_rules(record.tree, record.leaves).to_dict("records")
    tables = {"leaves": leaves, "variables": record.variables.to_dict("records")}
    return plain(head | {"n": record.n, "psi": record.psi} | tables)


def validation_text(record: ValidationRecord) -> str:
    """Return the printed form of a validation."""
    parts = [
        f"{validation_title(record)}\n{paragraph(record.tree.formula)}",
        paragraph(" ".join(validation_finding(record))),
        text_table(*cells(loss_table(record))),
    ]
    if record.measures is not None:
        parts.append(text_table(*cells(record.measures)))
    if record.leaves is not None:
        parts.append(_first_rows(record.leaves, "leaves"))
    if record.confusion is not None:
        parts.append(text_table(*confusion_cells(record.confusion)))
    return "\n\n".join(parts)


def validation_dict(record: ValidationRecord) -> dict[str, Any]:
    """Return a validation as strict JSON values."""
    names = (
        "folds",
        "holdout",
        "seed",
        "n_scored",
        "n_unscored",
        "n_repeated",
        "losses",
        "n_leaves",
    )
    confusion = None if record.confusion is None else record.confusion.to_dict("index")
    head = {"formula": record.tree.formula, "finding": " ".join(validation_finding(record))}
    leaves = None if record.leaves is None else with_rules(record.tree, record.leaves)
    tables = {"measures": record.measures, "calibration": record.calibration, "leaves": leaves}
    rest = {name: None if t is None else t.to_dict("records") for name, t in tables.items()}
    rest |= {
        "confusion": confusion,
        "division": record.division,
        "target": target_class(record.tree),
    }
    return plain(head | {name: getattr(record, name) for name in names} | rest)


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
