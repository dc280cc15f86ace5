"""Grow many FIRM trees from one table, which is parsed and encoded once."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.binning import bin_codes, exact_cutpoints
from fissure.data.encoding import Column, EncodedTable, encode
from fissure.data.sources import Memory
from fissure.errors import DataError, OptionError
from fissure.firm.coding import Moments, encode_part, learn_coding, moments_of
from fissure.firm.packing import pack_part, usable_part
from fissure.firm.plan import Request, plan_of
from fissure.firm.refit import reestimate
from fissure.firm.request import grow_encoded
from fissure.firm.tables import Block
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import FirmRecord, TreeRecord
from fissure.tree.routing import apply_encoded

_THREADED_CELLS = 50_000  # in a smaller table, handing work to threads costs more than it saves


class FirmGrower:
    """FIRM's `Grower`.

    Each tree learns its bins from its own rows, so that held-out rows have no say in it. Levels
    and classes keep the codes of the whole table.
    """

    runs_in_threads = True

    def __init__(self, request: Request, frame: pd.DataFrame) -> None:
        self._plan = plan = plan_of(request, frame, is_whole=True)
        is_small = len(frame) * len(plan.predictors) < _THREADED_CELLS
        self._request = replace(request, n_threads=1) if is_small else request
        part = pack_part(plan, frame)
        self._coding = coding = learn_coding(plan, Memory(part))
        self._block = encode_part(plan, coding, part)
        used = usable_part(plan, frame)[0]
        columns = tuple(
            Column(variable, encode(variable, frame[variable.name][used]))
            if variable.kind == "numeric"
            else Column(variable, codes.astype(np.int32) - 1)
            for variable, codes in zip(coding.variables, self._block.codes, strict=True)
        )
        clusters = self._block.clusters
        self.table = EncodedTable(
            used=used,
            columns=columns,
            weights=part.weights,
            weights_are_counts=not coding.design.is_sampling,
            clusters=None if clusters is None else clusters.astype(np.intp),
        )
        self._uncut = [
            at
            for at, spec in enumerate(plan.predictors)
            if spec.numeric and spec.numeric.cutpoints is None
        ]

    @one_blas_thread()
    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> FirmRecord:
        """See `Grower`. With an offset, the tree describes the response minus the offset."""
        coding, is_numeric = self._coding, self._coding.target.kind == "numeric"
        if offset is not None and not is_numeric:
            raise OptionError(
                f"The response {coding.target.name!r} has classes, so an offset cannot be "
                "subtracted from it. Use a model tree."
            )
        rows, weights = self._rows(weights)
        y = self._block.y[rows] if offset is None else self._block.y[rows] - offset[rows]
        if offset is not None and not np.isfinite(y).all():
            raise DataError("The offset is missing or infinite in some rows. Give each a number.")
        size = rows.size if weights is None or coding.design.is_sampling else float(weights.sum())
        limits.CASES.check(size, "The table")
        # A subsample can have more bins than the table, whose ties may have merged some.
        n_bins, variables = self._request.options.n_bins, list(coding.variables)
        codes = self._block.codes.take(rows, axis=1)
        codes = codes.astype(np.uint16, copy=False) if n_bins > 254 else codes
        for at in self._uncut:
            values = self.table.columns[at].values[rows]
            cutpoints = exact_cutpoints(values, weights, self._plan.rule(variables[at]))
            codes[at] = bin_codes(values, cutpoints)
            variables[at] = replace(variables[at], cutpoints=cutpoints)
        own_coding = replace(
            coding,
            sample=replace(coding.sample, n_used=rows.size),
            variables=tuple(variables),
            moments=moments_of(y, weights)._replace(size=size) if is_numeric else Moments(size),
        )
        request = self._request if seed is None else replace(self._request, seed=seed)
        clusters = None if self._block.clusters is None else self._block.clusters[rows]
        return grow_encoded(
            request, self._plan, own_coding, Memory(Block(codes, y, weights, clusters))
        )

    def refit(self, tree: TreeRecord, weights: Floats) -> FirmRecord:
        """See `Grower`."""
        assert isinstance(tree, FirmRecord)
        rows, y = self._rows(weights)[0], self._block.y
        stops = apply_encoded(tree, self.table.values(rows), rows.size)
        time = self._coding.design.time
        units = self._block.clusters if time is None else self._block.codes[time]
        y = y[rows] - 1 if tree.classes else y[rows]
        return reestimate(tree, y, weights[rows], stops, None if units is None else units[rows])

    def _rows(self, weights: Floats | None) -> tuple[Ints, Floats | None]:
        """Return the rows of positive weight, and their weights unless all are 1."""
        if weights is None:
            return np.arange(len(self.table)), self._block.weights
        rows = (weights > 0).nonzero()[0]
        if not rows.size:
            raise DataError("No row has a positive weight. Give some rows one.")
        kept = weights[rows].astype(np.float64, copy=False)
        if self._coding.design.is_sampling:
            return rows, kept / kept.mean()
        return rows, None if (kept == 1).all() else kept
