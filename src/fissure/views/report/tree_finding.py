"""What a tree found, in plain words."""

from fissure.data.design import INTERCEPT
from fissure.tree.records import FirmRecord, ModelTreeRecord, TreeRecord
from fissure.tree.target import target_class
from fissure.views.formats import counted, joined, number, p_value, percent
from fissure.views.plots.trees.forest import terms_of
from fissure.views.plots.trees.panels import response_name
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import stop_text

_MOST_VARIABLES = 5


def tree_finding(tree: TreeRecord) -> list[str]:
    """Return a headline, and then the evidence and the size of the differences."""
    root = tree.nodes[0]
    cases = counted(root.n, "case")
    if root.split is None:
        return [f"The {cases} were not divided: {stop_text(tree, root)}."]
    by_depth = sorted(tree.nodes, key=lambda node: node.depth)
    names = list(dict.fromkeys(node.split.variable for node in by_depth if node.split))
    if len(names) > _MOST_VARIABLES + 1:
        names[_MOST_VARIABLES:] = [f"{len(names) - _MOST_VARIABLES} more variables"]
    groups = f"{len(tree.leaves):,} segments that differ in {response_name(tree)}"
    if isinstance(tree, ModelTreeRecord):
        groups = f"{len(tree.leaves):,} subgroups, each with its own coefficients"
    first = f"The first split is on {root.split.variable}"
    first += ", as was asked" * root.split.forced
    return [
        f"The {cases} fall by {joined(names)} into {groups}.",
        f"{first} (adjusted p = {p_value(root.split.log_p_adjusted)}). {_range(tree)}".strip(),
    ]


def _range(tree: TreeRecord) -> str:
    """Say between which leaves the estimate that varies most runs."""
    terms = [term for term in terms_of(tree, tree.leaves, 0.95).values() if len(term.known) > 1]
    if isinstance(tree, FirmRecord) and (len(terms) == 2 or "target" in tree.options):
        terms = [term for term in terms if term.name == str(target_class(tree))]
    if not terms:
        return ""
    term = max(terms, key=lambda term: (term.name != INTERCEPT, term.variation))
    subject = f"The coefficient {term.name}"
    is_share = isinstance(tree, FirmRecord) and bool(tree.classes)
    if is_share:
        subject = f"The share with {response_name(tree)} = {term.name}"
    elif isinstance(tree, FirmRecord):
        subject = "The mean"
    wording, known = Wording(tree), term.known
    low, high = (
        f"{percent(known[id]) if is_share else number(known[id], 3)} in node {id} "
        f"({wording.path(tree.node(id))}; {counted(tree.node(id).n, 'case')})"
        for id in (min(known, key=known.__getitem__), max(known, key=known.__getitem__))
    )
    return f"{subject} runs from {low} to {high}."
