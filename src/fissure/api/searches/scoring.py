"""Score new rows by a search's verdict, save it, and write out the rows that it flags."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import pandas as pd

from fissure.api.result import Result
from fissure.api.searches.result import SearchResult
from fissure.data.table import as_frame
from fissure.errors import DataError, OptionError, listing
from fissure.forward.scorer import Scorer
from fissure.models.inputs import input_variables
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.files import FilePath, atomic_write
from fissure.views.formats import counted, joined, paragraph, percent, plain
from fissure.views.text.search_view import Record


class Scoring(Result):
    """What a search can do without its training rows."""

    @property
    @abstractmethod
    def _scorer(self) -> Scorer: ...

    @one_blas_thread()
    def score(self, data: Any) -> pd.DataFrame:
        """Judge new rows: their `residual` or `distance`, `p_adjusted`, and `outlier`.

        The p-values are adjusted for as many rows as were searched, so a row's verdict does not
        depend on those scored with it. A row with a missing value, or of a group that was not
        searched, has NaN and is no outlier.
        """
        return self._scorer.score(as_frame(data))

    def score_batches(
        self, path: FilePath, *, keep: Sequence[str] = (), **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Yield `score` for a file of any size, after the columns `keep`, with `read`'s options."""
        from fissure.data.reading import read_batches

        scorer, keep = self._scorer, list(keep)
        variables = input_variables(scorer.tables[0].specification) if not scorer.by else []
        text = [*(options.pop("text", None) or ()), *(n for n in keep if n not in scorer.columns)]
        options |= {"text": text, "keep_empty_rows": True, "variables": variables}
        for batch in read_batches(path, [*dict.fromkeys(keep + scorer.columns)], **options):
            yield _beside(batch[keep], self.score(batch))

    def save(self, path: FilePath) -> None:
        """Write what `score` needs as JSON, which `fissure.load` reads. It holds no rows."""
        from fissure.storage.model_file import save_record

        save_record("search", self._scorer, path)


class Flagging(SearchResult[Record], Scoring):
    """A result that declares outliers."""

    @abstractmethod
    def _flagged(self) -> pd.DataFrame: ...

    def flagged(self, data: Any = None) -> pd.DataFrame:
        """Return the outliers by label, the farthest first, each with its adjusted p-value.

        For multivariate data, `columns` names those that make the row an outlier. Given the `data`
        that were searched, the table has their columns too.
        """
        table = self._flagged()
        if data is None:
            return table
        frame, positions = as_frame(data), table["position"].to_numpy()
        if (positions >= len(frame)).any() or not frame.index[positions].equals(table.index):
            raise DataError("data is not the table that was searched. Pass that, or leave it out.")
        rows = frame.iloc[positions].drop(columns=list(self._scorer.by))
        rows.columns = [f"{name}_" if name in table else name for name in rows.columns]
        return _beside(table, rows)

    def to_csv(self, path: FilePath, data: Any = None) -> None:
        """Write `flagged` as CSV, whole or not at all. The first column has the rows' labels."""
        from fissure.api.trees.scoring import write_csv

        table = self.flagged(data)
        labels = pd.DataFrame({"row_" if "row" in table else "row": table.index.to_flat_index()})
        with atomic_write(path) as stream:
            write_csv(iter([_beside(labels, table)]), stream)


class SavedSearch(Scoring):
    """A search's verdict without its rows or its path. `fissure.load` returns one."""

    def __init__(self, record: Scorer) -> None:
        self.record = record

    @property
    def _scorer(self) -> Scorer:
        return self.record

    def to_dict(self) -> dict[str, Any]:
        """Return what was searched, and the columns that new rows need."""
        record, boundary = self.record, self.record.tables[0].boundary
        about = {"formula": record.formula, "model": record.title, "by": record.by}
        sizes = {"n_rows": boundary.n_tests, "level": boundary.level, "columns": record.columns}
        return plain({"method": "forward_search", **about, **sizes})

    def plot(self) -> NoReturn:
        """Refuse, since a picture needs the rows."""
        raise OptionError("A saved search holds no rows to draw or report on. Search them again.")

    def _page(self, **options: Any) -> NoReturn:
        self.plot()

    def __str__(self) -> str:
        record, boundary = self.record, self.record.tables[0].boundary
        groups = f" in {counted(len(record.tables), 'group')}" * bool(record.by)
        about = (
            f"Of {record.title}, {counted(boundary.n_tests, 'row')}{groups}, at a simultaneous "
            f"level of {percent(boundary.level)}. It scores rows with {joined(record.columns)}."
        )
        return "\n".join(map(paragraph, [f"Saved forward search: {record.formula}", about]))


def _beside(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    if clash := set(first.columns) & set(second.columns):
        raise OptionError(f"The scores have a column {listing(clash)} too. Rename yours.")
    both = [first.reset_index(drop=True), second.reset_index(drop=True)]
    return pd.concat(both, axis=1).set_axis(first.index)
