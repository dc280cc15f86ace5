"""The forest plot: each leaf's estimates with their intervals, side by side."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from fissure.runtime.options import as_list, check_choice
from fissure.tree.records import FirmRecord, ModelTreeRecord, Node, TreeRecord
from fissure.views.formats import capitalised, count, joined
from fissure.views.plots.frames import (
    TICK_SIZE,
    UNIT,
    Frame,
    Scale,
    label_horizontal_axis,
    numeric_scale,
    ratio_scale,
)
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import BLUE, FAINT, MARGIN, MUTED, SMALL_SIZE, WASH
from fissure.views.plots.trees.panels import Panels, response_name
from fissure.views.tables.quoted import Quoted, quoted_estimates, tested_terms
from fissure.views.tables.tree import bias_table
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat

_MOST_TERMS, _MOST_TESTED = 4, 8  # drawn unless others are asked for
_RULE_WIDTH, _PLOT_WIDTH, _GAP = 230.0, 112.0, 14.0


class Term:
    """One term's estimates in some nodes, on a scale that a wild interval does not flatten."""

    def __init__(self, overall: Quoted, quoted: dict[int, Quoted]) -> None:
        self.name, self.quoted, self._overall = overall.term, quoted, overall.drawn.estimate
        self._kind = overall
        self._by_node = {id: q.drawn for id, q in quoted.items() if math.isfinite(q.drawn.estimate)}
        rows = np.array([row[1:5] for row in self._by_node.values()]).reshape(-1, 4)
        self._values, self._errors, self._ends = rows[:, 0], rows[:, 1], rows[:, 2:]

    @property
    def title(self) -> str:
        """The term, with its scale if that is a ratio."""
        return f"{self.name}: {self._kind.scale}" if self._kind.is_ratio else self.name

    @property
    def variation(self) -> float:
        """How far the nodes' estimates are from the overall one, in squared standard errors."""
        known = self._errors > 0
        return float(np.nansum(((self._values - self._overall)[known] / self._errors[known]) ** 2))

    def scale(self, n_ticks: int = 3) -> Scale:
        lengths = self._ends[:, 1] - self._ends[:, 0]
        known = lengths[np.isfinite(lengths)]
        usual = lengths <= (4 * np.median(known) if known.size else 0)
        values = [self._values, self._ends[usual], [self._overall]]
        if self._kind.is_ratio:
            logs = numeric_scale([*values, [0.0]])
            return ratio_scale(logs.low, logs.high, self.title)
        scale = numeric_scale(
            values, self.name, n_ticks=n_ticks, is_date=self._kind.scale == "date"
        )
        if self._kind.scale == "share":
            return replace(scale, labels=[f"{100 * tick:g}%" for tick in scale.ticks])
        return scale

    def text(self, node: Node) -> str:
        return self.quoted[node.id].words()[0] if node.id in self.quoted else "n/a"

    def draw(self, frame: Frame, node: Node) -> None:
        scale, row = frame.values, self._by_node.get(node.id)
        if scale.low < 0 < scale.high:
            frame.line([0, 1], [0, 0], FAINT, 0.8)
        frame.level(self._overall)
        if row is None:
            return
        frame.whiskers([0.5], [row.lower], [row.upper], BLUE, 1.5)
        frame.dots([0.5], [row.estimate], BLUE, 5)
        beyond = (row.lower < scale.low, row.upper > scale.high)
        for is_cut, end, arrow in zip(beyond, row[3:5], "<>" if frame.lies else "v^", strict=True):
            if is_cut:
                frame.dots([0.5], [end], BLUE, 4, marker=arrow)


def terms_of(tree: TreeRecord, nodes: Sequence[Node], level: float) -> dict[str, Term]:
    """Return every term, in the order of `quoted_estimates`."""
    rows = {n.id: {q.term: q for q in quoted_estimates(tree, n, level)} for n in nodes}
    return {
        root.term: Term(root, {id: own[root.term] for id, own in rows.items() if root.term in own})
        for root in quoted_estimates(tree, tree.nodes[0], level)
    }


def _key(level: float) -> list[KeyEntry]:
    return [
        KeyEntry(f"estimate, with {100 * level:g}% interval", BLUE, "dot"),
        KeyEntry("estimate from all cases", MUTED, "dashes"),
    ]


