"""The regression search as an analyst meets it: awkward tables, verdicts and printed results."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fissure as fs
from tests.cases import table
from tests.forward.regressions import load, rows, simulated

FORMULA = "y ~ x1 + x2"


def planted(n_rows=100, n_outliers=5, seed=0):
    data = simulated(n_rows, seed=seed)
    data.loc[: n_outliers - 1, "y"] += 15
    return data


def words(result):
    return " ".join(str(result).split())


class TestFaultsOfThePublishedRule:
    def test_a_clean_sample_keeps_its_rows(self):
        found, formula, data = load("sim_clean_early_signal")
        published = fs.forward_search(formula, data, rules="fsda", start=rows(found["start"]))
        assert len(published.outliers) == 89
        assert "More than half of the rows are declared" in words(published)
        assert len(fs.forward_search(formula, data).outliers) == 0

    @pytest.mark.parametrize("name", ["hawkins", "forbes", "stackloss"])
    def test_the_verdict_does_not_hang_on_the_seed(self, name):
        found, formula, data = load(name)
        for seed in range(30):
            outliers = fs.forward_search(formula, data, seed=seed, spread="constant").outliers
            assert list(outliers) == rows(found["detection"]["outliers"])

    def test_two_populations_are_pointed_out(self):
        _, formula, data = load("hospital")
        search = fs.forward_search(formula, data, spread="constant")
        assert len(search.outliers) == 0
        assert "two populations of similar size. Try cluster_search" in words(search)

    def test_a_signal_that_is_not_borne_out_is_withdrawn(self):
        data = table("sim_unconfirmed_signal.csv")
        published = fs.forward_search("~ .", data, rules="fsda")
        ours = fs.forward_search("~ .", data)
        assert (published.verdict.outcome, len(published.outliers)) == ("unsupported", 1)
        assert (ours.verdict.outcome, len(ours.outliers)) == ("withdrawn", 0)

    @pytest.mark.parametrize("rules", ["calibrated", "fsda"])
    @pytest.mark.parametrize("n_rows", [100, 6_000])
    def test_rare_levels(self, rules, n_rows):
        data = planted(n_rows).assign(level="common")
        data.loc[20:28, "level"] = list("aaabbbccc")
        for seed in range(12 if n_rows == 100 else 1):
            search = fs.forward_search("y ~ x1 + x2 + level", data, rules=rules, seed=seed)
            assert list(search.outliers) == [0, 1, 2, 3, 4]

    def test_the_copy_of_an_outlier_is_one_too(self):
        data = planted()
        search = fs.forward_search(FORMULA, pd.concat([data, data[:8]], ignore_index=True))
        assert list(search.outliers) == [0, 1, 2, 3, 4, 100, 101, 102, 103, 104]

    def test_copied_rows_raise_no_false_alarm(self):
        published, ours = 0, 0
        for seed in range(10):
            data = pd.concat([planted(seed=seed)] * 6, ignore_index=True)
            published += len(fs.forward_search(FORMULA, data, calibrate=False).outliers) != 30
            ours += list(fs.forward_search(FORMULA, data).outliers % 100) != [0, 1, 2, 3, 4] * 6
        assert ours == 0 < published

    @pytest.mark.parametrize("scale", [lambda y: y, np.log], ids=["plain", "log"])
    def test_a_rounded_response_raises_no_false_alarm(self, scale):
        rng = np.random.default_rng(2)
        data = pd.DataFrame(
            {"group": list("abc") * 400, "y": (60 + rng.normal(0, 2, 1200)).round()}
        )
        data.loc[:9, "y"] += 20
        data["y"] = scale(data["y"])
        assert len(fs.forward_search("y ~ group", data, calibrate=False).outliers) > 100
        search = fs.forward_search("y ~ group", data)
        assert list(search.outliers) == list(range(10))

    def test_few_rows_for_each_coefficient_raise_few_false_alarms(self):
        data, responses = simulated(50, 19), np.random.default_rng(1).normal(size=(100, 50))
        searches = (fs.forward_search("y ~ .", data.assign(y=y), n_subsets=300) for y in responses)
        assert sum(len(search.outliers) > 0 for search in searches) <= 4


class TestExactFits:
    @pytest.mark.parametrize("n_rows", [30, 3_000])
    def test_rows_off_the_plane_are_the_outliers(self, n_rows):
        data = pd.DataFrame({"x": np.arange(n_rows) / 7}).assign(y=lambda d: 1e3 + 0.3 * d.x)
        data.loc[[3, 11, 20], "y"] += [0.01, -5, 2]
        search = fs.forward_search("y ~ x", data)
        r = search.curves["min_deletion_residual"]
        assert list(search.outliers) == [3, 11, 20]
        assert (r.loc[3 : n_rows - 4] == 0).all()
        assert r[n_rows - 3] == np.inf
        assert f"The model fits {n_rows - 3:,} rows exactly" in words(search)
        assert search.reweighted().attrs == {"scale": 0.0, "n": n_rows - 3}

    @pytest.mark.parametrize("response", ["I(2 * x1 - x2)", "I(0 * y + 5)", "I(0 * y)"])
    def test_a_perfect_fit_has_none(self, response):
        search = fs.forward_search(f"{response} ~ x1 + x2", simulated(40))
        assert len(search.outliers) == 0
        assert "The model fits 40 rows exactly." in words(search)
        json.dumps(search.to_dict(), allow_nan=False)

    @pytest.mark.parametrize("seed", range(4))
    def test_a_response_that_is_mostly_zero(self, seed):
        rng = np.random.default_rng(seed)
        x = 1.0 * (rng.random(400) < 0.1)
        data = pd.DataFrame({"x": x, "y": x + (rng.random(400) < 0.1)})
        assert len(fs.forward_search("y ~ x", data).outliers) == 0
        search = fs.forward_search("y ~ x", data, rules="fsda")
        assert list(search.outliers[x[search.outliers] == 0]) == list(
            data.query("y > x == 0").index
        )
        assert "rows exactly" in words(search)

    def test_small_noise_on_a_steep_plane_is_not_taken_for_none(self):
        data = planted(200).assign(y=lambda d: d.y + 1e9 * d.x1)
        assert list(fs.forward_search(FORMULA, data).outliers) == [0, 1, 2, 3, 4]


class TestTables:
    def test_lists_integers_floats_and_single_columns_agree(self):
        whole = (planted(50) * 100).round().astype(int)
        forms = [whole, whole.astype(float), whole.to_dict("list")]
        forms.append({**forms[2], "y": whole[["y"]].to_numpy()})
        assert len({str(fs.forward_search(FORMULA, form)) for form in forms}) == 1

    def test_incomplete_rows_are_counted_and_the_others_keep_their_place(self):
        data = planted().assign(kind=["a", "b"] * 50, name=[f"n{i}" for i in range(100)])
        data.index = [f"r{i}" for i in range(100)]
        data.loc["r2", "x1"] = np.nan
        search = fs.forward_search("y ~ .", data)
        assert list(search.outliers) == [0, 1, 3, 4]
        assert search.to_dict()["outliers"] == ["r0", "r1", "r3", "r4"]
        assert list(search.units().query("outlier").index) == ["r0", "r1", "r3", "r4"]
        assert list(search.outlier_labels) == list(data.index[search.entry_order[::-1][:4]])
        assert list(np.flatnonzero(np.isnan(search.residuals(99)))) == [2]
        assert "Left out 1 of 100 rows (missing x1: 1)" in words(search)
        assert "'name' was left out" in words(search)
        again = fs.forward_search("y ~ .", data, start=search.start, seed=9)
        pd.testing.assert_frame_equal(again.curves, search.curves)

    @pytest.mark.parametrize(("factor", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
    def test_units_do_not_matter(self, factor, shift):
        data = planted()
        plain, moved = (fs.forward_search(FORMULA, d) for d in (data, data * factor + shift))
        assert list(moved.entry_order[50:]) == list(plain.entry_order[50:])
        assert list(moved.outliers) == [0, 1, 2, 3, 4]

    @pytest.mark.parametrize("column", ["y", "x1"])
    def test_a_wild_code_does_not_blur_the_other_rows(self, column):
        data = planted()
        data.loc[50, column] = 9.99e15
        assert list(fs.forward_search(FORMULA, data).outliers) == [0, 1, 2, 3, 4, 50]

    @pytest.mark.parametrize("formula", ["y ~ 0 + x1 + x2", "y ~ bs(x1, df=8) + x2", "y ~ 1"])
    def test_other_designs(self, formula):
        assert list(fs.forward_search(formula, planted(200)).outliers) == [0, 1, 2, 3, 4]

    def test_an_offset_is_taken_from_the_response(self):
        data = planted()
        offset = fs.forward_search("y ~ x1", data, offset="x2")
        assert_allclose(offset.curves, fs.forward_search("I(y - x2) ~ x1", data).curves)

    def test_the_moves_rebuild_every_subset(self):
        search = fs.forward_search(FORMULA, planted())
        moves, steps = search.moves(), search.steps()
        assert (steps["n_entered"] - steps["n_left"]).cumsum().tolist() == list(steps.index)
        last = moves[moves["m"] <= 40].groupby("row")["move"].last()
        assert list(last.index[last == "enters"]) == list(search.subset(40))

    def test_too_few_rows_get_no_published_verdict(self):
        search = fs.forward_search(FORMULA, simulated(7), rules="fsda")
        assert "No verdict on outliers" in words(search)


class TestConclusions:
    def test_both_fits_are_least_squares(self):
        data = table("mandible.csv")
        summary = fs.forward_search("length ~ age", data, spread="constant").summary(level=0.9)
        for name, kept in (("all", data), ("clean", data.drop([164, 165]))):
            fit, ours = smf.ols("length ~ age", kept).fit(), summary[summary["fit"] == name]
            theirs = np.column_stack([fit.params, fit.bse, fit.conf_int(0.1), fit.pvalues])
            assert_allclose(ours[["estimate", "std_error", "lower", "upper", "p"]], theirs)

    @pytest.mark.parametrize(
        ("slope", "x", "y", "sentence"),
        [
            (1, 6, -20, "The outliers reverse the sign of x1"),
            (0, 6, 20, "Only the outliers make x1 significant"),
            (0.5, 0, 60, "The outliers hide the significance of x1"),
            (3, 6, 30, "The outliers move x1 from"),
        ],
    )
    def test_changed_conclusions_are_spelt_out(self, slope, x, y, sentence):
        data = simulated(100, 1).assign(y=lambda d: d.y + (slope - 1) * d.x1)
        data.loc[:4, ["x1", "y"]] += [x, y]
        assert sentence in words(fs.forward_search("y ~ x1", data))

    def test_reweighted_errors_match_the_spread_of_the_estimates(self):
        rng = np.random.default_rng(0)
        data, t, scales = simulated(300, 3), [], []
        options = {"start": range(15, 200), "spread": "constant"}
        for y in rng.normal(size=(600, 300)):
            y[:15] += 9
            final = fs.forward_search("y ~ .", data.assign(y=y), **options).reweighted(cut_off=0.9)
            t.append(final["t"])
            scales.append(final.attrs["scale"])
        assert np.std(t) == pytest.approx(1, abs=0.04)
        assert np.mean(scales) == pytest.approx(1, abs=0.01)

    def test_a_smaller_level_needs_more_evidence(self):
        data = table("mandible.csv")
        search = partial(fs.forward_search, "length ~ age", data, spread="constant")
        assert list(search().outliers) == [164, 165]
        assert list(search(bonferroni=1 - 1e-5).outliers) == []


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x3", {}, "no column 'x3'"),
        ("y ~ x1 + x2 + I(x1 - x2)", {}, "a combination of 'x1', 'x2'"),
        ("y ~ x1 + I(0 * x2 + 3)", {}, "is constant"),
        ("I(y * 1e200) ~ x1", {}, "The response reaches"),
        ("y ~ poly(x1, 9) + poly(x2, 9) + poly(x1, 3):x2", {}, "more rows than coefficients"),
        (FORMULA, {"weights": "x1"}, "takes no weights"),
        (FORMULA, {"start": [0, 1]}, "start is singular"),
        (FORMULA, {"start": [0, 1, 20]}, "the table has 20 rows"),
        (FORMULA, {"start": [0, 1, 1]}, "a row twice"),
        (FORMULA, {"start": "abc"}, "row positions"),
        (FORMULA, {"start_method": "ellipse"}, "for multivariate data"),
        (FORMULA, {"monitor_from": 19}, "monitor_from is 19"),
        (FORMULA, {"monitor_form": 9}, "Did you mean 'monitor_from'"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        str(fs.forward_search(formula, simulated(20), **options))


def test_a_start_from_all_subsets_is_refused_at_once_if_they_are_too_many():
    with pytest.raises(fs.LimitError, match="subsets to try"):
        fs.forward_search(FORMULA, simulated(1000), n_subsets="all")


def test_the_printed_result_tells_a_long_tail_from_a_cluster():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, 3000))
    tailed = fs.forward_search("y ~ x", {"x": x, "y": x + rng.standard_t(4, 3000)})
    apart = fs.forward_search("y ~ x", {"x": x, "y": x + errors + 7 * (np.arange(3000) < 90)})
    assert ["A gap sets" in words(s) for s in (tailed, apart)] == [False, True]
    assert "see tail_rows" in words(tailed)
