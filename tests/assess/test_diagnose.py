import json
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import fissure as fs
from fissure.cli.main import main
from tests.cases import ROOT
from tests.views.extents import assert_legible

FORMULA = "y ~ x + w | z + g"


def sample(*faults, n=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "w": rng.uniform(-2, 2, n),
            "z": rng.uniform(size=n),
            "g": rng.choice(list("abc"), n),
        }
    )
    y = 20 + 2 * data["x"] - data["w"] + rng.normal(size=n)
    y += ("nonlinearity" in faults) * data["w"] ** 2
    y += ("subgroups" in faults) * (data["g"] == "b") * (2 + 2 * data["x"])
    y[:5] += ("outliers" in faults) * 9
    return data.assign(y=np.exp(y / 4) if "transformation" in faults else y)


def kinds(diagnosis):
    return sorted(finding.kind for finding in diagnosis.findings if finding.kind != "influence")


@pytest.mark.parametrize(
    "faults",
    [
        (),
        ("transformation",),
        ("nonlinearity",),
        ("subgroups",),
        ("outliers",),
        ("outliers", "subgroups"),
        ("nonlinearity", "transformation"),
        ("nonlinearity", "outliers", "subgroups", "transformation"),
    ],
    ids="+".join,
)
def test_each_fault_is_named_and_nothing_else(faults):
    diagnosis = fs.diagnose(FORMULA, sample(*faults))
    assert kinds(diagnosis) == list(faults)
    assert diagnosis.outliers.tolist() == list(range(5 * ("outliers" in faults)))
    assert len(diagnosis.tree.leaves) == 1 + ("subgroups" in faults)
    gains = [found.evidence["gain"] for found in diagnosis.findings if found.kind != "influence"]
    assert gains == sorted(gains, reverse=True)
    json.dumps(diagnosis.to_dict(), allow_nan=False)


def test_a_subgroup_that_a_search_calls_outliers_is_a_subgroup():
    data = sample()
    data["y"] += 8 * (data["z"] > 0.85)
    assert len(fs.forward_search("y ~ x + w", data).outliers) > 40
    diagnosis = fs.diagnose(FORMULA, data)
    assert kinds(diagnosis) == ["subgroups"]
    assert diagnosis.search.outliers.size == 0


def test_a_masked_cluster_of_leverage_points_is_not_a_curve():
    data = sample()
    data.loc[:39, "x"] = 6 + data["x"][:40] / 4
    diagnosis = fs.diagnose(FORMULA, data)
    assert kinds(diagnosis) == ["outliers"]
    assert set(diagnosis.outliers) == set(range(40))


def test_leverage_points_are_not_a_curve_among_subgroups_either():
    data = sample(n=1000)
    data["y"] += 8 * (data["z"] > 0.5)
    data.loc[:99, "x"] = 6 + data["x"][:100] / 4
    assert kinds(fs.diagnose(FORMULA, data)) == ["outliers", "subgroups"]


def test_a_spread_that_grows_along_a_straight_line_is_no_fault_in_the_mean():
    data = sample(n=1000)
    noise = np.random.default_rng(1).normal(size=1000)
    data["y"] = 20 + 2 * data["w"] + noise * np.exp(0.4 * data["w"])
    diagnosis = fs.diagnose("y ~ w | z + g", data)
    assert kinds(diagnosis) == ["spread"]
    assert fs.model_tree("y ~ w | z + g", data, robust=True).outliers.size == 0


def with_errors(errors):
    data = sample(n=len(errors))
    return data.assign(y=20 + 2 * data["x"] - data["w"] + errors)


@pytest.mark.parametrize("law", [stats.t(4), stats.laplace(), stats.expon(), stats.gamma(3)])
def test_a_long_tail_or_skewness_is_no_fault_in_the_mean(law):
    diagnoses = [fs.diagnose(FORMULA, with_errors(law.rvs(1500, seed))) for seed in range(1, 5)]
    assert all(set(kinds(diagnosis)) <= {"outliers", "spread"} for diagnosis in diagnoses)
    assert all("tail" in str(diagnosis) for diagnosis in diagnoses)


