"""The accelerated failure time models and Cox's, against R's survival package."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

import fissure as fs
from tests import cases
from tests.models import simulate

PARAMETRIC = ["weibull", "exponential", "lognormal", "loglogistic"]
NEW = pd.DataFrame({"horTh": ["yes"], "pnodes": [3], "tsize": [20]})


@pytest.mark.parametrize("variant", ["plain", "weighted"])
@pytest.mark.parametrize("name", [*PARAMETRIC, "efron", "breslow"])
def test_leaves_match_r(name, variant):
    reference = pd.read_csv(cases.reference_path("regression", "survival.csv"))
    frame = cases.table("gbsg2.csv").assign(high=lambda table: 1 * (table.progrec > 24))
    options = {"model": name if name in PARAMETRIC else fs.models.Cox(name), "alpha": 1}
    if variant == "weighted":  # with an offset, and many tied times
        frame = frame.assign(time=np.ceil(4 * frame.time), weight=0.5 + frame.tsize / 32.1)
        options |= {"weights": "weight", "weight_type": "frequency", "offset": "tsize / 100"}
    tree = fs.model_tree("Surv(time, cens) ~ horTh + pnodes | high", frame, **options)
    for high, side in enumerate(["left", "right"]):
        fit, new = tree.leaves[high].fit, NEW.assign(high=high)
        model, data = simulate.bind(
            options["model"],
            frame[frame.high == high].rename(columns={"cens": "event"}),
            "horTh + pnodes",
            **{key: options[key] for key in ("weights", "offset") if key in options},
        )
        found = {
            "coefficient": fit.coefficients,
            "std_error": np.sqrt(fit.covariance.diagonal()),
            "log_likelihood": [fit.log_likelihood],
            "score": model.scores(data, fit)[:4].ravel(),
            "survival": tree.predict(new, kind="survival", at=[1, 4])[0],
            "quantile": tree.predict(new, kind="quantile", at=[0.1, 0.5])[0],
        }
        own = reference[
            (reference.model == name) & (reference.variant == variant) & (reference.side == side)
        ]
        assert own.quantity.nunique() >= 3
        for quantity, values in own.groupby("quantity")["value"]:
            np.testing.assert_allclose(found[quantity], values, rtol=1e-6, err_msg=quantity)


@pytest.mark.parametrize("name", PARAMETRIC)
def test_predictions_describe_one_distribution(name):
    tree, [(_, rows), _] = simulate.two_leaves(name)
    row, times = rows.head(1), np.geomspace(1e-7, 1e7, 4001)

    def curve(kind, at):
        return tree.predict(row, kind=kind, at=at)[0]

    np.testing.assert_allclose(curve("survival", curve("quantile", [0.1, 0.8])), [0.9, 0.2])
    np.testing.assert_allclose(
        curve("survival", [0, tree.predict(row)[0], np.inf]), [1, 0.5, 0], atol=1e-12
    )
    area = integrate.simpson(curve("survival", times) * times, x=np.log(times))
    assert tree.predict(row, kind="mean")[0] == pytest.approx(area, rel=1e-4)
    slope = np.diff(curve("cumulative_hazard", [1 - 1e-6, 1 + 1e-6])) / 2e-6
    np.testing.assert_allclose(curve("hazard", [1]), slope, rtol=1e-7)


def test_weibull_hazard_ratios_and_their_intervals():
    tree, [(leaf, rows), _] = simulate.two_leaves("weibull")
    low, high = (tree.predict(rows.head(1).assign(x1=x), kind="hazard", at=[2]) for x in (0, 1))
    line = tree.summary().set_index(["node", "term"]).loc[leaf.id, "x1"]
    assert line["hazard_ratio"] == pytest.approx((high / low).item())
    slope, scale = leaf.coefficients["x1"], np.exp(leaf.coefficients["Log(scale)"])
    gradient = np.array([0, -1, 0, slope]) / scale
    error = np.sqrt(gradient @ leaf.variance.covariance @ gradient)
    assert np.log(line["hazard_ratio_upper"] / line["hazard_ratio"]) == pytest.approx(
        special.stdtrit(leaf.variance.df[1], 0.975) * error
    )
    assert "hazard_ratio" not in simulate.two_leaves("lognormal")[0].summary()


def test_a_subgroup_with_no_events_is_a_flagged_leaf():
    rng = np.random.default_rng(0)
    frame = simulate.table("weibull", rng, np.zeros(400), 1).assign(z=np.arange(400) // 100)
    frame.loc[:99, "event"] = 0
    tree = fs.model_tree("Surv(time, event) ~ x1 | z", frame, model="weibull")
    assert (tree.leaves[0].n, tree.leaves[0].stop_reason) == (100, "separation")
    assert tree.predict(frame.head(5), kind="survival", at=[3]) == pytest.approx(1)


def test_cox_finds_a_cut_far_from_the_middle_and_prunes_noise():
    rng = np.random.default_rng(0)
    z = rng.random(1500)
    frame = simulate.table("cox", rng, 0.6 * (z < 0.15)).assign(z=z, noise=rng.random(1500))
    formula = "Surv(time, event) ~ x1 + x2 | z + noise"
    tree = fs.model_tree(formula, frame, model="cox", alpha=1, max_depth=2)
    assert tree.nodes[0].split.threshold == pytest.approx(0.15, abs=0.02)
    assert (len(tree.leaves), len(tree.prune("bic").leaves)) == (4, 2)


def test_cox_quantiles_are_where_the_curve_first_falls_far_enough():
    tree, [(_, rows), _] = simulate.two_leaves("cox")
    median = tree.predict(rows.head(1), kind="median")[0]
    before, at = tree.predict(rows.head(1), kind="survival", at=[median - 1e-9, median])[0]
    assert before > 0.5 >= at
    assert np.isnan(tree.predict(rows.head(1).assign(x2=-30), kind="median")[0])


@pytest.mark.parametrize("model", ["weibull", "cox"])
def test_events_may_be_booleans_or_twos(model):
    frame = simulate.table(model, np.random.default_rng(0), np.zeros(100))
    objectives = {
        fs.model_tree(
            "Surv(time, event) ~ x1 | x2", frame.assign(event=event), model=model
        ).objective
        for event in (frame.event, frame.event + 1, frame.event == 1)
    }
    assert len(objectives) == 1


@pytest.mark.parametrize(
    ("model", "start", "message"),
    [
        ("weibull", "time ~ x1", r"needs Surv\(time, event\)"),
        ("weibull", "Surv(x1, event) ~ 1", "'x1' must be a positive time"),
        ("weibull", "Surv(time, 3 * event) ~ x1", "1 for an event or 0"),
        ("weibull", "Surv(0 * time + 1, event) ~ x1", "scale is zero"),
        ("cox", "Surv(time, 0 * event) ~ x1", "no event"),
        ("cox", "Surv(time, event) ~ 1", "needs a regressor"),
    ],
)
def test_a_wrong_response_is_named(model, start, message):
    frame = simulate.table(model, np.random.default_rng(0), np.zeros(60))
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(f"{start} | x2", frame, model=model)


def test_curves_need_times_and_quantiles_probabilities():
    tree, [(_, rows), _] = simulate.two_leaves("weibull")
    with pytest.raises(fs.FissureError, match="needs times"):
        tree.predict(rows, kind="survival")
    with pytest.raises(fs.FissureError, match="between 0 and 1"):
        tree.predict(rows, kind="quantile", at=[50])
