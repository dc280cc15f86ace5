"""Time every public route at several sizes and shapes, ranked against a pass over the data.

Run `python -m benchmarks.sweep [word ...] [--most-rows N] [--most-seconds S]`, where words choose
jobs by name. The pass is that of reading the job's table from Parquet. From 30,000 rows a job's
table grows tenfold for as long as ten times its last time is within S seconds. Growth is the ratio
of its times over the last tenfold step. Run `fissure compile` first.
"""

import argparse
import contextlib
import functools
import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks import speed_psychometric, speed_regression_models
from benchmarks.harness import best_time, markdown_table
from fissure import sklearn as estimators
from fissure.cli.main import main

SIZES = (300, 30_000, 3_000_000)
MOST_SECONDS = 1.5
FIRM, MOB, LINE = "y ~ .", "y ~ x1 + x2 | .", "y ~ x1 + x2 + z1"
POINTS, VARIABLES = "~ x1 + x2 + z1", "z1 + z2 + z3 + g"
N_TREES = 100  # of a forest, whose time is in proportion


class Job(NamedTuple):
    """`table(n)` makes the rows, and `prepare(table, path)` returns the call to time."""

    table: Callable[[int], pd.DataFrame]
    prepare: Callable[[pd.DataFrame, Path], Callable[[], object]]
    most_rows: int = SIZES[-1]


