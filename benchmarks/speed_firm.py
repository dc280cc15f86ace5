"""Time FIRM trees with the default rules, beside PyPI CHAID and one LightGBM tree.

Run `python -m benchmarks firm`.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import Comparison, best_time, run_peer

MILLION = 1_000_000


def segments(n_rows: int, n_predictors: int, *, coded: bool = True) -> pd.DataFrame:
    """Return a two-class response that depends on three of the predictors."""
    rng = np.random.default_rng(0)
    shape = (n_predictors, n_rows)
    x = rng.integers(0, 10, shape) if coded else rng.uniform(0, 10, shape)
    signal = 0.15 * x[0] + 0.4 * (x[1] // 1 % 3) + 0.5 * (x[2] >= 5) * (x[0] >= 4)
    columns = {f"x{at}": column for at, column in enumerate(x)}
    return pd.DataFrame(columns | {"y": (signal + rng.logistic(size=n_rows) > 1.5) * 1})


def many_levels(n_rows: int, n_levels: int) -> pd.DataFrame:
    """Return three classes that depend on a free predictor."""
    rng = np.random.default_rng(0)
    level = rng.integers(0, n_levels, n_rows)
    signal = rng.normal(0, 0.5, n_levels)[level] + rng.logistic(size=n_rows)
    return pd.DataFrame({"x": level.astype(str), "y": np.digitize(signal, [-0.5, 1]).astype(str)})


def _seconds(frame: pd.DataFrame, repeats: int = 7, **options: object) -> float:
    return best_time(lambda: fs.firm_tree("y ~ .", frame, **options), repeats)


def _peer_seconds(peer: str, frame: pd.DataFrame, repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npz"
        np.savez(path, **{name: frame[name].to_numpy() for name in frame})
        return run_peer("firm_peers.py", peer, path, repeats)["seconds"]


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table."""
    coded, real = segments(MILLION, 20), segments(MILLION, 20, coded=False)
    job = "FIRM, {} rows × 20 {} predictors, depth 3".format
    ours, ours_real = (_seconds(frame, max_depth=3, n_threads=2) for frame in (coded, real))
    lines = [
        Comparison(
            job("1,000,000", "coded"), ours, "PyPI CHAID", _peer_seconds("chaid", coded, 1), "30×"
        ),
        *(
            Comparison(
                job("1,000,000", kind),
                seconds,
                "one LightGBM tree",
                _peer_seconds("lightgbm", frame, 3),
                target,
            )
            for kind, seconds, frame, target in [
                ("coded", ours, coded, "2×"),
                ("real", ours_real, real, "none"),
            ]
        ),
    ]
    large = segments(5 * MILLION, 20)
    one, two = (_seconds(large, 5, max_depth=3, n_threads=n) for n in (1, 2))
    lines.append(Comparison(job("5,000,000", "coded"), two, "one thread", one, "1.6×"))
    del large
    for name, frame in [
        ("100,000 rows × 1,000 predictors", segments(100_000, 1_000)),
        ("100,000 rows, a free predictor with 1,000 levels", many_levels(100_000, 1_000)),
    ]:
        one, two = (_seconds(frame, 2, n_threads=n) for n in (1, 2))
        lines.append(Comparison(f"FIRM, {name}", two, "one thread", one, "seconds"))
    return lines
