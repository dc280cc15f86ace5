"""Group each predictor's categories in a node, and give the grouping its conservative p-value."""

import math

from fissure.distributions.tails import log_chi2_tail
from fissure.firm.calibration import tail_deviance
from fissure.firm.merging import merge_phase, merge_small, sum_groups
from fissure.firm.multipliers import log_allowance, log_multiplier
from fissure.firm.resplitting import resplit
from fissure.firm.statistics import overall_test
from fissure.firm.workspace import FLOATING, FREE, MONOTONIC, Rules, Work
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

# The columns of a predictor's results. One that is not active has no groups.
N_CATEGORIES, N_GROUPS, STATISTIC, DF, DF_WITHIN = range(5)
LOG_P_RAW, LOG_P_BONFERRONI, LOG_P_MULTIPLE, LOG_P, LOG_P_SAFE = range(5, 10)
N_RESULTS = 10


@kernel
def analyse(
    tables: Floats,
    shapes: Floats,
    starts: Ints,
    ordered: Bools,
    rules: Rules,
    scores: Floats | None,
    work: Work,
    groups: Ints,
    results: Floats,
) -> None:
    """Fill in `groups` and `results` for some nodes and predictors.

    Args:
        tables: (nodes, categories, width). Predictor j has the categories from `starts[j]` up to
            `starts[j + 1]`, of which the first is for missing values.
        shapes: The response's distribution in each node, for `tail_deviance`.
        starts: See `tables`.
        ordered: Whether each predictor's categories have an order.
        rules: The options. If the groups are preset, `groups` holds their ids on entry.
        scores: Those of an ordinal response.
        work: Scratch.
        groups: (nodes, categories). Gets each category's group id, or -1 if it is absent.
        results: (nodes, predictors, `N_RESULTS`).
    """
    for node in range(tables.shape[0]):
        for predictor in range(ordered.size):
            start, stop = starts[predictor], starts[predictor + 1]
            n_categories, size = 0, 0.0
            for category in range(start, stop):
                if tables[node, category, 0] > 0:
                    for column in range(tables.shape[2]):
                        work.cells[n_categories, column] = tables[node, category, column]
                    work.group[n_categories] = (
                        groups[node, category] if rules.preset else n_categories
                    )
                    size += tables[node, category, 0]
                    n_categories += 1
            result = results[node, predictor]
            for column in range(N_RESULTS):
                result[column] = 0.0
            result[N_CATEGORIES] = n_categories
            if n_categories < 2 or (rules.means and size <= n_categories):
                continue
            rule = FREE
            if ordered[predictor]:
                rule = FLOATING if tables[node, start, 0] > 0 else MONOTONIC
            if not rules.preset:
                _search(work, n_categories, rule, rules, scores)
            _evaluate(work, n_categories, rule, shapes[node], rules, scores, result)
            present = 0
            for category in range(start, stop):
                groups[node, category] = -1
                if tables[node, category, 0] > 0:
                    groups[node, category] = work.group[present]
                    present += 1


@inner_kernel
def _search(work: Work, n_categories: int, rule: int, rules: Rules, scores: Floats | None) -> None:
    """Merge and resplit until nothing changes, or a grouping comes round again."""
    fewest = 2 if rules.exhaustive else rules.min_groups
    for phase in range(work.history.size):
        merge_phase(work, n_categories, rule, rules.log_alpha_merge, fewest, rules, scores)
        code, is_new = 0, phase + 1 < work.history.size
        for category in range(n_categories):
            code = (code * 1_000_003 + work.group[category]) % 8_796_093_022_151
        work.history[phase] = code
        for earlier in range(phase):
            is_new &= work.history[earlier] != code
        if not (rules.resplit and is_new and resplit(work, n_categories, rule, rules, scores)):
            break
    if rules.max_groups < n_categories and not rules.exhaustive:
        merge_phase(work, n_categories, rule, -math.inf, rules.max_groups, rules, scores)
    if rules.min_child_size > 0:
        merge_small(work, n_categories, rule, rules, scores)


@inner_kernel
def _evaluate(
    work: Work,
    c: int,
    rule: int,
    shape: Floats,
    rules: Rules,
    scores: Floats | None,
    result: Floats,
) -> None:
    """Test the grouping of c categories into k groups."""
    k = sum_groups(work, c)
    result[N_GROUPS] = k
    if k == 1:
        return
    statistic, df, df_within, raw = overall_test(work.sums, c, k, rules, scores)
    table = work.sums if rules.grouped else work.cells
    _, df_ungrouped, _, multiple = overall_test(table, c, c, rules, scores)
    log_ways = log_multiplier(c, k, rule, rules.exhaustive, work.values)
    log_p = safe = _conservative(raw, log_ways, multiple, rules)
    result[STATISTIC], result[DF], result[DF_WITHIN] = statistic, df, df_within
    result[LOG_P_RAW], result[LOG_P_BONFERRONI] = raw, min(raw + log_ways, 0.0)
    result[LOG_P_MULTIPLE], result[LOG_P] = multiple, log_p
    if log_p < rules.calibrate_below:
        deviance = tail_deviance(work.sums, c, shape, rules, scores)
        raw = log_chi2_tail(deviance, df)
        if not rules.grouped:
            deviance = tail_deviance(table, c, shape, rules, scores)
        safe = _conservative(raw, log_ways, log_chi2_tail(deviance, df_ungrouped), rules)
        safe = max(log_p, safe)
        safe += log_allowance(safe, c, rule, df >= k)
    result[LOG_P_SAFE] = safe


@inner_kernel
def _conservative(raw: float, log_ways: float, multiple: float, rules: Rules) -> float:
    if not rules.bonferroni:
        return multiple if rules.multiple_comparison else raw
    return min(raw + log_ways, multiple if rules.multiple_comparison else 0.0)
