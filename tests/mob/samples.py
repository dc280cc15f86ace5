"""Tables with known subgroups, and a way to compare trees."""

import numpy as np
import pandas as pd

FORMULA = "y ~ x | age + score + region"


def subgroups(n=400, seed=2, effect=1.0):
    """The slope of x changes at age 40, and above that the intercept differs by region."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "age": rng.integers(18, 70, n),
            "score": rng.random(n),
            "region": rng.choice(["east", "north", "south", "west"], n),
        }
    )
    older, coastal = frame["age"] > 40, frame["region"].isin(["east", "west"])
    change = np.where(older, coastal - frame["x"], frame["x"])
    return frame.assign(y=effect * change + rng.normal(0, 0.7, n))


def outline(tree):
    """Return each node's size and split."""
    return [
        (node.n, *[getattr(node.split, part, None) for part in ("variable", "threshold", "groups")])
        for node in tree.nodes
    ]


def p_values(tree):
    return tree.tests()["log_p_adjusted"].to_numpy()
