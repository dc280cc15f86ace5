"""`fissure breaks` and `fissure monitor`."""

from __future__ import annotations

from typing import Annotated, Literal

from cyclopts import Parameter

from fissure.cli.flags import MODEL, OUTPUT, Source, given
from fissure.cli.inputs import Model, ModelFlags, ReadFlags, Run, RunFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags
from fissure.cli.trees import Column, WeightType
from fissure.errors import OptionError

_Method = Parameter(group=MODEL)
_Test = Literal["sup_lm", "cramer_von_mises", "mosum"]


def breaks(
    file: Source,
    formula: str,
    /,
    *,
    along: Annotated[str, _Method],
    model: ModelFlags = None,
    weights: Column = None,
    weight_type: WeightType = None,
    cluster: Column = None,
    alpha: Annotated[float, _Method] = 0.05,
    tests: Annotated[list[_Test] | None, _Method] = None,
    min_segment_size: Annotated[int | None, _Method] = None,
    min_segment_share: Annotated[float, _Method] = 0.05,
    max_breaks: Annotated[int | None, _Method] = None,
    save: Annotated[str | None, Parameter(group=OUTPUT)] = None,
    run: RunFlags = None,
    output: OutputFlags = None,
    table: TableFlags = None,
) -> None:
    """Find the times at which a model's coefficients change.

    Example: fissure breaks sales.csv "log(units) ~ log(price)" --along week

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        formula: "response ~ regressors", or "response ~ 1" for a level.
        along: The column of dates or numbers that orders the rows.
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        cluster: A column that labels groups of dependent rows.
        alpha: The chance of finding a break where there is none. By default 0.05.
        tests: A test to use. Repeat it for more. By default all three share alpha.
        min_segment_size: The fewest cases between two breaks.
        min_segment_share: The same as a share of all cases. By default 0.05.
        max_breaks: Place no more than this many.
        save: Also save the result in this JSON file, for monitor and show.
    """
    table, output = table or Table(), output or Output()
    output.check(file, save)
    from fissure.api.breaks import SHARES, find_breaks

    found = find_breaks(
        formula,
        table.read(file, f"{formula} + `{along}`"),
        along=along,
        types=table.types(),
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        alpha=alpha,
        tests=tests or tuple(SHARES),
        min_segment_size=min_segment_size,
        min_segment_share=min_segment_share,
        max_breaks=max_breaks,
        **(model or Model()).arguments(),
        **vars(run or Run()),
    )
    if save is not None:
        found.save(save)
    output.write(found)


def monitor(
    model: str,
    file: Source,
    /,
    *,
    alpha: float = 0.05,
    output: OutputFlags = None,
    reading: ReadFlags = None,
) -> None:
    """Check whether the model after the last break still holds in later rows.

    Args:
        model: A file saved by breaks --save.
        file: Every row since the fit, or - for standard input. Earlier rows are left out.
        alpha: The chance of ever raising a false alarm. By default 0.05.
    """
    output = output or Output()
    output.check(model)
    output.check(file)
    from fissure.api.breaks import Breaks
    from fissure.api.load import load

    if not isinstance(found := load(model), Breaks):
        raise OptionError(f"{model!r} does not hold breaks. Name a file that breaks --save wrote.")
    rows = found.tree._table(file, **given(reading))
    output.write(found.monitor(rows, alpha=alpha))
