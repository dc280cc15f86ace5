"""Every reference case: nodes, tests, traces, fill-in values, pruning and prediction."""

import functools
import math

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.firm.grouping.multipliers import log_multiplier
from fissure.firm.grouping.workspace import FLOATING, FREE, MONOTONIC
from fissure.firm.missingness import fill_values
from tests.cases import case, case_names, table

TABLES = ("bonferroni_multipliers", "log_tails")  # these hold no tree, and have their own tests
NAMES = [name for name in case_names("firm") if name not in TABLES]


def close(expected):
    return pytest.approx(float(expected), rel=1e-8, abs=1e-8)


def as_groups(lists):
    return tuple(map(tuple, lists))


def declared(predictor):
    kind, levels = predictor["type"], predictor.get("levels")
    if kind == "real":
        return fs.Numeric(predictor.get("cutpoints"), text_is_missing=True)
    if kind in ("free", "character"):
        return fs.Nominal(levels, as_text=kind == "character")
    return fs.Ordinal(levels, predictor.get("floating_level"))


@functools.cache
def grown(name):
    expected = case("firm", name)
    types = {column: declared(kind) for column, kind in expected["predictors"].items()}
    formula = f"`{expected['response']}` ~ " + " + ".join(f"`{column}`" for column in types)
    is_numeric = expected["response_kind"] == "interval"
    types[expected["response"]] = "numeric" if is_numeric else "nominal"
    data = table(expected["data"])
    options = {"rules": "firm", "types": types, "weights": expected["weights"]}
    return expected, fs.firm_tree(formula, data, **options, **expected["options"]), data


@pytest.mark.parametrize("name", NAMES)
def test_levels_and_cutpoints(name):
    expected, tree, _ = grown(name)
    assert tree.classes == (expected["classes"] and tuple(expected["classes"]))
    for column, learned in expected["learned"].items():
        variable = tree.record.variable(column)
        if "cutpoints" in learned:
            assert list(variable.cutpoints) == learned["cutpoints"]
        else:
            assert list(variable.levels) == [v for v in learned["levels"] if v is not None]


@pytest.mark.parametrize("name", NAMES)
def test_nodes(name):
    expected, tree, _ = grown(name)
    for node, wanted in zip(tree.nodes, expected["nodes"], strict=True):
        assert (node.id, node.parent, node.depth) == (
            wanted["id"],
            wanted["parent"],
            wanted["depth"],
        )
        assert (node.n, node.stop_reason) == (close(wanted["n"]), wanted["stop"])
        for field, value in wanted["summary"].items():
            assert getattr(node.outcome, field) == (
                value and pytest.approx(value, rel=1e-8, abs=1e-8)
            )
        if (split := wanted["split"]) is None:
            assert node.split is None
            continue
        assert node.split.variable == split["predictor"]
        assert node.split.groups == as_groups(split["groups"])
        assert node.split.log_p == close(split["log_p"])
        assert node.split.log_p_adjusted == close(split["log_p_adjusted"])
        assert (list(node.children), len(node.tests)) == (split["children"], split["n_active"])


@pytest.mark.parametrize("name", NAMES)
def test_every_predictor_in_every_node(name):
    expected, tree, data = grown(name)
    multiple = f"log_p_mc_{expected['options']['multiple_comparison']}"
    for node, wanted in zip(tree.nodes, expected["nodes"], strict=True):
        assert list(node.tests) == list(wanted.get("predictors") or ())
        fills = fill_values(tree.record, node, data)
        for column, test in node.tests.items():
            known = wanted["predictors"][column]
            assert (test.groups, test.n_categories) == (as_groups(known["groups"]), known["c"])
            assert list(test.df) == pytest.approx(known["df"] or [])
            for field in ("statistic", "log_p", "log_p_raw", "log_p_bonferroni"):
                assert getattr(test, field) == close(known[field])
            assert test.log_p_multiple_comparison == close(known[multiple])
            missing = known.get("missing") or {"position": None, "fill": None}
            assert (test.missingness, fills.get(column)) == (missing["position"], missing["fill"])


def check_pair(test, known):
    assert (test.first, test.second) == as_groups(known["pair"])
    assert (test.statistic, test.log_p) == (close(known["statistic"]), close(known["log_p"]))


@pytest.mark.parametrize("name", NAMES)
def test_traces(name):
    expected, tree, _ = grown(name)
    for column, known in expected["nodes"][0]["predictors"].items():
        trace = tree.trace(1, column)
        assert trace.record.rule == known["rule"]
        assert [step.action for step in trace.steps] == [step["action"] for step in known["trace"]]
        for step, wanted in zip(trace.steps, known["trace"], strict=True):
            assert step.groups == as_groups(wanted["groups"])
            assert [step.pair.df] == pytest.approx(wanted["df"])
            check_pair(step.pair, wanted)
            if "tests" in wanted:
                for test, listed in zip(step.tests, wanted["tests"], strict=True):
                    check_pair(test, listed)


@pytest.mark.parametrize("name", NAMES)
def test_predictions(name):
    expected, tree, _ = grown(name)
    rows = pd.DataFrame([each["case"] for each in expected["predictions"]], dtype=object)
    for unseen in ("stop", "largest"):
        wanted = [each[unseen] for each in expected["predictions"]]
        assert tree.apply(rows, unseen=unseen).tolist() == wanted


def test_pruning_keeps_a_strong_split_under_a_weak_one():
    expected, tree, _ = grown("xor_lax_prune")
    for wanted in expected["pruned"]:
        pruned = tree.prune(wanted["alpha"], keep_hidden=wanted["keep_hidden"])
        assert [node.id for node in pruned.nodes] == wanted["node_ids"]
    assert tree.prune(0.05, keep_hidden=False).node(1).stop_reason == "pruned"


def test_the_manual_s_43_statistics_for_emv():
    expected, tree, _ = grown("emv_confirm")
    n_checked = 0
    for step, printed in zip(tree.trace().steps, expected["published"], strict=True):
        t = {(test.first, test.second): round(test.statistic, 1) for test in step.tests}
        neighbours = [t[pair] for pair in zip(step.groups, step.groups[1:], strict=False)]
        floating = [value for (first, _), value in t.items() if first == (None,)]
        assert (neighbours, floating) == (printed["adjacent_t"], printed["floating_t"])
        n_checked += len(neighbours) + len(floating)
    assert n_checked == 43
    assert tree.node(1).split.groups == ((1, 2), (3, 4, 5), (None, 6), (7,))


def test_bonferroni_multipliers():
    formula = getattr(log_multiplier, "py_func", log_multiplier)
    for row in case("firm", "bonferroni_multipliers")["multipliers"]:
        for name, rule in (("free", FREE), ("monotonic", MONOTONIC), ("floating", FLOATING)):
            found = formula(row["c"], row["k"], rule, False, np.empty(row["c"]))
            assert found == close(math.log(int(row[name])))
