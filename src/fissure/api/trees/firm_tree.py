"""FIRM trees: find the segments that differ in outcome."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fissure.api.inputs import Input
from fissure.api.trees.tree import Tree
from fissure.assess.growers import TreeCall
from fissure.data.table import as_frame
from fissure.data.types import Label, Types
from fissure.errors import OptionError
from fissure.firm.grouping.workspace import log_level
from fissure.firm.options import RULE_SETS, FirmOptions
from fissure.firm.plan import Request
from fissure.firm.request import STREAMED_BYTES, tree_job
from fissure.runtime.options import (
    check_choice,
    check_column_names,
    check_number,
    fields_among,
    listed_options,
    resolve_options,
)
from fissure.runtime.threads import thread_count
from fissure.tree.pruning import prune_nodes
from fissure.tree.records import FirmNode, FirmRecord, Training
from fissure.views.formats import plain

if TYPE_CHECKING:
    from fissure.firm.trace import MergeTrace


@listed_options()
def firm_tree(
    formula: str,
    data: Any,
    *,
    rules: str = "calibrated",
    types: Types | None = None,
    weights: str | None = None,
    weight_type: Literal["frequency", "sampling"] | None = None,
    cluster: str | None = None,
    target: Label | None = None,
    honest: bool = False,
    stream: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    alpha_merge: float | None = None,
    alpha_split: float | None = None,
    resplit: bool | None = None,
    alpha_resplit: float | None = None,
    multiple_comparison: Literal["original", "grouped"] | None = None,
    adjust: Literal["min", "bonferroni", "multiple_comparison", "none"] | None = None,
    adjust_for_predictors: bool | None = None,
    alpha_by_share: bool | None = None,
    calibrate: bool | None = None,
    std_errors: Literal["sandwich", "model"] | None = None,
    n_bins: int | None = None,
    refine: bool | None = None,
    min_node_size: float | None = None,
    min_node_share: float | None = None,
    min_child_size: float | None = None,
    min_child_share: float | None = None,
    min_node_ss: float | None = None,
    min_effect: float | None = None,
    max_leaves: int | None = None,
    max_depth: int | None = None,
    max_nodes_analyzed: int | None = None,
    max_children: int | None = None,
    unseen: Literal["stop", "largest", "error"] | None = None,
    pair_variance: Literal["node", "pair"] | None = None,
    statistic: Literal["pearson", "likelihood_ratio"] | None = None,
    search: Literal["stepwise", "exhaustive"] | None = None,
    ordinal_test: bool | None = None,
    scores: Sequence[float] | None = None,
    costs: Mapping[Any, Mapping[Any, float]] | None = None,
    priors: Mapping[Any, float] | None = None,
    smoothing: float | None = None,
    monotone: Mapping[str, str] | None = None,
    all_missing: Literal["keep", "drop"] | None = None,
    force: Mapping[int, Any] | None = None,
) -> FirmTree:
    """Group each predictor's categories, split on the most significant predictor, and repeat.

    A response with classes gets chi-squared tests (CATFIRM), and a numeric one t and F tests
    (CONFIRM). Unless it is declared numeric, a response with two values has classes.

    `FirmOptions` describes the options from `alpha_merge` on. Each one that is given overrides the
    rule set.

    Args:
        formula: "response ~ predictors", where `.` stands for all the other columns.
        data: A table, a Dask DataFrame, or the path of a file or folder.
        rules: "calibrated"; "firm" for Hawkins's manual as printed; or "chaid" or
            "exhaustive_chaid" for the settings of SPSS.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies, or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights; the
            other rule sets read frequencies.
        cluster: A column that labels groups of dependent rows. Tests and intervals allow for them.
        target: The class that text, plots, exports and `monotone` count. By default, the one that
            plainly means yes, or else the rarest.
        honest: Choose the splits on a random half of the cases and estimate on the other half, so
            that the leaves' intervals hold after the search. The rows must fit in memory.
        stream: Whether to read a path in batches, with memory that does not depend on its rows.
            By default, files above 32 MB are. The tree is the same, but holds no training rows.
        read_options: For a path, the options of `fissure.read`, such as {"delimiter": ";"}.
        seed: Decides the permutations that test a borderline split, and the honest halves.
        n_threads: By default, every core. The tree does not depend on it.
    """
    resolved = resolve_options(FirmOptions, RULE_SETS, rules, fields_among(FirmOptions, locals()))
    check_number("seed", seed, whole=True)
    check_choice("weight_type", weight_type, (None, "frequency", "sampling"))
    check_column_names(weights=weights, cluster=cluster)
    request = Request(
        formula=formula,
        rules=rules,
        options=resolved,
        types=types,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        target=target,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    call, rows = TreeCall(request, honest=honest), Input(data, stream, read_options, n_threads)
    if honest and rows.must_be_in_parts:
        raise OptionError("honest=True needs the rows in memory. Read them into a table first.")
    if not honest and rows.is_in_parts(STREAMED_BYTES):
        record, training = rows.run(partial(tree_job, request)), None
    else:
        record, training = call.grow(rows.frame())
    tree = FirmTree(record, training, replace(call, request=request.for_resamples(record)))
    return tree if target is None else tree.with_target(target)


class FirmTree(Tree):
    """A tree of segments, each with its mean or class shares. `firm_tree` returns one."""

    record: FirmRecord

    def prune(self, alpha: float = 0.05, *, keep_hidden: bool = True) -> FirmTree:
        """Return the tree without the splits whose adjusted p-value is `alpha` or more.

        Node ids stay as they are, and so do forced splits.

        Args:
            alpha: The level.
            keep_hidden: Keep a weak split if a strong one survives below it. To find those, grow
                with a lax `alpha_split` and `alpha_merge`.
        """
        check_number("alpha", alpha, 0, 1)
        check_choice("keep_hidden", keep_hidden, (True, False))
        return self._pruned(partial(_pruned, alpha=alpha, keep_hidden=keep_hidden))

    def trace(self, node_id: int = 1, variable: str | None = None, data: Any = None) -> Trace:
        """Return how a predictor's categories were merged in a node, step by step.

        Args:
            node_id: A node that was analysed.
            variable: By default, the one that it splits on, or else its most significant.
            data: The rows that the tree was grown on. Only a loaded tree needs them.
        """
        from fissure.firm.trace import merge_trace

        training = self._training
        if data is not None:
            frame = as_frame(data)
            training = Training(frame, np.ones(len(frame), dtype=bool))
        return Trace(self.record, merge_trace(self.record, training, node_id, variable))

    def missingness(self, nodes: Iterable[int] | None = (1,), data: Any = None) -> pd.DataFrame:
        """Return where each ordered predictor's missing values came to rest, and what to fill in.

        The `position` "middle" is consistent with values missing at random. "low", "high" and
        "alone" suggest that a missing value is `informative`, if `p` is small. With "no_effect",
        the predictor has one group.

        Args:
            nodes: By default, the root. None means every node.
            data: Rows for the `fill` of numeric predictors, if the tree does not hold its own.
        """
        from fissure.views.tables.firm import missingness_table

        frame = None if data is None and self._training is None else self._table(data)
        return missingness_table(self.record, self._select(nodes, self.record.nodes), frame)

    def fill_missing(self, data: Any) -> pd.DataFrame:
        """Return a copy of `data` with missing values replaced by the root's `missingness().fill`.

        Values stay missing in nominal predictors, and where they form a group of their own. If
        the tree does not hold its training rows, the medians come from `data`. The filling has
        seen the response, so later analyses of the same rows overstate their evidence.
        """
        from fissure.firm.missingness import fill_values, filled

        frame = as_frame(data)
        rows = frame if self._training is None else self._training.rows
        values = fill_values(self.record, self.record.nodes[0], rows)
        table = filled(self.record, frame, values)
        for name in values.keys() & set(frame.columns):
            if self.record.variable(name).is_duration:  # they were filled in as days
                table[name] = pd.to_timedelta(table[name], unit="D").dt.round("us")
        return table

    def isolated_cases(self, data: Any = None, *, max_size: float = 2) -> pd.DataFrame:
        """Return the cases that the tree isolates, by row label, with the rule that does it.

        They are the cases in leaves of at most `max_size`. `rules="firm"` makes such leaves; the
        default rules seldom do, as one case is no evidence of a segment.
        """
        from fissure.views.tables.firm import isolated_table

        check_number("max_size", max_size)
        return isolated_table(self.record, self._table(data), max_size)


class Trace:
    """The merging of one predictor's categories in one node. `FirmTree.trace` returns one.

    Attributes:
        record: The frozen record, with the categories and the final test.
        steps: Each has an `action`, the `groups` before it, the `pair` acted on, and the `tests`
            of every legal pair.
    """

    def __init__(self, tree: FirmRecord, record: MergeTrace) -> None:
        self._tree, self.record, self.steps = tree, record, record.steps

    def table(self) -> pd.DataFrame:
        """Return a row for each test at each step."""
        from fissure.views.text.firm_trace import trace_table

        return trace_table(self._tree, self.record)

    def to_dict(self) -> dict[str, Any]:
        """Return the trace as strict JSON values."""
        return plain(self.record)

    def __repr__(self) -> str:
        from fissure.views.text.firm_trace import trace_text

        return trace_text(self._tree, self.record)


def _pruned(tree: FirmRecord, alpha: float, keep_hidden: bool) -> FirmRecord:
    def is_weak(node: FirmNode) -> bool:
        assert node.split is not None
        return not node.split.forced and node.split.log_p_adjusted >= log_level(alpha)

    return replace(tree, nodes=prune_nodes(tree.nodes, is_weak, keep_hidden=keep_hidden))
