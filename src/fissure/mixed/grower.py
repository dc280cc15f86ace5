"""Grow model trees whose leaves share global terms or random effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.design import Design
from fissure.errors import DataError, FormulaError, OptionError, listing, suggestion
from fissure.inference.dependence import Dependence, first_times
from fissure.mixed.estimation import estimated_tree
from fissure.mixed.growth import FEWEST_CLUSTERS, LARGE_CLUSTER, Growth
from fissure.mixed.joint import SharedRows, n_unfitted
from fissure.mixed.refit import refit_jointly
from fissure.mixed.terms import AS_GIVEN, Grouping, global_design, groupings_of, shared_columns
from fissure.mixed.variables import Ranked
from fissure.mob.criteria import pruned
from fissure.mob.growth import smallest_child
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import EncodedCall, Request, encode_call
from fissure.mob.rows import NodeRows, root_rows
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, TreeRecord
from fissure.tree.routing import apply_encoded, rows_by_node

_FEW_CLUSTERS = (
    f"Where a node has fewer than {FEWEST_CLUSTERS} clusters, its tests trust the random effects "
    "to describe how they differ."
)


class MixedGrower:
    """The `Grower` of a request that has `global_terms` or `random_effects`."""

    def __init__(self, request: Request, frame: pd.DataFrame) -> None:
        _check_request(request)
        columns = shared_columns(request.global_terms, request.random_effects)
        self.call = call = encode_call(replace(request, shared_columns=columns), frame)
        self.runs_in_threads, spec = call.specification.model.runs_in_threads, call.specification
        for name in set(columns) & set(spec.response.columns):
            raise FormulaError(
                f"Column {name!r} is part of the response. Take it out of the terms."
            )
        used = pd.DataFrame({name: frame.get(AS_GIVEN + name, frame[name]) for name in columns})
        used = used[call.table.used] if columns else frame[call.table.used]
        groupings = groupings_of(request.random_effects, used, request.types, call.data.weights)
        design, X_global = None, np.empty((len(used), 0))
        if request.global_terms is not None:
            design, X_global = global_design(request.global_terms, used, request.types)
            if twice := [name for name in design.names[1:] if name in spec.design.names]:
                raise FormulaError(
                    f"Both the formula and global_terms hold {listing(twice)}. A coefficient is "
                    "either each leaf's own or shared, so keep it in one place."
                )
            X_global = X_global[:, int(spec.design.has_intercept) :]
        clusters, cluster = call.table.clusters, request.cluster
        self.table = call.table
        if groupings and clusters is None:
            clusters = groupings[-1].codes
            # Resampling keeps clusters whole, but a few large ones are better divided.
            most = len(used) / LARGE_CLUSTER
            whole = [g for g in groupings if g.n_clusters >= FEWEST_CLUSTERS or g.n_clusters > most]
            if whole:
                self.table = replace(call.table, clusters=whole[-1].codes)
                cluster = whole[-1].columns[0] if len(whole[-1].columns) == 1 else None
        elif groupings and clusters is not None and not groupings[-1].lies_within(clusters):
            raise DataError(
                f"The clusters in {cluster!r} cut across those of the random effects. Leave "
                "cluster out, or name a column whose groups hold whole clusters."
            )
        _check_groupings(groupings, call, design)
        self._shared = SharedRows(
            rows=root_rows(call.data, clusters),
            global_design=design,
            X_global=X_global,
            groupings=groupings,
            dependence=Dependence(
                clusters=clusters,
                times=first_times(call.table.columns) if clusters is None else None,
            ),
        )
        self._variables = [Ranked.of(column) for column in call.table.columns]
        self._options = {"cluster": cluster, "global_terms": request.global_terms}
        self._options["random_effects"] = request.random_effects

    @one_blas_thread()
    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> ModelTreeRecord:
        """Grow and prune a tree. `offset` is added to the call's own, and `seed` replaces it."""
        shared, request = self._subsample(weights, offset), self.call.request
        model = self.call.specification.model
        root = model.fit(shared.rows.data)
        _check_root(model, shared.rows, root, request.options)
        least = smallest_child(request.options, model.n_penalised(root), shared.rows.size, 1)
        options = replace(request.options, min_child_size=least)
        growth = Growth(
            model=model,
            shared=shared,
            variables=self._variables,
            options=options,
            seed=request.seed if seed is None else seed,
            n_threads=request.n_threads,
        )
        nodes, parameters = growth.run(root)
        record = self.call.record(nodes, **self._options, seed=growth.seed, min_child_size=least)
        notes = (*record.sample.notes, *[_FEW_CLUSTERS] * growth.trusted_the_model)
        record = replace(
            record, sample=replace(record.sample, n_used=len(shared.rows), notes=notes)
        )
        reaching = rows_by_node(record, self._leaves(record, shared))
        record = estimated_tree(record, shared, reaching, parameters)
        if options.prune is None:
            return record
        smaller = pruned(record, options)
        return smaller if len(smaller.nodes) == len(nodes) else self._refit(smaller, shared)

    @one_blas_thread()
    def refit(self, tree: TreeRecord, weights: Floats) -> ModelTreeRecord:
        """Return the tree with its splits and tests, but the sizes and estimates of these rows."""
        assert isinstance(tree, ModelTreeRecord)
        return self._refit(tree, self._subsample(weights, None))

    def _refit(self, tree: ModelTreeRecord, shared: SharedRows) -> ModelTreeRecord:
        return refit_jointly(tree, shared, self._leaves(tree, shared))

    def _leaves(self, tree: ModelTreeRecord, shared: SharedRows) -> Ints:
        values = self.table.values(shared.rows.positions)
        return apply_encoded(tree, values, len(shared.rows), "largest")

    def _subsample(self, weights: Floats | None, offset: Floats | None) -> SharedRows:
        data, kept = self.call.drawn(weights, offset)
        shared = replace(self._shared, rows=root_rows(data, self._shared.rows.clusters))
        shared = shared if len(kept) == len(data) else shared.take(kept)
        dependence = replace(shared.dependence, frequencies=shared.rows.frequencies)
        return replace(shared, dependence=dependence)


