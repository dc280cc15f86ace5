"""`fissure diagnose`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from fissure.cli.flags import MODEL, Source
from fissure.cli.inputs import Model, ModelFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags


def diagnose(
    file: Source,
    formula: str,
    /,
    *,
    model: ModelFlags = None,
    alpha: Annotated[float, Parameter(group=MODEL, show_default=True)] = 0.05,
    max_depth: Annotated[int, Parameter(group=MODEL, show_default=True)] = 4,
    min_child_size: Annotated[int | None, Parameter(group=MODEL)] = None,
    rules: Annotated[str, Parameter(show=False)] = "calibrated",
    run: RunFlags = None,
    table: TableFlags = None,
    output: OutputFlags = None,
) -> None:
    """Say what is wrong with a regression: its scale, a curve, outliers or subgroups.

    Example: fissure diagnose wages.csv "wage ~ education + experience | gender + sector"

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ regressors | variables that may define subgroups".
        alpha: The most that the chance of any finding may be, if the model is right.
        max_depth: The most conditions that define a subgroup.
        min_child_size: The fewest rows in a subgroup. By default five a coefficient, or else 12.
    """
    table, output = table or Table(), output or Output()
    output.check(file)
    from fissure.api import diagnose as api
    from fissure.views.text.diagnosis import diagnosis_text
    from fissure.views.text.next_steps import next_command

    diagnosis = api.diagnose(
        formula,
        table.read(file, formula),
        alpha=alpha,
        types=table.types(),
        max_depth=max_depth,
        min_child_size=min_child_size,
        rules=rules,
        **(model or Model()).arguments(),
        **vars(run or Run()),
    )
    command = partial(next_command, file=file, reading=table.words())
    output.write(diagnosis, text=diagnosis_text(diagnosis.record, command))