@pytest.mark.parametrize("seed", range(6))
def test_a_few_leverage_points_in_a_small_table_are_the_search_s_and_no_curve(seed):
    x, errors = np.random.default_rng(seed).normal(size=(2, 30))
    x[:3], errors[:3] = 6 + x[:3] / 5, errors[:3] / 2 - 10
    data = {"x": x, "y": 20 + x + errors}
    diagnosis = fs.diagnose("y ~ x", data)
    assert diagnosis.formula == "y ~ x"
    assert diagnosis.outliers.tolist() == fs.forward_search("y ~ x", data).outliers.tolist()


def test_a_remote_dose_of_a_design_still_shows_a_curve():
    dose = np.repeat([0, 1, 2, 3, 12], 20)
    y = 20 + dose - dose**2 / 20 + np.random.default_rng(0).normal(size=100)
    assert kinds(fs.diagnose("y ~ dose", {"dose": dose, "y": y})) == ["nonlinearity"]


def test_a_robust_tree_and_a_diagnosis_name_the_same_rows_of_a_long_tail():
    data = with_errors(stats.lognorm(1).rvs(1500, 1))
    outliers = fs.model_tree(FORMULA, data, robust=True).outliers.tolist()
    assert outliers == fs.diagnose(FORMULA, data).outliers.tolist() != []


def test_one_gross_error_stands_out_of_a_long_tail():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 800))
    y = 20 + x + rng.standard_t(4, 800) + 2 * (z > 0)
    y[3] = 70
    assert fs.diagnose("y ~ x | z", {"x": x, "y": y, "z": z}).findings[0].evidence["rows"][0] == 3


def test_gross_errors_are_outliers_beyond_a_long_tail():
    data = with_errors(stats.t(4).rvs(1500, 1))
    data.loc[[5, 6, 7], "y"] *= 10
    diagnosis = fs.diagnose(FORMULA, data)
    assert sorted(diagnosis.findings[0].evidence["rows"][:3]) == [5, 6, 7]
    assert diagnosis.tail_rows.size > 0


def test_the_power_matches_a_plain_profile_likelihood():
    wool = fs.read(ROOT / "data" / "wool.csv")
    (finding,) = fs.diagnose("cycles ~ len + amp + load", wool).findings

    def deviance(power):
        z = stats.boxcox(wool["cycles"], power) / stats.gmean(wool["cycles"]) ** (power - 1)
        return 27 * np.log(smf.ols("z ~ len + amp + load", wool.assign(z=z)).fit().ssr)

    estimate = min(np.arange(-0.1, 0, 0.005), key=deviance)
    assert finding.evidence["estimate"] == pytest.approx(estimate)
    for end in finding.evidence["interval"]:
        assert deviance(end) - deviance(estimate) == pytest.approx(3.84, abs=0.3)
    assert finding.evidence["response"] == "log(cycles)"


def test_the_curve_test_is_the_weaker_of_f_and_hc3():
    data = sample(n=50).assign(w=lambda d: np.round(d["w"] / 2))  # three values: only a square
    data["y"] += 4 * data["w"] ** 2
    data["x"] = np.sign(data["x"])
    finding = next(f for f in fs.diagnose("y ~ x + w", data).findings if f.kind == "nonlinearity")
    model = smf.ols("y ~ x + w + I(w**2)", data)
    t = min(abs(model.fit(cov_type=kind).tvalues.iloc[-1]) for kind in ("nonrobust", "HC3"))
    assert finding.evidence["log_p"] == pytest.approx(stats.f.logsf(t**2, 1, 46) + np.log(2))


