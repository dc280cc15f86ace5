"""The account of what the reader skipped or reinterpreted."""

import warnings


class ReadWarning(UserWarning):
    """The reader left out part of a file, or doubts its own reading of it."""


class Notes:
    """Sentences about a file and its columns, each said once."""

    def __init__(self) -> None:
        self._said: dict[tuple[str | None, str], None] = {}

    def add(self, sentence: str, column: str | None = None) -> None:
        """Record something that `fissure columns` shows."""
        self._said[column, sentence] = None

    def warn(self, sentence: str, column: str | None = None) -> None:
        """Record something that the user must see without asking."""
        if (column, sentence) not in self._said:
            about = "" if column is None else f"Column {column!r}: "
            warnings.warn(about + sentence, ReadWarning, stacklevel=2)
        self.add(sentence, column)

    def pairs(self) -> list[list[str | None]]:
        """Return each note as its column, or None, and its sentence. JSON can hold the result."""
        return [list(pair) for pair in self._said]
