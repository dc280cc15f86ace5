"""How often does a model tree split its root when no coefficient changes, and when one does?

Run `python -m benchmarks.study_mob [hard | models | treatment | power] [runs]`.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table, simulation_margin

Generator = np.random.Generator
RARE_SHARES = np.array([40, 25, 15, 10, 5, 2, 2, 1]) / 100
VARIABLES = ["z1", "z2", "z3", "z4", "z5"]
RULES = ("calibrated", "partykit")


def variables(rng: Generator, n: int, kind: str = "mixed") -> pd.DataFrame:
    """Return five variables to split on, and two regressors."""

    def factor(shares: Any) -> pd.Categorical:
        return pd.Categorical(rng.choice(len(shares), n, p=shares))

    columns: list[Any] = [rng.random(n) for _ in VARIABLES]
    if kind == "rare":
        columns = [factor(RARE_SHARES) for _ in VARIABLES]
    elif kind == "levels":
        columns = [factor(np.full(40, 1 / 40)) for _ in VARIABLES]
    elif kind == "tied":
        columns = [rng.integers(count, size=n) for count in (2, 3, 5, 10, 40)]
    elif kind == "ordinal":
        columns = [factor(RARE_SHARES).as_ordered() for _ in VARIABLES]
    else:
        columns[2:] = rng.integers(6, size=n), factor([0.5, 0.5]), factor([0.25] * 4)
    frame = pd.DataFrame(dict(zip(VARIABLES, columns, strict=True)))
    if kind == "missing":
        frame = frame.mask(rng.random(frame.shape) < [0.3, 0.01, 0.1, 0.02, 0.1])
    frame = frame.assign(x1=rng.normal(size=n), x2=rng.integers(2, size=n))
    if kind == "correlated":  # with the regressor x1, which is z1 itself
        frame[VARIABLES] = frame[["x1"]].to_numpy() + rng.normal(0, [0, 0.3, 0.5, 1, 2], (n, 5))
    return frame


def respond(model: str, rng: Generator, eta: Any, follow_up: Any) -> dict[str, Any]:
    """Draw a model's responses, given the linear predictor and the mean time to censoring."""
    n, mean = len(eta), np.exp(eta)
    if model in SURVIVAL_ERRORS:
        times = np.exp(eta + SURVIVAL_ERRORS[model](rng, n))
        censoring = rng.exponential(follow_up, n)
        return {"y": np.minimum(times, censoring), "event": times <= censoring}
    share = mean / (1 + mean)
    draws: dict[str, Callable[[], Any]] = {
        "linear": lambda: eta + rng.normal(size=n),
        "logistic": lambda: rng.random(n) < share,
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2.0, 1 / (2 * (2 + 0.4 * eta).clip(0.2))),
        "inverse_gaussian": lambda: rng.wald((2 + 0.4 * eta).clip(0.2) ** -0.5, 3.0),
        "negative_binomial": lambda: rng.poisson(2 * mean * rng.gamma(2.0, 0.5, n)),
        "multinomial": lambda: (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1),
        "beta": lambda: rng.beta(12 * share, 12 * (1 - share)).clip(1e-9, 1 - 1e-9),
    }
    return {"y": draws[model]()}


SURVIVAL_ERRORS: dict[str, Callable[[Generator, int], Any]] = {
    "weibull": lambda rng, n: 0.7 * np.log(rng.exponential(size=n)),
    "exponential": lambda rng, n: np.log(rng.exponential(size=n)),
    "lognormal": lambda rng, n: rng.normal(size=n),
    "loglogistic": lambda rng, n: rng.logistic(0, 0.5, n),
    "cox": lambda rng, n: np.log(rng.exponential(size=n)),
}
MODELS = ["linear", "logistic", "poisson", "gamma", "inverse_gaussian", "negative_binomial"]
MODELS += ["multinomial", "beta", *SURVIVAL_ERRORS]


