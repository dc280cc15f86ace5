"""What every method's command does: check its files, read the table, and make the Python call."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from fissure.cli.flags import MODEL, Flags, flags
from fissure.cli.inputs import Table
from fissure.cli.outputs import Output
from fissure.errors import OptionError

Result = TypeVar("Result")


@flags(MODEL)
class Run(Flags):
    """How to run.

    Attributes:
        seed: Decides whatever is random. The same seed gives the same result.
        n_threads: The threads to use. By default, one for each core.
    """

    seed: int = 0
    n_threads: int | None = None


@flags()
class Job:
    """The flags that every method takes."""

    run: Run = Run()
    output: Output = Output()
    table: Table = Table()


class Call:
    """A method's call on a file. It refuses at once any `targets` that could not be written."""

    def __init__(self, job: Job, file: str, formula: str, *targets: str | None) -> None:
        job.output.check([file], *targets)
        self.job, self.file, self.formula = job, file, formula
        self._source: dict[str, Any] = {}

    @cached_property
    def rows(self) -> Any:
        """The table, which is read when first needed."""
        return self.job.table.read(self.file, self.formula)

    def may_stream(self, stream: bool, most_bytes: int, *, needs_rows: object = False) -> None:
        """Pass the path and not the table, if `stream` says so or the file is large."""
        from fissure.data.reading import stored_bytes

        needs_rows = needs_rows or self.job.table.id
        if stream and needs_rows:
            raise OptionError(
                "--stream keeps no rows, and another of these flags needs them. Drop one."
            )
        if stream or (not needs_rows and stored_bytes(self.file) > most_bytes):
            options = self.job.table.reading.arguments()
            self._source = {"data": self.file, "stream": stream or None, "read_options": options}

    def __call__(self, method: Callable[..., Result], *groups: Flags, **own: Any) -> Result:
        """Call a method with some groups of flags, and with those of `own` that were given."""
        arguments = {**(self._source or {"data": self.rows}), "types": self.job.table.types()}
        for group in (self.job.run, *groups):
            arguments |= group.arguments()
        arguments |= {name: value for name, value in own.items() if value is not None}
        return method(self.formula, **arguments)
