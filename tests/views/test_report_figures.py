"""The figures in a report, a printed result and a picture are those of the result's own tables."""

import html
import math
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.views.plots.trees.cards import tip_facts
from fissure.views.report.leaves import leaf_tables
from fissure.views.report.svg import inline_svg
from fissure.views.report.tree_finding import tree_finding
from tests.cases import ROOT
from tests.mixed.samples import pupils
from tests.models import simulate, simulate_psychometric

FIGURE = re.compile(r"(?<![\w.])(-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(%?)")
INTERVAL = ["estimate", "lower", "upper"]


def says(text, values):
    """Whether the text holds the values in order, each correctly rounded to the digits shown."""
    found = iter(FIGURE.findall(text.replace("\N{MINUS SIGN}", "-")))

    def matches(value, digits, is_percent):
        shown, value = Decimal(digits.replace(",", "")), value * (100 if is_percent else 1)
        room = min(0.5001 * 10.0 ** shown.as_tuple().exponent, 0.06 * abs(value) + 0.005)
        return abs(float(shown) - value) <= room

    return all(any(matches(v, *each) for each in found) for v in values if math.isfinite(v))


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Report:
    """What a reader of the HTML file sees."""

    def __init__(self, result, folder, **options):
        result.report(folder / "report.html", **options)
        page = (folder / "report.html").read_text(encoding="utf-8")
        self.finding = plain(re.search(r'<div class="finding">(.*?)</div>', page, re.DOTALL)[1])
        self.headings = list(map(plain, re.findall(r"<h2.*?</h2>", page, re.DOTALL)))
        self.tables = [
            list(map(plain, re.findall(r"<tr.*?</tr>", body, re.DOTALL)))
            for body in re.findall(r"<tbody>(.*?)</tbody>", page, re.DOTALL)
        ]

    def has(self, table):
        """Whether one table has each row's numbers, in a row of its own."""
        wanted = table.to_numpy(float)
        assert np.isfinite(wanted).any()
        return any(all(any(says(r, own) for r in rows) for own in wanted) for rows in self.tables)


def labels(figure):
    """Return the text of a picture, as its SVG holds it."""
    return plain(inline_svg(figure, "f"))


def read(name):
    return fs.read(ROOT / "data" / f"{name}.csv")


def test_the_matching_refuses_other_figures():
    assert says("node 2: 0.793 (0.56 to 1,120), 4.5%", [0.7931, 0.562, 1120.2, 0.0454])
    assert not says("0.793 (0.56 to 1.12)", [0.7936])
    assert not says("0.793 (0.56 to 1.12)", [0.562, 0.793])
    assert not says("x1", [1])


@pytest.mark.parametrize("name", simulate.MODELS)
def test_every_regression_quotes_the_ratio_of_its_summary(name):
    tree, _ = simulate.two_leaves(name)
    summary = tree.summary()
    ratios = [column for column in summary if column.endswith("ratio")]
    columns = [ratios[-1] + end for end in ("", "_lower", "_upper")] if ratios else INTERVAL
    first = summary[summary["term"].str.endswith("x1")].groupby("node").head(1)
    (table,), finding = leaf_tables(tree.record), " ".join(tree_finding(tree.record))
    nodes = {node["id"]: node for node in tree.to_dict()["nodes"]}
    for at, (node, values) in enumerate(zip(first["node"], first[columns].to_numpy(), strict=True)):
        card = tip_facts(tree.record, tree.node(node), with_estimates=True)
        assert says(" ".join(table.rows[at]), values)
        assert says(finding, values)
        assert says(" ".join(value for _, value in card), values if ratios else values[:1])
        assert says(str(tree), values if ratios else values[:1])
        assert [nodes[node]["quoted"][0][key] for key in INTERVAL] == pytest.approx(values)
        if ratios:
            scale = "rate ratio" if ratios == ["ratio"] else ratios[-1].replace("_", " ")
            assert all(scale in text for text in (finding, str(tree), str(card)))


@pytest.mark.parametrize("name", simulate_psychometric.SIMULATORS)
def test_every_profile_model_reports_its_profiles_and_differences(name, tmp_path):
    rng = np.random.default_rng(2)
    z = rng.integers(2, size=700)
    frame = simulate_psychometric.responses(name, rng, z * 1.0)
    tree = fs.model_tree(f"cbind({', '.join(frame)}) ~ 1 | z", frame.assign(z=z), model=name)
    report, changes = Report(tree, tmp_path), tree.changes()
    assert report.has(tree.profiles())
    assert report.has(changes.loc[changes["differs"], ["difference", "lower", "upper"]])
    if name == "bradley_terry":
        for node, worths in tree.profiles().items():
            assert f"{worths.idxmax()} leads in node {node}" in report.finding
            assert says(report.finding, [worths.max()])
    elif name != "multivariate_normal":
        bias = tree.item_bias().query("differs")
        assert report.has(bias[["difference", "lower", "upper", "delta"]])
        assert len(report.tables[0]) == len(bias)
        assert f"{len(bias)} item" in report.finding


