"""A node of a growing tree."""

import math
from dataclasses import dataclass, field

from fissure.firm.analyser import Analyser
from fissure.firm.evidence.monotone import Monotone
from fissure.firm.evidence.node_tests import NodeTests
from fissure.firm.grouping.workspace import ZERO
from fissure.inference.sandwich import Variance
from fissure.tree.records import FirmNode, Outcome, Split, StopReason, whole_if_possible


@dataclass(slots=True, kw_only=True)
class PendingNode:
    """A node whose sums, tests and split are filled in as they become known."""

    id: int
    parent: int | None = None
    depth: int = 0
    size: float
    weight: float | None = None  # the sum of its sampling weights
    counts: list[float] | None = None
    mean: float = 0.0  # of a numeric response; these three are estimates until the node is tallied
    scale: float = 1.0
    squares: float = math.inf
    variance: Variance | None = None
    monotone: dict[int, Monotone] = field(default_factory=dict)  # by predictor
    is_pure: bool = False
    stop_reason: StopReason | None = None
    tests: NodeTests | None = None
    chosen: int = -1
    is_forced: bool = False
    split: Split | None = None
    children: list[int] = field(default_factory=list)

    def describe(self, analyser: Analyser, total: list[float], low: float, high: float) -> None:
        """Replace what the parent implied with the node's own sums, and its response's range."""
        per_weight = 1.0
        if analyser.design.is_sampling:
            self.weight, per_weight = total[0], self.size / total[0]
        if not analyser.is_numeric:
            self.counts = [count * per_weight for count in total[1:]]
            self.is_pure = total.count(0.0) == len(total) - 2
            return
        size, first, second = total
        self.is_pure = low == high
        self.mean = min(max(self.mean + self.scale * first / size, low), high)
        squares = max(second - first**2 / size, 0.0) * per_weight
        self.squares = 0.0 if self.is_pure else squares * self.scale**2

    def add_child(
        self, child_id: int, analyser: Analyser, centre: float, total: list[float], size: float
    ) -> "PendingNode":
        """Return a new child. A numeric response's `total` was summed about `centre`."""
        child = PendingNode(id=child_id, parent=self.id, depth=self.depth + 1, size=size)
        child.monotone = {at: Monotone(limit.rates) for at, limit in self.monotone.items()}
        if analyser.is_numeric:
            mean, mean_square = total[1] / total[0], total[2] / total[0]
            child.mean = centre + self.scale * mean
            variance = max(mean_square - mean**2, ZERO * mean_square)
            child.scale = self.scale * math.sqrt(variance) or self.scale
        else:
            child.describe(analyser, total, 0.0, 0.0)
        self.children.append(child_id)
        return child

    def record(self) -> FirmNode:
        """Return the finished node."""
        if self.counts is not None:
            outcome = Outcome(counts=tuple(map(whole_if_possible, self.counts)))
        else:
            sd = math.sqrt(self.squares / (self.size - 1)) if self.size > 1 else None
            outcome = Outcome(mean=self.mean, sd=sd)
        return FirmNode(
            id=self.id,
            parent=self.parent,
            children=tuple(self.children),
            depth=self.depth,
            n=whole_if_possible(self.size),
            stop_reason=self.stop_reason,
            split=self.split,
            tests=self.tests or {},
            variance=self.variance,
            outcome=outcome,
            weight=self.weight,
        )
