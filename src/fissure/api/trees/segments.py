"""A tree's tables for targeting and scoring, and the workbook that holds them."""

from typing import Any, Literal

import pandas as pd

from fissure.api.trees.base import TreeBase
from fissure.assess.outcomes import gains_table
from fissure.assess.segments import (
    evidence_table,
    observed_segments,
    own_gains,
    own_segments,
    root_groupings,
)
from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.runtime.files import FilePath, atomic_write
from fissure.runtime.options import check_choice, check_number
from fissure.tree.prediction import prediction_kinds
from fissure.tree.records import FirmRecord
from fissure.tree.target import target_class
from fissure.views.tables.tree import summary_table, tests_table
from fissure.views.text.assessment import with_rules
from fissure.views.text.tree import interval_caveat, tree_notes, tree_title


class SegmentMethods(TreeBase):
    """In each of these, `target` is the class to count, if not the tree's own."""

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
            table = own_segments(record, target, level)
        else:
            table = observed_segments(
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
            return own_gains(self.record, target)
        return gains_table(self.record, self._outcomes(data), target)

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
            return with_rules(record, evidence_table(record, seen, target))
        tables = []
        for one in root_groupings(record):
            table = with_rules(one, evidence_table(one, seen, target))
            table.loc[table.pop("node") == 1, "rule"] = "a value that training never met"
            table.insert(0, "variable", getattr(one.nodes[0].split, "variable", None))
            tables.append(table)
        if not tables:
            raise OptionError("The root grouped no predictor. Set by to 'leaf'.")
        return pd.concat(tables).sort_values(
            "iv", ascending=False, kind="stable", ignore_index=True
        )

    def to_excel(self, path: FilePath, data: Any = None, *, target: Label | None = None) -> None:
        """Write a workbook with the segments, gains, tests and notes, and a model's estimates.

        With `data`, the segments and gains are those observed in its rows.
        """
        from fissure.views.workbook import write_workbook

        record, sheets = self.record, {}
        data = None if data is None else self._table(data)
        has_rates = data is not None or self._training is not None or isinstance(record, FirmRecord)
        kinds = {"proba", "mean"} & set(prediction_kinds(record))
        if record.response.form == "single" and kinds and has_rates:
            sheets["Segments"] = self.segments(data, target=target)
            sheets["Gains"] = self.gains(data, target)
        if not isinstance(record, FirmRecord):
            sheets["Estimates"] = summary_table(record, 0.95)
        sheets["Tests"] = tests_table(record, record.nodes)
        notes = [tree_title(record), record.formula, *tree_notes(record)]
        notes += [f"Rates are of class {target_class(record, target)}."] * bool(record.classes)
        notes += ["Segments and gains are those of other rows."] * (data is not None)
        with atomic_write(path) as stream:
            write_workbook(stream, sheets | {"Notes": pd.DataFrame({"note": notes})})
