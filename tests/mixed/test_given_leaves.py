"""For given leaves, the joint fit equals that of lme4, lm, glm, coxph and survreg."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from tests import cases

DIETS = {"groups": [["A", "B"], ["C", "D"]]}
GENDERS = {"groups": [["female"], ["male"]]}
TRIAL = {"global_terms": "tgrade + age"}
# The table, the formula, the split, and the options of each case.
CALLS = {
    "slopes": ("chick_weight", "weight ~ day | diet", DIETS, {"random_effects": "1 + day | chick"}),
    "uncorrelated": (
        "chick_weight",
        "weight ~ day | diet",
        DIETS,
        {"random_effects": "(1 + day || chick)"},
    ),
    "nested": (
        "pixel",
        "pixel ~ day | side",
        {"groups": [["L"], ["R"]]},
        {"random_effects": "(day | dog) + (1 | dog:side)", "global_terms": "I(day**2)"},
    ),
    "weighted": (
        "teaching_ratings",
        "eval ~ beauty | gender",
        GENDERS,
        {"random_effects": "1 | prof", "global_terms": "division", "precision_weights": "students"},
    ),
    "poisson": (
        "epilepsy",
        "seizures ~ treatment | baseline",
        {"at": 30},
        {
            "model": "poisson",
            "random_effects": "1 | subject",
            "global_terms": "age",
            "offset": "log(baseline)",
        },
    ),
    "poisson_slopes": (
        "epilepsy",
        "seizures ~ period | baseline",
        {"at": 30},
        {"model": "poisson", "random_effects": "1 + period | subject"},
    ),
    "logistic": (
        "bacteria",
        "infected ~ drug | compliance",
        {"groups": [["hi"], ["lo"]]},
        {"model": "logistic", "random_effects": "1 | child", "global_terms": "week"},
    ),
    "lm": (
        "teaching_ratings",
        "eval ~ beauty | gender",
        GENDERS,
        {"global_terms": "division + age"},
    ),
    "glm": ("gbsg2", "cens ~ horTh | progrec", {"at": 21}, TRIAL | {"model": "logistic"}),
    "cox": ("gbsg2", "Surv(time, cens) ~ horTh | progrec", {"at": 21}, TRIAL | {"model": "cox"}),
    "weibull": (
        "gbsg2",
        "Surv(time, cens) ~ horTh | progrec",
        {"at": 21},
        TRIAL | {"model": "weibull"},
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_fit_equals_that_of_r(name):
    table, formula, split, options = CALLS[name]
    expected, data = cases.case("mixed", "given_leaves")[name], cases.table(f"{table}.csv")
    root = fs.model_tree(formula, data, max_depth=0, std_errors="model", **options)
    tree = root.split(1, formula.split("| ")[1], **split)
    leaves = tree.coefficients().query("term != 'Log(scale)'")
    intercepts, slopes = (
        leaves[(leaves["term"] == "(Intercept)") == is_it] for is_it in (True, False)
    )
    for column, theirs in (("estimate", "estimates"), ("std_error", "std_errors")):
        ours = np.concatenate([t[column] for t in (intercepts, tree.global_coefficients(), slopes)])
        assert_allclose(ours, list(expected[theirs].values()), rtol=1e-4, atol=1e-6)
    assert tree.log_likelihood() == pytest.approx(expected["log_likelihood"], rel=1e-7)
    if "random_effects" not in options:
        return
    components, effects = tree.variance_components(), tree.random_effects()
    correlations = components.filter(like="correlation").to_numpy()
    assert_allclose(sorted(components["variance"]), sorted(expected["variances"]), rtol=1e-4)
    assert_allclose(correlations[~np.isnan(correlations)], expected["correlations"], rtol=1e-4)
    assert_allclose(sorted(effects["estimate"]), sorted(expected["effects"]), rtol=1e-4, atol=1e-4)
    assert_allclose(sorted(effects["std_error"]), sorted(expected["effect_errors"]), rtol=1e-4)
    assert_allclose(tree.predict(data[:20], kind="mean"), expected["fitted"], rtol=1e-4)
