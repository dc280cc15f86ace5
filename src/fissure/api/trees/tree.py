"""What FIRM trees and model trees have in common. Each method delegates to a lower layer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import pandas as pd

from fissure.api.trees.edits import EditMethods
from fissure.api.trees.segments import SegmentMethods
from fissure.assess.changes import changes_table
from fissure.assess.drift import drift_of, is_read_in_parts, with_population
from fissure.assess.importance import importance_table
from fissure.assess.outcomes import (
    confusion_table,
    rarest_class_option,
)
from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import as_list, check_number, listed_options
from fissure.tree import prediction
from fissure.tree.records import (
    ModelTreeRecord,
    Node,
    Unseen,
)
from fissure.tree.routing import apply_tree
from fissure.tree.target import target_class
from fissure.views.formats import DIGITS
from fissure.views.tables import tree as tree_tables
from fissure.views.text.tree import interval_caveat, tree_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.api.trees.checks import Drift
    from fissure.views.report.page import Page

Value = TypeVar("Value")


class Tree(EditMethods, SegmentMethods):
    """A fitted tree. `firm_tree`, `model_tree` and `load` return one.

    Wherever a method takes `data`, that is a table or a file's path.

    Attributes:
        record: The frozen record behind the tree, with its formula, variables and options.
    """

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node, in id order. The root is node 1."""
        return self.record.nodes

    @property
    def leaves(self) -> tuple[Node, ...]:
        """The nodes that are not split, in id order."""
        return self.record.leaves

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response, in the order of `predict_proba`'s columns."""
        return self.record.classes

    @property
    def target(self) -> Label | None:
        """The class that text, plots, gains and exports count, if the response has classes."""
        return target_class(self.record)

    def with_target(self, target: Label | None) -> Self:
        """Return the tree with another `target`.

        None means the class that plainly means yes (1, true or "yes"), and otherwise the rarest.
        """
        record, options = self.record, dict(self.record.options)
        options.pop("target", None)
        if target is not None:
            options["target"] = target_class(record, target)
        elif isinstance(record, ModelTreeRecord) and self._training is not None:
            options |= rarest_class_option(record, self._training.rows)
        return self._with(replace(record, options=options))

    def node(self, node_id: int) -> Node:
        """Return the node with an id."""
        return self.record.node(node_id)

    def map_nodes(
        self, function: Callable[[Node], Value], nodes: Iterable[int] | None = None
    ) -> dict[int, Value]:
        """Return `function` of each of the `nodes`, by id. The default is every node."""
        return {node.id: function(node) for node in self._select(nodes, self.nodes)}

    def rows(self, node_id: int, data: Any = None) -> pd.DataFrame:
        """Return the rows that pass through a node: of `data`, or else the training rows used."""
        frame = self._table(data)
        below = [node.id for node in self.record.descend(node_id)]
        return frame[np.isin(apply_tree(self.record, frame), below)]

    def apply(self, data: Any, *, unseen: Unseen | None = None) -> Ints:
        """Return the id of the node where each row stops.

        That is a leaf, except that in a FIRM tree a value that a node never met stops the row at
        that node. `unseen` overrides that: "stop", "largest" (child) or "error".
        """
        return apply_tree(self.record, self._new_rows(data, ()), unseen)

    def predict(
        self, data: Any, *, kind: str | None = None, at: Any = None, unseen: Unseen | None = None
    ) -> Array:
        """Return a prediction for each row.

        Args:
            data: The rows. They need no response.
            kind: One of `prediction_kinds`; by default the first.
            at: The times of a survival curve, or the probabilities of quantiles.
            unseen: As in `apply`.
        """
        frame = self._new_rows(data, [kind] if kind else self.prediction_kinds[:1])
        return prediction.predict(self.record, frame, kind, at, unseen)

    def predict_proba(self, data: Any, *, unseen: Unseen | None = None) -> Floats:
        """Return each row's class probabilities, with columns as in `classes`."""
        if "proba" not in self.prediction_kinds:
            raise OptionError("This tree's response has no classes. Use predict.")
        return self.predict(data, kind="proba", unseen=unseen)

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        """What `predict` offers, the default first."""
        return prediction.prediction_kinds(self.record)

    def coefficients(
        self, nodes: Iterable[int] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Return each leaf's estimates, or those of the `nodes` given, with their intervals.

        The terms of a FIRM tree are the mean or the class shares. Under the default rules, the
        intervals allow for the search for splits.
        """
        check_number("level", level, 0, 1)
        return tree_tables.coefficient_table(self.record, self._select(nodes, self.leaves), level)

    def summary(self, *, level: float = 0.95, digits: int = DIGITS) -> pd.DataFrame:
        """Return `coefficients()` with each leaf's rule and size, and any odds or rate ratios."""
        check_number("level", level, 0, 1)
        check_number("digits", digits, 1, 17, whole=True)
        return tree_tables.summary_table(self.record, level, digits)

    def tests(self, nodes: Iterable[int] | None = None) -> pd.DataFrame:
        """Return every variable's test in every node that was analysed, chosen or not."""
        return tree_tables.tests_table(self.record, self._select(nodes, self.nodes))

    def changes(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return, for each split and term, how far each child is from the first, with an interval.

        The column `differs` says whether the interval excludes zero. As in `coefficients`, the
        intervals are too narrow unless the tree was grown with `honest=True`.
        """
        check_number("level", level, 0, 1)
        table = changes_table(self.record, level)
        table.attrs["note"] = interval_caveat(self.record)
        return table

    def importance(self) -> pd.DataFrame:
        """Return each variable's share of what the splits gain in fit, largest first.

        A split's gain is the fall in the objective (model trees), the sum of squares (a numeric
        response) or the deviance (classes). A variable that is never split on gets exactly 0.
        """
        return importance_table(self.record)

    def confusion(self, data: Any = None) -> pd.DataFrame:
        """Count the cases of `data`, or the training rows, by actual (rows) and predicted class."""
        return confusion_table(self.record, self._outcomes(data))

    def drift(self, data: Any, *, read_options: dict[str, Any] | None = None) -> Drift:
        """Compare rows, which need no response, with the training rows by leaf and variable.

        A Dask DataFrame, or a file above 32 MB, is read in parts. `read_options` are `read`'s.
        """
        from fissure.api.trees.checks import Drift

        options = read_options or {}
        rows = data if is_read_in_parts(data) else self._table(data, **options)
        return Drift(drift_of(self.record, self._training, rows, **options))

    def rules(self) -> pd.DataFrame:
        """Return one exact, simplified rule for each node where a row can stop.

        The leaves come first. A remainder rule follows for each inner node that stops a value which
        it never met; its `n` counts only the cases that stopped there, so it is usually 0.
        """
        from fissure.views.export.rules import rules_table

        return rules_table(self.record)

    def to_sql(
        self, dialect: str = "duckdb", *, output: str = "node", target: Label | None = None
    ) -> str:
        """Return one SQL expression over the columns that the tree reads.

        Args:
            dialect: "duckdb", "sqlite", "postgresql", "bigquery" or "tsql".
            output: `apply`'s "node", `predict`'s "prediction", or the "probability" of a class.
            target: That class, if not the tree's own. It is needed unless one plainly means yes.
        """
        from fissure.views.export.sql import tree_sql

        return tree_sql(self.record, dialect, output, target)

    def to_pmml(self) -> str:
        """Return a PMML document. That of a model tree gives each row's node, and no prediction."""
        from fissure.views.export.pmml import tree_pmml

        return tree_pmml(self.record)

    def save(self, path: FilePath, *, baseline: bool = False) -> None:
        """Write the tree as JSON, without any training row. `fs.load` reads it back.

        Args:
            path: The file to write.
            baseline: Keep a Cox tree's baseline hazards. Predicting survival needs them, and their
                steps give away single rows' event times and risk scores. Also keep the random
                effects of clusters that have one row.
        """
        from fissure.storage.model_file import save_tree

        save_tree(with_population(self.record, self._training), path, baseline=baseline)

    def plot(self, kind: str = "tree", **options: Any) -> Figure:
        """Return a picture of the tree. The manual's gallery lists the kinds and their options."""
        from fissure.views.plots.kinds import draw_kind
        from fissure.views.plots.trees import assessment
        from fissure.views.plots.trees.kinds import KINDS

        def importance(*_: object) -> Figure:
            return assessment.plot_importance(self.record, self.importance())

        def gains(*_: object, data: Any = None, target: Label | None = None) -> Figure:
            counted = target_class(self.record, target)
            return assessment.plot_gains(self.record, self.gains(data, target), counted)

        kinds = {**KINDS, "importance": importance, "gains": gains}
        return draw_kind(kinds, kind, (self.record, self._training), options)

    @listed_options()
    def report(
        self,
        path: FilePath,
        *,
        rows: bool = True,
        checks: Iterable[Any] = (),
        target: Label | None = None,
    ) -> None:
        """Write one HTML file that works offline and prints well.

        Args:
            path: The file to write.
            rows: False leaves out whatever shows an individual row.
            checks: Results of `validate`, `stability` and `drift` to include.
            target: The class to count, if not the tree's own.
        """
        tree = self if target is None else self.with_target(target)
        tree._write_report(path, rows=rows, checks=checks)

    def _page(self, *, checks: Iterable[Any] = (), **options: Any) -> Page:
        from fissure.views.report.assessment import (
            Check,
            judging_sections,
            outlier_sections,
            verdict,
        )
        from fissure.views.report.tree import tree_page

        records: list[Any] = [getattr(check, "record", None) for check in as_list(checks)]
        if not all(isinstance(record, Check) for record in records):
            raise OptionError("checks must list results of fs.validate, fs.stability or drift.")
        rows = None if self._training is None else self._training.rows
        sections = judging_sections(self.record, rows, records)
        if self._training is not None and options.get("rows", True):
            sections += outlier_sections(self._training)
        page = tree_page(self.record, self._training, sections=sections, **options)
        return replace(page, finding=[*page.finding, *map(verdict, records)])

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as strict JSON values: NaN is None, and infinity is "inf"."""
        return tree_tables.tree_dict(self.record)

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        check_number("digits", digits, 1, 17, whole=True)
        return tree_text(self.record, digits)

    def __str__(self) -> str:
        return self.to_text()
