"""Validation, stability and the tables that judge a tree, in words."""

from dataclasses import fields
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

Check = ValidationRecord | StabilityRecord | DriftRecord

_MOST_LEAVES = 30
_MOST_VARIABLES = 15
_STEADY = 0.8  # a variable chosen this often counts as steady


def check_title(check: Check) -> str:
    """Name the kind of check."""
    if isinstance(check, DriftRecord):
        return "Drift from the training rows"
    if isinstance(check, StabilityRecord):
        return f"Stability over {len(check.n_leaves)} subsamples of {percent(check.share)}"
    how = {"cases": "", "clusters": ", by cluster", "time": ", forwards in time"}[check.division]
    if check.holdout is not None:
        return f"Validation on a hold-out of {percent(check.holdout)}{how}"
    return (
        f"{check.folds}-fold cross-validation{how}" if check.folds else "Validation on other rows"
    )


def check_finding(check: Check) -> list[str]:
    """Say what a check found, the verdict first."""
    if isinstance(check, ValidationRecord):
        return _validation_finding(check)
    return _drift_finding(check) if isinstance(check, DriftRecord) else _stability_finding(check)


def check_text(check: Check) -> str:
    """Return the printed form of a check."""
    parts = [f"{check_title(check)}\n{paragraph(check.tree.formula)}"]
    parts.append(paragraph(" ".join(check_finding(check))))
    if isinstance(check, DriftRecord):
        parts.append(_first_rows(check.leaves, "leaves"))
        parts.append(_first_rows(check.variables, "variables", _MOST_VARIABLES))
    elif isinstance(check, StabilityRecord):
        variables = check.variables
        shown = variables[variables["in_tree"] | (variables.index < _MOST_VARIABLES)]
        n_more = len(variables) - len(shown)
        parts += [text_table(*cells(shown))] + [f"`variables` has {n_more} more."] * bool(n_more)
    else:
        tables = {"losses": loss_table(check), "measures": check.measures, "leaves": check.leaves}
        parts += [_first_rows(table, name) for name, table in tables.items() if table is not None]
        if check.confusion is not None:
            parts.append(text_table(*confusion_cells(check.confusion)))
    return "\n\n".join(parts)


def check_dict(check: Check) -> dict[str, Any]:
    """Return the finding and every field of a check as strict JSON values."""
    values = {f.name: getattr(check, f.name) for f in fields(check) if f.name != "sample"}
    tree = values.pop("tree")
    if values.get("leaves") is not None:
        values["leaves"] = with_rules(tree, values["leaves"])
    for name in ("confusion", "together"):  # whose rows have labels
        if values.get(name) is not None:
            values[name] = values[name].to_dict("index")
    if isinstance(check, ValidationRecord):
        values["target"] = target_class(tree)
    return plain({"formula": tree.formula, "finding": " ".join(check_finding(check))} | values)


def loss_table(record: ValidationRecord) -> pd.DataFrame:
    """Return a row for each measure of loss."""
    return pd.DataFrame(list(record.losses)).rename(columns={"name": "loss"})


def with_rules(tree: TreeRecord, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of nodes with each one's rule as the second column."""
    wording, table = Wording(tree), table.copy()
    table.insert(1, "rule", [wording.path(tree.node(node)) for node in table["node"]])
    return table


def _first_rows(table: pd.DataFrame, name: str, most: int = _MOST_LEAVES) -> str:
    rest = f"\n`{name}` has {len(table) - most:,} more." * (len(table) > most)
    return text_table(*cells(table.head(most))) + rest


def _validation_finding(record: ValidationRecord) -> list[str]:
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
    if record.is_regrown and record.measures is not None and len(record.tree.classes or ()) > 2:
        sentences.append(f"The AUC and the calibration are for class {target_class(record.tree)}.")
    if record.n_repeated:
        repeated = counted(record.n_repeated, "row")
        sentences.append(f"Left out {repeated} that the tree was grown on.")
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


def _drift_finding(record: DriftRecord) -> list[str]:
    """Say how far the rows have moved, by the usual limits of 0.1 and 0.25, and what moved them."""
    # Without any change, PSI is about (1/n + 1/m) times a chi-squared (Yurdakul and Naranjo, 2020).
    scale = record.design_effect * (1 / record.n + 1 / record.tree.nodes[0].n)

    def is_past(psi: float, n_bins: int, level: float) -> bool:
        return psi >= 0.1 and psi > scale * special.chdtri(max(n_bins - 1, 1), level)

    verdict = "much as the training rows did"
    if is_past(record.psi, len(record.leaves), 0.05):
        verdict = f"{'very' if record.psi >= 0.25 else 'somewhat'} differently from training"
    elif record.psi >= 0.1:
        verdict = "no more differently from training than chance explains"
    cases = counted(record.n, "case")
    sentences = [f"The {cases} fall into the leaves {verdict}: PSI {number(record.psi, 3)}."]
    table = record.variables
    bins = {
        m.variable: int(np.sum(np.array(m.sizes) >= sum(m.sizes) / 100))
        for m in record.tree.marginals
    }
    large = table[table["psi"] >= 0.1][["variable", "psi"]].to_numpy()
    if moved := [name for name, psi in large if is_past(psi, bins[name] + 1, 0.05 / len(bins))]:
        sentences.append(f"The PSI is 0.1 or more for {some(moved, 6)}.")
    if len(moved) < len(large):
        sentences.append(
            f"Chance could explain any {'other ' * bool(moved)}variable's PSI of 0.1 or more."
        )
    if unknown := table["variable"][table["psi"].isna()].tolist():
        sentences.append(
            f"There is no PSI for {some(unknown, 6)}, for lack of the column or of its "
            "distribution in training."
        )
    return sentences


def _stability_finding(record: StabilityRecord) -> list[str]:
    """Say which of the tree's variables keep coming back, and how alike the trees are."""
    own = record.variables[record.variables["in_tree"]]
    steady = own["variable"][own["chosen"] >= _STEADY].tolist()
    shaky = own["variable"][own["chosen"] < _STEADY].tolist()
    sentences = []
    if own.empty:
        unsplit = percent(np.mean(record.n_leaves == 1))
        sentences.append(f"The tree has no split, and nor do {unsplit} of the subsamples' trees.")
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
