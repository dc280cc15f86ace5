"""The checks that propose more terms: a curve, an interaction, a shift by level, or subgroups."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.design import learn_design
from fissure.data.expression import display_name, quote
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables, adjusted
from fissure.diagnosis.candidate import SUBGROUP, Candidate
from fissure.diagnosis.problem import Problem, n_values
from fissure.diagnosis.records import Axis, Remedy
from fissure.mob.grower import ModelTreeGrower
from fissure.mob.request import Request
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.routing import apply_tree


def _columns(candidate: Candidate, axis: Axis, *, logged: bool = False) -> Floats:
    """Return the kept rows of a label's indicators, or of a number in standard units."""
    x = axis.values[candidate.kept, np.newaxis]
    if axis.levels:
        return (x == np.arange(1, len(axis.levels))) * 1.0
    x = np.log(x) if logged else x
    return (x - x.mean()) / (x.std() or 1.0)


def _regressor(candidate: Candidate, x: str) -> Floats:
    return _columns(candidate, candidate.problem.regressors[x], logged=candidate.form(x) != x)


def spline(x: Floats, df: int) -> Floats:
    """Return the columns that `bs(x, df)` gives."""
    return learn_design([(f"bs(x, df={df})",)], pd.DataFrame({"x": x}), {})[1]


def _main_run(x: Floats) -> Bools:
    """Mark the values that no gap wider than the interquartile range parts from the quartiles."""
    ordered, (low, high) = np.sort(x), np.quantile(x, [0.25, 0.75])
    cuts = ordered[:-1][np.diff(ordered) > (high - low or np.inf)]
    return (x > cuts.max(where=cuts < low, initial=-np.inf)) & (
        x <= cuts.min(where=cuts >= high, initial=np.inf)
    )


