"""The methods of a model tree that read its leaves by object, item or response."""

from collections.abc import Iterable, Sequence

import pandas as pd

from fissure.api.trees.tree import Tree
from fissure.assess.anchoring import anchored_differences, sibling_pairs
from fissure.errors import OptionError
from fissure.runtime.options import as_list, check_choice, check_number
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.views.text.profiles import profile_table
from fissure.views.text.tree import interval_caveat


class ProfileMethods(Tree):
    """For paired comparisons, item responses and the multivariate normal."""

    record: ModelTreeRecord

    def profiles(self, kind: str | None = None, nodes: Iterable[int] | None = None) -> pd.DataFrame:
        """Return a row for each object, item or response, and a column for each leaf.

        The rows are in the order of the columns of `predict` with the same `kind`.

        Args:
            kind: For paired comparisons "worth", "ranking", "preference", "tie" or
                "worth_std_error". For items "difficulty", "thresholds", "difficulty_std_error",
                "thresholds_std_error" or, on a rating scale, "steps". For the multivariate normal
                "mean", "sd" or "correlation". By default the first.
            nodes: The ids of the nodes to show in place of the leaves.
        """
        model = self.record.model
        if not model.profiles:
            raise OptionError(f"The {model.title} model has no profiles. Use coefficients().")
        kind = next(iter(model.profiles)) if kind is None else kind
        check_choice("kind", kind, model.profiles)
        return profile_table(model.profiles[kind], self._select(nodes, self.record.leaves))

    def item_bias(
        self,
        nodes: Sequence[int] | None = None,
        *,
        anchor: Sequence[str] | None = None,
        by_threshold: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return which items are harder on one side of each split, for people of equal ability.

        `difference` is the item's difficulty in `node` less that in `baseline`, in logits.
        `p_adjusted` allows for the search and, by Holm's method, for the number of items. `delta`
        is the Mantel-Haenszel difference on the ETS scale, and `ets_class` its class. An item
        `differs` if it is significant, outside the anchor, and it or a threshold is above class A.

        Args:
            nodes: Two ids, the baseline first, to compare in place of each split's children.
            anchor: Items known to be unbiased, which give both nodes one origin. By default they
                are the majority that is left once those that differ are dropped one by one.
            by_threshold: Give a row for each threshold of each item.
            level: Of the intervals. `differs` is a test at one minus this.
        """
        model, title = self.record.model.scaling, self.record.model.title
        if model is None or not model.has_items:
            raise OptionError(f"The {title} model has no items. Use changes().")
        check_number("level", level, 0, 1)
        if anchor is not None:
            anchor = list(map(str, as_list(anchor)))
        pairs = list(sibling_pairs(self.record)) if nodes is None else [self._apart(nodes)]
        tables = {
            (baseline.id, other.id): anchored_differences(
                self.record, baseline, other, level=level, anchor=anchor, by_threshold=by_threshold
            )
            for baseline, other in pairs or [(self.record.nodes[0], self.record.nodes[0])]
        }
        table = pd.concat(tables, names=["baseline", "node"]).reset_index()
        table.attrs["note"] = interval_caveat(self.record)
        return table if pairs else table.iloc[:0]

    def _apart(self, ids: Sequence[int]) -> tuple[ModelNode, ModelNode]:
        """Return two nodes that share no rows, so that their estimates are independent."""
        nodes = self._select(ids, self.record.nodes)
        if len(nodes) != 2:
            raise OptionError(f"nodes is {ids!r}. Give the ids of two nodes, the baseline first.")
        for outer, inner in (nodes, nodes[::-1]):
            if inner.id in [below.id for below in self.record.descend(outer.id)]:
                raise OptionError(
                    f"Node {outer.id} holds the rows of node {inner.id}. Compare two nodes that "
                    "share no rows."
                )
        return nodes[0], nodes[1]
