"""`fissure diagnose`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from fissure.cli.flags import MODEL, Source
from fissure.cli.inputs import Model, ModelFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.cli.trees import Column, WeightType


def diagnose(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    weights: Column = None,
    weight_type: WeightType = None,
    precision_weights: Column = None,
    strata: Column = None,
    cluster: Column = None,
    alpha: Annotated[float, Parameter(group=MODEL, show_default=True)] = 0.05,
    max_depth: Annotated[int, Parameter(group=MODEL, show_default=True)] = 4,
    min_child_size: Annotated[int | None, Parameter(group=MODEL)] = None,
    rules: Annotated[str, Parameter(show=False)] = "calibrated",
    run: RunFlags = None,
    table: TableFlags = None,
    output: OutputFlags = None,
) -> None:
    """Say what is wrong with a regression, how much it matters, and what to do about it.

    Example: fissure diagnose wages.csv "wage ~ education + experience | gender + sector"

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ regressors | variables that may define subgroups".
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        precision_weights: A column of inverse variances.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        cluster: A column that labels groups of dependent rows.
        alpha: The most that the chance of a false finding may be, if the model is right.
        max_depth: The most conditions that define a subgroup.
        min_child_size: The fewest rows in a subgroup. By default five a coefficient.
    """
    table, output = table or Table(), output or Output()
    output.check(file)
    from fissure.api import diagnose as api
    from fissure.views.text.next_steps import next_command

    diagnosis = api.diagnose(
        formula,
        table.read(file, formula),
        alpha=alpha,
        types=table.types(),
        weights=weights,
        weight_type=weight_type,
        precision_weights=precision_weights,
        strata=strata,
        cluster=cluster,
        max_depth=max_depth,
        min_child_size=min_child_size,
        rules=rules,
        **(model or Model()).arguments(),
        **vars(run or Run()),
    )
    diagnosis._next_step = partial(next_command, file=file, reading=table.words())
    diagnosis._preamble = ""
    output.write(diagnosis)