def _check_request(request: Request) -> None:
    model, glm = request.model, request.model.glm
    if request.rules != "calibrated" or request.options.multiway:
        raise OptionError(
            "A tree with global_terms or random_effects has tests of its own, and splits in two. "
            "Leave out rules and multiway."
        )
    is_canonical = glm and (glm.family, glm.link) in (("binomial", "logit"), ("poisson", "log"))
    if request.random_effects is not None and not (model.is_least_squares or is_canonical):
        raise OptionError(
            f"random_effects needs the 'linear', 'logistic' or 'poisson' model, and this is "
            f"{model.title}. Use cluster= to allow for the clusters, or global_terms to adjust "
            "for them."
        )
    if not model.takes_offset or model.takes_precision_part or "regressors" not in vars(model):
        raise _no_global_terms(model.title)


def _check_groupings(groupings: list[Grouping], call: EncodedCall, design: Design | None) -> None:
    if not groupings:
        return
    inner, model, y = groupings[0], call.specification.model, call.data.y[:, 0]
    is_repeated = inner.n_clusters < call.data.size
    is_flat = np.ptp(y) > 0 and (y[inner.members][inner.codes] == y).all()
    if is_flat and (model.is_least_squares or model.class_labels):
        cause = "has one value of the response" if is_repeated else "has one row"
        raise DataError(
            f"Each cluster of {listing(inner.columns)} {cause}, so its random effects cannot be "
            "told from the errors. Name a column whose rows differ, or keep one row a cluster."
        )
    if design is None:
        return
    factors = [
        (factor.variable.name,)
        for factor in design.factors
        if factor.variable and factor.is_categorical and (factor.expression,) in design.terms
    ]
    for grouping in groupings:
        if grouping.design.has_intercept and grouping.columns in factors:
            raise FormulaError(
                f"{listing(grouping.columns)} has both a global term and a random intercept, "
                "which stand for the same thing. Keep one; '0 + x | ...' has only a slope."
            )


def _no_global_terms(title: str) -> OptionError:
    return OptionError(
        f"global_terms needs a linear model, a GLM or a survival model, and this is {title}. Put "
        "those terms in the formula, and name the others in test_coefficients."
    )


def _check_root(model: NodeModel, rows: NodeRows, fit: Fit, options: ModelTreeOptions) -> None:
    names = vars(model)["regressors"]
    has_baselines = model.with_own_baselines(rows.data, rows.positions * 0)[1].strata is not None
    if (
        fit.names[: len(names)] != names
        or (n_unfitted(model, rows.data) and not has_baselines)
        or model.offset_derivatives(rows.data, fit) is None
    ):
        raise _no_global_terms(model.title)
    for name in set(options.test_coefficients or ()) - set(names):
        raise OptionError(
            f"test_coefficients names {name!r}, which is no coefficient of the leaves."
            f"{suggestion(name, names)} Theirs are {listing(names)}."
        )
