"""Trees of any size and with any labels, made without growing them."""

import itertools
import math

import numpy as np

from fissure.api.trees.tree import Tree
from fissure.data.formula import Response
from fissure.data.sample import Sample
from fissure.data.types import Variable
from fissure.tree.records import FirmNode, FirmRecord, Outcome, Split, Target, VariableTest

PLAIN = ("age", "region", "income", "smoker", "dose", "north", "south", "east", "west")
AWKWARD = (
    "household income, net of tax (€)",
    "居住している都道府県と市区町村の名前",
    "уровень образования родителей",
    "a_very_long_name_without_any_spaces",
    "शिक्षा का स्तर",
    "R & D <b>$x$</b>",
    "مستوى التعليم",
    "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWW",
    "직업",
)


def made_tree(n_leaves, words=PLAIN, *, n_classes=3, seed=0):
    """Return a FIRM tree of random shape. With no classes, its response is numeric."""
    rng = np.random.default_rng(seed)
    variables = [
        Variable(name=word, kind="nominal", levels=words[4:])
        if at % 2
        else Variable(name=word, kind="numeric", cutpoints=(0.125, 18, 65, 12500))
        for at, word in enumerate(words[:5])
    ]
    nodes, ids = [], itertools.count(2)
    waiting = [(1, None, 0, n_leaves)]
    for id, parent, depth, size in waiting:
        variable = variables[rng.integers(len(variables))]
        n_children = min(size, rng.choice([2, 2, 3, 4])) * (size > 1)
        children = tuple(itertools.islice(ids, n_children))
        tests = {v.name: _test(-rng.exponential(9)) for v in variables}
        split = None
        if children:
            sizes = 1 + rng.multinomial(size - n_children, rng.dirichlet([3] * n_children))
            waiting += [(c, id, depth + 1, int(s)) for c, s in zip(children, sizes, strict=True)]
            values = np.array(variable.levels or range(1, 6), dtype=object)
            groups = tuple(map(tuple, np.array_split(values, n_children)))
            log_p = tests[variable.name].log_p
            split = Split(variable=variable.name, log_p=log_p, log_p_adjusted=log_p, groups=groups)
        n = 137 * size
        outcome = Outcome(mean=rng.normal(50, 10), sd=rng.uniform(5, 12))
        if n_classes:
            outcome = Outcome(counts=tuple(rng.multinomial(n, rng.dirichlet([2] * n_classes))))
        stop = None if children else "not_significant"
        nodes.append(
            FirmNode(
                id=id, parent=parent, children=children, depth=depth, n=n, split=split,
                tests=tests, outcome=outcome, stop_reason=stop,
            )
        )  # fmt: skip
    classes = tuple(f"{words[-1 - at % len(words)]} {at}" for at in range(n_classes))
    response = Variable(name=words[5], kind="nominal" if classes else "numeric", levels=classes)
    record = FirmRecord(
        formula=f"`{words[5]}` ~ " + " + ".join(f"`{word}`" for word in words[:5]),
        nodes=tuple(nodes),
        variables=tuple(variables),
        sample=Sample(n_rows=nodes[0].n, n_used=nodes[0].n),
        options={"alpha": 0.05},
        target=Target(response=Response("single", (f"`{words[5]}`",)), variable=response),
    )
    return Tree(record)


def _test(log_p):
    return VariableTest(statistic=math.sqrt(-log_p), log_p=log_p, log_p_adjusted=log_p)
