"""The commands that look at a table or use a saved tree."""

import sys
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from fissure.cli.flags import OUTPUT, Source, given
from fissure.cli.inputs import ReadFlags, Table, TableFlags
from fissure.cli.outputs import Output, OutputFlags, check_targets, print_json
from fissure.cli.trees import Shown, shown_tables
from fissure.errors import OptionError


def columns(file: Source, /, *, json: bool = False, table: TableFlags = None) -> None:
    """Show how each column of a file is understood.

    Args:
        file: A CSV, TSV, Parquet, Excel, SPSS or Stata file, or - for standard input.
        json: Print the result as JSON.
    """
    from fissure.views.tables.columns import columns_dict, columns_text

    table = table or Table()
    if json:
        print_json(columns_dict(table.read(file), table.types()))
    else:
        print(columns_text(table.read(file), table.types()))


def predict(
    model: str,
    file: Source,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    keep: Annotated[list[str] | None, Parameter(alias="--id")] = None,
    kind: str | None = None,
    at: list[float] | None = None,
    unseen: Literal["stop", "largest", "error"] | None = None,
    n_threads: int | None = None,
    reading: ReadFlags = None,
) -> None:
    """Score a file of any size with a saved tree or search, and write CSV.

    Args:
        model: A tree saved by --save.
        file: The rows to score, or - for standard input.
        output: The CSV or .xlsx file to write, whole or not at all. By default, standard output.
        keep: A column to copy to the output, such as an identifier. Repeat it for more.
        kind: What to predict, where the model offers several things, such as survival.
        at: A time of a survival curve, or the probability of a quantile. Repeat it for more.
        unseen: What becomes of a value that a node never met in training.
        n_threads: The threads to use. By default, one for each core.
    """
    check_targets([model, file], [output])
    from fissure.api.load import load
    from fissure.api.trees.scoring import save_scores, write_scores

    tree, options = load(model), given(reading) | {"n_threads": n_threads}
    tree = tree.tree if hasattr(tree, "monitor") else tree  # breaks predict by their segments
    options |= {"kind": kind, "at": at, "unseen": unseen, "keep": keep or ()}
    if output is None:
        write_scores(tree, file, sys.stdout.buffer, **options)
    else:
        save_scores(tree, file, output, **options)


def validate(
    model: str,
    file: Source,
    /,
    *,
    target: str | None = None,
    output: OutputFlags = None,
    reading: ReadFlags = None,
) -> None:
    """Score a saved tree on rows that it was not grown on: AUC, KS and calibration by leaf.

    Args:
        model: A tree saved by --save.
        file: The rows, with their response, or - for standard input.
        target: The class to count, if not the tree's own.
    """
    from fissure.api.trees import checks

    output = output or Output()
    tree = _loaded(model, file, output)
    tree = tree if target is None else tree.with_target(target)
    output.write(checks.validate(tree, tree._table(file, **given(reading))))


def drift(
    model: str, file: Source, /, *, output: OutputFlags = None, reading: ReadFlags = None
) -> None:
    """Compare rows with those that a saved tree was grown on: PSI by leaf and by variable.

    Args:
        model: A tree saved by --save.
        file: The rows, which need no response, or - for standard input.
    """
    output = output or Output()
    tree = _loaded(model, file, output)
    output.write(tree.drift(file, read_options=given(reading)))


def _loaded(model: str, file: str, output: Output) -> Any:
    output.check(model)
    output.check(file)
    from fissure.api.load import load
    from fissure.api.trees.tree import Tree

    if not isinstance(tree := load(model), Tree):
        raise OptionError(f"{model!r} does not hold a tree. Name one that firm or mob saved.")
    return tree


def export(
    model: str,
    /,
    *,
    to: Literal["sql", "rules", "pmml"],
    dialect: str = "duckdb",
    value: Literal["node", "prediction", "probability"] = "node",
    target: str | None = None,
) -> None:
    """Print a saved tree as SQL, rules or PMML.

    Args:
        model: A tree saved by --save.
        to: The form to print. A model tree's PMML gives only the node.
        dialect: For SQL: duckdb (the default), sqlite, postgresql, bigquery or tsql.
        value: For SQL: the node (the default), the prediction, or the probability of a class.
        target: That class, if not the tree's own. It is needed unless one plainly means yes.
    """
    from fissure.api.load import load
    from fissure.views.cells import cells
    from fissure.views.formats import text_table

    if not hasattr(tree := load(model), "rules"):
        raise OptionError(f"{model!r} does not hold a tree. Name one that firm or mob saved.")
    if to == "rules":
        rules = tree.rules().drop(columns=["conditions", "is_leaf"])
        header, rows, _ = cells(rules[[*rules.columns.drop("rule"), "rule"]])
        print(text_table(header, rows, len(header)))
    else:
        tree = tree if target is None else tree.with_target(target)
        print(tree.to_pmml() if to == "pmml" else tree.to_sql(dialect, output=value))


def show(
    model: str,
    /,
    *,
    show: Annotated[list[Shown] | None, Parameter(group=OUTPUT)] = None,
    output: OutputFlags = None,
) -> None:
    """Print, draw or report on a saved tree.

    Args:
        model: A tree saved by --save.
        show: A table to print as well. Repeat it for more.
    """
    output = output or Output()
    output.check(model)
    from fissure.api.load import load

    tree = load(model)
    output.write(tree, shown_tables(tree, show or ()))
