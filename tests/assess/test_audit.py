import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import fissure as fs
from fissure.cli.main import main

FORMULA = "y ~ a + b + region"


def table(family="logistic", n=4000, shift=0.0, bend=lambda eta: eta, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"a": random.normal(size=n), "b": random.normal(size=n)})
    data["region"], data["years"] = random.choice(list("NESWC"), n), random.uniform(0.2, 2, n)
    eta = data["a"] + 0.5 * data["b"] - 1
    true = bend(eta) + shift * (data["region"] == "N")
    if family == "logistic":
        truth = special.expit(true)
        return data.assign(y=random.binomial(1, truth), score=special.expit(eta), truth=truth)
    if family == "poisson":
        return data.assign(y=random.poisson(np.exp(true) * data["years"]), score=np.exp(eta))
    return data.assign(y=true + random.normal(size=n), score=eta)


def audit(data, family="logistic", **options):
    options = {"predicted": "score", "exposure": "years" if family == "poisson" else None} | options
    return fs.audit(FORMULA, data, **options)


def kinds(result):
    return [finding.kind for finding in result.findings]


families = pytest.mark.parametrize("family", ["logistic", "poisson", "linear"])


@families
def test_a_calibrated_model_has_no_finding(family):
    result = audit(table(family), family)
    assert not result.findings
    assert result.segments().empty
    assert result.record.family == family


@families
def test_one_shifted_segment_is_found_whole(family):
    data = table(family, shift=0.9)
    segments, own = audit(data, family).segments(), data[data["region"] == "N"]
    size = own["years"] if family == "poisson" else np.ones(len(own))
    observed, expected = own["y"].sum() / size.sum(), np.average(own["score"], weights=size)
    assert list(segments["rule"]) == ["region = N", "region in {C, E, S, W}"]
    first = segments.iloc[0]
    assert list(first[["n", "observed", "expected"]]) == pytest.approx(
        [len(own), observed, expected]
    )
    estimate = observed - expected if family == "linear" else observed / expected
    assert first["lower"] < first["estimate"] == pytest.approx(estimate)


@families
@pytest.mark.parametrize("bend", [lambda eta: 2 * np.tanh(eta + 1) - 1, lambda eta: eta.clip(-1.2)])
@pytest.mark.filterwarnings("ignore:The predictions look too good")
def test_a_model_that_is_equally_wrong_everywhere_has_no_segments(family, bend):
    assert kinds(audit(table(family, 30_000, bend=bend), family)) == ["overall"]


def test_noise_in_the_predictions_makes_no_segment():
    data = table("linear", 20_000)
    noisy = data["score"] + np.random.default_rng(9).normal(size=len(data))
    assert kinds(audit(data, "linear", predicted=noisy)) == ["overall"]


@families
def test_the_slope_is_that_of_a_glm(family):
    data = table(family, bend=lambda eta: 0.7 * eta)
    X = sm.add_constant(data["a"] + 0.5 * data["b"])
    glm = {
        "logistic": lambda: sm.GLM(data["y"], X, sm.families.Binomial()),
        "poisson": lambda: sm.GLM(data["y"], X, sm.families.Poisson(), exposure=data["years"]),
        "linear": lambda: sm.GLM(data["y"], X),
    }[family]().fit(cov_type="HC0")
    slope = audit(data, family).slope
    assert slope.estimate == pytest.approx(glm.params.iloc[1], rel=0.005)
    assert slope.std_error == pytest.approx(glm.bse.iloc[1], rel=0.01)


def test_expected_counts_and_models_with_an_exposure_are_read_as_rates():
    data = table("poisson", shift=0.9)
    counts = audit(data, "poisson", predicted=data["score"] * data["years"])
    pd.testing.assert_frame_equal(counts.segments(), audit(data, "poisson").segments())
    assert "read as expected counts" in str(counts)
    model = smf.poisson("y ~ a + b", data, exposure=data["years"]).fit(disp=0)
    new = table("poisson", seed=1)
    expected = model.predict(new, exposure=new["years"]).sum() / new["years"].sum()
    assert audit(new, "poisson", predicted=model).overall()["expected"][0] == pytest.approx(
        expected
    )
    with pytest.raises(fs.OptionError, match="has an exposure"):
        audit(new, predicted=model)


def test_frequencies_are_repeated_rows():
    data = table(n=1500, shift=1).assign(w=np.arange(1500) % 3 + 1)
    weighted, repeated = audit(data, weights="w"), audit(data.loc[data.index.repeat(data["w"])])
    pd.testing.assert_frame_equal(weighted.segments(), repeated.segments(), rtol=1e-4)
    pd.testing.assert_frame_equal(weighted.overall(), repeated.overall())


def test_the_scale_of_sampling_weights_does_not_matter():
    data = table(shift=1).assign(w=lambda rows: rows["years"], big=lambda rows: rows["w"] * 1e4)
    small, large = (audit(data, weights=name).segments() for name in ("w", "big"))
    assert len(small) == 2
    pd.testing.assert_frame_equal(small, large)


