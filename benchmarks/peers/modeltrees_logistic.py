"""Time `modeltrees.glmtree` once. Arguments: a CSV file and a formula."""

import json
import sys
import time

import modeltrees
import pandas as pd

path, formula = sys.argv[1:]
frame = pd.read_csv(path)
frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
start = time.process_time()
tree = modeltrees.glmtree(formula, frame, family="binomial")
seconds = time.process_time() - start
print(json.dumps({"seconds": seconds, "n_leaves": len(set(tree.predict(frame, type="node")))}))
