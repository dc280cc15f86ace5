import itertools
import json

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from benchmarks.traits.breaks import false_break
from fissure.cli.main import main
from fissure.errors import DataError, FormulaError, ModelFileError, OptionError
from fissure.inference.blocks import blocks_of
from fissure.inference.segmentation import Partitions
from fissure.models.base import ModelData
from fissure.models.regression.linear import Linear
from tests.cases import data_path


def series(n=300, seed=0, steps=((100, 2.0), (200, -3.0))):
    rng = np.random.default_rng(seed)
    t, x = np.arange(n), rng.normal(size=n)
    shift = sum(size * (t >= at) for at, size in steps)
    return pd.DataFrame({"t": t, "x": x, "shift": shift, "y": x + shift + rng.normal(size=n)})


def test_the_dynamic_programme_equals_a_search_of_every_partition():
    rng, n, least = np.random.default_rng(0), 24, 4
    X, y = np.column_stack([np.ones(n), rng.normal(size=n)]), rng.normal(size=n)

    def rss(ends):
        return sum(np.linalg.lstsq(X[a:b], y[a:b])[1][0] for a, b in itertools.pairwise(ends))

    data = ModelData(y=y[:, None], X=X, weights=np.ones(n), offset=np.zeros(n))
    model = Linear(("one", "x"))
    found = Partitions(blocks_of(model, data, model.fit(data), np.arange(n + 1)), least, 100)
    ratios = []
    for m in (1, 2, 3):
        every = ([0, *cuts, n] for cuts in itertools.combinations(range(1, n), m))
        best = min((ends for ends in every if np.diff(ends).min() >= least), key=rss)
        assert found.edges(m).tolist() == best
        ratios.append(found.gain(m) / (rss([0, n]) - rss(best)))
    assert ratios == pytest.approx([ratios[0]] * 3)
    assert found.gain(6) == -np.inf


def test_the_nile_and_the_real_interest_rate_break_where_strucchange_says():
    nile = fs.find_breaks("flow ~ 1", data_path("real/nile.parquet"), along="year")
    assert nile.breaks["after"].tolist() == [1898]
    rates = pd.read_parquet(data_path("real/real_int.parquet"))
    found = fs.find_breaks("rate ~ 1", rates, along="quarter", min_segment_size=15)
    assert found.breaks["after"].tolist() == rates["quarter"][[46, 78]].tolist()


def test_the_segments_are_ordinary_fits_whatever_the_order_of_the_rows():
    frame = series().assign(x=lambda d: d["x"] + 1e6)
    found = fs.find_breaks("y ~ x", frame.sample(frac=1, random_state=0), along="t")
    assert found.to_dict() == fs.find_breaks("y ~ x", frame, along="t").to_dict()
    breaks = found.breaks
    assert len(breaks) == 2
    assert ((breaks["lower"] <= [99, 199]) & (breaks["upper"] >= [99, 199])).all()
    last = frame[frame["t"] > breaks["after"][1]]
    line = np.polyfit(last["x"], last["y"], 1)
    assert found.coefficients()["estimate"][-2:].tolist() == pytest.approx(line[::-1], rel=1e-6)
    assert found.predict(last) == pytest.approx(np.polyval(line, last["x"]), abs=1e-4)


@pytest.mark.parametrize(
    "model", ["logistic", "poisson", "gamma", "negative_binomial", "weibull", "cox"]
)
def test_other_models_find_a_change_of_slope_and_monitor_it(model):
    rng, frame = np.random.default_rng(1), series(1200)
    eta = frame["x"] * np.where((frame["t"] < 400) | (frame["t"] >= 900), 0.8, -0.8)
    frame["y"], formula = rng.poisson(np.exp(eta) * rng.gamma(9, 1 / 9, 1200)), "y ~ x"
    if model == "logistic":
        frame["y"] = rng.logistic(size=1200) < 2 * eta
    elif model == "gamma":
        frame["y"] = rng.gamma(2, np.exp(eta))
    elif model in ("weibull", "cox"):
        frame["y"], formula = rng.exponential(np.exp(eta)), "Surv(y, event) ~ x"
        frame["event"] = 1
    found = fs.find_breaks(formula, frame[:800], along="t", model=model)
    assert 300 < found.breaks["lower"][0] <= 399 <= found.breaks["upper"][0] < 500
    assert found.breaks["after"].tolist() == pytest.approx([399], abs=15)
    assert 900 <= found.monitor(frame[800:]).alarm < 1100
    assert found.plot().axes


def test_a_break_among_many_rows_is_refined_to_the_row():
    frame = series(30_000, steps=((7_777, 20.0), (21_003, -20.0)))
    breaks = fs.find_breaks("y ~ x", frame, along="t").breaks
    assert breaks[["after", "lower", "upper"]].to_numpy().tolist() == [[7776] * 3, [21002] * 3]


def test_exact_data():
    frame = series()
    assert fs.find_breaks("shift ~ 1", frame, along="t").breaks["after"].tolist() == [99, 199]
    flat = fs.find_breaks("y ~ 1", frame.assign(y=3.0), along="t")
    assert flat.breaks.empty
    assert "Nothing was tested" in str(flat)