def test_positions_count_all_rows_and_sentences_use_labels():
    data = sample("outliers").iloc[::-1].set_axis([f"r{i}" for i in range(400)])
    data.loc["r3", "x"] = np.nan
    diagnosis = fs.diagnose(FORMULA, data)
    assert diagnosis.outliers.tolist() == [395, 396, 397, 398, 399]
    assert diagnosis.tree.outliers.tolist() == diagnosis.search.outliers.tolist()
    assert "r399" in diagnosis.findings[0].sentence
    assert "missing x: 1" in str(diagnosis)


def test_a_negative_outlier_does_not_hide_the_logarithm():
    data = sample("transformation")
    data.loc[7, "y"] = -9999
    diagnosis = fs.diagnose(FORMULA, data)
    assert (diagnosis.formula, diagnosis.outliers.tolist()) == ("log(y) ~ x + w", [7])
    assert diagnosis.search.outliers.size == 0
    assert diagnosis.tree.nodes[0].n == 399


@pytest.mark.parametrize("fault", ["transformation", "nonlinearity", "subgroups", "outliers"])
def test_every_next_call_runs(fault):
    data = sample(fault).rename(columns={"y": "the y", "w": "w (cm)"})
    (finding,) = fs.diagnose("`the y` ~ x + `w (cm)` | z + g", data).findings
    assert str(eval(finding.next_call, {"fs": fs, "data": data}))


def test_the_next_call_keeps_declared_types():
    data = sample("subgroups").assign(g=lambda d: d["g"].map({"a": 1, "b": 2, "c": 3}))
    types = {"g": "nominal", "z": fs.Numeric()}
    (finding,) = fs.diagnose(FORMULA, data, types=types).findings
    assert len(eval(finding.next_call, {"fs": fs, "data": data}).leaves) == 2


def test_an_exact_fit_has_no_finding_but_its_one_stray_row():
    data = sample().assign(y=lambda d: 3 + d["x"] - d["w"])
    assert kinds(fs.diagnose(FORMULA, data)) == []
    data.loc[9, "y"] += 1
    diagnosis = fs.diagnose(FORMULA, data)
    assert (kinds(diagnosis), diagnosis.outliers.tolist()) == (["outliers"], [9])
    assert "The other rows fit exactly" in str(diagnosis)


def spending(seed, n=600):
    data, rng = sample(n=n, seed=seed), np.random.default_rng([seed, 1])
    return data.assign(y=rng.gamma(4, 10, n) * (rng.random(n) < 0.4))


def test_a_heap_of_equal_responses_does_not_make_outliers_of_the_rest():
    diagnosis = fs.diagnose(FORMULA, data := spending(0))
    assert kinds(diagnosis) == []
    assert f"the response is 0 in {(data['y'] == 0).mean():.0%} of the rows" in str(diagnosis)
    assert len(fs.model_tree(FORMULA, data, robust=True).outliers) < 6
    data.loc[[7, 8], "y"] = 9999
    assert fs.diagnose(FORMULA, data).outliers.tolist() == [7, 8]


def test_glm_faults():
    data, rng = sample(n=600), np.random.default_rng(2)
    mean = np.exp(2 + 0.5 * data["x"])
    cases = {
        (): rng.poisson(mean),
        ("transformation",): rng.poisson(40 + 3 * data["x"] + 14 * data["w"]),
        ("nonlinearity",): rng.poisson(mean * np.exp(-0.3 * data["w"] ** 2)),
        ("subgroups",): rng.poisson(mean * (1 + (data["z"] > 0.5))),
        ("outliers",): rng.poisson(mean) + 40 * (data.index < 3),
    }
    for faults, y in cases.items():
        assert kinds(fs.diagnose(FORMULA, data.assign(y=y), model="poisson")) == list(faults)


def test_overdispersion_is_no_fault_in_the_mean():
    data, rng = sample(n=600), np.random.default_rng(3)
    data["y"] = rng.poisson(rng.gamma(np.exp(3 + 0.5 * data["x"]) / 2, 2))
    diagnosis = fs.diagnose(FORMULA, data, model="poisson")
    assert kinds(diagnosis) == ["spread"]
    assert 'model="negative_binomial"' in diagnosis.findings[0].next_call


