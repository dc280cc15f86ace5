"""The commands that look at a table or use a saved model."""

import sys
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import fissure
from fissure.cli.flags import File, Source, Written
from fissure.cli.inputs import ReadFlags, Table
from fissure.cli.outputs import Output, check_targets, print_json
from fissure.cli.trees import Shown, shown_tables
from fissure.errors import OptionError

Saved = Annotated[str, Parameter(help="A tree saved by --save.")]


def columns(file: File, /, *, json: bool = False, table: Table = Table()) -> None:
    """Show how each column of a file is understood.

    Args:
        json: Print the result as JSON.
    """
    from fissure.views.tables.columns import columns_dict, columns_text

    if json:
        print_json(columns_dict(table.read(file), table.types()))
    else:
        print(columns_text(table.read(file), table.types()))


def predict(
    model: Saved,
    file: Source,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    keep: Annotated[list[str] | None, Parameter(alias="--id")] = None,
    kind: str | None = None,
    at: list[float] | None = None,
    unseen: Literal["stop", "largest", "error"] | None = None,
    n_threads: int | None = None,
    reading: ReadFlags = ReadFlags(),
) -> None:
    """Score a file of any size with a saved tree or search, and write CSV.

    Args:
        file: The rows to score, or - for standard input.
        output: The CSV or .xlsx file to write, whole or not at all. By default, standard output.
        keep: A column to copy to the output, such as an identifier. Repeat it for more.
        kind: What to predict, where the model offers several things, such as survival.
        at: A time of a survival curve, or the probability of a quantile. Repeat it for more.
        unseen: What becomes of a value that a node never met in training.
        n_threads: The threads to use. By default, one for each core.
    """
    check_targets([model, file], [output])
    from fissure.api.trees.scoring import save_scores, write_scores

    tree, options = fissure.load(model), reading.arguments() | {"n_threads": n_threads}
    tree = tree.tree if hasattr(tree, "monitor") else tree  # breaks predict by their segments
    options |= {"kind": kind, "at": at, "unseen": unseen, "keep": keep or ()}
    if output is None:
        write_scores(tree, file, sys.stdout.buffer, **options)
    else:
        save_scores(tree, file, output, **options)


def validate(
    model: Saved,
    file: Source,
    /,
    *,
    target: str | None = None,
    output: Output = Output(),
    reading: ReadFlags = ReadFlags(),
) -> None:
    """Score a saved tree on rows that it was not grown on: AUC, KS and calibration by leaf.

    Args:
        file: The rows, with their response, or - for standard input.
        target: The class to count, if not the tree's own.
    """
    output.check([model, file])
    tree = _tree(model, target)
    output.write(fissure.validate(tree, tree._table(file, **reading.arguments())))


def drift(
    model: Saved, file: Source, /, *, output: Output = Output(), reading: ReadFlags = ReadFlags()
) -> None:
    """Compare rows with those that a saved tree was grown on: PSI by leaf and by variable.

    Args:
        file: The rows, which need no response, or - for standard input.
    """
    output.check([model, file])
    output.write(_tree(model).drift(file, read_options=reading.arguments()))


def _tree(model: str, target: str | None = None) -> Any:
    if not hasattr(tree := fissure.load(model), "rules"):
        raise OptionError(f"{model!r} does not hold a tree. Name one that firm or mob saved.")
    return tree if target is None else tree.with_target(target)


def monitor(
    model: str,
    file: Source,
    /,
    *,
    alpha: float = 0.05,
    output: Output = Output(),
    reading: ReadFlags = ReadFlags(),
) -> None:
    """Check whether the model after the last break still holds in later rows.

    Args:
        model: A file saved by breaks --save.
        file: Every row since the fit, or - for standard input. Earlier rows are left out.
        alpha: The chance of ever raising a false alarm. By default 0.05.
    """
    output.check([model, file])
    if not isinstance(found := fissure.load(model), fissure.Breaks):
        raise OptionError(f"{model!r} does not hold breaks. Name a file that breaks --save wrote.")
    output.write(found.monitor(found.tree._table(file, **reading.arguments()), alpha=alpha))


def export(
    model: Saved,
    /,
    *,
    to: Literal["sql", "rules", "pmml"],
    dialect: str = "duckdb",
    value: Literal["node", "prediction", "probability"] = "node",
    target: str | None = None,
) -> None:
    """Print a saved tree as SQL, rules or PMML.

    Args:
        to: The form to print. A model tree's PMML gives only the node.
        dialect: For SQL: duckdb (the default), sqlite, postgresql, bigquery or tsql.
        value: For SQL: the node (the default), the prediction, or the probability of a class.
        target: That class, if not the tree's own. It is needed unless one plainly means yes.
    """
    from fissure.views.cells import cells
    from fissure.views.formats import text_table

    tree = _tree(model, target)
    if to == "rules":
        rules = tree.rules().drop(columns=["conditions", "is_leaf"])
        header, rows, _ = cells(rules[[*rules.columns.drop("rule"), "rule"]])
        print(text_table(header, rows, len(header)))
    else:
        print(tree.to_pmml() if to == "pmml" else tree.to_sql(dialect, output=value))


def show(
    model: Saved, /, *, show: Written[list[Shown] | None] = None, output: Output = Output()
) -> None:
    """Print, draw or report on a saved tree.

    Args:
        show: A table to print as well. Repeat it for more.
    """
    output.check([model])
    tree = fissure.load(model)
    output.write(tree, shown_tables(tree, show or ()))
