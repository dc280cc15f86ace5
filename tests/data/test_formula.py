"""Formulas: their parts, their design matrices, and what they refuse."""

import sys

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fissure as fs
from fissure.data.design import design_matrix, learn_design
from fissure.data.encoding import factorize
from fissure.data.formula import parse_formula

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "x": RNG.uniform(1, 5, 60),
        "z": RNG.normal(size=60),
        "g": list("abc") * 20,
        "h": list("uuvv") * 15,
        "a b": RNG.normal(size=60),
        "a_b": RNG.normal(size=60),
        "scale": RNG.normal(size=60),
        "class": RNG.normal(size=60),
    }
)


def design_of(right, frame=FRAME):
    return learn_design(parse_formula(f"y ~ {right}", frame.columns).terms(), frame, {})


RIGHT_SIDES = [
    "x + z",
    "x + g - 1",
    "x * g",
    "0 + g:h",
    "g * h + x:g",
    "g / x",
    "(x + z + g)**2",
    "log(x) + I(z**2) + np.exp(z) + {x * z}",
    "poly(x, 3) + center(z)",
    "bs(x, df=5) + scale(z)",
    "cr(x, df=4)",
    "C(g, contr.sum) + C(h, contr.treatment('v'))",
    "C(g, contr.helmert) * x",
    "C(g, levels=['c', 'a', 'b'])",
]


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_the_matrix_is_formulaics_and_replays_exactly(right):
    design, X = design_of(right)
    expected = formulaic.model_matrix(right, FRAME.drop(columns="scale"))
    np.testing.assert_allclose(X, expected, atol=1e-12)
    np.testing.assert_array_equal(design_matrix(design, FRAME.iloc[3:5]), X[3:5])


def test_columns_are_named_as_in_r():
    names = design_of("x * g + poly(z, 2) + `a b`")[0].names
    assert names == (
        *("(Intercept)", "x", "gb", "gc", "poly(z, 2)1", "poly(z, 2)2", "a b", "x:gb", "x:gc"),
    )


def test_a_dot_is_every_column_not_otherwise_used():
    formula = parse_formula("log(y) ~ x + scale(z) | . - h", FRAME.columns, ["a_b"], max_parts=2)
    assert formula.predictors().names == ("g", "a b", "scale", "class")
    formula = parse_formula("y ~ . | g + h", ["y", "x", "g", "h", "a b"], max_parts=2)
    assert formula.terms(0) == ((), ("x",), ("`a b`",))


def test_left_sides():
    def left(text):
        return parse_formula(f"{text} ~ g", FRAME.columns).response

    assert left("Surv(x, z > 0)").expressions == ("x", "z > 0")
    assert left("cbind(y:z, `a b`)").columns == ["y", "x", "z", "a b"]
    assert left("").form == "none"


def test_awkward_names_do_not_collide():
    design, X = design_of("scale(`a b`) + scale(a_b) + scale + log(abs(`class`))")
    np.testing.assert_allclose(X[:, 1], (FRAME["a b"] - FRAME["a b"].mean()) / FRAME["a b"].std())
    np.testing.assert_array_equal(X[:, 3], FRAME["scale"])
    np.testing.assert_array_equal(design_matrix(design, FRAME.head(3)), X[:3])


def test_a_caret_inside_a_call_is_a_power():
    np.testing.assert_array_equal(design_of("I(x^2)")[1][:, 1], FRAME["x"] ** 2)


def test_new_rows_keep_their_place_when_incomplete_and_may_lie_outside_a_spline():
    design, _ = design_of("bs(x, df=4) + g")
    X = design_matrix(design, pd.DataFrame({"x": [np.nan, 9.0, 2.0], "g": ["a", "b", None]}))
    assert np.isnan(X).any(axis=1).tolist() == [True, False, True]


def test_an_unseen_level_is_not_taken_for_the_reference():
    with pytest.raises(fs.DataError, match="'g' contains 'new', which has no coefficient"):
        design_matrix(design_of("g")[0], pd.DataFrame({"g": ["new"]}))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x^2", r"Write I\(x\*\*2\)"),
        ("xx", "Did you mean 'x'"),
        ("a b", "in backticks"),
        ("log(z)", r"log\(z\) has no finite value in row"),
        ("lgo(x)", "Did you mean 'log'"),
        ("offset(x)", "the option offset="),
        ("(x + z", "do not pair up"),
        ("x ~ z", "exactly one ~"),
        ("x | g", "at most 1"),
        ("x +", "Cannot read"),
        ("log(x, z)", "exactly 1 value"),
        ("log(g)", "'g' must hold numbers"),
        ("poly(x, 0.5)", "whole number"),
    ],
)
def test_a_mistake_is_named(right, message):
    with pytest.raises(fs.FissureError, match=message):
        design_of(right)