def coefficient_panels(tree: TreeRecord, tips: Sequence[Node]) -> Panels | None:
    """Return, as leaf panels, any tested coefficient, or that which differs most among the tips."""
    terms = terms_of(tree, tips, 0.95)
    if not terms:
        return None
    term = max(terms.values(), key=lambda term: (term.name in tested_terms(tree), term.variation))
    return Panels(draw=term.draw, values=term.scale(5), key=_key(0.95))


def _chosen(tree: TreeRecord, terms: dict[str, Term], names: Sequence[str] | None) -> list[Term]:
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
    tree: TreeRecord, nodes: Sequence[Node], names: Sequence[str] | None, level: float
) -> Figure:
    """Draw a row for each node and a column for each term."""
    terms, wording, sheet = terms_of(tree, nodes, level), Wording(tree), Sheet()
    chosen = _chosen(tree, terms, names)
    rules = [Label.of(wording.path(node), _RULE_WIDTH, most_lines=8) for node in nodes]
    rule_left = MARGIN + 10 + max(text_width(str(n.id), SMALL_SIZE, bold=True) for n in nodes)
    size_right = rule_left + max(rule.width for rule in rules) + _GAP
    size_right += max(text_width(count(node.n), SMALL_SIZE) for node in nodes)
    plot_width = max(_PLOT_WIDTH, 260 / len(chosen))
    figures = max(text_width(term.text(n), TICK_SIZE) for term in chosen for n in nodes) + 5
    lefts = size_right + _GAP + np.arange(len(chosen)) * (plot_width + figures + _GAP)
    width = lefts[-1] + plot_width + figures + MARGIN + 4

    top = sheet.heading(f"{_subject(tree, chosen)} by leaf", tree.formula, width)
    top = sheet.key(_key(level), top, width) + 6
    prefix = f"{response_name(tree)} = " if isinstance(tree, FirmRecord) and tree.classes else ""
    titles = [Label.of(prefix + term.title, plot_width, bold=True, most_lines=5) for term in chosen]
    top += max(title.height for title in titles) + 3
    sheet.text(size_right, top - 8, "n", "right", weight="bold")
    for title, left in zip(titles, lefts, strict=True):
        sheet.write(title, left + plot_width / 2, top - 3 - title.height, "center")
    scales = [term.scale(int(plot_width // 36)) for term in chosen]
    for at, (node, rule) in enumerate(zip(nodes, rules, strict=True)):
        row = Box(MARGIN - 4, top, width - 2 * MARGIN + 8, max(rule.height + 6, 20))
        with sheet.group(f"node-{node.id}"):
            sheet.box(row, "white" if at % 2 else WASH)
            sheet.text(MARGIN, row.middle, str(node.id), weight="bold")
            sheet.write(rule, rule_left, row.middle - rule.height / 2)
            sheet.text(size_right, row.middle, count(node.n), "right", color=MUTED)
            for term, scale, left in zip(chosen, scales, lefts, strict=True):
                frame = Frame(sheet, Box(left, top, plot_width, row.height), UNIT, scale, lies=True)
                sheet.box(Box(left - 9, top, 4, row.height), "white")
                frame.grid()
                term.draw(frame, node)
                right = frame.box.right + figures
                sheet.text(right, row.middle, term.text(node), "right", size=TICK_SIZE)
        top = row.bottom
    for scale, left in zip(scales, lefts, strict=True):
        label_horizontal_axis(sheet, scale, Box(left, top, plot_width, 0), top)
    notes, lead = [interval_caveat(tree)], "the leading one and those that"
    if isinstance(tree, ModelTreeRecord) and tree.model.scaling:
        notes, lead = ["These intervals ignore the search." * (not tree.honest)], "those that"
    if names is None and len(terms) > max(len(chosen), 2):
        notes.append(f"Of {len(terms)} estimates, these are {lead} differ most.")
    return sheet.finish(width, sheet.note(" ".join(notes).strip(), top + 18, width) + MARGIN)


def _subject(tree: TreeRecord, chosen: Sequence[Term]) -> str:
    if isinstance(tree, ModelTreeRecord):
        scales = dict.fromkeys(row.scale for term in chosen for row in term.quoted.values())
        return capitalised(joined([f"{scale}s".replace("tys", "ties") for scale in scales]))
    return f"{'Shares' if tree.classes else 'Mean'} of {response_name(tree)}"