def test_frequencies_are_repeated_rows():
    frame = series().assign(w=np.arange(300) % 3 + 1)
    weighted = fs.find_breaks("y ~ x", frame, along="t", weights="w")
    repeated = fs.find_breaks("y ~ x", frame.loc[frame.index.repeat(frame["w"])], along="t")
    pd.testing.assert_frame_equal(weighted.breaks, repeated.breaks)


def test_a_drift_is_told_from_a_step():
    frame = series(steps=((150, 1.5),))
    assert not fs.find_breaks("y ~ x", frame, along="t").is_drift
    frame["y"] += frame["t"] / 100 - frame["shift"]
    assert "drift fits better than a step" in " ".join(
        str(fs.find_breaks("y ~ x", frame, along="t")).split()
    )


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=300, tz="Europe/Paris"),
        pd.period_range("2000-01", periods=300, freq="M"),
        pd.date_range("2020-01-01", periods=300).date,
        np.arange(300) / 7,
    ],
)
def test_times_come_back_as_they_were_given(times):
    frame = series(steps=((100, 9.0), (250, 9.0))).assign(t=times)
    found = fs.find_breaks("y ~ x", frame[:200], along="t")
    assert found.breaks["after"].tolist() == [times[99]]
    assert times[250] <= found.monitor(frame).alarm <= times[275]
    json.dumps([found.to_dict(), found.monitor(frame).to_dict()], allow_nan=False)


def test_the_command_line_saves_and_monitors(tmp_path, capsys):
    frame = series().assign(t=pd.date_range("2020-01-01", periods=300))
    old, new, saved, page = (str(tmp_path / n) for n in ("a.csv", "b.csv", "m.json", "r.html"))
    frame[:180].to_csv(old, index=False)
    frame[180:].to_csv(new, index=False)
    assert main(["breaks", old, "y ~ x", "--along", "t", "--save", saved, "--report", page]) == 0
    found = fs.find_breaks("y ~ x", frame[:180], along="t")
    assert capsys.readouterr().out.strip() == str(found) == str(fs.load(saved))
    assert main(["monitor", saved, new, "--json", "--report", page]) == 0
    assert json.loads(capsys.readouterr().out)["alarm"] == str(found.monitor(frame).alarm)
    assert main(["show", saved]) == 0
    assert main(["predict", saved, new]) == 0
    document = json.loads((tmp_path / "m.json").read_text()) | {"checksum": None}
    document["breaks"]["spans"].pop()
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(ModelFileError, match="do not match its segments"):
        fs.load(saved)


def test_rows_without_a_time_are_counted():
    frame = series().astype({"t": float})
    frame.loc[:4, "t"] = np.nan
    assert "missing t: 5" in str(fs.find_breaks("y ~ x", frame, along="t"))


@pytest.mark.parametrize(
    ("formula", "change", "options", "error", "text"),
    [
        ("y ~ x | t", {}, {}, FormulaError, "give along="),
        ("y ~ x", {"t": "spring"}, {}, DataError, "numbers or dates"),
        ("y ~ x", {"t": 1}, {}, DataError, "cases on each side"),
        ("y ~ x", {}, {"tests": "cusum"}, OptionError, "mosum"),
        ("y ~ x", {}, {"min_segment_size": 200}, DataError, "min_segment_size"),
    ],
)
def test_bad_input(formula, change, options, error, text):
    with pytest.raises(error, match=text):
        fs.find_breaks(formula, series().assign(**change), along="t", **options)


def test_a_tree_cuts_one_number_three_ways_with_intervals():
    frame = series(600, steps=((200, 2.0), (400, -3.0))).assign(t=lambda d: np.sqrt(d["t"]))
    tree = fs.model_tree("y ~ x | t", frame, max_children=5)
    assert [len(node.children) for node in tree.nodes] == [3, 0, 0, 0]
    assert np.bincount(tree.apply(frame))[2:].tolist() == [leaf.n for leaf in tree.leaves]
    cuts, truth = tree.thresholds(), np.sqrt([199.5, 399.5])
    assert ((cuts["lower"] < truth) & (truth < cuts["upper"])).all()
    assert (cuts["upper"] - cuts["lower"] < 1).all()


def test_moving_sums_let_a_tree_find_a_short_range():
    frame = series(1000, steps=((475, 0.9), (525, -0.9))).assign(t=lambda d: np.sqrt(d["t"]))
    step = fs.model_tree("y ~ x | t", frame).nodes[0].tests["t"]
    tree = fs.model_tree("y ~ x | t", frame, numeric_test="all", max_children=3)
    assert tree.nodes[0].tests["t"].log_p < step.log_p
    assert np.square(tree.thresholds()["threshold"]).tolist() == pytest.approx([475, 525], abs=15)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("kind", "n", "rho"), [("sampling weights", 400, 0), ("trend", 200, 0.8), ("weibull", 400, 0)]
)
def test_false_breaks_are_rare(kind, n, rho):
    rng = np.random.default_rng(0)
    assert sum(false_break(rng, kind=kind, n=n, rho=rho) for _ in range(40)) <= 4
