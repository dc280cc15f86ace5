"""How often paired-comparison, item response and multivariate normal trees split on noise.

Run `python -m benchmarks.study_psychometric_size [RUNS] [RULES]`. No parameter of the model depends
on any of the five variables, so every split of the root is false.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table, simulation_margin
from tests.models.simulate_psychometric import SIMULATORS, responses

ITEM_MODELS = ("rasch", "rating_scale", "partial_credit")
CONDITIONAL_MODELS = ("bradley_terry", *ITEM_MODELS)
RARE_SHARES = (0.4, 0.3, 0.15, 0.1, 0.04, 0.01)
CLUSTER_SIZE = 10


class Setting(NamedTuple):
    """A kind of table."""

    name: str
    n_rows: int
    models: tuple[str, ...] = tuple(SIMULATORS)
    is_long: bool = False  # 20 items, 10 objects or 6 responses, in place of 8, 5 or 3
    missing: float = 0.0
    ability_gap: float = 0.0  # between the sexes, and over the range of age, in standard deviations
    has_booklets: bool = False  # each sex skips a quarter of the columns
    has_routing: bool = False  # a third of the columns are put only to the youngest quarter
    is_lognormal: bool = False
    is_uneven: bool = False  # every row has parameters of its own, drawn from a skewed law
    is_sorted: bool = False  # by the first response
    is_clustered: bool = False


SETTINGS = (
    Setting("100 rows", 100),
    Setting("100 rows, long", 100, is_long=True),
    Setting("1,000 rows, long", 1000, is_long=True),
    Setting("sorted, skewed differences between rows", 300, is_uneven=True, is_sorted=True),
    Setting("declared clusters of 10", 400, is_clustered=True),
    Setting("20% unanswered", 200, CONDITIONAL_MODELS, missing=0.2),
    Setting("columns skipped by sex", 300, CONDITIONAL_MODELS, has_booklets=True),
    Setting("columns put only to the young", 600, CONDITIONAL_MODELS, has_routing=True),
    Setting("80% unanswered, long", 500, CONDITIONAL_MODELS, is_long=True, missing=0.8),
    Setting("lognormal responses", 300, ("multivariate_normal",), is_lognormal=True),
    Setting("ability differs by 1 sd", 300, ITEM_MODELS, ability_gap=1.0),
    Setting("ability differs by 2 sd", 500, ITEM_MODELS, ability_gap=2.0),
)


def variables(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Return variables that are continuous, tied, partly missing, binary and with rare levels."""
    return pd.DataFrame(
        {
            "age": rng.random(n_rows),
            "grade": rng.integers(5, size=n_rows),
            "income": np.where(rng.random(n_rows) < 0.15, np.nan, rng.lognormal(size=n_rows)),
            "sex": rng.random(n_rows) < 0.3,
            "region": pd.Categorical(rng.choice(len(RARE_SHARES), n_rows, p=RARE_SHARES)),
        }
    )


def splits(model: str, setting: Setting, rules: str, seed: int) -> bool:
    """Return whether the root of one simulated table is split."""
    rng, n_rows = np.random.default_rng([seed, setting.n_rows]), setting.n_rows
    people, shift, cluster = variables(rng, n_rows), np.zeros(n_rows), None
    if setting.is_uneven:
        shift = rng.exponential(0.7, n_rows)
    if setting.is_clustered:
        cluster, classes = "school", np.arange(n_rows) // CLUSTER_SIZE
        shift = rng.normal(0, 0.4, n_rows)[classes]
        people[["age", "sex"]] = people.loc[classes, ["age", "sex"]].reset_index(drop=True)
        people[cluster] = classes
    short, long = {"bradley_terry": (5, 10), "multivariate_normal": (3, 6)}.get(model, (8, 20))
    options = {"missing": setting.missing}
    if setting.ability_gap:
        options["ability"] = setting.ability_gap * (people["sex"] + people["age"] - 0.5)
    y = responses(model, rng, shift, long if setting.is_long else short, **options)
    if setting.has_booklets:
        y.loc[people["sex"], y.columns[::4]] = y.loc[~people["sex"], y.columns[1::4]] = np.nan
    if setting.has_routing:
        y.loc[people["age"] > 0.25, y.columns[::3]] = np.nan
    table = (np.exp(y) if setting.is_lognormal else y).join(people)
    if setting.is_sorted:
        table = table.sort_values(y.columns[0])
    formula = f"cbind({y.columns[0]}:{y.columns[-1]}) ~ ."
    tree = fs.model_tree(
        formula, table, model=model, rules=rules, cluster=cluster, max_depth=1, n_threads=1
    )
    return len(tree.nodes) > 1


def rate(model: str, setting: Setting, rules: str, n_runs: int) -> float:
    return float(np.mean([splits(model, setting, rules, seed) for seed in range(n_runs)]))


def main(n_runs: int = 400, rules: str = "calibrated") -> None:
    def cell(model: str, setting: Setting) -> str:
        return f"{rate(model, setting, rules, n_runs):.1%}" if model in setting.models else ""

    lines = [[setting.name, *(cell(m, setting) for m in SIMULATORS)] for setting in SETTINGS]
    print(markdown_table(["table", *SIMULATORS], lines))
    print(f"\nThree standard errors above 5% is {0.05 + simulation_margin(0.05, n_runs):.1%}.")


if __name__ == "__main__":
    main(*(int(argument) if argument.isdigit() else argument for argument in sys.argv[1:]))
