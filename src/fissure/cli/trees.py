"""`fissure firm` and `fissure mob`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import CHECKS, METHOD, MODEL, OUTPUT, Source, flags_of, given, levels, pairs
from fissure.cli.inputs import Model, ModelFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.errors import OptionError
from fissure.firm.options import FirmOptions
from fissure.mob.options import ModelTreeOptions
from fissure.runtime.files import atomic_write

if TYPE_CHECKING:
    from fissure.api.trees.tree import Tree

FirmFlags: Any = flags_of(FirmOptions, METHOD, scores=list[float], costs=list[str], force=list[str])
ModelTreeFlags: Any = flags_of(
    ModelTreeOptions, METHOD, test_coefficients=list[str], prune=Literal["aic", "bic"], missing=None
)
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
Switch = Annotated[bool, Parameter(group=MODEL)]


@dataclass(kw_only=True)
class FirmExtras:
    """What else to do with a FIRM tree.

    Attributes:
        prune: After growing, undo the splits whose adjusted p-value is at least this.
        trace: Print the merge steps of a node, as NODE or NODE:PREDICTOR. Repeat it for more.
        fill_missing: Write the table to this CSV file, with missing values filled in.
        stream: Read the file in batches, whatever its size. Files above 32 MB are by default,
            unless a flag needs their rows.
    """

    prune: float | None = None
    trace: list[str] = field(default_factory=list)
    fill_missing: str | None = None
    stream: bool = False


def firm(
    file: Source,
    formula: str,
    /,
    *,
    rules: Annotated[
        Literal["calibrated", "firm", "chaid", "exhaustive_chaid"], Parameter(group=MODEL)
    ] = "calibrated",
    weights: Column = None,
    honest: Switch = False,
    run: RunFlags = None,
    output: OutputFlags = None,
    keep: KeepFlags = None,
    extras: Annotated[FirmExtras | None, Parameter(name="*", group=OUTPUT)] = None,
    checks: CheckFlags = None,
    table: TableFlags = None,
    options: FirmFlags = None,
) -> None:
    """Find the segments that differ in outcome (a FIRM or CHAID tree).

    Example: fissure firm customers.csv "churned ~ ." --max-depth 3 --save tree.json

    Three flags are written in their own way, and may be repeated: --costs TRUE:PREDICTED=COST,
    --force NODE=PREDICTOR, and --force "NODE=PREDICTOR:a,b|c,d" to give the groups too.

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, a folder, or - for standard input.
        formula: "response ~ predictors", where . stands for all the other columns.
        rules: Our defaults, those of Hawkins's manual, or those of SPSS.
        weights: A column of frequencies.
        honest: Choose the splits on half of the rows, and estimate on the other half.
    """
    table, output, keep, run = table or Table(), output or Output(), keep or Keep(), run or Run()
    extras, checks = extras or FirmExtras(), checks or Checks()
    output.check(file, keep.save, extras.fill_missing)
    from fissure.api.trees.firm_tree import firm_tree
    from fissure.data.reading import stored_bytes
    from fissure.firm.request import STREAMED_BYTES

    rows = functools.cache(lambda: table.read(file, formula))
    needs_rows = honest or table.id or extras.fill_missing or checks.needs_rows
    if extras.stream and needs_rows:
        raise OptionError(
            "--stream keeps no rows, and another of these flags needs them. Drop one."
        )
    streamed = extras.stream or (not needs_rows and stored_bytes(file) > STREAMED_BYTES)
    tree = firm_tree(
        formula,
        file if streamed else rows(),
        rules=rules,
        types=table.types(),
        weights=weights,
        honest=honest,
        stream=streamed or None,
        read_options=given(table.reading) if streamed else None,
        **vars(run),
        **_firm_options(given(options)),
    )
    tree = tree if extras.prune is None else tree.prune(extras.prune)
    traces = {f"trace {text}": tree.trace(*_node_and_predictor(text)) for text in extras.trace}
    if extras.fill_missing is not None:
        filled = tree.fill_missing(rows())
        with atomic_write(extras.fill_missing) as stream:
            filled.to_csv(
                stream, index=table.id not in (None, *filled.columns), index_label=table.id
            )
    _finish(tree, rows, traces, output, keep, checks, run)


def _firm_options(options: dict[str, Any]) -> dict[str, Any]:
    """Read the two options that are dicts in Python."""
    costs: dict[str, dict[str, float]] = {}
    for classes, cost in pairs(
        "--costs", "TRUE:PREDICTED=COST", options.get("costs", ()), float
    ).items():
        actual, _, predicted = classes.partition(":")
        costs.setdefault(actual, {})[predicted] = cost
    force = pairs("--force", "NODE=PREDICTOR", options.get("force", ()), _forced_split)
    return options | {"costs": costs or None, "force": force or None}


def _forced_split(text: str) -> tuple[str, list[list[Any]] | None]:
    name, _, groups = text.partition(":")
    return name, [levels(group) for group in groups.split("|")] if groups else None


def _node_and_predictor(text: str) -> tuple[int, str | None]:
    node, _, predictor = text.partition(":")
    if not node.isdecimal():
        raise OptionError(f"--trace is {text!r}. Write it as NODE or NODE:PREDICTOR, as in 1:age.")
    return int(node), predictor or None


def mob(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    rules: Annotated[Literal["calibrated", "partykit"], Parameter(group=MODEL)] = "calibrated",
    weights: Column = None,
    precision_weights: Column = None,
    cluster: Column = None,
    honest: Switch = False,
    robust: Switch = False,
    run: RunFlags = None,
    output: OutputFlags = None,
    keep: KeepFlags = None,
    checks: CheckFlags = None,
    table: TableFlags = None,
    options: ModelTreeFlags = None,
) -> None:
    """Find the subgroups in which a model's coefficients differ (a model tree).

    Example: fissure mob trial.csv "cured ~ treatment | age + sex" --model logistic

    With --missing drop, rows that lack a variable to split on are left out, and not kept. Any other
    value of --missing is a marker in the file, as in every command.

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ regressors | variables to split on".
        rules: Our defaults, or those of the R package partykit.
        weights: A column of frequencies.
        precision_weights: A column of inverse variances.
        cluster: A column that labels groups of dependent rows.
        honest: Choose the splits on half of the rows, and estimate on the other half.
        robust: Set aside the outliers within each leaf, and list them.
    """
    table, output, keep, run = table or Table(), output or Output(), keep or Keep(), run or Run()
    output.check(file, keep.save)
    from fissure.api.trees.model_tree import model_tree

    markers, chosen = given(table.reading).get("missing", []), given(options)
    for policy in {"keep", "drop"} & set(markers):
        markers.remove(policy)
        chosen["missing"] = policy
    frame = table.read(file, formula)
    tree = model_tree(
        formula,
        frame,
        rules=rules,
        types=table.types(),
        weights=weights,
        precision_weights=precision_weights,
        cluster=cluster,
        honest=honest,
        robust=robust,
        **(model or Model()).arguments(),
        **vars(run),
        **chosen,
    )
    _finish(tree, lambda: frame, {}, output, keep, checks or Checks(), run)


def shown_tables(tree: Tree, names: Iterable[Shown], target: str | None = None) -> dict[str, Any]:
    """Return the tables that --show names."""
    tables = {}
    for name in (name.replace("-", "_") for name in names):
        if not hasattr(tree, name):
            raise OptionError(f"This kind of tree has no {name.replace('_', ' ')} to show.")
        table = tree.gains(target=target) if name == "gains" else getattr(tree, name)()
        tables[name] = table.drop(columns="conditions") if name == "rules" else table
    return tables


def _finish(
    tree: Tree,
    data: Callable[[], Any],
    extras: dict[str, Any],
    output: Output,
    keep: Keep,
    checks: Checks,
    run: Run,
) -> None:
    tables = shown_tables(tree, checks.show, checks.target)
    results = checks.results(tree, data, run)
    if keep.save is not None:
        tree.save(keep.save, baseline=keep.baseline)
    shown = extras | tables | results
    output.write(tree, shown, rows=not keep.no_rows, checks=results.values(), target=checks.target)
