"""Group each predictor's categories in a node, and give the grouping its conservative p-value."""

import math

from fissure.distributions.tails import log_chi2_tail
from fissure.firm.grouping.calibration import tail_deviance, unequal_spread_statistic
from fissure.firm.grouping.merging import merge_phase, merge_small, sum_groups
from fissure.firm.grouping.multipliers import log_group_count_factor, log_multiplier
from fissure.firm.grouping.resplitting import resplit
from fissure.firm.grouping.statistics import overall_test
from fissure.firm.grouping.workspace import FLOATING, FREE, MONOTONIC, Settings, Workspace
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

# The columns of a predictor's results. One that is not active has no groups.
N_CATEGORIES, N_GROUPS, STATISTIC, DF, DF_WITHIN = range(5)
LOG_P_RAW, LOG_P_BONFERRONI, LOG_P_MULTIPLE, LOG_P, LOG_P_SAFE = range(5, 10)
LOG_P_NORMAL = 10  # the larger of `LOG_P` and that with each group's own variance
N_RESULTS = 11


@kernel
def analyse(
    tables: Floats,
    shapes: Floats,
    starts: Ints,
    ordered: Bools,
    settings: Settings,
    scores: Floats | None,
    work: Workspace,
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
        settings: The options. If the groups are preset, `groups` holds their ids on entry.
        scores: Those of an ordinal response.
        work: Scratch.
        groups: (nodes, categories). Gets each category's group id, or -1 if it is absent.
        results: (nodes, predictors, `N_RESULTS`), zero on entry.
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
                        groups[node, category] if settings.preset else n_categories
                    )
                    size += tables[node, category, 0]
                    n_categories += 1
            result = results[node, predictor]
            result[N_CATEGORIES] = n_categories
            if n_categories < 2 or (settings.means and size <= n_categories):
                continue
            rule = FREE
            if ordered[predictor]:
                rule = FLOATING if tables[node, start, 0] > 0 else MONOTONIC
            if not settings.preset:
                _search(work, n_categories, rule, settings, scores)
            _evaluate(work, n_categories, rule, shapes[node], settings, scores, result)
            present = 0
            for category in range(start, stop):
                groups[node, category] = -1
                if tables[node, category, 0] > 0:
                    groups[node, category] = work.group[present]
                    present += 1


@inner_kernel
def _search(
    work: Workspace, n_categories: int, rule: int, settings: Settings, scores: Floats | None
) -> None:
    """Merge and resplit until nothing changes, or a grouping comes round again."""
    fewest = 2 if settings.exhaustive else settings.min_groups
    for phase in range(work.history.size):
        merge_phase(work, n_categories, rule, settings.log_alpha_merge, fewest, settings, scores)
        # A polynomial hash, modulo a number near 2^43 so that the product fits in 63 bits.
        code, is_new = 0, phase + 1 < work.history.size
        for category in range(n_categories):
            code = (code * 1_000_003 + work.group[category]) % 8_796_093_022_151
        work.history[phase] = code
        for earlier in range(phase):
            is_new &= work.history[earlier] != code
        if not (
            settings.resplit and is_new and resplit(work, n_categories, rule, settings, scores)
        ):
            break
    if settings.max_groups < n_categories and not settings.exhaustive:
        merge_phase(work, n_categories, rule, -math.inf, settings.max_groups, settings, scores)
    if settings.min_child_size > 0:
        merge_small(work, n_categories, rule, settings, scores)


@inner_kernel
def _evaluate(
    work: Workspace,
    c: int,
    rule: int,
    shape: Floats,
    settings: Settings,
    scores: Floats | None,
    result: Floats,
) -> None:
    """Test the grouping of c categories into k groups."""
    k = sum_groups(work, c)
    result[N_GROUPS] = k
    if k == 1:
        return
    statistic, df, df_within, raw = overall_test(work.sums, c, k, settings, scores)
    table = work.sums if settings.grouped else work.cells
    _, df_ungrouped, _, multiple = overall_test(table, c, c, settings, scores)
    log_ways = log_multiplier(c, k, rule, settings.exhaustive, work.values)
    log_p = safe = _conservative(raw, log_ways, multiple, settings)
    result[STATISTIC], result[DF], result[DF_WITHIN] = statistic, df, df_within
    result[LOG_P_RAW], result[LOG_P_BONFERRONI] = raw, min(raw + log_ways, 0.0)
    result[LOG_P_MULTIPLE], result[LOG_P], result[LOG_P_NORMAL] = multiple, log_p, log_p
    if log_p < settings.calibrate_below:
        deviance = tail_deviance(work.sums, c, shape, settings, scores)
        most = math.inf
        if settings.means and settings.design_effect == 1:  # any other has the spreads in it
            most = unequal_spread_statistic(work.sums, c, shape)
        if most < math.inf:
            tails = log_chi2_tail(most, df), log_chi2_tail(most, df_ungrouped)
            result[LOG_P_NORMAL] = max(log_p, _conservative(tails[0], log_ways, tails[1], settings))
        shrink = most / deviance if most < deviance else 1.0
        raw = log_chi2_tail(deviance * shrink, df)
        if not settings.grouped:
            deviance = tail_deviance(table, c, shape, settings, scores)
        deviance *= shrink
        safe = _conservative(raw, log_ways, log_chi2_tail(deviance, df_ungrouped), settings)
        safe = max(log_p, safe)
        safe += log_group_count_factor(safe, c, rule, df >= k)
    result[LOG_P_SAFE] = safe


@inner_kernel
def _conservative(raw: float, log_ways: float, multiple: float, settings: Settings) -> float:
    if not settings.bonferroni:
        return multiple if settings.multiple_comparison else raw
    return min(raw + log_ways, multiple if settings.multiple_comparison else 0.0)
