"""The default FIRM tree on real tables, beside a scikit-learn tree tuned by cross-validation.

Run `python -m benchmarks.study_firm_accuracy`. It needs R, with the packages that hold the tables.
"""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
from sklearn import metrics, model_selection, tree

import fissure as fs
from benchmarks.harness import markdown_table

MOST_ROWS = 20_000
TABLES = [  # package, table, response
    ("modeldata", "wa_churn", "churn"),
    ("modeldata", "mlc_churn", "churn"),
    ("modeldata", "credit_data", "Status"),
    ("modeldata", "lending_club", "Class"),
    ("modeldata", "attrition", "Attrition"),
    ("modeldata", "stackoverflow", "Salary"),
    ("modeldata", "ames", "Sale_Price"),
    ("AER", "HealthInsurance", "insurance"),
    ("AER", "CPS1988", "wage"),
    ("ggplot2", "diamonds", "price"),
]


def read(package: str, name: str) -> pd.DataFrame:
    script = f"data({name}, package='{package}'); write.csv({name}, row.names=FALSE)"
    text = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
    data = pd.read_csv(io.BytesIO(text), keep_default_na=False, na_values="NA")
    return data.sample(min(len(data), MOST_ROWS), random_state=0, ignore_index=True)


def compare(data: pd.DataFrame, response: str) -> np.ndarray:
    """Return our score and leaves, and then the peer's, as means over three folds."""
    y, X = data[response], pd.get_dummies(data.drop(columns=response)).astype(np.float32)
    is_binary = y.nunique() == 2
    y = y == y.iloc[0] if is_binary else y
    data, found = data.assign(**{response: y}), []
    score = metrics.roc_auc_score if is_binary else metrics.r2_score
    search = model_selection.GridSearchCV(
        (tree.DecisionTreeClassifier if is_binary else tree.DecisionTreeRegressor)(random_state=0),
        {"max_depth": [3, 5, 8, None], "min_samples_leaf": [5, 20, 50, 100]},
        scoring="roc_auc" if is_binary else "r2",
        cv=3,
    )
    for train, test in model_selection.KFold(3).split(data):
        ours = fs.firm_tree(f"{response} ~ .", data.iloc[train], n_threads=1)
        peer = search.fit(X.iloc[train], y.iloc[train]).best_estimator_
        for model, rows in ((ours, data.iloc[test]), (peer, X.iloc[test])):
            guess = (
                np.asarray(model.predict_proba(rows))[:, 1] if is_binary else model.predict(rows)
            )
            found += [
                score(y.iloc[test], guess),
                len(ours.leaves) if model is ours else peer.get_n_leaves(),
            ]
    return np.reshape(found, (-1, 4)).mean(axis=0)


def main(tables: list[tuple[str, ...]]) -> None:
    rows, figures = [], []
    for package, name, response in tables:
        data = read(package, name)
        figures.append(compare(data, response))
        rows.append(
            [f"`{name}`", f"{len(data):,}", "AUC" if data[response].nunique() == 2 else "R²"]
        )
    rows.append(["mean", "", ""])
    for row, (ours, leaves, peers, peer_leaves) in zip(
        rows, [*figures, np.mean(figures, axis=0)], strict=True
    ):
        row += [f"{ours:.3f}", f"{peers:.3f}", f"{leaves:.0f}", f"{peer_leaves:.0f}"]
    header = ["table", "rows", "score", "fissure", "scikit-learn", "our leaves", "its leaves"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main([tuple(text.split(":")) for text in sys.argv[1:]] or TABLES)
