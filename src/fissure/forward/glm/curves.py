"""What is monitored along a GLM's search, worked out from its path and coefficients."""

from typing import NamedTuple

import numpy as np

from fissure.forward.core.records import Path
from fissure.forward.glm.fit import CONVERGED
from fissure.forward.glm.rows import (
    DEVIANCE,
    PEARSON,
    RANKS,
    SCORE,
    SCORED_SQUARE,
    WEIGHT,
    WEIGHTED_FOURTH,
    WEIGHTED_SQUARE,
    GlmRows,
    members_of,
    terms_of,
)
from fissure.forward.glm.subset_fits import EXPANDED, HELD, RENEWED
from fissure.forward.glm.taylor import (
    TaylorSums,
    apply_moves,
    expand,
    first_moment,
    new_expansion,
    second_moment,
    total,
    visit,
)
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.runtime.progress import progress

_MOST_AT_ONCE = 2_048
_ALIASED = 1e-11  # the share of Σ Wq² below which q, the square of η, lies in the design


class Sums(NamedTuple):
    """The monitored sums over some subsets."""

    totals: Floats  # (n_subsets, n_terms): of the terms of rank 0
    vectors: Floats  # (n_subsets, n_terms, p): of those of rank 1
    information: Floats  # (n_subsets, p, p)


class Monitored(NamedTuple):
    """By subset, with the dispersion taken as 1. NaN marks one with no maximum-likelihood fit."""

    deviance: Floats
    pearson: Floats
    link_test: Floats
    shift: Floats  # δᵀXᵀWXδ, for the change δ in the coefficients
    variances: Floats  # (n_subsets, p), of the coefficients of X


def direct_sums(rows: GlmRows, members: Ints, beta: Floats) -> Sums:
    """Return the sums over one subset."""
    terms, Z = terms_of(rows, members, beta), rows.Z[members]
    sums = (terms.sum(axis=1), terms @ Z, Z.T * terms[WEIGHT] @ Z)
    return Sums(*(part[np.newaxis] for part in sums))


def _inverses(information: Floats) -> Floats:
    """Invert a stack of matrices. One that a wild row has made singular in floats gets NaN."""
    try:
        return np.asarray(np.linalg.inv(information), np.float64)
    except np.linalg.LinAlgError:
        inverses = np.full(information.shape, np.nan)
        regular = np.linalg.slogdet(information).sign != 0
        inverses[regular] = np.linalg.inv(information[regular])
        return inverses


def monitored(sums: Sums, changes: Floats, whitener: Floats) -> Monitored:
    """Finish the sums. The link test is the t of η² in one weighted regression."""
    totals, vectors, information = sums
    inverses, squares = _inverses(information), vectors[:, WEIGHTED_SQUARE]
    explained = np.einsum("sjk,sk->sj", inverses, squares)
    along = totals[:, SCORED_SQUARE] - np.einsum("sj,sj->s", explained, vectors[:, SCORE])
    left = totals[:, WEIGHTED_FOURTH] - np.einsum("sj,sj->s", explained, squares)
    left[~(left > _ALIASED * totals[:, WEIGHTED_FOURTH])] = np.nan
    return Monitored(
        deviance=totals[:, DEVIANCE],
        pearson=totals[:, PEARSON],
        link_test=along / np.sqrt(left),
        shift=np.einsum("sj,sjk,sk->s", changes, information, changes),
        variances=np.einsum("sjk,jk->sj", whitener @ inverses, whitener),
    )


def monitored_along(
    rows: GlmRows, path: Path, betas: Floats, outcomes: Ints, whitener: Floats
) -> Monitored:
    """Go along the path again, expanding the sums amid each stretch that one expansion served.

    The steps of a batch share the tests and variances of its fit, and have no shift.
    """
    n_steps, p = betas.shape
    result = Monitored(*(np.full(shape, np.nan) for shape in [*[(n_steps,)] * 4, (n_steps, p)]))
    changes = np.diff(betas, axis=0, prepend=np.nan)
    is_held = outcomes == HELD
    changes[is_held | np.roll(is_held, 1)] = np.nan
    is_continued = is_held | ((outcomes == EXPANDED) & (np.arange(n_steps) % _MOST_AT_ONCE > 0))
    firsts = np.flatnonzero(~is_continued).tolist()
    inside, done = np.zeros(path.n_rows, dtype=bool), 0
    with progress("Working out the curves", n_steps) as count:
        for first, last in zip(firsts, [*firsts[1:], n_steps], strict=True):
            count(last - first)
            if outcomes[first] not in (CONVERGED, RENEWED, EXPANDED):
                continue
            moves, done = path.moves[done : path.ends[first]], path.ends[first]
            np.logical_xor.at(inside, np.maximum(moves, ~moves), True)
            members, steps = members_of(inside), slice(first, last)
            if outcomes[last - 1] == EXPANDED:
                sums = _expanded_sums(rows, members, path.moves, path.ends[steps], betas[steps])
            else:
                sums = direct_sums(rows, members, betas[first])
            for whole, part in zip(result, monitored(sums, changes[steps], whitener), strict=True):
                whole[steps] = part
            if is_held[last - 1]:
                moves = path.moves[done : path.ends[last - 1]]
                terms = terms_of(rows, np.maximum(moves, ~moves), betas[first])[[DEVIANCE, PEARSON]]
                added = np.where(moves < 0, -terms, terms).cumsum(axis=1)
                added = added[:, path.ends[first + 1 : last] - done - 1]
                result.deviance[first + 1 : last] += added[0]
                result.pearson[first + 1 : last] += added[1]
    return result


def _expanded_sums(rows: GlmRows, members: Ints, moves: Ints, ends: Ints, betas: Floats) -> Sums:
    """Return the sums over the subsets of some steps, of which the first has the `members`."""
    (n_steps, p), n_terms = betas.shape, len(RANKS)
    expansion = new_expansion(p, n_terms)
    expand(expansion, rows, members, (betas.min(axis=0) + betas.max(axis=0)) / 2)
    sums = Sums(*(np.zeros((n_steps, *shape)) for shape in [(n_terms,), (n_terms, p), (p, p)]))
    _fill_sums(expansion, rows, moves, ends, betas - expansion.origin, sums)
    return sums


@kernel
def _fill_sums(
    expansion: TaylorSums, rows: GlmRows, moves: Ints, ends: Ints, shifts: Floats, sums: Sums
) -> None:
    p, degree = shifts.shape[1], expansion.degree
    for at in range(len(shifts)):
        if at:
            apply_moves(expansion, rows, moves[ends[at - 1] : ends[at]])
        visit(expansion, shifts[at])
        for term in range(len(RANKS)):
            if RANKS[term] == 0:
                sums.totals[at, term] = total(expansion, term)
            elif RANKS[term] == 1:
                for j in range(p):
                    sums.vectors[at, term, j] = first_moment(expansion, term, j, 0, degree)
        for j in range(p):
            for k in range(j + 1):
                entry = second_moment(expansion, WEIGHT, j, k)
                sums.information[at, j, k] = sums.information[at, k, j] = entry