def test_copies_in_a_cluster_are_no_evidence():
    data = table(n=400).rename_axis("id").reset_index()
    copies = data.loc[data.index.repeat(20)]
    assert audit(copies).findings
    assert not audit(copies, cluster="id").findings


def test_a_second_model_is_better_only_where_it_knows_more():
    result = audit(table(shift=1), compare="truth")
    assert "better where region = N" in result.findings[-1].sentence
    rows = result.comparison().set_index("rule")
    assert rows.loc["region = N", "upper"] < 0 == rows.loc["region in {C, E, S, W}", "estimate"]
    assert not audit(table(), compare="score").findings


def test_certain_and_missing_predictions_are_counted():
    data = table()
    data.loc[data["score"] < 0.05, "score"] = 0
    data.loc[:9, "score"] = np.nan
    result, sure = audit(data), data[data["score"] == 0]
    assert result.record.sample.dropped == {"no predicted value": 10}
    assert f"in {len(sure)} rows, and wrong in {sure['y'].sum()}" in result.record.sample.notes[0]
    assert np.isfinite(result.overall().to_numpy()).all()
    assert "segments" not in kinds(result)


def test_fitted_models_are_audited_as_their_predictions():
    lightgbm = pytest.importorskip("lightgbm")
    old, new = table(seed=1), table(shift=1).rename(index=lambda at: -at)
    labels, numbers = old["y"].map({0: "no", 1: "yes"}), ["b", "a"]
    X, new_X = (rows[["region", "a"]].astype({"region": "category"}) for rows in (old, new))
    boosted = lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1).fit(X, old["y"])
    named = LogisticRegression().fit(old[numbers], labels)
    by_formula = smf.logit("y ~ a + region", old).fit(disp=0)
    by_matrix = sm.Logit(old["y"], sm.add_constant(old[numbers])).fit(disp=0)
    for model, predictions in [
        (boosted, boosted.predict_proba(new_X)[:, 1]),
        (boosted.booster_, boosted.predict_proba(new_X)[:, 1]),
        (named, named.predict_proba(new[numbers])[:, 1]),
        (by_formula, by_formula.predict(new)),
        (by_matrix, by_matrix.predict(sm.add_constant(new[numbers]))),
    ]:
        rows = new.assign(y=new["y"].map({0: "no", 1: "yes"}))
        expected = audit(rows, predicted=predictions).segments()
        pd.testing.assert_frame_equal(audit(rows, predicted=model).segments(), expected)
    other = audit(rows, predicted=named, target="no").overall()["expected"][0]
    assert other == pytest.approx(named.predict_proba(new[numbers])[:, 0].mean())


def test_predictions_of_the_training_rows_get_a_warning():
    old, new = table(n=1500, seed=1), table(n=1500)
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0)
    for model in (forest.fit(old[["a", "b"]], old["y"]), smf.logit("y ~ a + b", old).fit(disp=0)):
        with pytest.warns(UserWarning, match="too good"):
            audit(old, predicted=model)
        with warnings.catch_warnings(action="error"):
            assert audit(new, predicted=model).warning is None


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": 1.5}, {}, "must be a probability"),
        ({"score": np.nan}, {}, "None of the 100 rows"),
        ({}, {"predicted": np.zeros((100, 2))}, "predict_proba"),
        ({}, {"predicted": pd.Series(0.5, range(99, -1, -1))}, "another order"),
        ({}, {"predicted": "scor"}, "Did you mean"),
        ({"years": 0.0}, {"exposure": "years"}, "above 0"),
        ({"y": list("abcd") * 25}, {}, "Set target"),
        ({}, {"predicted": LogisticRegression()}, "could not predict"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(fs.FissureError, match=message):
        audit(table(n=100).assign(**change), **options)


@pytest.mark.parametrize("change", [{"score": 0.3}, {"y": 0}, {"score": 0.0}, {"score": 1.0}])
def test_constant_columns_are_audited(change):
    result = audit(table(n=500).assign(**change))
    assert (
        kinds(result)
        == (["segments"] if change == {"score": 0.3} else ["overall", "segments"])[
            : 1 + ("y" not in change)
        ]
    )
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert result.plot().axes


def test_the_command_prints_plots_and_reports(tmp_path, capsys):
    data = table(shift=1).replace({"N": "<b>N"})
    data.to_csv(file := tmp_path / "rows.csv", index=False)
    report, picture = tmp_path / "audit.html", tmp_path / "audit.png"
    flags = ["--predicted=score", "--compare=truth", f"--report={report}", f"--plot={picture}"]
    assert main(["audit", str(file), FORMULA, *flags, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [found["kind"] for found in printed["findings"]] == ["overall", "segments", "comparison"]
    assert printed["segments"][0]["n"] == (data["region"] == "<b>N").sum()
    assert "&lt;b&gt;N" in report.read_text()
    assert "<b>N" not in report.read_text()
    assert picture.stat().st_size > 10_000


def test_a_comparison_without_events_allows_for_some():
    data = table(n=200).assign(y=0, score=0.02, second=0.01)
    whole = audit(data, compare="second").comparison().iloc[0]
    # The second model is the worse one if the rate is 1.5%, which gives no event 5% of the time.
    assert whole["estimate"] < 0 < whole["upper"]
