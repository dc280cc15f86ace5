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
from fissure.errors import OptionError
from fissure.tree.records import FirmRecord, Training, TreeRecord
from fissure.tree.target import target_class
from fissure.views.cells import confusion_cells
from fissure.views.plots.style import styled
from fissure.views.plots.trees import assessment as plots
from fissure.views.report.page import Block, Page, Picture, Section, Table
from fissure.views.text.assessment import Check, check_finding, check_title, loss_table, with_rules
from fissure.views.text.tree import interval_caveat, outlier_sentence

_MOST_CLASSES = 20


@styled
def judging_sections(
    tree: TreeRecord, rows: pd.DataFrame | None, checks: Iterable[Check]
) -> list[Section]:
    """Return what the splits change and how the tree does on its training `rows`, then checks."""
    sections = []
    if len(tree.nodes) > 1:
        sections.append(Section("What the splits change", _changes(tree)))
        if blocks := _performance(tree, rows):
            sections.append(Section("How the tree does on its own rows", blocks))
    for check in checks:
        finding = " ".join(check_finding(check))
        sections.append(Section(check_title(check), [finding, *_blocks(check)]))
    return sections


def outlier_sections(training: Training) -> list[Section]:
    """Return the list of the rows that a robust tree set aside, if it is one."""
    labels = training.outlier_labels
    return [] if labels is None else [Section("Outliers", [outlier_sentence(labels)])]


def check_page(check: Check) -> Page:
    """Return the report on a validation, a stability analysis or drift."""
    tree, title = check.tree, check_title(check)
    seed = {} if isinstance(check, DriftRecord) else {"resampling seed": check.seed}
    return Page(
        title=title,
        formula=tree.formula,
        finding=check_finding(check),
        sections=[Section(title, _blocks(check))],
        sample=tree.sample if isinstance(check, StabilityRecord) else check.sample,
        options={**tree.options, **seed},
    )


def verdict(check: Check) -> str:
    """Return what a check found, for the top of the tree's own report."""
    finding = check_finding(check)[: None if isinstance(check, StabilityRecord) else 1]
    return f"{check_title(check)}: {' '.join(finding)}"


def _blocks(check: Check) -> list[Block]:
    if isinstance(check, StabilityRecord):
        kinds = ["variables"] + ["cutpoints"] * (len(check.cutpoints) > 0)
        kinds += ["together"] * (len(check.together) > 1)
        return [Picture(plots.plot_stability(check, kind)) for kind in kinds]
    if isinstance(check, DriftRecord):
        leaves = Table.of(with_rules(check.tree, check.leaves), "Shares of cases.")
        return [Picture(plots.plot_drift(check)), Table.of(check.variables), leaves]
    blocks: list[Block] = [Picture(plots.plot_validation(check)), Table.of(loss_table(check))]
    if check.measures is not None:
        blocks += [Table.of(check.measures), Picture(plots.plot_calibration(check))]
    if check.leaves is not None:
        blocks.append(Table.of(with_rules(check.tree, check.leaves), "By leaf."))
    if check.confusion is not None and len(check.confusion) <= _MOST_CLASSES:
        blocks.append(Table(*confusion_cells(check.confusion), "Held-out cases."))
    return blocks


def _changes(tree: TreeRecord) -> list[Block]:
    blocks: list[Block] = [Picture(plots.plot_importance(tree, importance_table(tree)))]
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
            blocks.append(Picture(plots.plot_gains(tree, gains, target_class(tree)), caption))
            blocks.append(Table.of(gains.drop(columns="total"), link="node", keys=gains["node"]))
    if seen and seen.values is not None and 0 < len(tree.classes or ()) <= _MOST_CLASSES:
        blocks.append(Table(*confusion_cells(confusion_table(tree, seen)), caption))
    return blocks
