"""Find the breaks in one table."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.breaks.monitoring import baseline_of
from fissure.breaks.records import Break, BreaksRecord, BreakTest
from fissure.errors import DataError
from fissure.inference.blocks import edges_of
from fissure.inference.dating import Series
from fissure.inference.dependence import FEWEST_TIMES, Dependence
from fissure.inference.sandwich import fit_variance
from fissure.inference.segmentation import cut_interval
from fissure.mob.request import EncodedCall, Request, encode_call
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.threads import thread_budget
from fissure.tree.records import ModelNode, ModelTreeRecord, Split, Training, whole_if_possible

_SPARE_CASES = 4  # in the shortest segment, beyond its coefficients


@one_blas_thread()
def breaks_in(
    request: Request,
    frame: pd.DataFrame,
    formula: str,
    tests: Sequence[str],
    max_breaks: int | None,
) -> tuple[BreaksRecord, Training]:
    """Search along the request's one variable. Its least child is the shortest segment."""
    call, options = encode_call(request, frame), request.options
    column = call.table.columns[0]
    order = np.argsort(column.values, kind="stable")
    times, data, model = column.values[order], call.data.take(order), call.specification.model
    with thread_budget(request.n_threads):
        fit, edges = model.fit(data), edges_of(times)
        k = int(np.count_nonzero(~np.isnan(fit.coefficients)))
        least = math.ceil(round((options.min_child_share or 0) * data.size, 6))
        series = Series(
            model=model,
            data=data,
            fit=fit,
            edges=edges,
            clusters=None if call.table.clusters is None else call.table.clusters[order],
            is_serial=len(edges) > max(FEWEST_TIMES, 3 * k),
            least=options.min_child_size or max(least, k + _SPARE_CASES),
            tests=tests,
            seed=(request.seed,),
        )
        test = series.test(0, len(data))
        if test is None and series.fitted(0, len(data))[1] is not None:
            raise DataError(
                f"No value of {column.variable.name!r} has {series.least:,} cases on each side, "
                "which a segment needs. Pass more rows or times, or a smaller min_segment_size."
            )
        most = len(edges) if max_breaks is None else max_breaks
        cuts = series.cuts(math.log(options.alpha), most)
        ends = [0, *cuts, len(data)]
        breaks = []
        for start, cut, stop in zip(ends, cuts, ends[2:], strict=False):
            bounds = cut_interval(
                model,
                data.take(slice(start, stop)),
                series.edges_in(start, stop),
                cut - start,
                0.95,
                is_serial=series.is_serial,
                clusters=series.clusters_in(start, stop),
            )
            after, lower, upper = times[np.array([cut - start, *bounds]) + start - 1].tolist()
            breaks.append(Break(after=after, lower=lower, upper=upper, log_p_adjusted=cuts[cut]))
        found = zip(test.names, test.statistics, test.log_p_values, strict=True) if test else ()
        record = BreaksRecord(
            formula=formula,
            tree=_tree(call, series, ends, breaks),
            breaks=tuple(breaks),
            spans=tuple(
                (times[a].item(), times[b - 1].item()) for a, b in itertools.pairwise(ends)
            ),
            tests=tuple(BreakTest(name=n, statistic=float(s), log_p=float(p)) for n, s, p in found),
            log_p=test.log_p if test else math.nan,
            inflation=test.inflation if test else 1.0,
            is_drift=bool(cuts) and series.drift_fits_better(list(cuts)),
            baseline=baseline_of(series, ends[-2]),
        )
    return record, Training(frame, call.table.used)


def _tree(
    call: EncodedCall, series: Series, ends: list[int], breaks: list[Break]
) -> ModelTreeRecord:
    def node(id: int, start: int, stop: int) -> ModelNode:
        fit, data = series.fitted(start, stop)[0], series.data.take(slice(start, stop))
        lengths, variance = np.diff(series.edges_in(start, stop)), None
        by_time = series.is_serial and len(lengths) > len(fit.names) + 1
        dependence = Dependence(
            frequencies=data.weights if data.weights_are_counts else None,
            clusters=series.clusters_in(start, stop),
            times=np.repeat(np.arange(len(lengths)), lengths) if by_time else None,
        )
        if len(lengths) < FEWEST_TIMES and dependence.clusters is None:
            dependence = replace(dependence, clusters=dependence.times, times=None)
        if fit.covariance is not None and not fit.separated:
            variance = fit_variance(series.model, data, fit, dependence)
        return ModelNode(
            id=id,
            parent=None if id == 1 else 1,
            depth=int(id > 1),
            n=whole_if_possible(data.size),
            stop_reason="not_significant",
            fit=fit,
            variance=variance,
        )

    variable = call.table.columns[0].variable
    nodes = [node(1, 0, ends[-1])]
    if breaks:
        nodes += [node(id, *span) for id, span in enumerate(itertools.pairwise(ends), 2)]
        log_p = max(each.log_p_adjusted for each in breaks)
        split = Split(
            variable=variable.name,
            log_p=log_p,
            log_p_adjusted=log_p,
            threshold=breaks[0].after,
            later_thresholds=tuple(each.after for each in breaks[1:]),
        )
        children = tuple(range(2, len(nodes) + 1))
        nodes[0] = replace(nodes[0], split=split, children=children, stop_reason=None)
    return call.record(nodes, rules="breaks", min_child_size=series.least)
