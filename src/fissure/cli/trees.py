"""The flags and the output that the commands for trees share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import CHECKS, MODEL, OUTPUT
from fissure.cli.inputs import Run
from fissure.cli.outputs import Output
from fissure.errors import OptionError

if TYPE_CHECKING:
    from fissure.api.trees.tree import Tree

Shown = Literal[
    "summary", "coefficients", "tests", "changes", "importance", "gains", "confusion", "rules",
    "missingness", "isolated-cases", "profiles", "item-bias",
]  # fmt: skip


@dataclass(kw_only=True)
class Checks:
    """How to check the tree.

    Attributes:
        show: A table to print as well. Repeat it for more. gains and confusion are those of the
            training rows; --validate gives a confusion table for held-out ones.
        target: The class that gains count.
        validate: Cross-validate the tree against the unsplit model.
        folds: The number of folds, if not 10. It implies --validate.
        holdout: Validate on this share of the rows instead.
        stability: Grow the tree again on subsamples, and count what comes back.
        n_resamples: The number of subsamples, if not 200. It implies --stability.
    """

    show: list[Shown] = field(default_factory=list)
    target: str | None = None
    validate: bool = False
    folds: int | None = None
    holdout: float | None = None
    stability: bool = False
    n_resamples: int | None = None

    @property
    def needs_rows(self) -> bool:
        """Whether any check reads the table."""
        resampled = (self.folds, self.holdout, self.n_resamples) != (None, None, None)
        shown = {"gains", "confusion", "isolated-cases"} & set(self.show)
        return self.validate or self.stability or resampled or bool(shown)

    def results(self, tree: Tree, data: Callable[[], Any], run: Run) -> dict[str, Any]:
        """Return the validation and the stability analysis, if they were asked for."""
        from fissure.api.trees import checks

        results: dict[str, Any] = {}
        if self.validate or self.folds is not None or self.holdout is not None:
            folds = 10 if self.folds is None else self.folds
            results["validation"] = checks.validate(
                tree, data(), folds, holdout=self.holdout, **vars(run)
            )
        if self.stability or self.n_resamples is not None:
            n_resamples = 200 if self.n_resamples is None else self.n_resamples
            results["stability"] = checks.stability(tree, data(), n_resamples, **vars(run))
        return results


@dataclass(kw_only=True)
class Keep:
    """What to keep of the tree.

    Attributes:
        save: Also save the tree in this JSON file, for predict, export and show.
        baseline: Save a Cox tree with its baseline hazards, which survival curves need. They give
            away single rows' event times and risk scores.
        no_rows: Leave out of the report whatever shows an individual row.
    """

    save: str | None = None
    baseline: bool = False
    no_rows: bool = False


CheckFlags = Annotated[Checks | None, Parameter(name="*", group=CHECKS)]
KeepFlags = Annotated[Keep | None, Parameter(name="*", group=OUTPUT)]
Column = Annotated[str | None, Parameter(group=MODEL)]
WeightType = Annotated[Literal["frequency", "sampling"] | None, Parameter(group=MODEL)]
Switch = Annotated[bool, Parameter(group=MODEL)]


def shown_tables(tree: Tree, names: Iterable[Shown], target: str | None = None) -> dict[str, Any]:
    """Return the tables that --show names."""
    tables = {}
    for name in (name.replace("-", "_") for name in names):
        if not hasattr(tree, name):
            raise OptionError(f"This kind of tree has no {name.replace('_', ' ')} to show.")
        table = tree.gains(target=target) if name == "gains" else getattr(tree, name)()
        tables[name] = table.drop(columns="conditions") if name == "rules" else table
    return tables


def finish(
    tree: Tree,
    data: Callable[[], Any],
    extras: dict[str, Any],
    output: Output,
    keep: Keep,
    checks: Checks,
    run: Run,
) -> None:
    """Run the checks, save the tree, and write all that the flags ask for."""
    tables = shown_tables(tree, checks.show, checks.target)
    results = checks.results(tree, data, run)
    if keep.save is not None:
        tree.save(keep.save, baseline=keep.baseline)
    shown = extras | tables | results
    output.write(tree, shown, rows=not keep.no_rows, checks=results.values(), target=checks.target)
