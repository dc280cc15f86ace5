"""The checks that propose more terms: a curve, an interaction, a shift by level, or subgroups."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import khatri_rao  # the products of all pairs of rows

from fissure.data.expression import display_name, quote
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables
from fissure.diagnosis.candidate import SUBGROUP, Candidate
from fissure.diagnosis.problem import n_values
from fissure.diagnosis.records import Axis, Remedy, Test
from fissure.mob.grower import ModelTreeGrower
from fissure.mob.request import Request
from fissure.runtime.arrays import Floats
from fissure.tree.routing import apply_tree


def check_curve(candidate: Candidate, level: float, x: str) -> Remedy | None:
    """Test a regressor's logarithm, its square and a spline. Advise the plainest that will do."""
    problem, form, z = candidate.problem, candidate.form(x), candidate.columns(x)[:, 0]
    axis, n_distinct, size = problem.regressors[x], n_values(z), candidate.data.size
    room = min(n_distinct - 2, len(z) // constants.ROWS_PER_COEFFICIENT)
    widths = constants.SPLINE_DF if n_distinct >= constants.FEWEST_VALUES else ()
    splines = [f"bs({{}}, df={df})" for df in widths if df <= room]
    # A square far from zero, such as that of a date, needs centring to be read.
    is_far = axis.is_date or abs(axis.values.mean()) > constants.REMOTE * axis.values.std()
    shapes = ["poly({}, 2)" if is_far else "I({}**2)"]
    shapes += splines[:2][-1:] or ["poly({}, 3)"] * (n_distinct > 3)  # the middle size is tested
    logarithm = ["log({})"] if candidate.may_log(x) else []
    columns = {shape: candidate.columns(x, shape) for shape in (*shapes, *logarithm)}
    tests = {shape: candidate.added.test(Z, level) for shape, Z in columns.items()}
    strongest = min(tests.values()).adjusted(2 + len(logarithm))
    if not strongest.rejects(level) or (splines and not _shows_nearby(candidate, z, columns)):
        return None
    if candidate.share(max(test.fall for test in tests.values())) >= constants.TINY:
        shapes += [shape for shape in splines if shape not in shapes]
        tests |= {s: candidate.added.test(candidate.columns(x, s)) for s in shapes[2:]}
    # Each further column must earn more than a tiny share of the misfit, as well as its penalty.
    price = max(math.log(size), constants.TINY * size)
    shape = max(shapes, key=lambda shape: tests[shape].fall - price * tests[shape].n_added)
    test, panels = tests[shape]._replace(log_p=strongest.log_p), [candidate.panel(axis)]
    evidence = {"regressor": axis.name, "term": display_name(shape.format(form))}
    remedy = Remedy("nonlinearity", "curve", test, evidence, panels, curve=(x, shape))
    if logarithm:  # it was tested beside the line, but takes the line's place
        evidence = evidence | {"term": display_name(f"log({x})")}
        logged = replace(remedy, curve=None, logged=(x,), evidence=evidence)
        fall = candidate.deviance - candidate.plus(logged).deviance
        if fall >= test.fall - price * test.n_added:
            return replace(logged, test=Test(test.log_p, fall))
    return remedy


def _shows_nearby(candidate: Candidate, x: Floats, columns: dict[str, Floats]) -> bool:
    """Whether a curve shows without the remote rows, since it could reach any clump of bad ones.

    Those are the rows that a gap wider than the interquartile range parts from the quartiles.
    """
    ordered, (low, high) = np.sort(x), np.quantile(x, [0.25, 0.75])
    cuts = ordered[:-1][np.diff(ordered) > (high - low or np.inf)]
    near = x > cuts.max(where=cuts < low, initial=-np.inf)
    near &= x <= cuts.min(where=cuts >= high, initial=np.inf)
    if near.all():
        return True
    own, alpha = candidate.added, candidate.problem.request.options.alpha
    g, h = own.residuals * own.roots * near, own.roots**2 * near
    added = AddedVariables(candidate.data.X, g, h, own.dependence, own.has_dispersion)
    return any(added.test(Z, alpha).rejects(alpha / len(columns)) for Z in columns.values())


def check_interaction(candidate: Candidate, level: float, a: str, b: str) -> Remedy:
    """Test the product of two regressors."""
    test = candidate.added.test(khatri_rao(candidate.columns(a).T, candidate.columns(b).T).T, level)
    axes = [candidate.problem.regressors[x] for x in (a, b)]
    along, by = sorted(axes, key=lambda axis: (bool(axis.levels), -n_values(axis.values)))
    term = display_name(f"{candidate.form(a)}:{candidate.form(b)}")
    evidence = {"regressor": along.name, "by": by.name, "term": term}
    panels = [candidate.panel(along, by)]
    return Remedy("interaction", "interaction", test, evidence, panels, terms=((a, b),))


def check_shift(candidate: Candidate, level: float, name: str) -> Remedy:
    """Test whether each level of a listed variable has an intercept of its own."""
    test = candidate.added.test(candidate.columns(quote(name)), level)
    panels = [candidate.panel(candidate.problem.axis(name))]
    return Remedy("subgroups", "shift", test, {"variable": name}, panels, terms=((quote(name),),))


def tree_request(candidate: Candidate, level: float, variables: tuple[str, ...]) -> Request:
    """Return the call that grows the candidate's model tree."""
    request, width = candidate.problem.request, candidate.problem.given.data.X.shape[1]
    least = request.options.min_child_size or constants.ROWS_PER_COEFFICIENT * max(width, 2)
    options = replace(
        request.options, alpha=level, min_child_size=least, max_leaves=constants.MOST_LEAVES
    )
    formula = f"{candidate.formula} | {' + '.join(map(quote, variables))}"
    return replace(request, formula=formula, model=candidate.unbound, options=options)


def check_tree(candidate: Candidate, level: float, *variables: str) -> Remedy | None:
    """Grow a model tree, with any shifts as an offset. Its leaves may differ in intercept alone."""
    problem, kept = candidate.problem, candidate.kept
    offset = candidate.effects(candidate.shifts)[kept] if candidate.shifts else None
    request = tree_request(candidate, level, variables)
    tree = ModelTreeGrower(request, problem.rows[kept]).grow(offset=offset)
    if (split := tree.nodes[0].split) is None:
        return None
    ids = sorted(leaf.id for leaf in tree.leaves)
    codes = np.searchsorted(ids, apply_tree(tree, problem.rows, "largest"))
    Z = indicators = (codes[kept, np.newaxis] == np.arange(1, len(ids))) * 1.0
    # Each regressor's slope differs only if that lowers the criterion.
    best, differing = candidate.added.test(Z), list[str]()
    for x in problem.regressors:
        if indicators.shape[1] * candidate.columns(x).shape[1] <= constants.MOST_COLUMNS:
            wider = np.hstack([Z, khatri_rao(indicators.T, candidate.columns(x).T).T])
            if candidate.gain(test := candidate.added.test(wider)) > candidate.gain(best):
                best, Z, differing = test, wider, [*differing, x]
    axes, leaf = [problem.regressors[x] for x in differing], f"C({SUBGROUP})"
    leaves = Axis("subgroup", codes.astype(float), tuple(map(str, ids)))
    test = best._replace(log_p=split.log_p_adjusted)
    evidence = {"differing": [axis.name for axis in axes]}
    panels = [candidate.panel(axes[0] if axes else None, leaves)]
    terms = ((leaf,), *((x, leaf) for x in differing))
    return Remedy("subgroups", "tree", test, evidence, panels, terms=terms, tree=tree)
