"""`fissure mob`."""

from __future__ import annotations

import functools
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import METHOD, MODEL, Source, flags_of, given
from fissure.cli.forest import Propensity
from fissure.cli.inputs import Model, ModelFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.cli.trees import (
    CheckFlags,
    Checks,
    Column,
    Keep,
    KeepFlags,
    Switch,
    WeightType,
    finish,
)
from fissure.errors import OptionError
from fissure.mob.options import ModelTreeOptions

ModelTreeFlags: Any = flags_of(
    ModelTreeOptions, METHOD, test_coefficients=list[str], prune=Literal["aic", "bic"], missing=None
)


def mob(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    rules: Annotated[Literal["calibrated", "partykit"], Parameter(group=MODEL)] = "calibrated",
    weights: Column = None,
    weight_type: WeightType = None,
    precision_weights: Column = None,
    strata: Column = None,
    cluster: Column = None,
    treatment: Column = None,
    propensity: Propensity = None,
    global_terms: Column = None,
    random_effects: Column = None,
    honest: Switch = False,
    robust: Switch = False,
    binned: Switch = False,
    stream: Switch = False,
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
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        precision_weights: A column of inverse variances.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        cluster: A column that labels groups of dependent rows.
        treatment: The regressor whose effect is wanted. The variables are adjusted for.
        propensity: The probability of treatment, if it is known: a number or a column.
        global_terms: Regressors with one coefficient for the whole tree, as "age + C(centre)".
        random_effects: Coefficients that vary by cluster, as "1 + time | subject".
        honest: Choose the splits on half of the rows, and estimate on the other half.
        robust: Set aside the outliers within each leaf, and list them.
        binned: Cut numbers only between bins, as --stream does.
        stream: Read the file in batches, for a linear model or GLM. Files above 1 GB are by
            default, unless a flag needs their rows.
    """
    table, output, keep, run = table or Table(), output or Output(), keep or Keep(), run or Run()
    output.check(file, keep.save, keep.workbook)
    from fissure.api.trees.large_data import STREAMED_BYTES
    from fissure.api.trees.model_tree import model_tree
    from fissure.data.reading import stored_bytes

    markers, chosen = given(table.reading).get("missing", []), given(options)
    for policy in {"keep", "drop"} & set(markers):
        markers.remove(policy)
        chosen["missing"] = policy
    rows, checks = functools.cache(lambda: table.read(file, formula)), checks or Checks()
    needs_rows = robust or table.id or checks.needs_rows
    if stream and needs_rows:
        raise OptionError(
            "--stream keeps no rows, and another of these flags needs them. Drop one."
        )
    by_path = stream or (not needs_rows and stored_bytes(file) > STREAMED_BYTES)
    tree = model_tree(
        formula,
        file if by_path else rows(),
        binned=binned,
        stream=stream or None,
        read_options=given(table.reading) if by_path else None,
        rules=rules,
        types=table.types(),
        weights=weights,
        weight_type=weight_type,
        precision_weights=precision_weights,
        strata=strata,
        cluster=cluster,
        treatment=treatment,
        propensity=propensity,
        global_terms=global_terms,
        random_effects=random_effects,
        honest=honest,
        robust=robust,
        **(model or Model()).arguments(),
        **vars(run),
        **chosen,
    )
    finish(tree, rows, {}, output, keep, checks, run)
