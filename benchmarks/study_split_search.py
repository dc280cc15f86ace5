"""Does each model's fast split search choose what refitting every candidate chooses?

Run `python -m benchmarks.study_split_search [nodes] [model ...]`. The nodes have 40 to 200 rows,
and their effects run from none to strong. Some have ties, repeated rows, weights, a skewed or rare
regressor, badly scaled columns, or the split variable as a regressor.
"""

import sys

import numpy as np

from benchmarks.harness import markdown_table
from tests.models import random_nodes

SIZES = (40, 40, 40, 60, 60, 60, 80, 100, 100, 200)


def disagreements(name: str, n_nodes: int) -> tuple[int, int, float]:
    """Count the cuts and groupings that differ. Also return the largest gap between objectives."""
    cuts, groupings, gap = 0, 0, 0.0
    for seed in range(n_nodes):
        node = random_nodes.random_node(name, np.random.default_rng([1, seed]), SIZES)
        pairs = random_nodes.cut_choices(node), random_nodes.grouping_choices(node)
        cuts += pairs[0][0].index != pairs[0][1].index
        groupings += pairs[1][0].index != pairs[1][1].index
        gaps = [
            abs(fast.objective - slow.objective) for fast, slow in pairs if slow.index is not None
        ]
        gap = max([gap, *gaps])
    return cuts, groupings, gap


if __name__ == "__main__":
    n_nodes = int(sys.argv[1]) if sys.argv[1:] else 200
    header = [
        "model",
        "nodes",
        "cuts that differ",
        "groupings that differ",
        "largest gap in the objective",
    ]
    print(markdown_table(header, []))
    n_different = 0
    for name in sys.argv[2:] or random_nodes.NAMES:
        cuts, groupings, gap = disagreements(name, n_nodes)
        print(f"| {name} | {n_nodes} | {cuts} | {groupings} | {gap:.0e} |", flush=True)
        n_different += cuts + groupings
    sys.exit(n_different > 0)