@dataclass(frozen=True)
class Design:
    """A way to draw a table, and the call that analyses it."""

    model: str = "linear"
    n: int = 400
    kind: str = "mixed"
    extra: Callable[[Generator, pd.DataFrame], Any] = lambda rng, frame: 0.0  # added to η
    errors: Callable[[Generator, pd.DataFrame], Any] | None = None  # of a linear model
    follow_up: Callable[[pd.DataFrame], Any] = lambda frame: 4.0
    cluster_size: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    centre: float = 0.0  # subtracted from the treatment x2 in the table

    def table(self, rng: Generator) -> pd.DataFrame:
        frame = variables(rng, self.n, self.kind)
        shared = 0.0
        if self.cluster_size:  # all but one variable describe the cluster, not the row
            frame["group"] = first = np.arange(self.n) // self.cluster_size * self.cluster_size
            frame[VARIABLES[1:]] = frame[VARIABLES[1:]].iloc[first].set_axis(frame.index)
            shared = rng.normal(0, 0.5, self.n)[first]
        eta = (0.5 * frame["x1"] + 0.5 * frame["x2"] + shared + self.extra(rng, frame)).to_numpy()
        if self.errors is None:
            frame = frame.assign(**respond(self.model, rng, eta, self.follow_up(frame)))
        else:
            frame["y"] = eta + self.errors(rng, frame)
        frame["x2"] -= self.centre
        return frame.sort_values("y") if self.kind == "tied" else frame

    def rates(self, n_runs: int, rule_sets: tuple[str, ...] = RULES) -> list[float]:
        """Return the share of roots that each rule set splits."""
        return [sum(itertools.islice(self.splits(rules), n_runs)) / n_runs for rules in rule_sets]

    def splits(self, rules: str) -> Iterator[bool]:
        """Yield whether the root is split, in an endless run of tables that all rule sets share."""
        left = "Surv(y, event)" if self.model in SURVIVAL_ERRORS else "y"
        formula = f"{left} ~ x1 + x2 | {' + '.join(VARIABLES)}"
        options = {"model": self.model, "max_depth": 1, "n_threads": 1, **self.options}
        options["cluster"] = "group" if self.cluster_size else None
        stream = list(f"{self.model} {self.n} {self.kind} {self.cluster_size}".encode())
        for run in itertools.count():
            frame = self.table(np.random.default_rng([run, *stream]))
            yield len(fs.model_tree(formula, frame, rules=rules, seed=run, **options).nodes) > 1


def _lognormal(rng: Generator, frame: pd.DataFrame) -> Any:
    return rng.lognormal(size=len(frame))


def _uneven(rng: Generator, frame: pd.DataFrame) -> Any:
    return rng.normal(size=len(frame)) * np.where(frame["z1"] > 0.8, 3, 1)


def _overdispersion(rng: Generator, frame: pd.DataFrame) -> Any:
    return rng.normal(size=len(frame))


def _local_dispersion(rng: Generator, frame: pd.DataFrame) -> Any:
    return rng.normal(-0.5, 1, len(frame)) * (frame["z1"] > 0.7)  # its exponential has mean 1


def _intercept(size: float) -> Callable[[Generator, pd.DataFrame], Any]:
    return lambda rng, frame: size * (frame["z1"] > 0.5)


def _effect(size: float, where: str = "z1 > 0.5") -> Callable[[Generator, pd.DataFrame], Any]:
    return lambda rng, frame: size * frame.eval(where) * frame["x2"]