def test_threads_do_not_change_a_diagnosis():
    data = sample("outliers", "subgroups")
    one, two = (fs.diagnose(FORMULA, data, n_threads=n).to_dict() for n in (1, 2))
    assert one == two


def test_pictures_are_legible_and_markup_stays_text(tmp_path):
    data = sample("nonlinearity", "outliers", "subgroups", "transformation")
    data["g"] = data["g"].replace("b", "<script>b")
    diagnosis = fs.diagnose(FORMULA, data)
    for figure in (diagnosis.plot(), *(finding.plot() for finding in diagnosis.findings)):
        assert_legible(figure)
    diagnosis.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;b" in report
    assert "<script>b" not in report


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("g ~ x", {}, "'logistic'"),
        ("I(x > 0) ~ w", {}, "only two values"),
        ("~ x + w", {}, "no response"),
        ("y ~ x | y", {}, "part of the response"),
        ("y ~ x", {"weights": "z", "precision_weights": "z"}, "not both"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.diagnose(formula, sample(), **options)


def faulty(name):
    """Return a call whose model has one of the faults that are not about the mean's shape."""
    data, rng = sample(n=600), np.random.default_rng(4)
    errors, rate = rng.normal(size=600), np.exp(1 + 0.4 * data["x"])
    if name == "interaction":
        return (
            "y ~ x + g",
            data.assign(y=data["x"] * np.where(data["g"] == "a", 2, -1) + errors),
            {},
        )
    if name == "zeros":
        return "y ~ x", data.assign(y=rng.poisson(rate) * (data["z"] > 0.3)), {"model": "poisson"}
    if name == "label":
        data["id"] = np.arange(600) // 6
        return (
            "y ~ x | id",
            data.assign(y=data["x"] + errors + rng.normal(size=100)[data["id"]]),
            {},
        )
    data["day"] = pd.date_range("2020", periods=600)
    if name == "time":
        return "y ~ x | day", data.assign(y=np.convolve(errors, 0.6 ** np.arange(30))[:600]), {}
    if name == "date":
        return "y ~ day", data.assign(y=errors + np.linspace(-2, 2, 600) ** 2), {}
    if name == "trials":
        y = rng.binomial(20, rng.beta(3, 3, 600))
        return "cbind(y, f) ~ x", data.assign(y=y, f=20 - y), {"model": "logistic"}
    data = data.assign(time=rng.weibull(np.where(data["g"] == "a", 0.6, 2)), event=1)
    return "Surv(time, event) ~ x + g", data, {"model": "cox"}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("interaction", "interaction"), ("zeros", "zeros"), ("label", "dependence")),
        *(("time", "dependence"), ("date", "nonlinearity"), ("trials", "spread")),
        ("hazards", "hazards"),
    ],
)
def test_each_check_names_its_fault_and_its_next_step_runs(name, kind, tmp_path):
    formula, data, options = faulty(name)
    diagnosis = fs.diagnose(formula, data, **options)
    assert kinds(diagnosis) == [kind]
    assert str(eval(diagnosis.findings[0].next_call, {"fs": fs, "data": data}))
    assert diagnosis.corrected["std_error"].gt(0).all()
    json.dumps(diagnosis.to_dict(), allow_nan=False)
    assert_legible(diagnosis.plot())
    diagnosis.report(tmp_path / "report.html")


def test_corrected_is_least_squares_with_every_remedy_and_hc3():
    data = sample("nonlinearity", "outliers", "transformation")
    found = fs.diagnose("y ~ x + w", data).corrected
    own = smf.ols("np.log(y) ~ x + w + I(w**2)", data[5:]).fit(cov_type="HC3")
    np.testing.assert_allclose(found[["estimate", "std_error"]].T, [own.params, own.bse])


