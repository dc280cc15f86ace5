"""The flags and the output that the commands for trees share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal

import fissure
from fissure.cli.calls import Call
from fissure.cli.flags import CHECKS, OUTPUT, flags, levels
from fissure.errors import OptionError

if TYPE_CHECKING:
    from fissure.api.trees.tree import Tree

Shown = Literal[
    "segments", "weight-of-evidence",
    "summary", "coefficients", "tests", "changes", "importance", "gains", "confusion", "rules",
    "missingness", "isolated-cases", "profiles", "item-bias", "thresholds",
]  # fmt: skip


@flags(CHECKS)
class Checks:
    """How to steer and check the tree.

    Attributes:
        edit: "split NODE VARIABLE at 12,24", "split NODE VARIABLE groups a,b|c", "merge 4,5",
            "collapse NODE" or "regrow NODE". Repeat it for more, which are made in order.
        choose_level: Choose the level of the splits by cross-validation.
        show: A table to print as well. Repeat it for more. gains and confusion are those of the
            training rows; --validate gives a confusion table for held-out ones.
        target: The class that text, plots, gains and exports count. By default it is the one that
            plainly means yes, or else the rarest.
        validate: Cross-validate the tree against the unsplit model.
        folds: The number of folds, if not 10. It implies --validate.
        holdout: Validate on this share of the rows instead.
        stability: Grow the tree again on subsamples, and count what comes back.
        n_resamples: The number of subsamples, if not 200. It implies --stability.
    """

    edit: list[str] = field(default_factory=list)
    choose_level: bool = False
    show: list[Shown] = field(default_factory=list)
    target: str | None = None
    validate: bool = False
    folds: int | None = None
    holdout: float | None = None
    stability: bool = False
    n_resamples: int | None = None

    @property
    def validates(self) -> bool:
        """Whether a validation was asked for."""
        return self.validate or self.folds is not None or self.holdout is not None

    @property
    def needs_rows(self) -> bool:
        """Whether any check reads the table."""
        shown = {"gains", "confusion", "isolated-cases", "weight-of-evidence"} & set(self.show)
        resamples = self.validates or self.stability or self.n_resamples is not None
        return bool(resamples or shown or self.edit or self.choose_level)


@flags(OUTPUT)
class Keep:
    """What to keep of the tree.

    Attributes:
        save: Also save the tree in this JSON file, for predict, export and show.
        workbook: Also write the segments, gains and tests to this Excel file.
        baseline: Save a Cox tree with its baseline hazards, which survival curves need. They give
            away single rows' event times and risk scores.
        no_rows: Leave out of the report whatever shows an individual row.
    """

    save: str | None = None
    workbook: str | None = None
    baseline: bool = False
    no_rows: bool = False


def shown_tables(tree: Tree, names: Iterable[Shown]) -> dict[str, Any]:
    """Return the tables that --show names."""
    tables = {}
    for name in (name.replace("-", "_") for name in names):
        if not hasattr(tree, name):
            raise OptionError(f"This kind of tree has no {name.replace('_', ' ')} to show.")
        table = getattr(tree, name)()
        tables[name] = table.drop(columns="conditions") if name == "rules" else table
    return tables


def edited(tree: Tree, text: str) -> Tree:
    """Make the edit that one --edit describes."""
    if found := re.fullmatch(r"(collapse|regrow) +(\d+)", text.strip()):
        return getattr(tree, found[1])(int(found[2]))
    if found := re.fullmatch(r"merge +(\d+(?: *, *\d+)*)", text.strip()):
        return tree.merge(levels(found[1]))
    if found := re.fullmatch(r"split +(\d+) +(.+?) +(at|groups) +(.+)", text.strip()):
        node, name, how, values = found.groups()
        if how == "at":
            return tree.split(int(node), name, at=[item.strip() for item in values.split(",")])
        return tree.split(int(node), name, groups=[levels(part) for part in values.split("|")])
    raise OptionError(
        f"--edit is {text!r}. Write it as 'split 3 age at 30,50', 'split 3 region groups a,b|c', "
        "'merge 4,5', 'collapse 3' or 'regrow 3'."
    )


def finish(
    tree: Tree, call: Call, keep: Keep, checks: Checks, more: Mapping[str, Any] = {}
) -> None:
    """Run the checks, save the tree, and write all that the flags ask for."""
    run = call.job.run.arguments()
    tree = tree if checks.target is None else tree.with_target(checks.target)
    tree = tree.choose_level(**run) if checks.choose_level else tree
    for text in checks.edit:
        tree = edited(tree, text)
    tables, found = shown_tables(tree, checks.show), dict[str, Any]()
    if checks.validates:
        folds = 10 if checks.folds is None else checks.folds
        holdout = checks.holdout
        found["validation"] = fissure.validate(tree, call.rows, folds, holdout=holdout, **run)
    if checks.stability or checks.n_resamples is not None:
        n_resamples = 200 if checks.n_resamples is None else checks.n_resamples
        found["stability"] = fissure.stability(tree, call.rows, n_resamples, **run)
    if keep.save is not None:
        tree.save(keep.save, baseline=keep.baseline)
    if keep.workbook is not None:
        tree.to_excel(keep.workbook)
    shown = {**more, **tables, **found}
    call.job.output.write(tree, shown, rows=not keep.no_rows, checks=found.values())
