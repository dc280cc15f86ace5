"""What the methods that run several searches of one regression share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_FEWEST_ROWS_FOR_THREADS = 2_000  # a smaller search is mostly Python


def search_each(
    search: Callable[[Item], Outcome], items: Sequence[Item], n_rows: int, n_threads: int
) -> list[Outcome]:
    """Run a search for each item, side by side where that is quicker."""
    with progress("Searching", len(items)) as count:

        def counted(item: Item) -> Outcome:
            outcome = search(item)
            count(1)
            return outcome

        return thread_map(counted, items, n_threads if n_rows >= _FEWEST_ROWS_FOR_THREADS else 1)
