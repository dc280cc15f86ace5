"""Every reference case: partykit's statistics, and the trees of the exact p-values."""

import functools
import math

import pytest

import fissure as fs
from tests.cases import case, case_names, table

CASES = case_names("mob")
OPTIONS = {
    "alpha": lambda value: {"alpha": value},
    "bonferroni": lambda value: {"adjust_for_predictors": value},
    "caseweights": lambda value: {},
    "catsplit": lambda value: {"multiway": value == "multiway"},
    "dfsplit": lambda value: {"split_df": value},
    "maxdepth": lambda value: {"max_depth": value - 1},
    "minsize": lambda value: {"min_child_size": value},
    "numsplit": lambda value: {"threshold": value},
    "ordinal": lambda value: {"ordinal_test": value.lower()},
    "prune": lambda value: {"prune": value.lower()},
    "trim": lambda value: {"trim": value},
    "vcov": lambda value: {"covariance": value},
}


def model_of(reference):
    match reference["model"]:
        case "lm":
            return "linear"
        case "glm":
            return fs.models.GLM(reference["family"].lower(), reference["link"])
        case "aft":
            return reference["family"]
    return reference["model"]


def formula_of(reference):
    left = ", ".join(f"`{name}`" for name in reference["response"])
    if len(reference["response"]) > 1:
        left = f"{'Surv' if reference['model'] == 'aft' else 'cbind'}({left})"
    parts = (reference[key] for key in ("regressors", "precision_regressors", "partition"))
    return f"{left} ~ " + " | ".join(" + ".join(f"`{n}`" for n in part) for part in parts if part)


@functools.cache
def grown(name, ties):
    reference = case("mob", name)
    options = {key: reference[key] for key in ("offset", "cluster")}
    for control, value in (reference["controls"] or {}).items():
        if control == "parm":
            options["test_coefficients"] = [list(reference["nodes"][0]["coefficients"])[value - 1]]
        else:
            options |= OPTIONS[control](value)
    are_counts = (reference["controls"] or {}).get("caseweights", True)
    options["weights" if are_counts else "precision_weights"] = reference["weights"]
    kinds = {"nominal": fs.Nominal, "ordinal": fs.Ordinal}
    types = {
        column: kinds[variable["type"]](variable["levels"])
        for column, variable in reference["variables"].items()
        if variable["type"] in kinds
    }
    return fs.model_tree(
        formula_of(reference),
        table(reference["data"]),
        model=model_of(reference),
        rules="partykit",
        ties=ties,
        types=types,
        **options,
    )


def assert_same_split(split, expected):
    assert (split and split.variable) == (expected and expected["variable"])
    if expected and "threshold" in expected:
        threshold = expected["threshold"]
        if isinstance(threshold, str):
            assert str(split.threshold) == threshold
        else:
            assert split.threshold == pytest.approx(threshold, rel=1e-12)
    elif expected:
        assert [list(map(str, group)) for group in split.groups] == expected["levels"]


def tolerance_of(reference):
    """The peer's iterative fits stop early, and its probit fits earliest."""
    if reference["model"] == "lm":
        return 1e-7
    return 5e-3 if reference["link"] == "probit" or len(reference["response"]) > 2 else 5e-4


@pytest.mark.parametrize(("ties", "key"), [("rows", "exact_rows"), ("boundaries", "exact_default")])
@pytest.mark.parametrize("name", CASES)
def test_tree_is_that_of_the_exact_p_values(name, ties, key):
    reference, tree = case("mob", name), grown(name, ties)
    close = tolerance_of(reference)
    assert tree.record.options["min_child_size"] == reference["minsize_used"]
    assert tree.record.sample.n_used == reference["rows_used"]
    for node, expected in zip(tree.nodes, reference[key], strict=True):
        assert (node.id, node.parent, node.n) == (expected["id"], expected["parent"], expected["n"])
        assert_same_split(node.split, expected["split"])
        assert node.objective == pytest.approx(expected["objective"], rel=1e-6, abs=1e-6)
        if node.fit.separated:
            continue
        estimates = {key: b for key, b in node.coefficients.items() if not math.isnan(b)}
        wanted = {key: b for key, b in expected["coefficients"].items() if b is not None}
        assert estimates == pytest.approx(wanted, rel=close, abs=close)
        assert set(node.tests) == set(expected["tests"] or ())
        for variable, test in node.tests.items():
            wanted = expected["tests"][variable]
            if wanted["p_value"] is None:
                assert math.isnan(test.log_p)
                continue
            assert test.statistic == pytest.approx(wanted["statistic"], rel=close)
            assert test.log_p == pytest.approx(wanted["log_p_raw"], rel=close, abs=close + 1e-4)
            adjusted = math.exp(test.log_p_adjusted)
            assert adjusted == pytest.approx(wanted["p_value"], rel=1e-4, abs=close)


@pytest.mark.parametrize("name", CASES)
def test_statistics_are_the_peers(name):
    reference = case("mob", name)
    comparable = reference["nodes"][: None if reference["stable_under_exact_rows"] else 1]
    for node, expected in zip(grown(name, "rows").nodes, comparable, strict=False):
        if not node.fit.separated:
            wanted = {key: test["statistic"] for key, test in (expected["tests"] or {}).items()}
            found = {key: test.statistic for key, test in node.tests.items()}
            assert found == pytest.approx(wanted, rel=tolerance_of(reference))


@pytest.mark.parametrize("name", CASES)
def test_information_criteria_are_the_peers(name):
    reference = case("mob", name)
    if not reference["stable_under_exact_rows"]:
        pytest.skip(f"{name}: the peer's approximate p-values give it another tree")
    if not reference["logLik"]:
        pytest.skip(f"{name}: the peer reports no log-likelihood")
    if name == "teaching_ratings_lm_case_weights":
        pytest.skip(f"{name}: the peer's likelihood takes frequency weights for precision weights")
    tree = grown(name, "rows")
    wanted = [reference[key] for key in ("logLik", "df", "AIC", "BIC")]
    assert [tree.log_likelihood(), tree.df, tree.aic, tree.bic] == pytest.approx(wanted, rel=1e-6)
