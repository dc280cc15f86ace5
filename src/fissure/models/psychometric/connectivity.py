"""Which objects or items are joined by a chain of comparisons or persons."""

from collections.abc import Sequence

import numpy as np

from fissure.errors import DataError, listing
from fissure.runtime.arrays import Bools


def reachable(steps: Bools) -> Bools:
    """Return whether a chain of `steps[i, j]`, perhaps an empty one, leads from i to j."""
    reach = steps | np.eye(len(steps), dtype=bool)
    for via in range(len(steps)):
        reach |= reach[:, via, np.newaxis] & reach[via]
    return reach


def require_linked(names: Sequence[str], together: Bools, link: str) -> None:
    """Raise a `DataError` unless a chain of `link`s joins all the names."""
    linked = reachable(together | together.T)
    largest = linked[linked.sum(axis=1).argmax()]
    if not largest.all():
        inside = [name for name, joined in zip(names, largest, strict=True) if joined]
        outside = [name for name in names if name not in inside]
        raise DataError(
            f"{listing(outside)} cannot be estimated on one scale with {listing(inside)}, because "
            f"no {link} links them. Leave those columns out, or analyse the two sets apart."
        )