@pytest.mark.parametrize(
    "term",
    ["x.sum()", "x[0]", "(lambda: x)()", "[x for x in z]", "print(x)", "np.cumsum(x)", "f'{x}'"],
)
def test_only_listed_forms_are_interpreted(term):
    with pytest.raises(fs.FissureError):
        design_of(f"I({term})")


def test_no_text_of_a_formula_is_executed():
    design_of("poly(x, 2) + C(g, contr.sum)")  # imports run code, so they come first
    events = []
    sys.addaudithook(lambda event, _: event == "exec" and events.append(event))
    design_of("poly(x, 3) + log(x + 2) * C(h, contr.sum)")
    assert not events


@pytest.mark.parametrize(
    ("right", "unit"),
    [
        ("x + " * 60_000 + "x", "characters"),
        ("(" * 40 + "x" + ")" * 40, "nested brackets"),
        ("*".join("xzgh" * 5), "terms to expand"),
        ("(x + z + g + h + scale)**9", "terms to expand"),
        ("I(" + "x + " * 400 + "x)", "characters"),
        ("poly(x, 1000000)", "degrees"),
        ("poly(x, 20):poly(z, 20):poly(a_b, 20)", "design columns"),
    ],
    ids=range(7),
)
def test_past_a_limit_the_formula_is_refused(right, unit):
    with pytest.raises(fs.LimitError, match=f"{unit}, and the limit is"):
        design_of(right)


OPERATORS = "x z g h y . + + - * : / ** ^ ( ) ( ) { } [ ] , | ~ ` ' = == > 0 1 2 1e9 -1 %in% é"
WORDS = "log( I( C( poly( bs( cr( cc( scale( cbind( Surv( df= levels= knots= contr.sum 'a' None"
TOKENS = [*OPERATORS.split(), *WORDS.split(), "`a b`", " "]
ATOMS = st.sampled_from(["x", "z", "g", "`a b`", "2", "0", "'a'", "None", "[1, 2]", "contr.sum"])
CALLS = ["log", "I", "C", "poly", "bs", "cr", "cc", "scale", "center", "maximum"]
NESTED = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*:/^>", "=="]), inner)
        | st.builds("{}({})".format, st.sampled_from(CALLS), inner)
        | st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(CALLS),
            inner,
            st.sampled_from(["", "", "df=", "knots=", "levels=", "center=", "lower_bound="]),
            inner,
        )
    ),
    max_leaves=5,
)


@settings(max_examples=500)
@given(NESTED | st.lists(st.sampled_from(TOKENS), max_size=9).map("".join))
def test_any_formula_gives_a_finite_matrix_that_replays_or_is_refused(right):
    try:
        design, X = design_of(right)
    except fs.FissureError:
        return
    assert X.shape == (len(FRAME), len(design.names))
    assert np.isfinite(X).all()
    np.testing.assert_allclose(design_matrix(design, FRAME.iloc[7:10]), X[7:10], atol=1e-12)


def test_a_name_in_another_letter_case_is_taken_where_one_column_matches():
    parsed = parse_formula("Y ~ log(AGE) + `net PAY` + I(g == 'AGE')", ["y", "Age", "net pay", "g"])
    assert parsed.text == "y ~ log(Age) + `net pay` + I(g == 'AGE')"
    assert parse_formula("y ~ age", ["y", "Age", "age"]).predictors().names == ("age",)
    with pytest.raises(fs.DataError, match="no column 'AGE'"):
        parse_formula("y ~ AGE", ["y", "Age", "age"])


@pytest.mark.parametrize("call", ["factor(x)", "as.factor(x)", "factor(x, levels = c(1, 2))"])
def test_rs_factor_points_to_c(call):
    with pytest.raises(fs.FormulaError, match=r"Write C\(x\)"):
        parse_formula(f"y ~ {call}", ["y", "x"])


@pytest.mark.parametrize(
    "values", [["b", "a", "c"], [2.0, 1.5, 7.0], pd.to_datetime(["2020", "2021", "2019"])]
)
def test_a_categorical_has_the_labels_of_its_plain_values(values):
    plain = pd.Series(values).iloc[[1, 0, 0, 1]].mask(np.array([False, False, True, False]))
    positions, labels = factorize(plain.astype(pd.CategoricalDtype(values)))
    own_positions, own_labels = factorize(plain)
    assert sorted(labels) == sorted(own_labels)
    assert [[*labels, None][at] for at in positions] == [
        [*own_labels, None][at] for at in own_positions
    ]
