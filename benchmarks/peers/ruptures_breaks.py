"""Time ruptures on y ~ x. It is told the number of breaks, and tries every fifth row."""

import json
import sys
import time

import numpy as np
import ruptures

path, method, n_breaks = sys.argv[1:]
_, x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
search = getattr(ruptures, method)(model="linear", min_size=len(y) // 20)
start = time.perf_counter()
cuts = search.fit_predict(np.column_stack([y, np.ones(len(y)), x]), n_bkps=int(n_breaks))
print(json.dumps({"seconds": time.perf_counter() - start, "cuts": list(map(int, cuts[:-1]))}))
