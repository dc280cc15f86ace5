"""Simulated pupils, in classes, in schools."""

import numpy as np
import pandas as pd


def pupils(seed=0, n_schools=40, slope=0.0, shift=0.0):
    """The slope of x changes where u > 0.3, and the level where the school's `size` > 0."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(n_schools), rng.integers(8, 20, n_schools))
    n_rows = len(school)
    room = rng.integers(3, size=n_rows)
    x, u, age = rng.normal(size=(3, n_rows))
    size, intercepts, slopes = rng.normal(size=(3, n_schools))[:, school]
    y = intercepts + 0.7 * rng.normal(size=(n_schools, 3))[school, room] + 0.5 * age
    y += (1 + 0.4 * slopes + slope * (u > 0.3)) * x + shift * (size > 0) + rng.normal(size=n_rows)
    columns = {"y": y, "x": x, "u": u, "age": age, "size": size, "room": room}
    kind = rng.choice(list("abcd"), n_rows)
    return pd.DataFrame(columns | {"school": [f"s{at:02}" for at in school], "kind": kind})
