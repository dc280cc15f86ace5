"""The parts of a report that judge a tree."""

import contextlib
from collections.abc import Iterable

import pandas as pd

from fissure.assess.changes import changes_table
from fissure.assess.drift import DriftRecord
from fissure.assess.importance import importance_table
from fissure.assess.outcomes import confusion_table, gains_table, outcomes
from fissure.assess.segments import own_gains
from fissure.assess.stability import StabilityRecord
from fissure.assess.validation import ValidationRecord
from fissure.errors import OptionError
from fissure.tree.records import FirmRecord, Training, TreeRecord
from fissure.tree.target import target_class
from fissure.views.cells import confusion_cells
from fissure.views.plots.trees.assessment import (
    plot_calibration,
    plot_drift,
    plot_gains,
    plot_importance,
    plot_stability,
    plot_validation,
)
from fissure.views.report.page import Block, Page, Picture, Section, Table
from fissure.views.text import assessment as assess_text
from fissure.views.text.tree import interval_caveat, outlier_sentence

Check = ValidationRecord | StabilityRecord | DriftRecord

_MOST_CLASSES = 20


def judging_sections(
    tree: TreeRecord, rows: pd.DataFrame | None, checks: Iterable[Check]
) -> list[Section]:
    """Return what the splits change and how the tree does on its training `rows`, then checks."""
    sections = []
    if len(tree.nodes) > 1:
        sections.append(Section("What the splits change", _changes(tree)))
        if blocks := _performance(tree, rows):
            sections.append(Section("How the tree does on its own rows", blocks))
    return sections + [_check_section(check, with_finding=True) for check in checks]


def outlier_sections(training: Training) -> list[Section]:
    """Return the list of the rows that a robust tree set aside, if it is one."""
    labels = training.outlier_labels
    return [] if labels is None else [Section("Outliers", [outlier_sentence(labels)])]


def check_page(check: Check) -> Page:
    """Return the report on a validation, a stability analysis or drift."""
    title, finding = _title_and_finding(check)
    return Page(
        title=title,
        formula=check.tree.formula,
        finding=finding,
        sections=[_check_section(check, with_finding=False)],
        sample=check.tree.sample,
        options={
            **check.tree.options,
            **({"resampling seed": check.seed} if hasattr(check, "seed") else {}),
        },
    )


def _title_and_finding(check: Check) -> tuple[str, list[str]]:
    if isinstance(check, ValidationRecord):
        return assess_text.validation_title(check), assess_text.validation_finding(check)
    if isinstance(check, DriftRecord):
        return assess_text.DRIFT_TITLE, assess_text.drift_finding(check)
    return assess_text.stability_title(check), assess_text.stability_finding(check)


def verdict(check: Check) -> str:
    """Return what a check found, for the top of the tree's own report."""
    title, finding = _title_and_finding(check)
    return f"{title}: {' '.join(finding if isinstance(check, StabilityRecord) else finding[:1])}"


def _check_section(check: Check, *, with_finding: bool) -> Section:
    title, finding = _title_and_finding(check)
    blocks: list[Block] = [" ".join(finding)] if with_finding else []
    if isinstance(check, ValidationRecord):
        blocks += [Picture(plot_validation(check)), Table.of(assess_text.loss_table(check))]
        if check.measures is not None:
            blocks += [Table.of(check.measures), Picture(plot_calibration(check))]
        if check.leaves is not None:
            blocks.append(Table.of(assess_text.with_rules(check.tree, check.leaves), "By leaf."))
        if check.confusion is not None and len(check.confusion) <= _MOST_CLASSES:
            blocks.append(Table(*confusion_cells(check.confusion), "Held-out cases."))
    elif isinstance(check, DriftRecord):
        blocks += [Picture(plot_drift(check)), Table.of(check.variables)]
        blocks.append(
            Table.of(assess_text.with_rules(check.tree, check.leaves), "Shares of cases.")
        )
    else:
        kinds = {"variables": True, "cutpoints": len(check.cutpoints) > 0}
        kinds["together"] = len(check.together) > 1
        blocks += [Picture(plot_stability(check, kind)) for kind in kinds if kinds[kind]]
    return Section(title, blocks)


def _changes(tree: TreeRecord) -> list[Block]:
    blocks: list[Block] = [Picture(plot_importance(tree, importance_table(tree)))]
    table, model = changes_table(tree, 0.95), getattr(tree, "model", None)
    if model is not None and model.scaling is not None:  # items have a section of their own
        table = table[table["term"].isin(model.scaling.origin_free_terms)]
    elif model is None and len(tree.classes or ()) == 2:
        table = table[table["term"] == str(target_class(tree))]
    table = table[table["differs"]].drop(columns=["differs", "std_error"])
    scale = " in the coefficients, not in the ratios," * bool(model and model.ratio_name)
    caption = f"The clear differences{scale} of a child less its first sibling."
    return blocks + [Table.of(table, f"{caption} {interval_caveat(tree)}")] * (len(table) > 0)


def _performance(tree: TreeRecord, rows: pd.DataFrame | None) -> list[Block]:
    seen = None if rows is None else outcomes(tree, rows, is_training=True)
    blocks, caption = list[Block](), "These rows gave the estimates, so new rows will do worse."
    with contextlib.suppress(OptionError):  # a survival time, for one, has no gains
        gains = own_gains(tree, None) if seen is None else gains_table(tree, seen, None)
        is_date = isinstance(tree, FirmRecord) and tree.target.variable.is_date
        if (gains["total"] >= 0).all() and not is_date:  # or the total has no shares
            blocks.append(Picture(plot_gains(tree, gains, target_class(tree)), caption))
            blocks.append(Table.of(gains.drop(columns="total"), link="node", keys=gains["node"]))
    if seen and seen.values is not None and 0 < len(tree.classes or ()) <= _MOST_CLASSES:
        blocks.append(Table(*confusion_cells(confusion_table(tree, seen)), caption))
    return blocks