@functools.lru_cache(maxsize=3)
def table(n_rows, shape="plain"):
    """Return a table with three subgroups, in one of several awkward shapes."""
    rng = np.random.default_rng(7)
    n_z, n_x = 200 if shape == "wide" else 5, 20 if shape == "20 regressors" else 2
    frame = pd.DataFrame({f"x{j + 1}": rng.normal(size=n_rows) for j in range(n_x)})
    frame = frame.join(pd.DataFrame({f"z{j + 1}": rng.normal(size=n_rows) for j in range(n_z)}))
    codes = rng.integers(min(500, n_rows // 10) if shape == "many levels" else 6, size=n_rows)
    frame["g"] = pd.Categorical(codes).rename_categories("level {}".format)
    signal = frame["x1"] * (1 + (frame["z2"] > 0) * (1 + codes % 2)) + frame["z1"] / 2
    if shape == "deep":
        signal += np.sin(3 * frame["z3"]) * frame["z4"]
    frame["y"] = signal + rng.normal(size=n_rows)
    if shape == "text":
        frame[["g", "z5"]] = (
            frame[["g"]].astype(str).assign(z5=frame["z5"].round().astype(str) + "x")
        )
    if shape == "ties":
        frame = frame.round()
    if shape == "missing":
        frame = frame.mask((rng.random(frame.shape) < 0.15) & frame.columns.str.startswith("z"))
    return frame


def regular(n_rows, model="linear"):
    """Return rows that one model fits, but for one per cent of them."""
    frame, rng = table(n_rows), np.random.default_rng(8)
    eta = (frame["x1"] + frame["x2"] + frame["z1"]).to_numpy() / 3
    y = {
        "linear": lambda: 12 + eta + rng.normal(size=n_rows) + 8 * (frame.index % 100 == 0),
        "poisson": lambda: rng.poisson(np.exp(2 + eta)) + 40 * (frame.index % 100 == 0),
        "logistic": lambda: rng.binomial(1, 1 / (1 + np.exp(-3 * eta))),
    }[model]()
    return frame.assign(y=y)


def study(n_rows):
    """Return the plain table with the columns that designs, audits and other models name."""
    frame, rng = table(n_rows), np.random.default_rng(9)
    treated, centre = rng.integers(2, size=n_rows), rng.integers(30, size=n_rows)
    return frame.assign(
        y=frame["y"] + treated * (frame["z2"] > 0),
        treated=treated,
        centre=centre,
        school=np.arange(n_rows) // 10,
        day=np.arange(n_rows),
        weight=rng.uniform(0.5, 2, n_rows),
        event=1 * (frame["y"] > 0),
        risk=1 / (1 + np.exp(-2 * frame["x1"])),
        time=np.exp(frame["y"] / 2),
        grade=pd.qcut(frame["y"], 4, labels=False),
        count=rng.poisson(np.exp(1 + frame["y"] / 5)) * (rng.random(n_rows) < 0.7),
    )


def responses(n_rows):
    """Return 40 responses, of which ten have a change in mean."""
    frame, values = table(n_rows), np.random.default_rng(9).normal(size=(n_rows, 40))
    values[:, :10] += (frame[["z1"]].to_numpy() > 0) / 2
    return frame.join(pd.DataFrame(values).add_prefix("v"))


def call(function, formula, rows=table, most_rows=SIZES[-1], **options):
    """Return the job of calling an entry point and printing its result."""
    return Job(rows, lambda frame, _: lambda: str(function(formula, frame, **options)), most_rows)


def with_path(formula, frame, **options):
    return fs.forward_search(formula, frame, **options).entry_order


def on_tree(method, most_rows=SIZES[-1]):
    """Return the jobs of doing something with a fitted tree of each kind."""

    def prepare(grow, formula, frame, path):
        return functools.partial(method, grow(formula, frame, max_depth=3), frame, path)

    kinds = {"FIRM": (fs.firm_tree, FIRM), "model tree": (fs.model_tree, MOB)}
    return {k: Job(table, functools.partial(prepare, *v), most_rows) for k, v in kinds.items()}


def command(name, *arguments, rows=table, saved=None):
    """Return the job of a command. One that reads a model is given the result of `saved`."""

    def run(words):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(words) == 0

    def prepare(frame, path):
        files = [path]
        if saved is not None:
            saved(frame).save(path.with_suffix(".json"))
            files.insert(0, path.with_suffix(".json"))
        return functools.partial(run, [name, *map(str, files), *arguments])

    return Job(rows, prepare)


def estimator(model, rows=table, columns=slice(None), classes=False):
    def prepare(frame, _):
        X, y = frame.drop(columns="y").iloc[:, columns], frame["y"] > 0 if classes else frame["y"]
        return lambda: model.fit(X, y)

    return Job(rows, prepare)


def node_model(name):
    def prepare(frame, _):
        if name in speed_regression_models.SCALED:
            formula = speed_regression_models.job(name, 10)[0]
            return lambda: fs.model_tree(formula, frame, model=name)
        n_responses = speed_psychometric.simulated(name, 10)[1]
        return lambda: speed_psychometric.grow(name, frame, n_responses)

    if name in speed_regression_models.SCALED:
        return Job(lambda n: speed_regression_models.job(name, n)[1], prepare)
    return Job(lambda n: speed_psychometric.simulated(name, n)[0], prepare)


def design_jobs():
    """Return the jobs on `study`: designs of the rows, further models, forests, audits, breaks."""
    line, found = f"y ~ x1 + x2 | {VARIABLES}", {}
    options = {
        "clusters": {"cluster": "school"},
        "sampling weights": {"weights": "weight", "weight_type": "sampling"},
    }
    for name, given in options.items():
        found[f"firm_tree, {name}"] = call(fs.firm_tree, f"y ~ {VARIABLES}", study, **given)
    options |= {
        "global terms": {"global_terms": "z4"},
        "random effects": {"random_effects": "1 | school"},
    }
    for name, given in options.items():
        found[f"model_tree, {name}"] = call(fs.model_tree, line, study, **given)
    for model, y in (
        ("ordinal", "grade"),
        ("zero_inflated_poisson", "count"),
        ("hurdle_negative_binomial", "count"),
    ):
        formula = f"{y} ~ x1 | {VARIABLES}"
        found[f"model_tree, {model}"] = call(
            fs.model_tree, formula, study, model=model, max_depth=3
        )
    survival = f"Surv(time, event) ~ x1 + x2 | {VARIABLES}"
    forty = f"cbind({', '.join(f'v{j}' for j in range(40))}) ~ {VARIABLES}"
    breaks = functools.partial(fs.find_breaks, "y ~ x1 + x2", along="day")
    audited, trial = f"event ~ {VARIABLES}", f"y ~ treated | {VARIABLES}"
    return found | {
        "model_tree, treatment": call(fs.model_tree, trial, study, treatment="treated"),
        "model_tree, time": call(fs.model_tree, f"{line} + day", study),
        "firm_tree, time": call(fs.firm_tree, f"y ~ {VARIABLES} + day", study),
        "firm_tree, ordinal response": call(
            fs.firm_tree, f"grade ~ {VARIABLES}", study, types={"grade": "ordinal"}
        ),
        "model_tree, cox with 30 strata": call(
            fs.model_tree, survival, study, model="cox", strata="centre", max_depth=2
        ),
        "model_tree, 40 responses": call(
            fs.model_tree, forty, responses, model="multivariate_normal", max_depth=1
        ),
        "model_forest": call(fs.model_forest, line, study, n_trees=N_TREES),
        "model_forest, treatment": call(
            fs.model_forest, trial, study, treatment="treated", n_trees=N_TREES
        ),
        "audit": call(fs.audit, audited, study, predicted="risk"),
        "find_breaks": Job(study, lambda frame, _: lambda: str(breaks(frame))),
        "fissure audit": command("audit", audited, "--predicted", "risk", rows=study),
        "fissure breaks": command("breaks", "y ~ x1 + x2", "--along", "day", rows=study),
        "fissure forest": command("forest", line, "--n-trees", str(N_TREES), rows=study),
        "fissure monitor": command(
            "monitor",
            rows=study,
            saved=lambda frame: breaks(frame.assign(day=frame["day"] - len(frame))),
        ),
        **{
            f"fissure {name}": command(
                name, rows=study, saved=lambda frame: fs.model_tree(line, frame[::2], max_depth=3)
            )
            for name in ("validate", "drift")
        },
    }


def jobs():
    found = {}
    for shape in (
        "plain",
        "wide",
        "many levels",
        "text",
        "ties",
        "missing",
        "deep",
        "20 regressors",
    ):
        rows, most = (
            functools.partial(table, shape=shape),
            SIZES[-1] // (10 if shape == "wide" else 1),
        )
        twenty = " + ".join(f"x{j + 1}" for j in range(20 if shape == "20 regressors" else 2))
        found[f"firm_tree, {shape}"] = call(fs.firm_tree, FIRM, rows, most)
        found[f"model_tree, {shape}"] = call(fs.model_tree, f"y ~ {twenty} | .", rows, most)
        if shape in ("text", "ties", "20 regressors"):
            found[f"forward_search, {shape}"] = call(fs.forward_search, f"y ~ {twenty} + g", rows)
    for name in (*speed_regression_models.SCALED, *speed_psychometric.N_COLUMNS):
        found[f"model_tree, {name}"] = node_model(name)
    for model in ("linear", "poisson", "logistic"):
        rows = functools.partial(regular, model=model)
        found[f"forward_search, {model}"] = call(fs.forward_search, LINE, rows, model=model)
        found[f"diagnose, {model}"] = call(fs.diagnose, f"{LINE} | z2 + g", rows, model=model)
    for search in (fs.fan_search, fs.added_variable_search, fs.selection_search):
        found[search.__name__] = call(search, LINE, regular)
    for model in ("linear", "poisson"):
        rows = functools.partial(regular, model=model)
        found[f"forward_search, {model}, with its path"] = call(with_path, LINE, rows, model=model)
    found["forward_search, 20 coefficients of counts, with its path"] = call(
        with_path,
        "y ~ " + " + ".join(f"x{j}" for j in range(1, 20)),
        lambda n: table(n, "20 regressors").assign(y=regular(n, "poisson")["y"]),
        model="poisson",
    )
    growth = fs.models.Nonlinear(lambda X, b: b[0] * np.exp(b[1] * X[:, 0]), [12, 0.1])
    found["forward_search, nonlinear, with its path"] = call(
        with_path, "y ~ x1", regular, model=growth
    )
    found["forward_search, multivariate"] = call(fs.forward_search, POINTS)
    found["cluster_search"] = call(fs.cluster_search, POINTS)
    found["multivariate_fan_search"] = call(
        fs.multivariate_fan_search, POINTS, family="yeo-johnson"
    )
    found["model_tree, honest"] = call(fs.model_tree, MOB, honest=True)
    found["model_tree, robust"] = call(fs.model_tree, MOB, robust=True, max_depth=3)
    found["firm_tree, honest"] = call(fs.firm_tree, FIRM, honest=True)
    methods = {
        "predict": on_tree(lambda tree, frame, _: tree.predict(frame)),
        "gains": on_tree(lambda tree, frame, _: tree.gains(frame)),
        "report": on_tree(lambda tree, _, path: tree.report(path.with_suffix(".html"))),
        "save, rules and SQL": on_tree(
            lambda tree, _, path: (
                tree.save(path.with_suffix(".json")),
                tree.rules(),
                tree.to_sql(),
            )
        ),
        "validate": on_tree(lambda tree, frame, _: fs.validate(tree, frame)),
        "drift": on_tree(lambda tree, frame, _: tree.drift(frame)),
        "stability": on_tree(lambda tree, frame, _: fs.stability(tree, frame), 300_000),
    }
    found |= {f"{m}, {kind}": job for m, kinds in methods.items() for kind, job in kinds.items()}
    regressors = {"regressors": ["x1", "x2"]}
    forest = regressors | {"n_trees": N_TREES}
    return (
        found
        | design_jobs()
        | {
            "fissure columns": command("columns"),
            "fissure diagnose": command("diagnose", f"{LINE} | z2 + g", rows=regular),
            "ModelForestRegressor": estimator(estimators.ModelForestRegressor(**forest)),
            "ModelForestClassifier": estimator(
                estimators.ModelForestClassifier(**forest), classes=True
            ),
            "read": Job(table, lambda _, path: lambda: fs.read(path)),
            "fissure firm": command("firm", FIRM),
            "fissure mob": command("mob", MOB),
            "fissure forward": command("forward", LINE, rows=regular),
            "FirmRegressor": estimator(estimators.FirmRegressor()),
            "FirmClassifier": estimator(estimators.FirmClassifier(), classes=True),
            "ModelTreeRegressor": estimator(estimators.ModelTreeRegressor(**regressors)),
            "ModelTreeClassifier": estimator(
                estimators.ModelTreeClassifier(**regressors), classes=True
            ),
            "ForwardSearchOutliers": estimator(
                estimators.ForwardSearchOutliers(), regular, slice(3)
            ),
        }
    )


def timed(job, n_rows, path):
    """Return the seconds of a job, and of reading its table."""
    frame = job.table(n_rows)
    frame.to_parquet(path)
    run, start = job.prepare(frame, path), time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    if seconds < 0.2 or n_rows == SIZES[0]:
        seconds = best_time(run, 2 if seconds < 0.2 else 1, warm_up=False)
    return seconds, best_time(lambda: pd.read_parquet(path), 2, warm_up=False)


def row_of(name, job, path, most_rows, most_seconds):
    """Return a job's distance from a pass at its largest size, and its line of the table."""
    times = {n_rows: timed(job, n_rows, path) for n_rows in SIZES[:2]}
    n_rows, most_rows = SIZES[1], min(most_rows, job.most_rows)
    while 10 * n_rows <= most_rows and 10 * times[n_rows][0] <= most_seconds:
        n_rows *= 10
        times[n_rows] = timed(job, n_rows, path)
    seconds, reading = times[n_rows]
    small = [f"{times[size][0]:.3g}" for size in SIZES[:2]]
    growth = seconds / (times.get(n_rows // 10) or timed(job, n_rows // 10, path))[0]
    line = [
        name,
        *small,
        f"{seconds:.3g}",
        f"{n_rows:,}",
        f"{growth:.1f}×",
        f"{seconds / reading:,.1f}",
    ]
    print(*line, sep="\t", file=sys.stderr, flush=True)
    return seconds / reading, line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--most-rows", type=int, default=SIZES[-1])
    parser.add_argument("--most-seconds", type=float, default=MOST_SECONDS)
    given = parser.parse_args()
    chosen = {n: job for n, job in jobs().items() if any(w in n for w in given.words)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        limits = given.most_rows, given.most_seconds
        rows = sorted((row_of(*item, path, *limits) for item in chosen.items()), reverse=True)
    header = (
        "job",
        "300 rows, s",
        "30,000 rows, s",
        "most rows, s",
        "most rows",
        "growth",
        "passes",
    )
    print(markdown_table(header, [line for _, line in rows]))