def check_curve(candidate: Candidate, x: str, n_tests: int) -> Remedy | None:
    """Test a regressor's logarithm, its square and a spline. Advise the plainest that will do."""
    problem, form, z = candidate.problem, candidate.form(x), _regressor(candidate, x)
    axis, level, n_distinct = problem.regressors[x], problem.level("curves"), n_values(z)
    # A square far from zero, such as that of a date, needs centring to be read.
    is_far = axis.is_date or abs(axis.values.mean()) > constants.REMOTE * axis.values.std()
    shapes = {"poly({}, 2)" if is_far else "I({}**2)": z**2}
    if form == x and problem.may_log(x):
        shapes["log({})"] = _columns(candidate, axis, logged=True)
    room = min(n_distinct - 2, len(z) // constants.ROWS_PER_COEFFICIENT)
    sizes = [df for df in constants.SPLINE_DF if df <= room] * (
        n_distinct >= constants.FEWEST_VALUES
    )
    if sizes:
        df = sizes[min(len(sizes) - 1, 1)]
        shapes[f"bs({{}}, df={df})"] = spline(z[:, 0], df)
    elif n_distinct > 3:
        shapes["poly({}, 3)"] = np.hstack([z**2, z**3])
    n_tests *= 2 + ("log({})" in shapes)
    tests = {shape: candidate.added.test(Z, level / n_tests) for shape, Z in shapes.items()}
    log_p = adjusted(min(test.log_p for test in tests.values()), n_tests)
    if log_p <= math.log(level) and sizes and not (near := _main_run(z[:, 0])).all():
        # A curve can reach any remote clump of bad rows, so the other rows must show it too.
        h = candidate.added.roots**2 * near
        g = candidate.added.residuals * candidate.added.roots * near
        scaled = candidate.added.has_dispersion
        added = AddedVariables(candidate.data.X, g, h, candidate.dependence, has_dispersion=scaled)
        own = adjusted(min(added.test(Z).log_p for Z in shapes.values()), len(shapes))
        log_p *= own <= math.log(problem.request.options.alpha)
    if log_p > math.log(level):
        return None
    for df in sizes * (not candidate.share(max(t.fall for t in tests.values())) < constants.TINY):
        if (shape := f"bs({{}}, df={df})") not in tests:
            tests[shape] = candidate.added.test(spline(z[:, 0], df), sandwich=False)
    # Each further column must earn more than a tiny share of the misfit, as well as its penalty.
    price = max(math.log(candidate.data.size), constants.TINY * candidate.data.size)
    may_log = tests.pop("log({})", None) is not None
    shape = max(tests, key=lambda shape: tests[shape].fall - price * tests[shape].n_added)
    remedy = Remedy(
        kind="nonlinearity",
        topic="curve",
        slot=("curve", x),
        log_p=log_p,
        fall=tests[shape].fall,
        gain=candidate.gain(tests[shape]),
        evidence={"regressor": axis.name, "term": display_name(shape.format(form))},
        panels=(candidate.panel(axis),),
        curve=(x, shape),
    )
    if may_log:  # it was tested beside the line, but takes the line's place
        evidence = {"regressor": axis.name, "term": display_name(f"log({x})")}
        logged = replace(remedy, curve=None, logged=(x,), evidence=evidence)
        fall = candidate.deviance - candidate.plus(logged).deviance
        if fall >= remedy.fall - price * tests[shape].n_added:
            return replace(logged, fall=fall, gain=fall)
    return remedy


def check_interaction(candidate: Candidate, a: str, b: str, n_tests: int) -> Remedy | None:
    """Test the product of two regressors."""
    first, second = _regressor(candidate, a), _regressor(candidate, b)
    Z = (first[:, :, np.newaxis] * second[:, np.newaxis]).reshape(len(first), -1)
    level, axes = candidate.problem.level("interactions"), candidate.problem.regressors
    test = candidate.added.test(Z, level / n_tests)
    if (log_p := adjusted(test.log_p, n_tests)) > math.log(level):
        return None
    along, by = sorted(
        (axes[a], axes[b]), key=lambda axis: (bool(axis.levels), -n_values(axis.values))
    )
    term = display_name(f"{candidate.form(a)}:{candidate.form(b)}")
    return Remedy(
        kind="interaction",
        topic="interaction",
        slot=("interaction", a, b),
        log_p=log_p,
        fall=test.fall,
        gain=candidate.gain(test),
        evidence={"regressor": along.name, "by": by.name, "term": term},
        panels=(candidate.panel(along, by),),
        terms=((a, b),),
    )


def has_few_levels(problem: Problem, name: str) -> bool:
    """Whether a listed variable is a label whose levels can each have a coefficient."""
    n_levels = len(problem.axis(name).levels)
    most = min(int(problem.given.data.size) // constants.ROWS_TO_ESTIMATE, constants.MOST_COLUMNS)
    return 0 < n_levels <= max(constants.MOST_LEVELS, most)


def check_shift(candidate: Candidate, name: str, n_tests: int) -> Remedy | None:
    """Test whether each level of a listed variable has an intercept of its own."""
    axis, level = candidate.problem.axis(name), candidate.problem.level("shifts")
    test = candidate.added.test(_columns(candidate, axis), level / n_tests)
    if (log_p := adjusted(test.log_p, n_tests)) > math.log(level):
        return None
    return Remedy(
        kind="subgroups",
        topic="shift",
        slot=("shift", name),
        log_p=log_p,
        fall=test.fall,
        gain=candidate.gain(test),
        evidence={"variable": name},
        panels=(candidate.panel(axis),),
        terms=((quote(name),),),
    )


def tree_request(candidate: Candidate, variables: tuple[str, ...]) -> Request:
    """Return the call that grows the candidate's model tree."""
    request, width = candidate.problem.request, candidate.problem.data.X.shape[1]
    least = constants.ROWS_PER_COEFFICIENT * max(width, 2)
    options = replace(
        request.options,
        alpha=candidate.problem.level("tree"),
        min_child_size=request.options.min_child_size or least,
        max_leaves=constants.MOST_LEAVES,
    )
    formula = f"{candidate.formula} | {' + '.join(map(quote, variables))}"
    return replace(request, formula=formula, model=candidate.unbound, options=options)


def check_tree(candidate: Candidate, variables: tuple[str, ...]) -> Remedy | None:
    """Grow a model tree, with any shifts as an offset. Its leaves may differ in intercept alone."""
    problem, kept = candidate.problem, candidate.kept
    offset = candidate.effects(shifts)[kept] if (shifts := candidate.shifts()).any() else None
    grower = ModelTreeGrower(tree_request(candidate, variables), problem.rows.iloc[kept])
    if (split := (tree := grower.grow(offset=offset)).nodes[0].split) is None:
        return None
    ids = sorted(leaf.id for leaf in tree.leaves)
    codes = np.searchsorted(ids, apply_tree(tree, problem.rows, "largest"))
    leaves = Axis("subgroup", codes.astype(float), tuple(map(str, ids)))
    indicators, level = _columns(candidate, leaves), (f"C({SUBGROUP})",)
    # Each regressor's slope differs only if that lowers the criterion.
    columns, differing = [indicators], list[str]()
    best = candidate.added.test(indicators, sandwich=False)
    for x in problem.regressors:
        Z = indicators[:, :, np.newaxis] * _regressor(candidate, x)[:, np.newaxis]
        if Z[0].size <= constants.MOST_COLUMNS:
            Z = Z.reshape(len(kept), -1)
            test = candidate.added.test(np.hstack([*columns, Z]), sandwich=False)
            if candidate.gain(test) > candidate.gain(best):
                best, columns, differing = test, [*columns, Z], [*differing, x]
    along = problem.regressors[differing[0]] if differing else None
    return Remedy(
        kind="subgroups",
        topic="tree",
        slot="tree",
        log_p=split.log_p_adjusted,
        fall=best.fall,
        gain=candidate.gain(best),
        evidence={"differing": [problem.regressors[x].name for x in differing]},
        panels=(candidate.panel(along, leaves),),
        terms=(level, *((x, *level) for x in differing)),
        tree=tree,
    )