def test_a_code_in_a_regressor_is_named_and_hides_nothing():
    data = sample("nonlinearity")
    data.loc[7, "w"] = 99999999
    diagnosis = fs.diagnose(FORMULA, data)
    assert (diagnosis.formula, diagnosis.outliers.tolist()) == ("y ~ x + w + I(w**2)", [7])
    assert "w is 99999999" in str(diagnosis)


def test_a_tiny_misfit_is_called_that_and_left_alone():
    data = sample(n=30_000)
    diagnosis = fs.diagnose("y ~ x + w", data.assign(y=data["y"] + 0.05 * data["w"] ** 2))
    assert [(found.kind, found.is_tiny) for found in diagnosis.findings] == [("nonlinearity", True)]
    assert diagnosis.formula == "y ~ x + w"
    assert "tiny" in diagnosis.to_dict()["headline"]


def test_frequencies_are_repeated_rows():
    data = sample("nonlinearity").assign(n=np.arange(400) % 3 + 1)
    first = fs.diagnose("y ~ x + w", data, weights="n")
    second = fs.diagnose("y ~ x + w", data.loc[data.index.repeat(data["n"])])
    pd.testing.assert_frame_equal(first.corrected, second.corrected, rtol=1e-4)


def test_statsmodels_results_are_read_as_the_same_model():
    data, rng = sample(), np.random.default_rng(0)
    data["n"], data["t"] = rng.poisson(np.exp(2 + data["x"] / 3) * data["z"]), data["y"].abs()
    for fitted in (
        smf.ols(
            "np.log(y) ~ x + C(g) + np.sin(w)", data.assign(y=np.exp(data["x"] + data["z"]))
        ).fit(),
        smf.wls("y ~ x + w", data, weights=1 + data["z"] / 9).fit(),
        sm.OLS(data["y"].to_numpy(), sm.add_constant(data[["x", "w"]].to_numpy())).fit(),
        smf.glm("n ~ x", data, family=sm.families.Poisson(), exposure=data["z"]).fit(),
        smf.probit("b ~ x", data.assign(b=1 * (data["x"] > rng.normal(size=400)))).fit(disp=0),
        smf.phreg("t ~ x", data.assign(t=rng.exponential(np.exp(data["x"]))), np.ones(400)).fit(),
    ):
        found = fs.diagnose(fitted, alpha=0.001).corrected["estimate"]
        np.testing.assert_allclose(np.sort(found), np.sort(fitted.params), rtol=1e-4)


def test_a_next_call_keeps_a_quasi_variance():
    data = sample("nonlinearity")
    diagnosis = fs.diagnose("y ~ x + w", data, model=fs.models.GLM("quasi", "log", "mu^2"))
    assert all('variance="mu^2"' in finding.next_call for finding in diagnosis.findings)
    assert diagnosis.findings


def test_a_polynomial_that_differs_by_group_is_no_fault_in_the_scale():
    data = sample(n=600)
    data["y"] += data["x"] ** 2 + 3 * (data["g"] == "b") * data["x"]
    diagnosis = fs.diagnose("y ~ poly(x, 2) + w | z + g", data)
    assert kinds(diagnosis) == ["subgroups"]
    assert diagnosis.findings[0].evidence["differing"] == ["x"]


def test_numbers_read_as_labels_can_interact():
    data = sample().assign(k=np.arange(400) % 3)
    data["y"] += 2 * (data["k"] == 1) * data["x"]
    (finding,) = fs.diagnose("y ~ x + w + C(k)", data).findings
    assert (finding.evidence["by"], finding.evidence["term"]) == ("k", "x:C(k)")


def test_only_a_plain_power_is_advised_and_the_text_says_why():
    data = sample(n=200)
    diagnosis = fs.diagnose("y ~ x + w", data.assign(y=(data["y"] - 11) ** 4))
    (finding,) = (f for f in diagnosis.findings if f.kind == "transformation")
    assert finding.evidence["lambda"] in (0, 0.5)
    assert "outside that interval" in " ".join(str(diagnosis).split())


