"""The ordinal, two-part and stratified models against MASS 7.3, pscl 1.5.5 and survival 3.5."""

import numpy as np
import pytest

import fissure as fs
from tests.cases import ROOT

GRADES = {"tgrade": fs.Ordinal(["I", "II", "III"])}
STRATIFIED = fs.models.Cox(strata="tgrade")

# The model and formula; R's estimates, standard errors and log-likelihood. R gives no error of α.
CASES = [
    (
        ("ordinal", "tgrade ~ horTh + log(tsize)"),
        [-0.2570237, 0.5338483, -0.3847005, 2.856789],
        [0.16448, 0.17245, 0.56985, 0.58347],
        -593.46013831,
    ),
    (
        ("zero_inflated_poisson", "I(pnodes - 1) ~ log(tsize) | horTh"),
        [-0.6066835, 0.6786207, -1.031378, -0.03448371],
        [0.15183, 0.043299, 0.11163, 0.18722],
        -2184.5141242,
    ),
    (
        ("zero_inflated_negative_binomial", "progrec ~ horTh | log(tsize)"),
        [4.66267, 0.1960938, -6.499302, 0.9578588, 2.400508],
        [0.078278, 0.12653, 2.9515, 0.77644],
        -3646.1740823,
    ),
    (
        ("hurdle_poisson", "I(pnodes - 1) ~ log(tsize)"),
        [-0.5650437, 0.6673942, -1.930301, 0.9003024],
        [0.15107, 0.043153, 0.6367, 0.1972],
        -2176.1205377,
    ),
    (
        ("hurdle_negative_binomial", "I(pnodes - 1) ~ log(tsize)"),
        [-0.8999526, 0.6878146, -1.930301, 0.9003024, 1.267854],
        [0.38343, 0.11148, 0.6367, 0.1972],
        -1670.038628,
    ),
    (
        (STRATIFIED, "Surv(time, cens) ~ horTh + pnodes"),
        [-0.3392527, 0.05438328],
        [0.12558, 0.0068594],
        -1520.6019567,
    ),
    (
        (STRATIFIED, "Surv(age, age + ceil(time), cens) ~ horTh + pnodes"),
        [-0.3319064, 0.04887616],
        [0.13315, 0.0073536],
        -920.83725097,
    ),
]


def root_of(model, formula):
    patients = fs.read(ROOT / "data" / "gbsg2.csv")
    options = {"types": GRADES, "max_depth": 0, "std_errors": "model"}
    return fs.model_tree(f"{formula} | estrec", patients, model=model, **options)


@pytest.mark.parametrize(("call", "estimates", "errors", "log_likelihood"), CASES)
def test_estimates_and_standard_errors(call, estimates, errors, log_likelihood):
    table = (tree := root_of(*call)).coefficients()
    np.testing.assert_allclose(table["estimate"], estimates, rtol=1e-5)
    np.testing.assert_allclose(table["std_error"][: len(errors)], errors, rtol=1e-4)
    assert tree.nodes[0].fit.log_likelihood == pytest.approx(log_likelihood, rel=1e-9)


def test_a_stratum_has_its_own_survival_curve():
    tree = root_of(STRATIFIED, "Surv(time, cens) ~ horTh + pnodes")
    new = {"horTh": ["yes"] * 2, "pnodes": [3, 3], "tgrade": ["III", "IV"], "estrec": [0, 0]}
    curves = tree.predict(new, kind="survival", at=[1, 3])
    np.testing.assert_allclose(curves, [[0.90490833, 0.67466791], [np.nan, np.nan]], rtol=1e-7)


def test_an_estimate_that_drifts_in_r_is_named_as_unbounded():
    tree = root_of("zero_inflated_negative_binomial", "I(pnodes - 1) ~ log(tsize) | horTh")
    fit = tree.nodes[0].fit
    assert fit.unbounded == ("(zero)_horThyes",)  # pscl stops at -7.5, with an error of 316
    np.testing.assert_allclose(fit.coefficients[:2], [-1.183821, 0.7660895], rtol=1e-3)