TREATMENT = {"test_coefficients": ["x2"]}
STUDIES = {
    "hard": {
        "80 rows": Design(n=80),
        "400 rows": Design(),
        "3,000 rows": Design(n=3000),
        "tied values, rows sorted by the response": Design(kind="tied"),
        "missing values": Design(kind="missing", options={"missing": "keep"}),
        "variables correlated with a regressor": Design(kind="correlated"),
        "lognormal errors": Design(errors=_lognormal),
        "rare levels": Design(kind="rare"),
        "rare levels, lognormal errors": Design(kind="rare", errors=_lognormal),
        "the same, 3,000 rows": Design(n=3000, kind="rare", errors=_lognormal),
        "40 levels, lognormal errors": Design(kind="levels", errors=_lognormal),
        'rare ordinal levels, lognormal errors, `"l2"`': Design(
            kind="ordinal", errors=_lognormal, options={"ordinal_test": "l2"}
        ),
        "errors three times as wide where z1 > 0.8": Design(errors=_uneven),
        "80 clusters of 5": Design(cluster_size=5),
        "20 clusters of 20": Design(cluster_size=20),
        "Poisson, overdispersed, rare levels": Design(
            "poisson", kind="rare", extra=_overdispersion
        ),
        "Poisson, overdispersed": Design("poisson", extra=_overdispersion),
        "Poisson, overdispersed only where z1 > 0.7": Design("poisson", extra=_local_dispersion),
        "Weibull, follow-up ten times as long where z1 > 0.7": Design(
            "weibull", follow_up=lambda frame: np.where(frame["z1"] > 0.7, 5.0, 0.5)
        ),
        "logistic, 5% events, rare levels": Design("logistic", 600, "rare", lambda *_: -3.3),
    },
    "treatment": {
        f"{model}, {change}, coded {coding}": Design(
            model, extra=extra, options=TREATMENT, centre=centre
        )
        for model in ("linear", "logistic", "poisson")
        for change, extra in (("intercept + 1.5", _intercept(1.5)), ("effect + 1", _effect(1.0)))
        for coding, centre in (("0/1", 0.0), ("±0.5", 0.5))
    },
    "power": {
        "effect + 0.6 where z1 > 0.5": Design(extra=_effect(0.6)),
        "the same, 3,000 rows, + 0.2": Design(n=3000, extra=_effect(0.2)),
        "effect + 0.6 in two of four levels": Design(extra=_effect(0.6, "z5 in [0, 1]")),
        "effect + 1 where z1 > 0.85": Design(extra=_effect(1.0, "z1 > 0.85")),
        "effect + 0.6 where z1 > 0, which is a regressor": Design(
            kind="correlated", extra=_effect(0.6, "z1 > 0")
        ),
        "effect + 1.2, lognormal errors": Design(extra=_effect(1.2), errors=_lognormal),
        "the same in three of eight levels, some rare": Design(
            kind="rare", extra=_effect(1.2, "z5 in [1, 2, 4]"), errors=_lognormal
        ),
        "effect + 0.8 in those levels, normal errors": Design(
            kind="rare", extra=_effect(0.8, "z5 in [1, 2, 4]")
        ),
        "effect + 1, 80 clusters of 5": Design(extra=_effect(1.0, "z2 > 0.5"), cluster_size=5),
        "logistic, effect + 1.3": Design("logistic", extra=_effect(1.3)),
    },
}
COLUMNS = {
    "150 rows": {"n": 150},
    "tied, sorted": {"kind": "tied"},
    "missing": {"kind": "missing"},
    "rare levels": {"kind": "rare"},
    "correlated": {"kind": "correlated"},
    "clusters": {"cluster_size": 5},
}


def report(study: str, n_runs: int) -> str:
    """Return one study's table."""
    if study == "models":
        header = ["model", *COLUMNS]
        rates = {
            model: [Design(model, **how).rates(n_runs, RULES[:1])[0] for how in COLUMNS.values()]
            for model in MODELS
        }
    else:
        header = ["data", *RULES]
        rates = {name: design.rates(n_runs) for name, design in STUDIES[study].items()}
    rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in rates.items()]
    margin = simulation_margin(0.05, n_runs)
    return f"{markdown_table(header, rows)}\n\n{n_runs:,} runs each: 5% ± {margin:.1%}.\n"


if __name__ == "__main__":
    usual_runs = {"hard": 1000, "models": 300, "treatment": 500, "power": 400}
    for name in sys.argv[1:2] or usual_runs:
        print(report(name, int(sys.argv[2]) if sys.argv[2:] else usual_runs[name]), flush=True)
