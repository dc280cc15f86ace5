"""Score a file of any size, batch by batch."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fissure.api.searches.scoring import Scoring
from fissure.api.trees.tree import Tree
from fissure.data.reading import read_batches
from fissure.data.reading.options import ReadKeywords
from fissure.errors import OptionError, listing
from fissure.runtime.arrays import Array
from fissure.runtime.files import FilePath, atomic_write
from fissure.runtime.options import as_list, check_choice, listed_options
from fissure.runtime.progress import progress
from fissure.tree import prediction
from fissure.tree.records import ModelTreeRecord, TreeRecord, Unseen
from fissure.tree.routing import apply_tree

_NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".sav", ".dta", ".gz", ".zip")
_FORMULA, _SIGNED_NUMBER = r"(?s)^\s*[-+=@].", r"^[-+][\d., ]+([eE][-+]?\d+|%)?$"


@listed_options(ReadKeywords)
def score_batches(
    tree: Tree | Scoring,
    path: FilePath,
    *,
    kind: str | None = None,
    at: Any = None,
    unseen: Unseen | None = None,
    keep: Sequence[str] = (),
    n_threads: int | None = None,
    **options: Unpack[ReadKeywords],
) -> Iterator[pd.DataFrame]:
    """Yield the scores of a file's rows, in order, without holding the file in memory.

    The columns are those of `keep`, then `node`, `prediction` and, where the response has classes,
    `probability_<class>`. Columns are read as the tree met them in training.

    Args:
        tree: A fitted or loaded tree; or a search, whose columns are those of its `score`.
        path: A file or folder, or "-" for standard input.
        kind: One of the tree's `prediction_kinds`, or "node" for no prediction.
        at: The times of a survival curve, or the probabilities of quantiles.
        unseen: As in `Tree.apply`.
        keep: Columns to copy to the result, such as an identifier.
        n_threads: The threads that convert columns. By default, one for each core.
        **options: How to read the file, as in `read`.
    """
    if isinstance(tree, Scoring):
        if kind or at is not None or unseen:
            raise OptionError("kind, at and unseen are for trees, and this is a search.")
        yield from tree.score_batches(path, keep=as_list(keep), n_threads=n_threads, **options)
        return
    keep = as_list(keep)
    if hasattr(tree, "_scorer"):  # a forest, which gives effects, predictions or coefficients
        needed, variables, score = tree._scorer(kind, at)
    else:
        kinds = _kinds(tree, kind)
        needed, variables = prediction.inputs_of(tree.record, kinds)
        score = partial(_scores, tree.record, kinds, at, unseen)
    text = as_list(options.pop("text", None)) + [name for name in keep if name not in needed]
    options |= {"text": text, "keep_empty_rows": True}
    batches = read_batches(path, keep + needed, variables=variables, n_threads=n_threads, **options)
    with progress("Scoring rows") as advance:
        for batch in batches:
            scores = score(batch)
            if clash := set(keep) & set(scores):
                raise OptionError(f"The scores have a column {listing(clash)} too. Rename yours.")
            yield pd.DataFrame({name: batch[name] for name in keep} | scores, batch.index)
            advance(len(batch))


def write_scores(tree: Tree, path: FilePath, stream: BinaryIO, **options: Any) -> int:
    """Write `score_batches` to a binary stream as CSV, and return the number of rows.

    Text that a spreadsheet would take for a formula gets an apostrophe before it.
    """
    return write_csv(score_batches(tree, path, **options), stream)


def write_csv(batches: Iterator[pd.DataFrame], stream: BinaryIO) -> int:
    """Write a table that comes in batches, as `write_scores` does."""
    n_rows = 0
    for at, scores in enumerate(batches):
        table = pa.table({name: _arrow(scores[name]) for name in scores.columns})
        if at == 0:
            header = pd.DataFrame(columns=_as_text(pa.array(table.column_names)).to_pylist())
            stream.write(header.to_csv(index=False, lineterminator="\n").encode())
        text = pa.BufferOutputStream()
        csv.write_csv(table, text, csv.WriteOptions(include_header=False))
        stream.write(text.getvalue())
        n_rows += len(scores)
    return n_rows


def save_scores(tree: Tree, path: FilePath, target: FilePath, **options: Any) -> None:
    """Write `score_batches`, whole or not at all, as a workbook if `target` ends in .xlsx."""
    suffix = Path(target).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise OptionError(f"Scores cannot be written as {suffix}. Name a .csv or an .xlsx file.")
    with atomic_write(target) as stream:
        if suffix == ".xlsx":
            from fissure.views.workbook import write_workbook

            write_workbook(stream, {"Scores": score_batches(tree, path, **options)})
        else:
            write_scores(tree, path, stream, **options)


def _kinds(tree: Tree, kind: str | None) -> list[str]:
    offered = tree.prediction_kinds
    if kind is None:
        return list(dict.fromkeys([*offered[:1], *["proba"] * ("proba" in offered)]))
    check_choice("kind", kind, (*offered, "node"))
    return [] if kind == "node" else [kind]


def _scores(
    tree: TreeRecord, kinds: list[str], at: Any, unseen: Unseen | None, batch: pd.DataFrame
) -> dict[str, Array]:
    scores: dict[str, Array] = {"node": apply_tree(tree, batch, unseen)}
    for kind in kinds:
        values = prediction.predict(tree, batch, kind, at, stops=scores["node"])
        columns = values.T if values.ndim > 1 else [values]
        scores.update(zip(_names(tree, kind, values, at), columns, strict=True))
    return scores


def _names(tree: TreeRecord, kind: str, values: Array, at: Any) -> list[str]:
    if values.ndim == 1:
        return ["prediction"]
    if isinstance(tree, ModelTreeRecord) and kind in tree.model.profiles:
        names = tree.model.profiles[kind](tree.nodes[0].fit).index
        return [f"{kind}_{':'.join(map(str, np.atleast_1d(name)))}" for name in names]
    if kind == "proba" and tree.classes and len(tree.classes) == values.shape[1]:
        return [f"probability_{label}" for label in tree.classes]
    if at is not None and len(set(points := np.ravel(at) * 1.0)) == values.shape[1]:
        return [f"prediction_{np.format_float_positional(point, trim='-')}" for point in points]
    return [f"prediction_{place + 1}" for place in range(values.shape[1])]


def _arrow(column: pd.Series) -> pa.Array:
    """Return a column for Arrow, which has no type for labels of mixed types."""
    if column.dtype.kind == "m":
        column = column.astype("string")  # Arrow would write a count of ticks
    values = pa.array(column.astype("string") if column.dtype == object else column)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    return _as_text(values) if values.type in (pa.string(), pa.large_string()) else values


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that begins as a formula does, unless it is a number."""
    distinct = pc.unique(cells)
    begins, harmless = (pc.match_substring_regex(distinct, p) for p in (_FORMULA, _SIGNED_NUMBER))
    if not len(formulas := distinct.filter(pc.and_not(begins, harmless))):
        return cells
    return pc.if_else(pc.is_in(cells, formulas), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
