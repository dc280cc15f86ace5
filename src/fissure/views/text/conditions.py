"""Conditions in words, such as `0.5 < dose <= 2`, `orders = 3 to 5` or `class in {1st, 2nd}`."""

import datetime
import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from fissure.data.types import Label, Variable
from fissure.tree.conditions import Condition, seen_condition, seen_conditions
from fissure.tree.records import Group, Node, TreeRecord
from fissure.views.formats import DIGITS, moment, number

EVERY_DIGIT = 17


class Wording:
    """Words for the conditions of one tree. Distinct cuts of a variable never print alike.

    Whole numbers are named by their values, except with `EVERY_DIGIT`, which is exact for any row.
    """

    def __init__(
        self, tree: TreeRecord, digits: int = DIGITS, most_levels: int | None = None
    ) -> None:
        self._tree, self._digits, self._most_levels = tree, digits, most_levels
        self._digits_of = functools.cache(self._digits_apart)

    def branch(self, node: Node) -> str:
        """Describe the branch that leads to a node."""
        return "all" if node.parent is None else self.rule([seen_condition(self._tree, node)])

    def path(self, node: Node) -> str:
        """Describe a node's training rows by the branches that lead to it."""
        return self.rule(seen_conditions(self._tree, node))

    def rule(self, conditions: Sequence[Condition]) -> str:
        """Join conditions by "and", with brackets around those that hold an "or"."""
        parts = list(filter(None, map(self._alternatives, conditions)))
        words = [
            " or ".join(p) if 1 in (len(p), len(parts)) else f"({' or '.join(p)})" for p in parts
        ]
        return " and ".join(words) or "all"

    def values(self, condition: Condition) -> str:
        """Describe a condition without the variable's name, as the label of a branch."""
        parts = [str(level) for level in condition.levels]
        if condition.interval:
            parts = [self._range(condition.variable, *condition.interval)]
        return ", ".join(parts + self._unplaced(condition.variable) * condition.missing)

    def group(self, variable: Variable, group: Group) -> str:
        """Describe a group of FIRM's categories. Adjacent bins become one range."""
        present = [value for value in group if value is not None]
        parts = [str(value) for value in present]
        if variable.kind == "numeric" and present:
            ends = (-math.inf, *(variable.cutpoints or ()), math.inf)
            bins = [int(value) for value in present]
            parts = [self._range(variable, ends[min(bins) - 1], ends[max(bins)])]
        return ", ".join(parts + self._unplaced(variable) * (None in group))

    def cut(self, variable: Variable, value: float) -> str:
        """Write a threshold or cutpoint."""
        if variable.is_duration and 60 <= value * 86400 < 86400 and self._digits < EVERY_DIGIT:
            clock = str(datetime.timedelta(days=value))
            return clock.rstrip("0") if "." in clock else clock
        if variable.is_date:
            return moment(value)
        digits, exact = self._digits_of(variable.name), repr(float(value)).removesuffix(".0")
        # A cut that is as short as a value that someone typed is not rounded.
        is_short = digits >= DIGITS and float(f"{value:.{digits + 3}g}") == value
        text = exact if is_short or digits >= EVERY_DIGIT else number(value, digits)
        return text + " days" * variable.is_duration

    def _alternatives(self, condition: Condition) -> list[str]:
        """Return the ways to meet a condition, or none if every value meets it."""
        variable, name = condition.variable, condition.variable.name
        levels, ways = list(condition.levels), []
        if condition.missing and variable.floating is not None:
            levels.append(variable.floating)
        if levels:
            ways.append(self._membership(name, levels))
        elif condition.interval == (-math.inf, math.inf):
            return [] if condition.missing else [f"{name} is not missing"]
        elif condition.interval:
            ways.append(self._inequality(variable, *condition.interval))
        ways += [f"{name} is missing"] * condition.missing + [f"{name} is new"] * condition.unseen
        return ways or ["never"]

    def _membership(self, name: str, levels: Iterable[Label]) -> str:
        # Quotes keep apart the levels that hold the list's own punctuation.
        words = [
            f'"{word}"' if word != word.strip() or not word or set(word) & set(",{}") else word
            for word in map(str, levels)
        ]
        most = self._most_levels or len(words)
        if len(words) > most + 1:
            words[most:] = [f"and {len(words) - most:,} more"]
        return f"{name} = {words[0]}" if len(words) == 1 else f"{name} in {{{', '.join(words)}}}"

    def _inequality(self, variable: Variable, lower: float, upper: float) -> str:
        if values := self._whole_values(variable, lower, upper):
            return f"{variable.name} = {values}"
        if upper == math.inf:
            return f"{variable.name} > {self.cut(variable, lower)}"
        below = f"{variable.name} <= {self.cut(variable, upper)}"
        return below if lower == -math.inf else f"{self.cut(variable, lower)} < {below}"

    def _range(self, variable: Variable, lower: float, upper: float) -> str:
        if (lower, upper) == (-math.inf, math.inf):
            return "any value"
        if values := self._whole_values(variable, lower, upper):
            return values
        if lower == -math.inf:
            return f"<= {self.cut(variable, upper)}"
        if upper == math.inf:
            return f"> {self.cut(variable, lower)}"
        return f"({self.cut(variable, lower)}, {self.cut(variable, upper)}]"

    def _whole_values(self, variable: Variable, lower: float, upper: float) -> str:
        """Return "3" or "3 to 5", or nothing where an inequality reads as well."""
        is_time = variable.is_date or variable.is_duration
        if variable.whole is None or is_time or self._digits >= EVERY_DIGIT:
            return ""
        first = max(np.floor(lower) + 1, variable.whole[0])
        last = min(np.floor(upper), variable.whole[1])
        if first == last:
            return f"{first:z.0f}"
        is_listed = first < last and max(-lower, upper) < 2**53
        return f"{first:z.0f} to {last:z.0f}" * bool(is_listed)

    @staticmethod
    def _unplaced(variable: Variable) -> list[str]:
        if variable.floating is not None:
            return [f"{variable.floating} or missing"]
        return ["(missing)" if "missing" in variable.levels else "missing"]

    def _digits_apart(self, name: str) -> int:
        """Return the fewest digits, from those asked for, that keep a variable's cuts apart."""
        splits = (node.split for node in self._tree.nodes if node.split)
        cuts = {float(cut) for s in splits if s.variable == name for cut in s.thresholds}
        cuts.update(self._tree.variable(name).cutpoints or ())
        digits = self._digits
        while digits < EVERY_DIGIT and len({number(cut, digits) for cut in cuts}) < len(cuts):
            digits += 1
        return digits
