"""The target class, segments, scoring on other rows, and drift, against plain formulas."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

import fissure as fs
from fissure.errors import OptionError


def customers(seed, n=2000, shift=0.0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(shift, size=n), "z": random.normal(size=n)})
    data["plan"] = random.choice(["=1+1", "b", "c"], n)
    data["w"], data["id"] = random.lognormal(0, 0.5, n), np.arange(n) // 4
    chance = 0.1 + 0.3 * (data["x"] > 0) + 0.2 * (data["plan"] == "b")
    return data.assign(y=np.where(random.random(n) < chance, "gone", "kept"))


def grow(kind, data, **options):
    if kind == "firm":
        return fs.firm_tree("y ~ x + z + plan", data, **options)
    return fs.model_tree("y ~ z | x + plan", data, model="logistic", **options)


KINDS = pytest.mark.parametrize("kind", ["firm", "model"])


@KINDS
@pytest.mark.parametrize(
    ("rare", "common", "target", "is_plain"),
    [("a", "b", "a", False), (0, 1, 1, True), (2, 1, 2, False), ("No", "Yes", "Yes", True)],
)
def test_the_default_target(kind, rare, common, target, is_plain, tmp_path):
    data = customers(0, 400)
    grow(kind, data.assign(y=np.where(data["y"] == "gone", rare, common))).save(tmp_path / "t")
    tree = fs.load(tmp_path / "t")
    assert tree.target == target
    named = tree.with_target(target).to_sql(output="probability")
    if is_plain:
        assert tree.to_sql(output="probability") == named
    else:
        with pytest.raises(OptionError, match="plainly means yes"):
            tree.to_sql(output="probability")


@KINDS
def test_segments_are_the_leaves_best_first(kind):
    data = customers(0)
    tree = grow(kind, data).with_target("kept")
    for rows, table in ((data, tree.segments()), (customers(1), tree.segments(customers(1)))):
        rates = (rows["y"] == "kept").groupby(tree.apply(rows)).mean().sort_values(ascending=False)
        assert list(table) == ["node", "rule", "n", "share", "estimate", "lower", "upper", "lift"]
        assert table["node"].tolist() == rates.index.tolist()
        np.testing.assert_allclose(table["estimate"], rates)
        assert table["share"] @ table["lift"] == pytest.approx(1)
        assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()


def test_the_workbook_keeps_text_as_text(tmp_path):
    data = customers(0).rename(columns={"x": "=x"})
    tree = fs.firm_tree("y ~ `=x` + plan", data)
    tree.to_excel(tmp_path / "book.xlsx")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    assert book.sheetnames == ["Segments", "Gains", "Tests", "Notes"]
    assert [cell.value for cell in book["Segments"]["B"][1:]] == tree.segments()["rule"].tolist()
    assert book["Tests"]["B2"].value == "=x"
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)


def test_weights_of_evidence():
    data = customers(0)
    table = grow("firm", data).weight_of_evidence()
    assert table["variable"].unique().tolist() == ["x", "plan", "z"]
    shares = pd.crosstab(data["plan"] == "b", data["y"], normalize="columns")
    woe, plan = np.log(shares["gone"] / shares["kept"]), table[table["variable"] == "plan"]
    np.testing.assert_allclose(np.sort(plan["woe"]), woe)
    np.testing.assert_allclose(plan["iv"], woe @ (shares["gone"] - shares["kept"]))


@KINDS
def test_a_loaded_tree_is_scored_as_it_stands(kind, tmp_path):
    data, later = customers(0), customers(1)
    grow(kind, data).save(tmp_path / "tree.json")
    tree = fs.load(tmp_path / "tree.json")
    found, chance, gone = (
        fs.validate(tree, later),
        tree.predict_proba(later)[:, 0],
        later["y"] == "gone",
    )
    assert found.auc == pytest.approx(roc_auc_score(gone, chance))
    assert found.gini == pytest.approx(2 * found.auc - 1)
    assert found.ks == pytest.approx(stats.ks_2samp(chance[gone], chance[~gone]).statistic)
    assert found.losses["tree"][0] == pytest.approx(np.mean((chance - gone) ** 2))
    by_leaf = pd.DataFrame({"expected": chance, "observed": gone}).groupby(tree.apply(later)).mean()
    np.testing.assert_allclose(found.leaves[["expected", "observed"]], by_leaf)
    wins = (np.sign(chance[gone, np.newaxis] - chance[~gone]) + 1) / 2
    delong = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)) ** 0.5
    assert found.measures["std_error"][0] == pytest.approx(delong, rel=0.01)
    found.report(tmp_path / "found.html")
    data.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv", index=False)
    with pytest.raises(OptionError, match="own rows would flatter"):
        fs.validate(tree, tmp_path / "shuffled.csv")


@pytest.mark.parametrize("stream", [False, True])
def test_the_training_rows_are_known_in_any_order(stream, tmp_path):
    data = customers(0)
    data.to_parquet(tmp_path / "data.parquet")
    tree = grow("firm", tmp_path / "data.parquet", stream=stream)
    assert fs.validate(tree, data[::-1]).record.folds == 10
    assert fs.validate(tree, customers(1)).record.folds is None
    assert fs.validate(tree, customers(1), folds=3).record.folds == 3


@pytest.mark.parametrize("relabel", [False, True])
def test_training_rows_among_others_are_left_out(relabel):
    data = customers(0)
    tree, mixed = (
        grow("firm", data[:1000]),
        data.sample(frac=1, random_state=0, ignore_index=relabel),
    )
    found = fs.validate(tree, mixed)
    assert "Left out 1,000 rows" in " ".join(str(found).split())
    assert found.auc == pytest.approx(fs.validate(tree, data[1000:]).auc)
    retested = data[:1000].assign(y=customers(1, 1000)["y"])
    assert fs.validate(tree, retested).record.n_scored == 1000
    few_values = fs.firm_tree("y ~ plan", data)
    assert fs.validate(few_values, customers(1)).record.n_repeated == 0


def test_a_number_gets_r_squared():
    tree, later = fs.firm_tree("x ~ y + plan", customers(0)), customers(1)
    found = fs.validate(tree, later).measures.set_index("measure")["estimate"]
    assert found["R squared"] == pytest.approx(r2_score(later["x"], tree.predict(later)))


@KINDS
def test_the_scale_of_sampling_weights_changes_no_check(kind):
    later, found = customers(1), []
    for scale in (1, 1000):
        data = customers(0, 800).eval(f"w = w * {scale}")
        tree = grow(kind, data, weights="w", cluster="id", honest=True)
        scored = fs.validate(tree, later)
        chance = tree.predict_proba(later)[:, 0]
        auc = roc_auc_score(later["y"] == "gone", chance, sample_weight=later["w"])
        assert scored.auc == pytest.approx(auc)
        assert tree.rows(1)["id"].value_counts().eq(4).all()
        losses = fs.validate(tree, data, 3).losses.iloc[:, 1:].to_numpy()
        found.append([*losses.ravel(), *fs.stability(tree, data, 3).agreement])
    np.testing.assert_allclose(*found, atol=1e-9)


def test_a_series_is_validated_forwards_in_time():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    data["y"] = (data.index >= 360) * 10 + random.normal(size=400)
    found = fs.validate(fs.firm_tree("y ~ day", data), data.sample(frac=1, random_state=0), 5)
    assert "forwards in time" in str(found)
    assert found.record.n_scored == 200
    assert found.losses["tree"][0] > 15  # no tree saw the step before it came


@KINDS
def test_drift(kind, tmp_path):
    data, moved = customers(0), customers(1, shift=1).drop(columns="y")
    tree = grow(kind, data)
    tree.save(tmp_path / "tree.json")
    found = fs.load(tmp_path / "tree.json").drift(moved)
    then, now = (pd.Series(tree.apply(rows)).value_counts(normalize=True) for rows in (data, moved))
    assert found.psi == pytest.approx(((now - then) * np.log(now / then)).sum())
    assert found.variables["leaf_psi"].sum() == pytest.approx(found.psi)
    assert found.variables["variable"][0] == "x"
    assert found.variables["psi"][0] == pytest.approx(1, abs=0.15)  # the squared shift
    assert found.to_dict() == tree.drift(moved).to_dict()
    assert tree.drift(data).psi == 0
    tree.report(tmp_path / "tree.html", checks=[found])


@KINDS
def test_the_level_is_chosen_by_cross_validation(kind):
    chosen = grow(kind, customers(0, 600)).choose_level([1e-200, 0.01], folds=3)
    (_, strict), (_, lax) = chosen.record.options["level_losses"]
    assert lax < strict
    assert "0.01 was chosen by 3-fold" in str(chosen)
    assert len(chosen.leaves) > 1


@pytest.mark.parametrize("options", [{}, {"cluster": "id", "weights": "w"}])
def test_cross_validation_gives_an_unsplit_tree_an_auc_of_a_half(options):
    data = customers(3, 400)
    found = fs.validate(fs.firm_tree("y ~ z", data, max_depth=0, **options), data)
    assert (found.auc, found.ks) == pytest.approx((0.5, 0))
    assert "calibration slope" not in set(found.measures["measure"])


@pytest.mark.parametrize("folds", [10, 200])
def test_folds_that_agree_on_the_leaves_have_the_auc_of_those_leaves(folds):
    data = customers(4, 200).assign(plan=lambda d: d["x"] > 0)
    tree = fs.firm_tree("y ~ plan", data)
    expected = roc_auc_score(data["y"] == "gone", data["plan"])
    assert fs.validate(tree, data, folds=folds).auc == pytest.approx(expected)


def test_drift_gives_the_design_effect_of_sampling_weights():
    later = customers(2)
    found = grow("firm", customers(1), weights="w").drift(later).to_dict()["design_effect"]
    assert found == pytest.approx((later["w"] ** 2).mean() / later["w"].mean() ** 2)


def test_drift_names_only_the_variables_whose_change_chance_does_not_explain():
    tree = grow("firm", customers(1))
    same, moved = (tree.drift(customers(2, 50, shift)) for shift in (0.0, 2.0))
    assert same.variables["psi"].max() > 0.1
    assert "0.1 or more for" not in same.to_dict()["finding"]
    assert "0.1 or more for x." in moved.to_dict()["finding"]
