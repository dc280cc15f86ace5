"""`fissure forest`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import METHOD, MODEL, OUTPUT, Source, flags_of, given
from fissure.cli.inputs import Model, ModelFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.cli.trees import Column, WeightType
from fissure.forest.options import ForestOptions

ForestFlags: Any = flags_of(ForestOptions, METHOD)
Propensity = Annotated[float | str | None, Parameter(group=MODEL)]
_Shown = Parameter(group=OUTPUT)


def forest(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    treatment: Column = None,
    propensity: Propensity = None,
    weights: Column = None,
    weight_type: WeightType = None,
    cluster: Column = None,
    strata: Column = None,
    by: Annotated[list[str] | None, _Shown] = None,
    scale: Annotated[Literal["link", "difference", "survival", "restricted_mean"], _Shown] = "link",
    at: Annotated[float | None, _Shown] = None,
    uplift: Annotated[bool, _Shown] = False,
    summary_tree: Annotated[bool, _Shown] = False,
    effects: Annotated[str | None, _Shown] = None,
    save: Annotated[str | None, _Shown] = None,
    baseline: Annotated[bool, _Shown] = False,
    run: RunFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
    options: ForestFlags = None,
) -> None:
    """Estimate each row's own coefficients or treatment effect (a model-based forest).

    Example: fissure forest trial.csv "cured ~ drug | ." --treatment drug --model logistic

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ regressors | variables that the coefficients may vary with".
        treatment: The regressor whose effect is wanted. The variables are adjusted for.
        propensity: The probability of treatment, if it is known: a number or a column.
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        by: Also print the average effect in each level of this column. Repeat it for more.
        scale: Of the effects that --by, --effects, --uplift and --summary-tree give.
        at: The time, for the scales survival and restricted_mean.
        uplift: Also print the area under the uplift curve.
        summary_tree: Also print a small tree of the effects.
        effects: Write each row's effect, or with no treatment its coefficients, to this CSV file.
        save: Also save the forest in this JSON file, for predict and show.
        baseline: Save a Cox forest with its baseline hazard, which gives away event times.
    """
    table, output, run = table or Table(), output or Output(), run or Run()
    output.check(file, save, effects)
    import pandas as pd

    from fissure.api.forest import model_forest
    from fissure.runtime.files import atomic_write

    found = model_forest(
        formula,
        table.read(file, formula),
        treatment=treatment,
        propensity=propensity,
        types=table.types(),
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        strata=strata,
        **(model or Model()).arguments(),
        **vars(run),
        **given(options),
    )
    chosen: dict[str, Any] = {"scale": scale, "at": at}
    extras: dict[str, Any] = {}
    if scale != "link":
        extras[f"average_{scale}"] = found.average_effect(**chosen)
    for name in by or ():
        extras[f"effect_by_{name}"] = found.average_effect(name, **chosen)
    if uplift:
        extras["uplift_area"] = pd.DataFrame([found.uplift(**chosen).attrs["area"]])
    if summary_tree:
        extras["summary_tree"] = found.summary_tree(**chosen)
    if effects is not None:
        rows = found.coefficients() if treatment is None else found.effects(**chosen)
        with atomic_write(effects) as stream:
            rows.rename_axis(rows.index.name or "row").to_csv(stream)
    if save is not None:
        found.save(save, baseline=baseline)
    output.write(found, extras)
