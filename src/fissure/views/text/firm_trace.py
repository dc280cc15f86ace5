"""A merge trace as text, as a table and as plain values."""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from fissure.firm.trace import MergeTrace, PairTest, Step
from fissure.tree.records import FirmRecord, Group
from fissure.views.formats import count, number, p_value, paragraph, text_table
from fissure.views.text.conditions import Wording

_FORMS = {
    "clipped": "with the response's long tails clipped",
    "classes": "with the response as classes",
    "tails": "in its tails",
    "pooled": "with its rare levels pooled",
}
_VERBS = {
    "merge": "merge {} with {}",
    "stop": "stop: the most alike are {} and {}",
    "resplit": "divide a group into {} and {}",
    "merge_small": "merge {} with {}, as one is too small",
}


def trace_text(tree: FirmRecord, trace: MergeTrace) -> str:
    """Return the categories, every step with its tests, and the p-values of the result."""
    wording, test = Wording(tree), trace.test

    def braced(*groups: Group) -> str:
        return " ".join(f"{{{wording.group(trace.variable, group)}}}" for group in groups)

    forms = [_FORMS[form] for form in (test.response_form, test.predictor_form) if form in _FORMS]
    title = f"Node {trace.node}: {trace.variable.name} ({trace.rule})"
    lines = [f"{title}, {' and '.join(forms)}" if forms else title, ""]
    lines += [_category_table(tree, trace), ""]
    for position, step in enumerate(trace.steps, 1):
        lines.append(paragraph(f"{position}. {braced(*step.groups)}", "   "))
        pair = step.pair
        evidence = f"{trace.statistic_name} = {_statistic(pair)} on {number(pair.df)} df"
        details = [] if step.action == "resplit" else _test_lines(trace, step, braced)
        details.append(
            f"{action_text(trace, step, wording)} ({evidence}, p = {p_value(pair.log_p)})"
        )
        lines += [paragraph(f"   {line}", "     ") for line in details]
    lines += [""] * bool(trace.steps)
    lines.append(paragraph(f"Groups: {braced(*test.groups)}", "   "))
    if len(test.groups) == 1:
        return "\n".join([*lines, "With one group, the predictor says nothing in this node."])
    overall = "F" if trace.statistic_name == "t" else trace.statistic_name
    result = (
        f"{overall} = {number(test.statistic)} on {' and '.join(map(number, test.df))} df. "
        f"p-values: raw {p_value(test.log_p_raw)}, Bonferroni {p_value(test.log_p_bonferroni)}, "
        f"multiple comparison {p_value(test.log_p_multiple_comparison)}, "
        f"conservative {p_value(test.log_p)}, adjusted {p_value(test.log_p_adjusted)}."
    )
    if test.design_effect != 1:
        result += f" Statistics are divided by a design effect of {number(test.design_effect, 3)}."
    lines.append(paragraph(result))
    split = tree.node(trace.node).split
    if split and split.groups and split.variable == trace.variable.name:
        final = f"With its cuts placed and weak groups joined: {braced(*split.groups)}"
        lines += [paragraph(final, "   ")] * (braced(*split.groups) != braced(*test.groups))
    return "\n".join(lines)


def action_text(trace: MergeTrace, step: Step, wording: Wording) -> str:
    """Say what a step did."""
    groups = (wording.group(trace.variable, group) for group in (step.pair.first, step.pair.second))
    return _VERBS[step.action].format(*(f"{{{words}}}" for words in groups))


def trace_table(tree: FirmRecord, trace: MergeTrace) -> pd.DataFrame:
    """Return a row for each test at each step. The pair acted on has the step's action."""
    name = partial(Wording(tree).group, trace.variable)
    rows = []
    for position, step in enumerate(trace.steps, 1):
        for test in (step.pair,) if step.action == "resplit" else step.tests:
            figures = (test.statistic, test.df, math.exp(test.log_p), test.log_p)
            action = step.action if test == step.pair else None
            rows.append((position, name(test.first), name(test.second), *figures, action))
    columns = ["step", "first", "second", "statistic", "df", "p", "log_p", "action"]
    return pd.DataFrame(rows, columns=columns)


def _statistic(test: PairTest) -> str:
    return f"{test.statistic:.1f}"


def _category_table(tree: FirmRecord, trace: MergeTrace) -> str:
    wording, rows = Wording(tree), []
    for category in trace.categories:
        outcome = category.outcome
        values = list(map(count, outcome.counts or ())) or [
            number(outcome.mean),
            number(outcome.sd),
        ]
        rows.append([wording.group(trace.variable, category.members), count(category.n), *values])
    return text_table([trace.variable.name, "n", *map(str, tree.classes or ("mean", "sd"))], rows)


def _test_lines(trace: MergeTrace, step: Step, name: Callable[[Group], str]) -> list[str]:
    """Lay the statistics out as FIRM does: neighbours, and a floating group against each."""
    symbol = trace.statistic_name

    def against_later(group: Group) -> str:
        statistics = " ".join(_statistic(test) for test in step.tests if test.first == group)
        return f"{symbol} of {name(group)} with each later group: {statistics}"

    if trace.rule == "free":
        return list(map(against_later, step.groups[:-1]))
    adjacent = set(zip(step.groups, step.groups[1:], strict=False))
    neighbours = [_statistic(test) for test in step.tests if (test.first, test.second) in adjacent]
    lines = [f"{symbol} between neighbours: {' '.join(neighbours)}"]
    return [*lines, against_later((None,))] if step.groups[0] == (None,) else lines
