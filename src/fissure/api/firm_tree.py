"""FIRM trees: find the segments that differ in outcome."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from fissure.api.tree import Tree
from fissure.data import reading
from fissure.data.table import as_frame
from fissure.data.types import Types
from fissure.errors import OptionError
from fissure.firm.options import RULE_SETS, FirmOptions
from fissure.firm.request import (
    STREAMED_BYTES,
    Request,
    grow_distributed,
    grow_streamed,
    grow_tree,
)
from fissure.firm.workspace import log_level
from fissure.runtime.options import check_choice, check_number, resolve_options
from fissure.runtime.threads import thread_count
from fissure.tree.pruning import prune_nodes
from fissure.tree.records import Node


def firm_tree(
    formula: str,
    data: Any,
    *,
    rules: str = "calibrated",
    types: Types | None = None,
    weights: str | None = None,
    stream: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    **options: Any,
) -> FirmTree:
    """Group each predictor's categories, split on the most significant predictor, and repeat.

    A response with classes gets chi-squared tests (CATFIRM), and a numeric one t and F tests
    (CONFIRM). Unless it is declared numeric, a response with two values has classes.

    Args:
        formula: "response ~ predictors", where `.` stands for all the other columns.
        data: A table, a Dask DataFrame, or the path of a file or folder.
        rules: "calibrated"; "firm" for Hawkins's manual as printed; or "chaid" or
            "exhaustive_chaid" for the settings of SPSS.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies: a row counts as that many cases.
        stream: Whether to read a path in batches, with memory that does not depend on its rows.
            By default, files above 32 MB are. The tree is the same, but holds no training rows.
        read_options: For a path, the options of `fissure.read`, such as {"delimiter": ";"}.
        seed: Decides the permutations that settle a doubtful split.
        n_threads: By default, every core. The tree does not depend on it.
        **options: Those of `FirmOptions`. Each overrides the rule set.
    """
    resolved = resolve_options(FirmOptions, RULE_SETS, rules, options)
    check_number("seed", seed, whole=True)
    check_choice("stream", stream, (None, True, False))
    if weights is not None and not isinstance(weights, str):
        raise OptionError("weights must name a column. Add the values to the table first.")
    request = Request(
        formula=formula,
        rules=rules,
        options=resolved,
        types=types,
        weights=weights,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    if isinstance(data, str | os.PathLike):
        if stream or (stream is None and reading.stored_bytes(data) > STREAMED_BYTES):
            record = grow_streamed(request, data, read_options or {})
            return FirmTree(record, None, _regrower(request))
        data = reading.read(data, n_threads=n_threads, **(read_options or {}))
    elif stream or read_options:
        raise OptionError("stream and read_options apply only when the data are a file's path.")
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return FirmTree(grow_distributed(request, data), None, _regrower(request))
    return _grown(request, data)


class FirmTree(Tree):
    """A tree of segments, each with its mean or class shares. `firm_tree` returns one."""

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

        def is_weak(node: Node) -> bool:
            assert node.split is not None
            return not node.split.forced and node.split.log_p_adjusted >= log_level(alpha)

        nodes = prune_nodes(self.nodes, is_weak, keep_hidden=keep_hidden)
        regrow = self._regrow and partial(_regrown_and_pruned, self._regrow, alpha, keep_hidden)
        return FirmTree(replace(self.record, nodes=nodes), self._training, regrow)


def _grown(request: Request, data: Any) -> FirmTree:
    return FirmTree(*grow_tree(request, as_frame(data)), _regrower(request))


def _regrower(request: Request) -> Callable[[pd.DataFrame], FirmTree]:
    return partial(_grown, replace(request, is_strict=False))


def _regrown_and_pruned(
    regrow: Callable[[pd.DataFrame], Any], alpha: float, keep_hidden: bool, data: pd.DataFrame
) -> FirmTree:
    return regrow(data).prune(alpha, keep_hidden=keep_hidden)
