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


def disagreements(name: str, n_nodes: int) -> tuple[int, int]:
    """Count the nodes in which the searches differ on a cut, and on a grouping of levels."""
    cuts = groupings = 0
    for seed in range(n_nodes):
        node = random_nodes.random_node(name, np.random.default_rng([1, seed]), SIZES)
        cuts += not random_nodes.agree(node, *random_nodes.cut_choices(node))
        groupings += not random_nodes.agree(node, *random_nodes.grouping_choices(node))
    return cuts, groupings


if __name__ == "__main__":
    n_nodes = int(sys.argv[1]) if sys.argv[1:] else 200
    rows = [
        (name, n_nodes, *disagreements(name, n_nodes))
        for name in sys.argv[2:] or random_nodes.NAMES
    ]
    print(markdown_table(["model", "nodes", "cuts that differ", "groupings that differ"], rows))
    sys.exit(any(row[2] or row[3] for row in rows))
