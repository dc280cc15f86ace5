"""`fissure firm`."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import METHOD, MODEL, OUTPUT, Source, flags_of, given, levels, pairs
from fissure.cli.inputs import Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.cli.trees import CheckFlags, Checks, Column, Keep, KeepFlags, Switch, finish
from fissure.errors import OptionError
from fissure.firm.options import FirmOptions
from fissure.runtime.files import atomic_write

FirmFlags: Any = flags_of(
    FirmOptions,
    METHOD,
    scores=list[float],
    costs=list[str],
    force=list[str],
    priors=list[str],
    monotone=list[str],
)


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
    weight_type: Annotated[Literal["frequency", "sampling"] | None, Parameter(group=MODEL)] = None,
    cluster: Column = None,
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

    Some flags are written in their own way, and may be repeated: --costs TRUE:PREDICTED=COST,
    --priors CLASS=SHARE, --monotone PREDICTOR=increasing, --force NODE=PREDICTOR, and
    --force "NODE=PREDICTOR:a,b|c,d" to give the groups too.

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, a folder, or - for standard input.
        formula: "response ~ predictors", where . stands for all the other columns.
        rules: Our defaults, those of Hawkins's manual, or those of SPSS.
        weights: A column of frequencies, or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows.
        honest: Choose the splits on half of the rows, and estimate on the other half.
    """
    table, output, keep, run = table or Table(), output or Output(), keep or Keep(), run or Run()
    extras, checks = extras or FirmExtras(), checks or Checks()
    output.check(file, keep.save, keep.workbook, extras.fill_missing)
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
        weight_type=weight_type,
        cluster=cluster,
        target=checks.target,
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
    finish(tree, rows, traces, output, keep, checks, run)


def _firm_options(options: dict[str, Any]) -> dict[str, Any]:
    """Read the options that are dicts in Python."""
    costs: dict[str, dict[str, float]] = {}
    for classes, cost in pairs(
        "--costs", "TRUE:PREDICTED=COST", options.get("costs", ()), float
    ).items():
        actual, _, predicted = classes.partition(":")
        costs.setdefault(actual, {})[predicted] = cost
    force = pairs("--force", "NODE=PREDICTOR", options.get("force", ()), _forced_split)
    priors = pairs("--priors", "CLASS=SHARE", options.get("priors", ()), float)
    monotone = pairs("--monotone", "PREDICTOR=DIRECTION", options.get("monotone", ()), str)
    read = {"costs": costs, "force": force, "priors": priors, "monotone": monotone}
    return options | {name: value or None for name, value in read.items()}


def _forced_split(text: str) -> tuple[str, list[list[Any]] | None]:
    name, _, groups = text.partition(":")
    return name, [levels(group) for group in groups.split("|")] if groups else None


def _node_and_predictor(text: str) -> tuple[int, str | None]:
    node, _, predictor = text.partition(":")
    if not node.isdecimal():
        raise OptionError(f"--trace is {text!r}. Write it as NODE or NODE:PREDICTOR, as in 1:age.")
    return int(node), predictor or None
