"""Time `modeltrees.lmtree`. Arguments: an .npz file of columns, a formula, and the repeats."""

import json
import sys
import time

import modeltrees
import numpy as np
import pandas as pd

path, formula, repeats = sys.argv[1:]
frame = pd.DataFrame(dict(np.load(path)))
frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
modeltrees.lmtree(formula, frame.head(300))
times = []
for _ in range(int(repeats)):
    start = time.perf_counter()
    tree = modeltrees.lmtree(formula, frame)
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times), "n_leaves": len(set(tree.predict(frame, type="node")))}))
