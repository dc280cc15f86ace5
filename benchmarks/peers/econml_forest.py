"""Time EconML's causal forest, with its defaults. Arguments: training rows, new rows, threads."""

import json
import sys
import time

import pandas as pd
from econml.dml import CausalForestDML

rows, new = (pd.read_csv(path) for path in sys.argv[1:3])
start = time.perf_counter()
forest = CausalForestDML(discrete_treatment=True, n_jobs=int(sys.argv[3]), random_state=1)
forest.fit(rows["y"], rows["w"], X=rows.iloc[:, 2:].to_numpy())
forest.effect_interval(new.iloc[:, 2:].to_numpy())
print(json.dumps({"seconds": time.perf_counter() - start}))
