"""`fissure audit`."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

from fissure.cli.flags import MODEL, Source
from fissure.cli.inputs import Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags


@dataclass(kw_only=True)
class AuditFlags:
    """What to audit.

    Attributes:
        predicted: The column of predicted probabilities or expected values.
        compare: A column with the predictions of a second model.
        model: The kind of response. By default, it is inferred.
        target: The class whose probability was predicted.
        exposure: For counts, a column such as years at risk. Predictions are then per unit of it.
        weights: A column of frequencies, or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows.
        alpha: The most that the chance of any finding may be. By default 0.05.
        max_depth: The most conditions that define a segment. By default 4.
        max_leaves: The most segments.
        min_child_size: The fewest cases in a segment. By default 20, or 2% if that is less.
        min_effect: The least share of the residual variance that a finding must explain.
    """

    predicted: str
    compare: str | None = None
    model: Literal["logistic", "poisson", "linear"] | None = None
    target: str | None = None
    exposure: str | None = None
    weights: str | None = None
    weight_type: Literal["frequency", "sampling"] | None = None
    cluster: str | None = None
    alpha: float = 0.05
    max_depth: int = 4
    max_leaves: int | None = None
    min_child_size: float | None = None
    min_effect: float | None = None


def audit(
    file: Source,
    formula: str,
    /,
    *,
    flags: Annotated[AuditFlags, Parameter(name="*", group=MODEL)],
    run: RunFlags = None,
    table: TableFlags = None,
    output: OutputFlags = None,
) -> None:
    """Find where any model's predictions are wrong, or where a second model does better.

    Example: fissure audit loans.csv "defaulted ~ region + age + income" --predicted score

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ variables that may define segments".
    """
    table, output = table or Table(), output or Output()
    output.check(file)
    from fissure.api import audit as api

    data, options = table.read(file, formula), vars(flags) | vars(run or Run())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The predictions look too good")  # the result says so
        result = api.audit(formula, data, types=table.types(), **options)
    output.write(result)
