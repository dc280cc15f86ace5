"""`fissure firm` and `fissure mob`."""

from dataclasses import field
from typing import Any, Literal

import fissure
from fissure.cli.calls import Call, Job
from fissure.cli.flags import METHOD, MODEL, OUTPUT, File, Flags, flags, flags_of, levels, pairs
from fissure.cli.inputs import Model, Precisions, Rows, Strata, Treatment
from fissure.cli.trees import Checks, Keep, finish
from fissure.errors import OptionError
from fissure.firm.options import FirmOptions
from fissure.mob.options import ModelTreeOptions
from fissure.runtime.files import atomic_write

_PAIRS = dict.fromkeys(["costs", "force", "priors", "monotone"], list[str])
FirmFlags: Any = flags_of(FirmOptions, METHOD, scores=list[float], **_PAIRS)
ModelTreeFlags: Any = flags_of(
    ModelTreeOptions, METHOD, test_coefficients=list[str], prune=Literal["aic", "bic"], missing=None
)


@flags(OUTPUT)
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
    file: File,
    formula: str,
    /,
    *,
    rules: Literal["calibrated", "firm", "chaid", "exhaustive_chaid"] = "calibrated",
    rows: Rows = Rows(),
    honest: bool = False,
    job: Job = Job(),
    keep: Keep = Keep(),
    extras: FirmExtras = FirmExtras(),
    checks: Checks = Checks(),
    options: FirmFlags = FirmFlags(),
) -> None:
    """Find the segments that differ in outcome (a FIRM or CHAID tree).

    Example: fissure firm customers.csv "churned ~ ." --max-depth 3 --save tree.json

    Some flags are written in their own way, and may be repeated: --costs TRUE:PREDICTED=COST,
    --priors CLASS=SHARE, --monotone PREDICTOR=increasing, --force NODE=PREDICTOR, and
    --force "NODE=PREDICTOR:a,b|c,d" to give the groups too.

    Args:
        formula: "response ~ predictors", where . stands for all the other columns.
        rules: Our defaults, those of Hawkins's manual, or those of SPSS.
        honest: Choose the splits on half of the rows, and estimate on the other half.
    """
    call = Call(job, file, formula, keep.save, keep.workbook, extras.fill_missing)
    from fissure.firm.request import STREAMED_BYTES

    needs_rows = honest or extras.fill_missing or checks.needs_rows
    call.may_stream(extras.stream, STREAMED_BYTES, needs_rows=needs_rows)
    own = _firm_options(options.arguments())
    tree = call(fissure.firm_tree, rows, rules=rules, target=checks.target, honest=honest, **own)
    tree = tree if extras.prune is None else tree.prune(extras.prune)
    traces = {f"trace {text}": tree.trace(*_node_and_predictor(text)) for text in extras.trace}
    if extras.fill_missing is not None:
        filled, label = tree.fill_missing(call.rows), job.table.id
        with atomic_write(extras.fill_missing) as stream:
            filled.to_csv(stream, index=label not in (None, *filled.columns), index_label=label)
    finish(tree, call, keep, checks, traces)


def _firm_options(options: dict[str, Any]) -> dict[str, Any]:
    """Read the options that are dicts in Python."""
    costs: dict[str, dict[str, float]] = {}
    by_classes = pairs("--costs", "TRUE:PREDICTED=COST", options.get("costs", ()), float)
    for classes, cost in by_classes.items():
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


@flags(MODEL)
class Growth(Flags):
    """How to grow a model tree.

    Attributes:
        rules: Our defaults, or those of the R package partykit.
        global_terms: Regressors with one coefficient for the whole tree, as "age + C(centre)".
        random_effects: Coefficients that vary by cluster, as "1 + time | subject".
        honest: Choose the splits on half of the rows, and estimate on the other half.
        robust: Set aside the outliers within each leaf, and list them.
        binned: Cut numbers only between bins, as --stream does.
    """

    rules: Literal["calibrated", "partykit"] = "calibrated"
    precision_weights: Precisions = None
    strata: Strata = None
    global_terms: str | None = None
    random_effects: str | None = None
    honest: bool = False
    robust: bool = False
    binned: bool = False


def mob(
    file: File,
    formula: str,
    /,
    *,
    model: Model = Model(),
    rows: Rows = Rows(),
    effect: Treatment = Treatment(),
    growth: Growth = Growth(),
    stream: bool = False,
    job: Job = Job(),
    keep: Keep = Keep(),
    checks: Checks = Checks(),
    options: ModelTreeFlags = ModelTreeFlags(),
) -> None:
    """Find the subgroups in which a model's coefficients differ (a model tree).

    Example: fissure mob trial.csv "cured ~ treatment | age + sex" --model logistic

    With --missing drop, rows that lack a variable to split on are left out, and not kept. Any other
    value of --missing is a marker in the file, as in every command.

    Args:
        formula: "response ~ regressors | variables to split on".
        stream: Read the file in batches, for a linear model or GLM. Files above 1 GB are by
            default, unless a flag needs their rows.
    """
    call = Call(job, file, formula, keep.save, keep.workbook)
    from fissure.api.trees.large_data import STREAMED_BYTES

    markers, policy = job.table.reading.missing or [], None
    for policy in {"keep", "drop"} & set(markers):
        markers.remove(policy)
    call.may_stream(stream, STREAMED_BYTES, needs_rows=growth.robust or checks.needs_rows)
    tree = call(fissure.model_tree, model, rows, effect, growth, options, missing=policy)
    finish(tree, call, keep, checks)
