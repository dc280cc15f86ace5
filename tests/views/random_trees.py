"""Trees of random shape over awkward columns, and rows that probe their every edge."""

import itertools
import math

import numpy as np
import pandas as pd

import fissure as fs
from fissure.api.trees.tree import Tree
from fissure.data.formula import Response
from fissure.data.sample import Sample
from fissure.data.types import Variable
from fissure.tree.records import FirmNode, FirmRecord, Outcome, Split, Target

LABELS = ("O'Hare", 'a "b"', "R & D", "a", "A", "back\\slash", "100%", "€ <1>", "x,y", "NULL", "7")
UNSEEN = {str: "never met", int: 99, float: 0.75}


def random_variables(rng):
    def cuts(values):
        return tuple(np.unique(values).tolist())

    reals = rng.normal(size=5) * 10.0 ** rng.integers(-12, 12)
    seconds = rng.integers(-(10**9), 2 * 10**9, 4)
    return (
        Variable(name="income, net (€)", kind="numeric", cutpoints=cuts(reals)),
        Variable(name='say "hi"', kind="numeric", cutpoints=cuts([0.1, 0.1 + 0.2, 0.3, -5, 2**31])),
        Variable(name="when", kind="numeric", cutpoints=cuts(seconds * 1.0), is_date=True),
        Variable(name="it's [a] `name`", kind="nominal", levels=LABELS),
        Variable(name="select", kind="nominal", levels=(-1, 0, 2, 10)),
        Variable(name="dose", kind="ordinal", levels=(0.1, 0.25, 1, 2.5)),
        Variable(name="flag", kind="nominal", levels=(False, True)),
        Variable(name="Grade", kind="ordinal", levels=("poor", "fair", "good"), floating="?"),
    )


def random_tree(rng, *, thresholds=True):
    """Return a FIRM tree, which with `thresholds` also has the splits of a model tree."""
    variables, classes = random_variables(rng), [(), ("no", "it's so"), (1, 2, 3)][rng.integers(3)]
    nodes, ids, waiting = [], itertools.count(2), [(1, None, 0)]
    for node_id, parent, depth in waiting:
        split, children = None, ()
        if depth < 4 and rng.random() < 0.95 - 0.15 * depth:
            split = _random_split(rng, variables[rng.integers(len(variables))], thresholds)
            children = tuple(itertools.islice(ids, len(split.groups or "lr")))
            waiting += [(child, node_id, depth + 1) for child in children]
        counts = tuple(rng.integers(1, 50, len(classes) or 1).tolist())
        nodes.append(
            FirmNode(
                id=node_id, parent=parent, children=children, depth=depth, n=sum(counts),
                split=split, stop_reason=None if split else "not_significant",
                outcome=Outcome(counts=counts) if classes else Outcome(mean=rng.normal(), sd=1.0),
            )
        )  # fmt: skip
    response = Variable(name="y", kind="nominal" if classes else "numeric", levels=classes)
    record = FirmRecord(
        formula="y ~ .",
        nodes=tuple(nodes),
        variables=variables,
        sample=Sample(n_rows=nodes[0].n, n_used=nodes[0].n),
        options={},
        unseen=["stop", "largest"][rng.integers(2)],
        target=Target(response=Response("single", ("y",)), variable=response),
    )
    return Tree(record)


def _random_split(rng, variable, thresholds):
    evidence = {"variable": variable.name, "log_p": -9.0, "log_p_adjusted": -7.0}
    if thresholds and variable.kind != "nominal" and rng.random() < 0.5:
        options = variable.levels or (*variable.cutpoints, math.inf)
        at = rng.integers(len(options))
        missing_child = 1 if at == len(options) - 1 else [None, 0, 1][rng.integers(3)]
        return Split(**evidence, threshold=options[at], missing_child=missing_child)
    values = list(variable.levels or range(1, len(variable.cutpoints) + 2))
    seen = rng.permutation(len(values))[: rng.integers(2, len(values) + 1)]
    seen = seen if variable.kind == "nominal" else np.sort(seen)
    parts = np.array_split(seen, rng.integers(2, min(len(seen), 3) + 1))
    groups = [[values[at] for at in part] for part in parts] + [[], []]
    groups[rng.integers(len(groups))].append(None)
    return Split(**evidence, groups=tuple(tuple(group) for group in groups[:-1] if group))


def probing_rows(rng, variables, n_rows=150):
    """Return values on each cut and either side of it, every level, an unseen one and missing."""
    columns = {}
    for variable in variables:
        cuts = np.array(variable.cutpoints or ())
        if variable.is_date:
            seconds = np.concatenate([cuts - 1, cuts, cuts + 1]).astype(np.int64)
            values = pd.Series(seconds.astype("datetime64[s]")).astype("datetime64[us]")
        elif variable.kind == "numeric":
            near = [np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)]
            values = pd.Series(np.concatenate(near))
        else:
            others = [UNSEEN.get(type(variable.levels[0])), variable.floating]
            values = pd.Series([*variable.levels, *filter(None, others)]).convert_dtypes()
        chosen = rng.integers(-2, len(values), n_rows)  # a negative position is missing
        columns[variable.name] = values.reindex(chosen).reset_index(drop=True)
    return pd.DataFrame(columns)


FIRM_OPTIONS = [
    {},
    {"rules": "firm", "min_node_size": 2},
    {"rules": "exhaustive_chaid", "min_child_size": 5, "unseen": "largest"},
    {"weights": "w", "n_bins": 4},
    {"honest": True, "alpha_split": 0.5},
    {"force": {1: "flag"}, "max_children": 2},
]
MODEL_OPTIONS = [
    {},
    {"rules": "partykit", "threshold": "center", "alpha": 0.5},
    {"multiway": True, "alpha": 0.5},
    {"weights": "w", "prune": "aic"},
    {"honest": True, "alpha": 0.5},
]


def grown_tree(rng):
    """Return a tree grown with random options on awkward columns, and those columns' variables."""
    variables = [v for v in random_variables(rng) if "`" not in v.name]
    variables.append(Variable(name="it's", kind="nominal", levels=LABELS))
    data = probing_rows(rng, variables, 400)
    data["Grade"] = data["Grade"].replace(UNSEEN[str], "good")
    codes = [pd.factorize(data[name])[0] for name in data.columns]
    y = sum(rng.normal(size=20)[code] for code in codes) + 0.2 * rng.normal(size=400)
    data = data.assign(y=y, w=rng.uniform(0.5, 2, 400))
    types = {"select": "nominal", "dose": "ordinal", "Grade": fs.Ordinal(variables[6].levels, "?")}
    if rng.random() < 0.5:
        options = MODEL_OPTIONS[rng.integers(len(MODEL_OPTIONS))]
        return fs.model_tree("y ~ . - w", data, types=types, max_depth=4, **options), variables
    if rng.random() < 0.5:
        data["y"] = np.where(y > np.median(y), "it's so", "no")
    options = FIRM_OPTIONS[rng.integers(len(FIRM_OPTIONS))]
    return fs.firm_tree("y ~ . - w", data, types=types, max_depth=3, **options), variables
