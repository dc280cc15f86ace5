"""The Rasch, rating scale and partial credit models, against independent fits."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import fissure as fs
from fissure.errors import DataError, FormulaError
from tests.models.simulate_psychometric import bind, responses
from tests.oracles import conditional as oracle

MODELS = ("rasch", "rating_scale", "partial_credit")


def simulated(name, n_rows=120, n_items=4, seed=0, **options):
    return responses(name, np.random.default_rng(seed), np.zeros(n_rows), n_items, **options)


def fitted(name, frame, *weights, **options):
    model, data = bind(name, frame, *weights, **options)
    return model, data, model.fit(data)


def deltas_of(name, coefficients, n_items):
    """Return δ by item and category, from the coefficients as the manual defines them."""
    full = np.append(0.0, coefficients)
    if name == "rating_scale":
        steps = np.append([0.0, 0.0], full[n_items:])
        return np.outer(full[:n_items], np.arange(len(steps))) + steps
    return np.column_stack([np.zeros(n_items), full.reshape(n_items, -1)])


@pytest.mark.parametrize("name", MODELS)
def test_fit_maximises_the_enumerated_likelihood(name):
    weights = np.random.default_rng(1).integers(1, 4, 70)
    model, data, fit = fitted(name, simulated(name, 70, 3, missing=0.1, spread=0.3), weights)
    patterns, of_row = np.unique(np.nan_to_num(data.y, nan=-1), axis=0, return_inverse=True)

    def by_row(coefficients):
        deltas, rows = deltas_of(name, coefficients, 3), np.where(patterns < 0, np.nan, patterns)
        values = np.array([oracle.person_log_likelihood(deltas, row) for row in rows])
        return data.weights * values[of_row]

    slopes = approx_fprime(fit.coefficients, by_row, centered=True)
    hessian = approx_hess(fit.coefficients, lambda coefficients: -by_row(coefficients).sum())
    assert fit.objective == pytest.approx(-by_row(fit.coefficients).sum())
    np.testing.assert_allclose(
        model.log_likelihoods(fit, data), by_row(fit.coefficients), atol=1e-9
    )
    np.testing.assert_allclose(slopes.sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(model.scores(data, fit), slopes, atol=1e-6)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(hessian), rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_rasch_with_many_patterns_is_a_conditional_logit():
    frame = simulated("rasch", 80, 9, missing=0.2)
    long = frame.stack().dropna()
    X = -pd.get_dummies(long.index.get_level_values(1), dtype=float).to_numpy()[:, 1:]
    people = long.index.get_level_values(0).to_numpy()
    other = ConditionalLogit(long.to_numpy(), X, groups=people).fit(method="newton")
    fit = fitted("rasch", frame)[2]
    np.testing.assert_allclose(fit.coefficients, other.params, atol=1e-5)
    np.testing.assert_allclose(np.sqrt(fit.covariance.diagonal()), other.bse, rtol=1e-4)
    assert fit.log_likelihood == pytest.approx(other.llf)


@pytest.mark.parametrize("name", MODELS)
def test_profiles_are_centred_and_their_errors_follow_by_the_delta_method(name):
    model, _, fit = fitted(name, simulated(name, 400, spread=0.5))

    def thresholds(coefficients):
        steps = np.diff(deltas_of(name, coefficients, 4), axis=1)
        return steps - steps.mean()

    for kind, values in [
        ("thresholds", lambda coefficients: thresholds(coefficients).ravel()),
        ("difficulty", lambda coefficients: thresholds(coefficients).mean(axis=1)),
    ]:
        slopes = approx_fprime(fit.coefficients, values, centered=True)
        errors = np.sqrt(np.diag(slopes @ fit.covariance @ slopes.T))
        np.testing.assert_allclose(model.profiles[kind](fit), values(fit.coefficients), atol=1e-9)
        np.testing.assert_allclose(model.profiles[f"{kind}_std_error"](fit), errors, rtol=1e-6)


def test_a_rating_scale_threshold_is_a_difficulty_plus_a_step():
    model, _, fit = fitted("rating_scale", simulated("rating_scale"))
    summed = np.add.outer(model.difficulties(fit).to_numpy(), model.steps(fit).to_numpy())
    np.testing.assert_allclose(model.thresholds(fit), summed)


@pytest.mark.parametrize("name", MODELS)
def test_abilities_are_warms_and_finite_at_extreme_totals(name):
    frame = simulated(name, 300, missing=0.2, spread=0.5)
    frame.iloc[0], frame.iloc[1] = 0, frame.max()
    model, data, fit = fitted(name, frame)
    thresholds, people = model.thresholds(fit).to_numpy(), data.take(slice(6))
    wanted = [oracle.weighted_ability(thresholds[~np.isnan(y)], np.nansum(y)) for y in people.y]
    np.testing.assert_allclose(model.predict(fit, people, "ability"), wanted, atol=1e-5)


def test_ability_error_is_from_the_test_information():
    model, data, fit = fitted("rasch", simulated("rasch"))
    margins = model.predict(fit, data, "ability")[:, None] - model.difficulties(fit).to_numpy()
    information = (0.25 / np.cosh(margins / 2) ** 2).sum(axis=1)
    errors = model.predict(fit, data, "ability_std_error")
    np.testing.assert_allclose(errors, information**-0.5, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_extreme_totals_change_nothing(name):
    frame = simulated(name)
    padded = pd.concat([frame, 0 * frame, 0 * frame + frame.max()], ignore_index=True)
    model, data, fit = fitted(name, padded)
    np.testing.assert_allclose(fit.coefficients, fitted(name, frame)[2].coefficients)
    assert not model.scores(data, fit)[len(frame) :].any()


@pytest.mark.parametrize(("item", "answer"), [("q1", 1), ("q3", 0)])
def test_an_item_with_one_answer_is_named_and_left_out(item, answer):
    frame = simulated("rasch", n_items=5)
    model, _, fit = fitted("rasch", frame.assign(**{item: answer}))
    rest_model, _, rest = fitted("rasch", frame.drop(columns=item))
    assert f"{item!r} cannot be estimated here: every answer is {answer}." in fit.notes
    assert (fit.objective, fit.n_parameters) == (pytest.approx(rest.objective), 3)
    pd.testing.assert_series_equal(model.difficulties(fit).dropna(), rest_model.difficulties(rest))


def test_an_item_that_a_node_never_saw_gives_new_rows_no_likelihood():
    frame = simulated("rasch", 200, 5)
    frame.loc[:99, "q2"] = np.nan
    model, data = bind("rasch", frame)
    fit = model.fit(data.take(slice(100)))
    values, is_extreme = model.log_likelihoods(fit, data), frame.sum(axis=1).isin([0, 5])
    assert "'q2' cannot be estimated here: nobody answered." in fit.notes
    assert values[:100].sum() == pytest.approx(fit.log_likelihood)
    np.testing.assert_array_equal(np.isnan(values[100:]), ~is_extreme[100:])


def test_a_null_category_has_no_chance_and_the_others_keep_their_scores():
    frame = simulated("partial_credit", 300, 3)
    frame["q2"] = frame["q2"].replace(1, 2)
    model, data, fit = fitted("partial_credit", frame)
    assert [name for name, b in zip(fit.names, fit.coefficients, strict=True) if np.isnan(b)] == [
        "q2-C1"
    ]
    assert "'q2 = 1'" in fit.notes[0]
    deltas = deltas_of("partial_credit", np.nan_to_num(fit.coefficients, nan=np.inf), 3)
    wanted = sum(oracle.person_log_likelihood(deltas, row) for row in data.y)
    assert fit.log_likelihood == pytest.approx(wanted)
    assert model.difficulties(fit).notna().all()


def test_a_rating_scale_node_without_the_lowest_category_is_the_shorter_scale():
    frame = simulated("rating_scale", 300).clip(lower=1)
    types = dict.fromkeys(frame, fs.Ordinal([0, 1, 2, 3]))
    model, _, fit = fitted("rating_scale", frame, types=types)
    short_model, _, short = fitted("rating_scale", frame)
    assert fit.objective == pytest.approx(short.objective)
    np.testing.assert_allclose(model.thresholds(fit).iloc[:, 1:], short_model.thresholds(short))


def test_a_long_test_recovers_its_difficulties():
    rng, truth = np.random.default_rng(0), np.linspace(-2.5, 2.5, 120)
    frame = pd.DataFrame(rng.normal(size=(1500, 1)) - truth > rng.logistic(size=(1500, 120)))
    model, _, fit = fitted("rasch", frame.add_prefix("q"))
    z = (model.difficulties(fit) - truth) / model.profiles["difficulty_std_error"](fit)
    assert 0.8 < z.std() < 1.2


def test_codes_labels_and_booleans_give_one_fit():
    frame = simulated("rasch", missing=0.1)
    labelled = frame.map({0: "wrong", 1: "right"}.get)
    types = dict.fromkeys(frame, fs.Ordinal(["wrong", "right"]))
    wanted = fitted("rasch", frame)[2].coefficients
    for other in (frame + 1, frame.astype("Int8"), frame.astype("boolean")):
        np.testing.assert_allclose(fitted("rasch", other)[2].coefficients, wanted)
    np.testing.assert_allclose(fitted("rasch", labelled, types=types)[2].coefficients, wanted)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("rasch", [0, 1, 2], "needs the same two codes in every item, .* 'q2' has 0, 1, 2"),
        ("rasch", ["low", "high"], "Item 'q2' holds the labels .* whose order is not known"),
        ("rasch", [np.nan], "Item 'q2' cannot be estimated: nobody answered it"),
        ("rating_scale", [0, 1, 2, 9], "Item 'q2' contains 9"),
        ("partial_credit", [0, 1, -99], "Item 'q2' contains -99"),
        ("partial_credit", [0, 0.5, 1], "Item 'q2' contains 0.5"),
    ],
)
def test_a_wrong_code_is_named(name, values, message):
    with pytest.raises(DataError, match=message):
        bind(name, simulated(name).assign(q2=np.resize(values, 120)))


def test_booklets_with_no_common_item_are_refused():
    frame = simulated("rasch")
    frame.iloc[:60, :2] = frame.iloc[60:, 2:] = np.nan
    with pytest.raises(DataError, match="'q3', 'q4' cannot be estimated on one scale with"):
        bind("rasch", frame)


def test_one_item_is_refused():
    with pytest.raises(FormulaError, match="two or more different items"):
        bind("rasch", simulated("rasch")[["q1"]])