def test_the_plot_of_items_has_the_largest_difference():
    tree = fs.model_tree("cbind(item01:item45) ~ 1 | gender", read("spisa"), model="rasch")
    bias, text = tree.item_bias(), labels(tree.plot("coefficients"))
    item = bias["item"][bias["difference"].abs().idxmax()]
    assert item in text
    assert says(text, tree.profiles().loc[item])


@pytest.mark.parametrize("tested", [None, "x6"])
def test_the_first_or_tested_effect_stays_in_the_forest_plot(tested):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 7)), columns=["z", *(f"x{j}" for j in range(1, 7))])
    slopes = data[["x2", "x3", "x4", "x5"]].sum(axis=1) + 0.3 * data["x6"]
    data["y"] = slopes * np.sign(data["z"]) * 2 + rng.normal(size=600)
    formula = "y ~ x1 + x2 + x3 + x4 + x5 + x6 | z"
    tree = fs.model_tree(formula, data, test_coefficients=tested and [tested], alpha=0.999)
    assert f" {tested or 'x1'} " in labels(tree.plot("coefficients")).replace(formula, "")


def test_an_unbounded_coefficient_reads_as_infinite():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"centre": rng.choice(list("abc"), 300), "z": rng.random(300)})
    data["y"] = rng.poisson(2.0 * (data["centre"] != "c"))
    tree = fs.model_tree("y ~ centre | z", data, model="poisson", max_depth=0)
    row = tree.summary().set_index("term").loc["centrec"]
    assert (row["estimate"], row["rate_ratio"]) == (-math.inf, 0)
    assert "centrec -inf" in str(tree)
    assert ("centrec", "0") in tip_facts(tree.record, tree.nodes[0], with_estimates=True)


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"sex": rng.integers(2, size=40_000), "orders": rng.poisson(4, 40_000)})
    risk = 0.002 * (1 + 3 * data["sex"]) * (1 + 4 * data["orders"].between(3, 5))
    return data.assign(fraud=(rng.random(40_000) < risk) * 1)


def test_a_yes_no_tree_leads_with_its_segments_and_verdicts(orders, tmp_path):
    tree = fs.firm_tree("fraud ~ .", orders)
    checks = [fs.validate(tree, orders, 2), fs.stability(tree, orders, 3)]
    report, segments = Report(tree, tmp_path, checks=checks), tree.segments()
    assert report.headings[0].startswith("The segments")
    for row, (_, segment) in zip(report.tables[0], segments.iterrows(), strict=True):
        assert row.startswith(f"{segment['node']} {segment['rule']}")
        assert says(row, segment[["n", "share", *INTERVAL, "lift"]])
    assert says(report.finding, segments.loc[0, [*INTERVAL, "lift"]])
    assert says(report.finding, checks[0].losses.loc[0, ["tree", "unsplit"]])
    assert says(report.finding, [np.median(checks[1].agreement)])
    assert report.has(tree.gains()[["observed", "lift", "cumulative_gain"]])
    assert "100%" not in labels(tree.plot())  # the rates are all under 5%


@pytest.mark.parametrize("kind", ["firm", "logistic"])
def test_a_tree_without_rows_has_the_gains_of_its_training_rows(kind, orders, tmp_path):
    tree = fs.firm_tree("fraud ~ .", orders)
    if kind == "logistic":
        tree = fs.model_tree("fraud ~ 1 | sex", orders, model="logistic")
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    pd.testing.assert_frame_equal(loaded.gains(), tree.gains(), check_dtype=False)
    assert Report(loaded, tmp_path).has(tree.gains()[["lift", "cumulative_gain"]])


def test_a_treatment_tree_reports_its_effects(tmp_path):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=900), "drug": rng.integers(2, size=900)})
    data["z"] = rng.integers(2, size=900)
    data["y"] = (rng.logistic(size=900) < data["x"] + 2 * data["drug"] * data["z"]) * 1
    formula, options = "y ~ x + drug | z", {"model": "logistic", "treatment": "drug"}
    tree = fs.model_tree(formula, data, **options)
    ratios, report = tree.effects().filter(like="odds_ratio"), Report(tree, tmp_path)
    assert len(ratios) == 2
    assert report.has(ratios)
    assert all(says(t, row) for row in ratios.to_numpy() for t in (report.finding, str(tree)))

    forest = fs.model_forest(formula, data, n_trees=20, n_threads=1, **options)
    report = Report(forest, tmp_path)
    assert says(report.finding, forest.average_effect().filter(like="odds_ratio").iloc[0])
    assert report.has(forest.importance()[["importance"]])


