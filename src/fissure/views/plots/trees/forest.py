"""The forest plot: each leaf's estimates with their intervals, side by side."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from fissure.runtime.options import as_list, check_choice, check_number
from fissure.tree.records import FirmRecord, ModelTreeRecord, Node, Training, TreeRecord
from fissure.views.formats import capitalised, count, joined
from fissure.views.plots.frames import TICK_SIZE, Frame, Scale, interval_scale
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import BLUE, FAINT, MUTED, WASH
from fissure.views.plots.table import Strips, Words, draw_table
from fissure.views.plots.trees.layout import outline
from fissure.views.plots.trees.panels import Panels, response_name
from fissure.views.tables.quoted import LEVEL, Quoted, quoted_estimates, tested_terms
from fissure.views.tables.tree import bias_table
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat

_MOST_TERMS, _MOST_TESTED = 4, 8  # drawn unless others are asked for


class _Term:
    """One term's estimates in some nodes, and that from all cases."""

    def __init__(self, overall: Quoted, quoted: dict[int, Quoted]) -> None:
        self.overall, self.quoted = overall, quoted
        self.title = f"{overall.term}: {overall.scale}" if overall.is_ratio else overall.term
        self._drawn = {id: q.drawn for id, q in quoted.items() if math.isfinite(q.drawn.estimate)}

    @property
    def variation(self) -> float:
        """How far the nodes' estimates are from the overall one, in squared standard errors."""
        overall = self.overall.drawn.estimate
        known = (row for row in self._drawn.values() if row.std_error > 0)
        return float(np.nansum(np.square([(r.estimate - overall) / r.std_error for r in known])))

    def scale(self, n_ticks: int, title: str = "") -> Scale:
        rows = np.reshape([(r.estimate, r.lower, r.upper) for r in self._drawn.values()], (-1, 3))
        kind, overall = self.overall.scale, self.overall.drawn.estimate
        options = {"is_ratio": self.overall.is_ratio, "is_date": kind == "date"}
        scale = interval_scale(rows, overall, title, n_ticks=n_ticks, **options)
        if kind == "share":
            return replace(scale, labels=[f"{100 * tick:g}%" for tick in scale.ticks])
        return scale

    def draw(self, frame: Frame, node: Node) -> None:
        if frame.values.low < 0 < frame.values.high:
            frame.line([0, 1], [0, 0], FAINT, 0.8)
        frame.level(self.overall.drawn.estimate)
        if row := self._drawn.get(node.id):
            frame.estimate(row.estimate, row.lower, row.upper)

    def columns(self, nodes: Sequence[Node], prefix: str, width: float) -> tuple[Strips, Words]:
        """Return the plots of some nodes' estimates, and their figures."""

        def draw(frame: Frame, at: int) -> None:
            frame.sheet.box(frame.box._replace(left=frame.box.left - 8, width=4), "white")
            self.draw(frame, nodes[at])

        plots = Strips(prefix + self.title, self.scale(int(width // 36)), width, draw)
        figures = (self.quoted[n.id].words()[0] if n.id in self.quoted else "n/a" for n in nodes)
        return plots, Words.of("", figures, size=TICK_SIZE)


def _terms(tree: TreeRecord, nodes: Sequence[Node], level: float) -> dict[str, _Term]:
    """Return every term, in the order of `quoted_estimates`."""
    rows = {n.id: {q.term: q for q in quoted_estimates(tree, n, level)} for n in nodes}
    return {
        root.term: _Term(root, {id: own[root.term] for id, own in rows.items() if root.term in own})
        for root in quoted_estimates(tree, tree.nodes[0], level)
    }


def _key(level: float) -> list[KeyEntry]:
    return [
        KeyEntry(f"estimate, with {100 * level:g}% interval", BLUE, "dot"),
        KeyEntry("estimate from all cases", MUTED, "dashes"),
    ]


def coefficient_panels(tree: TreeRecord, tips: Sequence[Node]) -> Panels | None:
    """Return, as leaf panels, any tested coefficient, or that which differs most among the tips."""
    terms = _terms(tree, tips, LEVEL)
    if not terms:
        return None
    term = terms[max(terms, key=lambda name: (name in tested_terms(tree), terms[name].variation))]
    return Panels(draw=term.draw, values=term.scale(5, term.title), key=_key(LEVEL))


def _chosen(tree: TreeRecord, terms: dict[str, _Term], names: Sequence[str] | None) -> list[_Term]:
    if names is not None:
        for name in as_list(names) or [None]:
            check_choice("A term", name, terms)
        return [terms[name] for name in as_list(names)]
    if isinstance(tree, FirmRecord) and len(terms) == 2:
        return list(terms.values())[:1]  # the other class's share is the rest
    if isinstance(tree, ModelTreeRecord) and tree.model.scaling and len(tree.nodes) > 1:
        table = bias_table(tree).sort_values("differs", ascending=False, kind="stable")
        return [terms[name] for name in table.iloc[:, 2].unique()[:_MOST_TERMS]]
    first = [terms[name] for name in tested_terms(tree) if name in terms][:_MOST_TESTED]
    first = first or list(terms.values())[:1]
    others = sorted((t for t in terms.values() if t not in first), key=lambda t: -t.variation)
    kept = others[: max(_MOST_TERMS - len(first), 0)]
    return first + [term for term in terms.values() if term in kept]


def forest_plot(
    tree: TreeRecord,
    training: Training | None,
    *,
    nodes: Iterable[int] | None = None,
    terms: Sequence[str] | None = None,
    level: float = LEVEL,
) -> Figure:
    """Draw a row for each node and a column for each term."""
    check_number("level", level, 0, 1)
    shown: list[Node] = list(map(tree.node, as_list(nodes))) or outline(tree).tips
    every = _terms(tree, shown, level)
    chosen = _chosen(tree, every, terms)
    notes, lead, prefix = [interval_caveat(tree)], "the leading one and those that", ""
    if isinstance(tree, ModelTreeRecord):
        scales = dict.fromkeys(row.scale for term in chosen for row in term.quoted.values())
        subject = capitalised(joined([f"{scale}s".replace("tys", "ties") for scale in scales]))
        if tree.model.scaling:
            notes, lead = ["These intervals ignore the search." * (not tree.honest)], "those that"
    else:
        subject = f"{'Shares' if tree.classes else 'Mean'} of {response_name(tree)}"
        prefix = f"{response_name(tree)} = " if tree.classes else ""
    if terms is None and len(every) > max(len(chosen), 2):
        notes.append(f"Of {len(every)} estimates, these are {lead} differ most.")

    columns: list[Words | Strips] = [
        Words.of("", (str(node.id) for node in shown), "left", bold=True),
        Words.of("", map(Wording(tree).path, shown), "left", most_lines=8),
        Words.of("n", (count(node.n) for node in shown), colour=MUTED),
    ]
    for term in chosen:
        columns += term.columns(shown, prefix, max(112, 260 / len(chosen)))
    fills = ["white" if at % 2 else WASH for at in range(len(shown))]
    gids = [f"node-{node.id}" for node in shown]
    title = f"{subject} by leaf"
    sheet = draw_table(title, tree.formula, columns, fills, key=_key(level), gids=gids)
    return sheet.finish(" ".join(notes).strip())
