"""The methods of a model tree that read its global terms and random effects."""

import pandas as pd

from fissure.api.trees.tree import Tree
from fissure.errors import OptionError
from fissure.runtime.options import check_number
from fissure.tree.records import ModelTreeRecord
from fissure.views.tables.shared import component_table, effect_table, global_table


class SharedMethods(Tree):
    """For a tree with `global_terms` or `random_effects`."""

    record: ModelTreeRecord

    def global_coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each coefficient of `global_terms`, with its interval given the leaves.

        A term that the leaves make redundant, as a split on that same column can, has NaN.
        """
        check_number("level", level, 0, 1)
        return global_table(self.record, level)

    def variance_components(self) -> pd.DataFrame:
        """Return the variance of each random coefficient and, for a linear model, of the errors.

        A column `correlation_TERM` holds a coefficient's correlation with that earlier term.
        """
        if (shared := self.record.specification.shared) is None:
            raise _no_random_effects()
        return component_table(shared)

    def random_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return how far each cluster is from its leaf, for each random coefficient.

        The estimates are conditional modes, and `std_error` their standard deviations given the
        data, with all other parameters taken as known.
        """
        check_number("level", level, 0, 1)
        if (shared := self.record.specification.shared) is None or not shared.random_terms:
            raise _no_random_effects()
        return effect_table(shared, level)


def _no_random_effects() -> OptionError:
    return OptionError(
        "This tree has no random effects. Grow it with random_effects, such as '1 | centre'."
    )