def test_a_code_s_size_is_what_it_does_to_the_fit():
    data = sample()
    data.loc[7, "x"] = 99999999
    assert fs.diagnose("y ~ x + w", data).findings[0].evidence["share"] > 0.5


def test_a_few_huge_counts_do_not_hide_overdispersion_within_clusters():
    rng, subject = np.random.default_rng(0), np.arange(240) // 4
    x, frailty = rng.normal(size=240), rng.lognormal(size=60)[subject]
    data = {"x": x, "y": rng.poisson(5 * frailty * np.exp(x / 2)), "id": subject}
    found = kinds(fs.diagnose("y ~ x", data, model="poisson", cluster="id"))
    assert "spread" in found
    assert "zeros" not in found


@pytest.mark.parametrize("fault", ["transformation", "nonlinearity", "outliers"])
def test_the_next_call_runs_when_a_column_cannot_be_estimated(fault):
    data = sample(fault).assign(k=1.0)
    (finding,) = fs.diagnose("y ~ x + w + k", data).findings
    assert str(eval(finding.next_call, {"fs": fs, "data": data}))


@pytest.mark.parametrize(("model", "link"), [("beta", "probit"), ("negative_binomial", "sqrt")])
def test_a_next_command_keeps_the_model_and_its_link(model, link, tmp_path, capsys):
    data, rng = sample(), np.random.default_rng(1)
    mean = 0.3 + 0.1 * data["w"] ** 2
    y = rng.beta(30 * mean, 30 - 30 * mean) if model == "beta" else rng.poisson(40 * mean)
    data.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    assert main(["diagnose", str(path), "y ~ w", "--model", model, "--link", link]) == 0
    assert f"--model {model} --link {link}" in capsys.readouterr().out


def test_a_fitted_result_keeps_the_limits_on_subgroups():
    found = fs.diagnose(smf.ols("y ~ x", sample()).fit(), max_depth=2, min_child_size=70)
    options = found.to_dict()["options"]
    assert (options["max_depth"], options["min_child_size"]) == (2, 70)


@pytest.mark.parametrize(
    ("model", "family"), [("logistic", sm.families.Binomial()), ("poisson", sm.families.Poisson())]
)
def test_the_cut_in_a_glms_misfit_is_that_of_its_deviance(model, family):
    data, rng = sample(n=800), np.random.default_rng(1)
    product = data["x"].clip(-2, 2) * data["w"]
    draws = {"logistic": 1 * (2 * product > rng.logistic(size=800))}
    data["y"] = draws.get(model, rng.poisson(np.exp(product / 2 - 2)))
    (finding,) = (f for f in fs.diagnose("y ~ x + w", data, model=model).findings if not f.is_tiny)
    before, after = (smf.glm(f"y ~ x {sign} w", data, family=family).fit() for sign in "+*")
    assert finding.evidence["share"] == pytest.approx(1 - after.deviance / before.deviance)


def test_no_next_step_only_repeats_the_diagnosis(tmp_path, capsys):
    data, rng = sample(n=600).assign(event=1), np.random.default_rng(1)
    data["y"] += 3 * data["z"] * rng.normal(size=600)
    data.to_csv(file := str(tmp_path / "uneven.csv"))
    main(["diagnose", file, "y ~ x + w | z"])
    main(shlex.split(capsys.readouterr().out.split("Next: fissure")[1].splitlines()[0]))
    assert "std error" in capsys.readouterr().out
    data["time"] = rng.weibull(np.exp(data["w"] / 2)) * np.where(data["g"] == "a", 3, 1)
    diagnosis = fs.diagnose("Surv(time, event) ~ w | g", data, model="cox")
    steps = {finding.kind: finding.next_call for finding in diagnosis.findings}
    assert steps["subgroups"].startswith('fs.diagnose("Surv(time, event) ~ w + g')
    assert str(diagnosis).count("Next:") == len(steps) - 1
    assert "hazards" in steps
