"""The variables that may define an audit's segments, as FIRM's codes of one or two bytes.

They are encoded once, from the parts of a table, and every tree of the audit grows on them.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.expression import quote
from fissure.data.sources import Memory, Source
from fissure.data.types import Numeric
from fissure.firm.coding import Coding, encode_part, learn_coding, moments_of
from fissure.firm.packing import Part, pack_part
from fissure.firm.plan import Plan, Request, plan_of
from fissure.firm.request import grow_encoded
from fissure.firm.tables import Block
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import FirmRecord
from fissure.tree.routing import apply_encoded, split_variables


@dataclass(frozen=True, eq=False)
class Variables:
    """The codes of all the rows that an audit uses."""

    request: Request
    plan: Plan
    coding: Coding
    blocks: Sequence[Block]

    def grow(self, values: Floats, **options: Any) -> FirmRecord:
        """Grow the tree of a number that each row has, with some options changed."""
        request = replace(self.request, options=replace(self.request.options, **options))
        ends = np.cumsum([block.codes.shape[1] for block in self.blocks])
        parts = zip(self.blocks, np.split(values, ends[:-1]), strict=True)
        blocks = [block._replace(y=own) for block, own in parts]
        weights = [block.weights for block in blocks if block.weights is not None]
        moments = moments_of(values, np.concatenate(weights) if weights else None)
        coding = replace(self.coding, moments=moments._replace(size=self.coding.moments.size))
        return grow_encoded(request, self.plan, coding, Memory(*blocks))

    def stops(self, tree: FirmRecord) -> Ints:
        """Return each row's leaf. A bin's upper end goes wherever the values in it go."""

        def of_block(block: Block) -> Ints:
            values = {}
            for variable in split_variables(tree):
                codes = block.codes[tree.variables.index(variable)]
                if variable.kind == "numeric":
                    values[variable.name] = np.r_[np.nan, variable.cutpoints or (), np.inf][codes]
                else:
                    values[variable.name] = codes.astype(np.int32) - 1
            return apply_encoded(tree, values, block.codes.shape[1])

        return np.concatenate([of_block(block) for block in self.blocks])


class Encoder:
    """Plans, from a table's first rows, the trees of a number that is not known yet."""

    def __init__(
        self, request: Request, names: list[str], head: pd.DataFrame, n_threads: int, is_whole: bool
    ) -> None:
        name = "residual" + "_" * max(map(len, head.columns))
        self._placeholder = {name: 0.0}
        self._columns = list(
            dict.fromkeys(filter(None, [*names, request.weights, request.cluster]))
        )
        self._request = replace(
            request,
            formula=f"{name} ~ {' + '.join(map(quote, names))}",
            types={**(request.types or {}), name: Numeric()},
            target=None,
            is_strict=False,
            may_clip=False,
        )
        head = head.assign(**self._placeholder)
        self.plan = plan_of(replace(self._request, n_threads=n_threads), head, is_whole=is_whole)

    def pack(self, frame: pd.DataFrame, keep: Bools) -> Part:
        """Pack the variables of a part's usable rows."""
        rows = frame[self._columns].assign(**self._placeholder)
        return pack_part(self.plan, rows if keep.all() else rows[keep])

    def encode(self, pairs: Source) -> tuple[Variables, Sequence[Any]]:
        """Encode parts that each pair a `pack` with something else, and return those too.

        One pass fetches both, since Dask may order a partition's rows differently in the next.
        """
        plan = self.plan
        coding = learn_coding(plan, pairs, operator.itemgetter(0))
        found = pairs.reduce(
            lambda pair: [(encode_part(plan, coding, pair[0])._replace(y=np.empty(0)), pair[1])],
            operator.add,
        )
        blocks, others = zip(*found, strict=True)
        return Variables(self._request, plan, coding, blocks), others