def test_a_weibull_treatment_tree_plots_hazard_ratios():
    formula = "Surv(time, cens) ~ horTh | progrec"
    tree = fs.model_tree(formula, read("gbsg2"), model="weibull", treatment="horTh")
    text = labels(tree.plot("effects"))
    assert "Hazard ratio" in text
    assert says(text, tree.effects().filter(like="hazard_ratio").iloc[0])


def test_a_mixed_tree_reports_its_leaves_and_shared_terms(tmp_path):
    options = {"random_effects": "1 | school", "global_terms": "age"}
    tree = fs.model_tree("y ~ x | u", pupils(slope=1.5), **options)
    report = Report(tree, tmp_path)
    assert report.has(tree.coefficients().query("term == 'x'")[INTERVAL])
    assert report.has(tree.global_coefficients()[INTERVAL])
    assert report.has(tree.variance_components()[["variance"]])


def test_the_checks_report_their_tables(orders, tmp_path):
    tree = fs.firm_tree("fraud ~ .", orders[:30_000])
    validation, drift = fs.validate(tree, orders[30_000:]), tree.drift(orders.query("orders > 2"))
    report = Report(validation, tmp_path)
    assert report.has(validation.measures[INTERVAL])
    assert report.has(validation.leaves[["expected", "observed", "lower", "upper"]])
    report = Report(drift, tmp_path)
    assert says(report.finding, [drift.psi])
    assert report.has(drift.leaves[["expected", "observed", "psi"]])


def test_an_audit_reports_its_segments(orders, tmp_path):
    audit = fs.audit("fraud ~ sex + orders", orders.assign(score=0.013), predicted="score")
    report = Report(audit, tmp_path)
    assert len(audit.segments()) > 1
    assert report.has(audit.segments()[["n", "observed", "expected", "lower", "upper"]])


def test_breaks_report_their_segments(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"week": np.arange(200), "y": rng.normal(size=200)})
    data.loc[120:, "y"] += 2
    found = fs.find_breaks("y ~ 1", data, along="week")
    report = Report(found, tmp_path)
    assert report.has(found.breaks[["after", "lower", "upper"]])
    assert report.has(found.coefficients()[INTERVAL])


def test_the_searches_report_their_tables(tmp_path):
    search = fs.forward_search("pres ~ bp", read("forbes"))
    report = Report(search, tmp_path)
    assert report.has(search.summary()[["estimate"]])
    fan = fs.fan_search("time ~ C(poison) + treat", read("poison"))
    assert Report(fan, tmp_path).has(fan.summary().select_dtypes(float).iloc[:, :2])


SEARCHES = {
    "selection": lambda: fs.selection_search("stack_loss ~ .", read("stackloss")),
    "added variable": lambda: fs.added_variable_search("stack_loss ~ .", read("stackloss")),
    "multivariate fan": lambda: fs.multivariate_fan_search("~ price + citations", read("journals")),
    "grouped": lambda: fs.forward_search(
        "log_subs ~ log_citeprice", read("journals"), by="society"
    ),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_the_other_searches_report_their_summaries(name, tmp_path):
    search = SEARCHES[name]()
    table = search.groups() if name == "grouped" else search.summary()
    assert Report(search, tmp_path).has(table.select_dtypes("number").iloc[:, :2])


def test_a_diagnosis_reports_its_findings_and_the_corrected_model(tmp_path):
    found = fs.diagnose("wage ~ education + experience | gender + union", read("cps1985"))
    report = Report(found, tmp_path)
    assert report.has(found.corrected[["estimate", "std_error", "lower", "upper"]])
    assert [h for h in report.headings if h.startswith("Finding")] == [
        f"Finding {at}: {finding.kind}" for at, finding in enumerate(found.findings, 1)
    ]


def test_the_report_of_a_check_counts_its_own_rows(tmp_path):
    wages = read("cps1985")
    tree = fs.firm_tree("wage ~ education + occupation", wages[:400])
    for check in (
        fs.validate(tree, wages[400:].assign(wage=lambda t: t.wage + 0.001)),
        tree.drift(wages[400:]),
    ):
        check.report(tmp_path / "report.html")
        assert "Used 134 of 134 rows." in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("options", [{}, {"treatment": "union"}, {"binned": True}])
def test_a_report_draws_the_process_of_the_test_that_was_made_or_none(tmp_path, options):
    tree = fs.model_tree("log(wage) ~ union | education", read("cps1985"), **options)
    tree.report(tmp_path / "report.html")
    drawn = re.findall(r"\(all\): statistic [\d.]+", (tmp_path / "report.html").read_text("utf-8"))
    assert drawn or options
    assert all(says(text, [tree.node(1).tests["education"].statistic]) for text in drawn)
