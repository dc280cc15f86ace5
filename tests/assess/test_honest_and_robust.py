import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fissure as fs

FORMULA = "y ~ x | z + g"


def sample(effect=2.0, n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.uniform(size=n), "g": rng.choice(list("abc"), n)}
    )
    return data.assign(y=data["x"] * (1 + effect * (data["z"] > 0.5)) + rng.normal(size=n))


def test_honest_estimates_are_plain_fits_to_the_rows_that_did_not_choose():
    data = sample()
    tree = fs.model_tree(FORMULA, data, honest=True, std_errors="model")
    estimating = tree.rows(1)
    chosen = fs.model_tree(FORMULA, data.drop(estimating.index))
    assert [node.split for node in tree.nodes] == [node.split for node in chosen.nodes]
    assert (len(estimating), len(tree.leaves)) == (150, 2)
    for leaf in tree.leaves:
        expected = smf.ols("y ~ x", tree.rows(leaf.id)).fit().conf_int().to_numpy()
        assert tree.coefficients(leaf.id)[["lower", "upper"]].to_numpy() == pytest.approx(expected)
    assert set(tree.summary()["intervals"]) == {"honest"}
    assert set(chosen.summary()["intervals"]) == {"selective"}


def test_honest_halves_keep_clusters_whole():
    data = sample().assign(school=np.arange(300) // 6)
    estimating = fs.model_tree(FORMULA, data, honest=True, cluster="school").rows(1)
    assert set(estimating["school"].value_counts()) == {6}


def test_honest_halves_deal_out_frequencies_case_by_case():
    table = pd.DataFrame({"y": [0, 1, 0, 1], "g": list("aabb"), "n": [900, 100, 200, 800]})
    tree = fs.firm_tree("y ~ g", table, weights="n", honest=True)
    assert len(tree.leaves) == 2
    assert 900 < tree.nodes[0].n == tree.rows(1)["n"].sum() < 1100


@pytest.mark.parametrize("seed", range(4))
def test_a_level_or_class_that_one_half_lacks_is_kept(seed):
    data = sample()
    data.loc[0, "g"] = "rare"
    tree = fs.model_tree("y ~ x + g | z", data, honest=True, seed=seed)
    assert "grare" in tree.nodes[0].coefficients
    firm = fs.firm_tree("g ~ z + x", data, honest=True, seed=seed, alpha_split=0.9)
    assert firm.classes == ("a", "b", "c", "rare")


def test_an_honest_tree_stays_honest_in_a_file_and_refuses_pruning(tmp_path):
    tree = fs.model_tree(FORMULA, sample(), honest=True)
    tree.save(tmp_path / "tree.json")
    assert str(fs.load(tmp_path / "tree.json")) == str(tree)
    with pytest.raises(fs.OptionError, match="Pass prune="):
        tree.prune()


def test_robust_finds_the_subgroup_and_its_outliers():
    data = sample(effect=0.8)
    data.loc[:4, "y"] += [40, -50, 45, 60, -35]
    tree = fs.model_tree(FORMULA, data, robust=True)
    assert tree.nodes[0].split.variable == "z"
    assert tree.outliers.tolist() == tree.to_dict()["outliers"] == [0, 1, 2, 3, 4]
    assert tree.coefficients().equals(fs.model_tree(FORMULA, data[5:]).coefficients())
    assert "rows 0, 1, 2, 3 and 4" in str(tree)


def test_robust_is_the_plain_tree_on_clean_rows():
    robust, plain = (fs.model_tree(FORMULA, sample(), robust=flag) for flag in (True, False))
    assert robust.coefficients().equals(plain.coefficients())
    assert robust.outliers.size == 0


def test_robust_poisson():
    data = sample(n=400)
    data["y"] = np.random.default_rng(1).poisson(np.exp(2 + 0.4 * data["x"] * (data["g"] == "a")))
    data.loc[:2, "y"] = 90
    tree = fs.model_tree(FORMULA, data, model="poisson", robust=True)
    assert (tree.nodes[0].split.variable, tree.outliers.tolist()) == ("g", [0, 1, 2])


def test_a_saved_robust_tree_names_no_row(tmp_path):
    data = sample().set_axis([f"patient-{i}" for i in range(300)])
    data.loc["patient-7", "y"] = 99
    tree = fs.model_tree(FORMULA, data, robust=True)
    tree.save(tmp_path / "tree.json")
    tree.report(tmp_path / "without.html", rows=False)
    tree.report(tmp_path / "with.html")
    named = {path.name for path in tmp_path.iterdir() if b"patient-7" in path.read_bytes()}
    assert named == {"with.html"}
    assert "outlier: 1" in str(fs.load(tmp_path / "tree.json"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"honest": True}, "both set"),
        ({"weights": "z"}, "no weights"),
        ({"model": "multinomial"}, "linear models and GLMs"),
    ],
)
def test_robust_refusals(options, message):
    with pytest.raises(fs.OptionError, match=message):
        fs.model_tree("y ~ x | g", sample(), robust=True, **options)
