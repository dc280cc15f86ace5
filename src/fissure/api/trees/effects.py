"""What a model tree that was grown with `treatment=` offers besides."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.trees.tree import Tree
from fissure.errors import OptionError
from fissure.forest.estimates import Heterogeneity, arm_counts, treatment_columns, with_ratios
from fissure.models.inputs import new_data
from fissure.runtime.options import check_number
from fissure.tree.estimates import hazard_estimates, node_estimates
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.tree.routing import rows_by_node
from fissure.views.formats import DIGITS, paragraph, plain
from fissure.views.tables.quoted import with_limits
from fissure.views.text import effects as text
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page

_COLUMNS = ["estimate", "std_error", "lower", "upper", "p"]
_INTERVAL = ["estimate", "lower", "upper"]


class EffectMethods(Tree):
    """The methods of `ModelTree` that concern a treatment."""

    record: ModelTreeRecord

    @property
    def heterogeneity(self) -> Heterogeneity:
        """The test at the root, of whether the effect or the tested coefficients differ at all."""
        return Heterogeneity.of(self.record)

    def effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return each leaf's adjusted effect on the link scale, with the model's ratio beside it.

        With several arms, a leaf has a line for each `arm` but the control. The intervals allow for
        the search, as those of `coefficients` do.
        """
        check_number("level", level, 0, 1)
        return self._effects(self.record.leaves, level)

    def plot(self, kind: str = "tree", **options: Any) -> Figure:
        """Return a picture of the tree. The manual's gallery lists the kinds and their options."""
        if kind == "process" and "treatment" in self.record.options:
            raise OptionError("The process of a treatment's tree is not kept. Ask for 'effects'.")
        if kind != "effects":
            return super().plot(kind, **options)
        from fissure.views.plots.effects import journal_plot
        from fissure.views.plots.kinds import draw_kind

        def effects() -> Figure:
            record = self.record
            subject = text.Subject.of(record.formula, record.model, self._treatment)
            table, root = self.effects(), self._effects(record.nodes[:1], 0.95)
            if "hazard_ratio" in table:  # which is what the rest of the tree's views quote
                subject = subject._replace(title="hazard ratio")
                for each in (table, root):
                    with np.errstate(divide="ignore"):
                        each[_INTERVAL] = np.log(each.filter(like="hazard_ratio"))
            table["p_interaction"] = self.heterogeneity.p
            rules = [Wording(record).path(leaf) for leaf in record.leaves]
            lines = text.lines_of(table, "Leaves", rules, self._counts(record.leaves))
            lines = lines[: len(lines) if len(rules) > 1 else 1]
            lines += text.lines_of(root, None, ["All rows"], self._counts(record.nodes[:1]))
            note = interval_caveat(record)
            return journal_plot(subject, lines, record.options["arms"], note)

        return draw_kind({"effects": effects}, kind, (), options)

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as strict JSON values, with any treatment's effects."""
        if "treatment" not in self.record.options:
            return super().to_dict()
        found = {"effects": self.effects().to_dict("records")}
        return super().to_dict() | plain(found | {"heterogeneity": self.heterogeneity._asdict()})

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        return "\n".join([super().to_text(digits=digits), *map(paragraph, self._verdict())])

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.page import Picture, Section

        page = super()._page(**options)
        if "treatment" not in self.record.options:
            return page
        section = Section("Effects", [Picture(self.plot("effects"))])
        finding = [*self._verdict(), *page.finding]
        return replace(page, finding=finding, sections=[section, *page.sections])

    @property
    def _treatment(self) -> str:
        if "treatment" not in self.record.options:
            raise OptionError("This tree has no treatment. Grow it with treatment= for effects.")
        return self.record.options["treatment"]

    def _verdict(self) -> list[str]:
        name = self.record.options.get("treatment")
        return [] if name is None else [text.heterogeneity_sentence(*self.heterogeneity, name)]

    def _effects(self, nodes: tuple[ModelNode, ...], level: float) -> pd.DataFrame:
        record, wording = self.record, Wording(self.record)
        design = record.specification.design
        names = [design.names[column] for column in treatment_columns(design, self._treatment)]

        def table(estimates: Any) -> pd.DataFrame:
            found = [row for n in nodes for row in with_limits(n, estimates(record, n, level))]
            return pd.DataFrame([row[1:6] for row in found if row.term in names], columns=_COLUMNS)

        effects = with_ratios(table(node_estimates), record.model.ratio_name)
        if len(hazards := table(hazard_estimates)):
            effects = effects.join(with_ratios(hazards, "hazard_ratio").drop(columns=_COLUMNS))
        lines = [(node.id, wording.path(node), node.n) for node in nodes for _ in names]
        about = pd.DataFrame(lines, columns=["node", "rule", "n"])
        if len(names) > 1:
            about["arm"] = list(record.options["arms"][1:]) * len(nodes)
        return about.join(effects)

    def _counts(self, nodes: tuple[ModelNode, ...]) -> list[Any] | None:
        if self._training is None:
            return None
        spec, rows = self.record.specification, self._training.rows
        data, n_arms = new_data(spec, rows, with_response=True), len(self.record.options["arms"])
        W = data.X[:, treatment_columns(spec.design, self._treatment)]
        arms = (W.min(axis=0) < W) @ np.arange(1, W.shape[1] + 1) * bool(n_arms)
        reaching = rows_by_node(self.record, self.apply(rows))
        parts = (reaching[node.id] for node in nodes)
        return [arm_counts(spec.model, data.take(own), arms[own], n_arms or 1) for own in parts]
