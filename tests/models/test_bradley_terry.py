"""The Bradley-Terry model, against a logistic regression and Davidson's likelihood."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import fissure as fs
from fissure.errors import DataError, FormulaError, OptionError
from tests.models.simulate_psychometric import bind, responses
from tests.oracles import conditional as oracle


def simulated(n_rows=60, **options):
    return responses("bradley_terry", np.random.default_rng(0), np.zeros(n_rows), 4, **options)


def fitted(frame, model="bradley_terry"):
    model, data = bind(model, frame)
    return model, data, model.fit(data)


def test_fit_is_a_logistic_regression_on_the_answered_pairs():
    model, data, fit = fitted(simulated(missing=0.3))
    rows, columns = np.nonzero(~np.isnan(data.y))
    first, second = np.eye(4)[np.transpose(model.pairs)]
    other = sm.Logit(data.y[rows, columns] > 0, (first - second)[columns, :3]).fit(disp=0)
    assert fit.names == ("o1", "o2", "o3")
    np.testing.assert_allclose(fit.coefficients, other.params, atol=1e-8)
    np.testing.assert_allclose(fit.covariance, other.cov_params(), rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(other.llf)


def test_ties_follow_davidsons_likelihood():
    model, data, fit = fitted(simulated(20, missing=0.2, ties=True))

    def by_row(b):
        worths = np.append(b[:3], 0)
        return np.array([oracle.judge_log_likelihood(worths, b[3], model.pairs, y) for y in data.y])

    slopes = approx_fprime(fit.coefficients, by_row, centered=True)
    hessian = approx_hess(fit.coefficients, lambda b: -by_row(b).sum())
    assert fit.names[-1] == "(undecided)"
    np.testing.assert_allclose(model.log_likelihoods(fit, data), by_row(fit.coefficients))
    np.testing.assert_allclose(slopes.sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(model.scores(data, fit), slopes, atol=1e-7)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(hessian), rtol=1e-4, atol=1e-6)
    worths, tie = np.append(fit.coefficients[:3], 0), fit.coefficients[3]
    for kind, outcome in (("preference", 1), ("tie", 0)):
        wanted = [oracle.judge_log_likelihood(worths, tie, [p], [outcome]) for p in model.pairs]
        np.testing.assert_allclose(model.profiles[kind](fit), np.exp(wanted))


def test_worths_ranks_and_their_errors():
    model, data, fit = fitted(simulated())

    def worths(coefficients):
        return np.exp(np.append(coefficients, 0)) / (1 + np.exp(coefficients).sum())

    slopes = approx_fprime(fit.coefficients, worths, centered=True)
    errors = np.sqrt(np.diag(slopes @ fit.covariance @ slopes.T))
    np.testing.assert_allclose(model.worths(fit), worths(fit.coefficients))
    np.testing.assert_allclose(model.profiles["worth_std_error"](fit), errors, rtol=1e-6)
    np.testing.assert_array_equal(model.ranks(fit), model.worths(fit).rank(ascending=False))
    assert set(model.predict(fit, data, "best")) == {model.ranks(fit).idxmin()}


def test_an_unbeaten_object_takes_all_worth_and_the_others_keep_their_order():
    frame = simulated()
    frame.iloc[:, 3:] = -1
    model, _, fit = fitted(frame)
    rest_model, _, rest = fitted(frame.iloc[:, :3])
    assert "'o4' cannot be estimated here: won every time." in fit.notes
    assert model.worths(fit).tolist() == [0, 0, 0, 1]
    assert model.ranks(fit).tolist() == [*(rest_model.ranks(rest) + 1), 1]
    np.testing.assert_allclose(fit.coefficients[:2], rest.coefficients, atol=1e-6)


@pytest.mark.parametrize(
    ("blank", "note", "lost"),
    [
        (slice(3, 6), "'o4' cannot be estimated here: never compared.", ["o4"]),
        (slice(1, 5), "'o1', 'o2' cannot be estimated here: not linked to", ["o1", "o2"]),
    ],
)
def test_objects_that_a_node_does_not_link_have_no_worth(blank, note, lost):
    frame = simulated(120)
    frame.iloc[:60, blank] = np.nan
    model, data = bind("bradley_terry", frame)
    fit = model.fit(data.take(slice(60)))
    assert fit.notes[0].startswith(note)
    for profile in (model.worths(fit), model.ranks(fit), model.profiles["worth_std_error"](fit)):
        assert profile.index[profile.isna()].tolist() == lost
    values = model.log_likelihoods(fit, data)
    assert values[:60].sum() == pytest.approx(fit.log_likelihood)
    assert np.isnan(values[60:]).all()
    with pytest.raises(DataError, match="'o4' cannot be estimated on one scale with 'o1'"):
        bind("bradley_terry", frame.iloc[:60])


def test_columns_may_come_in_any_order_and_direction():
    frame = simulated(ties=True)
    model, _, fit = fitted(frame)
    turned = -frame.iloc[:, ::-1].rename(columns=lambda name: "_vs_".join(name.split("_vs_")[::-1]))
    other_model, _, other = fitted(turned)
    pd.testing.assert_series_equal(other_model.worths(other).sort_index(), model.worths(fit))


def test_objects_name_columns_in_the_standard_order():
    frame = simulated()
    fit = fitted(frame.set_axis(list("uvwxyz"), axis=1), fs.models.BradleyTerry(list("ABCD")))[2]
    assert fit.names == ("A", "B", "C")
    np.testing.assert_allclose(fit.coefficients, fitted(frame)[2].coefficients)


def test_mistakes_are_named():
    frame = simulated()
    with pytest.raises(DataError, match="Column 'o1_vs_o3' contains 2, in row 0"):
        bind("bradley_terry", frame.assign(o1_vs_o3=2))
    with pytest.raises(DataError, match="hold no -1"):
        bind("bradley_terry", frame.clip(lower=0))
    with pytest.raises(FormulaError, match="'u' does not name two objects"):
        bind("bradley_terry", frame.set_axis(list("uvwxyz"), axis=1))
    with pytest.raises(FormulaError, match="do not match the objects"):
        bind(fs.models.BradleyTerry(list("ABC")), frame)
    with pytest.raises(OptionError, match="two or more different names"):
        fs.models.BradleyTerry(["A", "A"])


def test_pairs_may_be_named_with_a_colon():
    frame = simulated()
    renamed = frame.rename(columns=lambda name: name.replace("_vs_", ":"))
    assert bind("bradley_terry", renamed)[0].pairs == bind("bradley_terry", frame)[0].pairs
