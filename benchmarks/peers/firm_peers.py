"""Time one tree of PyPI CHAID or LightGBM. Arguments: which, an .npz file, and the repeats."""

import json
import sys
import time

import numpy as np
import pandas as pd

peer, path, repeats = sys.argv[1:]
frame = pd.DataFrame(dict(np.load(path)))
names = list(frame.columns.drop("y"))

if peer == "chaid":
    import CHAID

    def grow() -> None:
        types = dict.fromkeys(names, "ordinal")
        CHAID.Tree.from_pandas_df(frame, types, "y", max_depth=3).build_tree()

else:
    import lightgbm

    # It gets the layout that it reads fastest, and the conversion is not timed.
    X, y = np.ascontiguousarray(frame[names], dtype=np.float32), frame["y"].to_numpy()

    def grow() -> None:
        settings = {"objective": "binary", "num_leaves": 64, "num_threads": 2, "verbose": -1}
        lightgbm.train(settings, lightgbm.Dataset(X, y), num_boost_round=1)


times = []
for _ in range(int(repeats)):
    start = time.perf_counter()
    grow()
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times)}))
