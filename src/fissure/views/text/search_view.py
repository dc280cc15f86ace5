"""What the answers of all the searches share, as text and as plain values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from fissure.forward.core.records import SearchSource
from fissure.runtime.arrays import Ints
from fissure.views.formats import (
    DIGITS,
    capitalised,
    counted,
    in_order,
    paragraph,
    plain,
    sample_sentences,
    some_rows,
)

Record = TypeVar("Record")
MOST_NAMED = 10


@dataclass(frozen=True)
class View(ABC, Generic[Record]):
    """A search's answer, which its printed form, its JSON and its report all render."""

    method: ClassVar[str]  # the function that made the record
    title: ClassVar[str]

    record: Record
    digits: int = DIGITS

    @property
    def source(self) -> SearchSource:
        return self.record.source  # type: ignore[attr-defined]

    @abstractmethod
    def finding(self) -> list[str]:
        """Return the finding, with the headline first."""

    @abstractmethod
    def details(self) -> list[str]:
        """Return the tables that are printed under the finding. An empty one is left out."""

    @abstractmethod
    def values(self) -> dict[str, Any]:
        """Return the rest of `to_dict`, with rows by label."""

    def heading(self) -> str:
        """Name the method, as the printed form does."""
        return self.title

    def opening(self) -> list[str]:
        """Return the sentences of the first printed paragraph."""
        return self.finding()

    def text(self) -> str:
        """Return the printed form."""
        source = self.source
        lines = [
            f"{self.heading()}: {source.formula}",
            f"{capitalised(source.title)}, {counted(source.sample.n_used, 'row')}, "
            f"{source.rules} rules, seed {source.seed}.",
            *sample_sentences(source.sample),
        ]
        parts = ["\n".join(map(paragraph, lines)), paragraph(" ".join(self.opening()))]
        return "\n\n".join(filter(None, [*parts, *self.details()]))

    def to_dict(self) -> dict[str, Any]:
        """Return what was searched and what was found, as strict JSON values."""
        source = self.source
        about = {name: getattr(source, name) for name in ("formula", "rules", "seed", "sample")}
        about = {"method": self.method, "model": source.title, **about, "finding": self.finding()}
        return plain(about | self.values())

    def labels(self, rows: Ints) -> list[Any]:
        """Return the labels of some rows."""
        return self.source.labels[rows].tolist()

    def sorted_labels(self, rows: Ints) -> list[Any]:
        """Return those labels in their own order, or in the table's if they have none."""
        return in_order(self.labels(rows))

    def named(self, rows: Ints, most: int = MOST_NAMED) -> str:
        """Write "rows 7, 3 and 12", counting those beyond the `most` named."""
        return some_rows(self.source.labels[rows], most)
