"""What FIRM trees and model trees have in common. Each method delegates to a lower layer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from fissure.api.inputs import Input
from fissure.api.result import Result
from fissure.assess import drift, edits, outcomes, segments, tuning
from fissure.assess.changes import changes_table
from fissure.assess.growers import TreeCall
from fissure.assess.importance import importance_table
from fissure.data.reading import read
from fissure.data.table import as_frame
from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.firm.request import STREAMED_BYTES
from fissure.models.inputs import input_variables
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.files import FilePath, atomic_write
from fissure.runtime.options import as_list, check_choice, check_number, listed_options
from fissure.tree import prediction
from fissure.tree.privacy import pickled_tree
from fissure.tree.records import FirmRecord, ModelTreeRecord, Node, Training, TreeRecord, Unseen
from fissure.tree.routing import apply_tree
from fissure.tree.target import target_class
from fissure.views.formats import DIGITS
from fissure.views.tables import tree as tree_tables
from fissure.views.text.assessment import Check, with_rules
from fissure.views.text.tree import interval_caveat, tree_notes, tree_text, tree_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.api.trees.checks import Drift
    from fissure.views.report.page import Page

Value = TypeVar("Value")


class Tree(Result):
    """A fitted tree. `firm_tree`, `model_tree` and `load` return one.

    Wherever a method takes `data`, that is a table or a file's path, and `target` is the class to
    count, if not the tree's own. An edit returns a new tree, in which nodes keep their ids and new
    ones follow the highest. To be edited, a loaded or streamed tree needs its rows as `data`.

    Attributes:
        record: The frozen record behind the tree, with its formula, variables and options.
    """

    def __init__(
        self, record: TreeRecord, training: Training | None = None, call: TreeCall | None = None
    ) -> None:
        self.record = record
        self._training = training
        self._call = call

    def __getstate__(self) -> dict[str, Any]:
        training, call = pickled_tree(self.record, self._training, self._call)
        return vars(self) | {"_training": training, "_call": call}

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
            options |= outcomes.rarest_class_option(record, self._training.rows)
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

        The intervals allow for the search, as in `coefficients`. The column `differs` is a test at
        one minus `level`, by `p_adjusted`, which allows for the split's number of comparisons too.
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

    def segments(
        self, data: Any = None, *, target: Label | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return a row for each leaf, with the highest mean or rate of the `target` class first.

        `share` is of the population, and `lift` is the estimate over that of all cases. With
        `data`, the numbers are those observed in its rows.
        """
        check_number("level", level, 0, 1)
        record = self.record
        if data is None and isinstance(record, FirmRecord):
            table = segments.own_segments(record, target, level)
        else:
            table = segments.observed_segments(
                record, self._outcomes(data), target, level, is_training=data is None
            )
        table = with_rules(record, table)
        table.attrs = {
            "target": target_class(record, target),
            "note": interval_caveat(record) * (data is None),
        }
        return table

    def gains(self, data: Any = None, target: Label | None = None) -> pd.DataFrame:
        """Rank the nodes by their predictions, and return the gain and lift that `data` show.

        Without `data` they are those of the training rows, which flatters the tree.
        """
        if data is None and self._training is None:
            return segments.own_gains(self.record, target)
        return outcomes.gains_table(self.record, self._outcomes(data), target)

    def weight_of_evidence(
        self,
        data: Any = None,
        *,
        by: Literal["variable", "leaf"] | None = None,
        target: Label | None = None,
    ) -> pd.DataFrame:
        """Return weights of evidence (`woe`) for the `target` class, and information values (`iv`).

        By "variable", a FIRM tree's default, each predictor has the groups that the root found,
        and the most informative comes first. A positive `woe` means more of the target. The
        groups were chosen on the training rows, which so overstate `iv` a little.
        """
        record, seen = self.record, self._outcomes(data)
        check_choice("by", by, (None, "leaf", *["variable"] * isinstance(record, FirmRecord)))
        if by == "leaf" or not isinstance(record, FirmRecord):
            return with_rules(record, segments.evidence_table(record, seen, target))
        tables = []
        for one in segments.root_groupings(record):
            table = with_rules(one, segments.evidence_table(one, seen, target))
            table.loc[table.pop("node") == 1, "rule"] = "a value that training never met"
            table.insert(0, "variable", getattr(one.nodes[0].split, "variable", None))
            tables.append(table)
        if not tables:
            raise OptionError("The root grouped no predictor. Set by to 'leaf'.")
        return pd.concat(tables).sort_values(
            "iv", ascending=False, kind="stable", ignore_index=True
        )

    def confusion(self, data: Any = None) -> pd.DataFrame:
        """Count the cases of `data`, or the training rows, by actual (rows) and predicted class."""
        return outcomes.confusion_table(self.record, self._outcomes(data))

    def drift(self, data: Any, *, read_options: dict[str, Any] | None = None) -> Drift:
        """Compare rows, which need no response, with the training rows by leaf and variable.

        A Dask DataFrame, or a file above 32 MB, is read in parts. `read_options` are `read`'s.
        """
        from fissure.api.trees.checks import Drift

        tree = drift.with_marginals(self.record, self._training)
        rows = Input(data, read_options=read_options, variables=self._variables())
        if rows.is_in_parts(STREAMED_BYTES):
            sums = rows.run(partial(drift.tally_job, tree))
        else:
            sums = drift.tally(tree, self._table(data, **read_options or {}))
        return Drift(drift.drift_of(tree, self._training, sums))

    def collapse(self, node_id: int) -> Self:
        """Return the tree with a node made a leaf."""
        tree = edits.collapsed(self.record, node_id)
        if isinstance(tree, ModelTreeRecord) and tree.specification.shared and self._training:
            tree = edits.refitted(tree, self._training, self._call) or tree
        return self._with(tree)

    def split(
        self,
        node_id: int,
        variable: str,
        *,
        at: Any = None,
        groups: Iterable[Any] | None = None,
        missing: int | Literal["alone"] | None = None,
        data: Any = None,
    ) -> Self:
        """Return the tree with a node split as you say, in place of any split that it has.

        The split is marked as edited. Its p-value holds for a split fixed in advance, and its
        adjusted p-value for one that was chosen by looking at the data.

        Args:
            node_id: The node.
            variable: One of the tree's variables.
            at: The upper end of each child but the last: numbers, dates or ordinal levels.
            groups: Instead, each child's levels. None among them is the missing values.
            missing: The position, from 0, of the child that takes missing values, or "alone" for
                one of their own. By default they join the largest.
            data: The training rows, if the tree does not hold them.
        """
        own, asked = self._own_rows(data), edits.AskedSplit(variable, at, groups, missing)
        return self._with(edits.split_at(self.record, own, self._call, node_id, asked))

    def merge(self, nodes: Iterable[int], *, data: Any = None) -> Self:
        """Return the tree with some children of one node made one leaf, which takes the lowest id.

        The split is marked and tested afresh, as in `split`.
        """
        own = self._own_rows(data)
        return self._with(edits.merged(self.record, own, self._call, as_list(nodes)))

    def regrow(self, node_id: int, *, data: Any = None, **options: Any) -> Self:
        """Return the tree with the search run afresh below a node.

        The tree's level, sizes, `max_depth` and `max_leaves` hold as for the whole tree, unless
        `options` overrides them. An honest tree searches the half that chose its other splits.
        """
        record, own = self.record, self._own_rows(data)
        refusal = f"Node {record.node(node_id).id} cannot be regrown"
        call = self._repeated(refusal)
        if record.honest and (own is not self._training or outcomes.frequency_column(record)):
            raise OptionError(
                f"{refusal}: an honest tree's other half is lost with frequency weights or data."
            )
        return self._with(tuning.regrown(record, own, call, node_id, options))

    def choose_level(
        self,
        levels: Sequence[float] = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5),
        *,
        folds: int = 5,
        seed: int = 0,
        data: Any = None,
        n_threads: int | None = None,
    ) -> Self:
        """Return the tree grown afresh at the split level that predicts held-out rows best.

        The level is FIRM's `alpha_split` or a model tree's `alpha`. A tie goes to the strictest.
        Each level's loss is in `record.options["level_losses"]`. The rest is as in `validate`.
        """
        check_number("folds", folds, 2, 10_000, whole=True)
        check_number("seed", seed, whole=True)
        for level in as_list(levels) or [None]:
            check_number("A level", level, 0, 1)
        own, call = self._own_rows(data), self._repeated("The level cannot be chosen")
        if self.record.honest or own.outliers is not None:
            raise OptionError(
                "Choose the level of a plain tree, and pass it to the honest or robust one."
            )
        record, call = tuning.at_best_level(
            self.record, own, call, sorted(as_list(levels)), folds, seed=seed, n_threads=n_threads
        )
        return type(self)(record, self._training, call)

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

    def to_excel(self, path: FilePath, data: Any = None, *, target: Label | None = None) -> None:
        """Write a workbook with the segments, gains, tests and notes, and a model's estimates.

        With `data`, the segments and gains are those observed in its rows.
        """
        from fissure.views.workbook import write_workbook

        record, sheets = self.record, {}
        data = None if data is None else self._table(data)
        has_rates = data is not None or self._training is not None or isinstance(record, FirmRecord)
        kinds = {"proba", "mean"} & set(self.prediction_kinds)
        if record.response.form == "single" and kinds and has_rates:
            sheets["Segments"] = self.segments(data, target=target)
            sheets["Gains"] = self.gains(data, target)
        if not isinstance(record, FirmRecord):
            sheets["Estimates"] = self.summary()
        sheets["Tests"] = self.tests()
        notes = [tree_title(record), record.formula, *tree_notes(record)]
        notes += [f"Rates are of class {target_class(record, target)}."] * bool(record.classes)
        notes += ["Segments and gains are those of other rows."] * (data is not None)
        with atomic_write(path) as stream:
            write_workbook(stream, sheets | {"Notes": pd.DataFrame({"note": notes})})

    def save(self, path: FilePath, *, baseline: bool = False) -> None:
        """Write the tree as JSON, without any training row. `fs.load` reads it back.

        Args:
            path: The file to write.
            baseline: Keep a Cox tree's baseline hazards. Predicting survival needs them, and their
                steps give away single rows' event times and risk scores. Also keep the random
                effects of clusters that have one row.
        """
        from fissure.storage.model_file import save_tree

        save_tree(drift.with_population(self.record, self._training), path, baseline=baseline)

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
        from fissure.views.report import assessment
        from fissure.views.report.tree import tree_page

        records: list[Any] = [getattr(check, "record", None) for check in as_list(checks)]
        if not all(isinstance(record, Check) for record in records):
            raise OptionError("checks must list results of fs.validate, fs.stability or drift.")
        rows = None if self._training is None else self._training.rows
        sections = assessment.judging_sections(self.record, rows, records)
        if self._training is not None and options.get("rows", True):
            sections += assessment.outlier_sections(self._training)
        page = tree_page(self.record, self._training, sections=sections, **options)
        return replace(page, finding=[*page.finding, *map(assessment.verdict, records)])

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as strict JSON values: NaN is None, and infinity is "inf"."""
        return tree_tables.tree_dict(self.record)

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        check_number("digits", digits, 1, 17, whole=True)
        return tree_text(self.record, digits)

    def __str__(self) -> str:
        return self.to_text()

    def _with(self, record: TreeRecord) -> Self:
        return type(self)(record, self._training, self._call)

    def _pruned(self, prune: Callable[[Any], TreeRecord]) -> Self:
        return type(self)(prune(self.record), self._training, self._call and self._call.then(prune))

    def _repeated(self, refusal: str) -> TreeCall:
        if self._call is None:
            raise OptionError(f"{refusal} in a loaded tree. Repeat the call that made it.")
        return self._call

    def _select(self, ids: Iterable[int] | None, default: tuple[Any, ...]) -> tuple[Any, ...]:
        return default if ids is None else tuple(map(self.record.node, as_list(ids)))

    def _new_rows(self, data: Any, kinds: Sequence[str]) -> pd.DataFrame:
        """Return a table or, of a file, the columns needed, each read as in training."""
        if not isinstance(data, str | os.PathLike):
            return as_frame(data)
        columns, variables = prediction.inputs_of(self.record, kinds)
        return read(data, columns=columns, variables=variables)

    def _outcomes(self, data: Any) -> outcomes.Outcomes:
        return outcomes.outcomes(self.record, self._table(data), is_training=data is None)

    def _variables(self) -> list[Variable]:
        """Return how to read a file's columns as they were in training."""
        known = [v for v in self.record.variables if v.kind == "numeric" or v.levels]
        if isinstance(self.record, ModelTreeRecord):
            return known + input_variables(self.record.specification)
        return [*known, self.record.target.variable]

    def _table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Return a table, a file read with some options, or else the tree's own rows."""
        if data is not None:
            return Input(data, read_options=options, variables=self._variables()).frame()
        if self._training is None:
            raise OptionError("This tree does not hold its training rows. Pass them as data.")
        return self._training.rows

    def _own_rows(self, data: Any) -> Training:
        if self._training is not None and data is None:
            return self._training
        frame = self._table(data)
        return Training(frame, np.asarray(outcomes.outcomes(self.record, frame).scorable))
