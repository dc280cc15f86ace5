"""Limits of size and nesting. Past one, fissure refuses at once and names it."""

from typing import NamedTuple

from fissure.errors import LimitError


class Limit(NamedTuple):
    """The most that fissure accepts of something, and what to do with more."""

    most: int
    unit: str
    advice: str

    def check(self, size: float, subject: str) -> None:
        """Raise a `LimitError` about `subject` if `size` is past the limit."""
        if size > self.most:
            raise LimitError(
                f"{subject} has {float(size):,.16g} {self.unit}, and the limit is {self.most:,}. "
                f"{self.advice}"
            )


DESIGN_COLUMNS = Limit(1_000, "design columns", "Use fewer terms, or pool rare levels.")
LEVELS = Limit(10_000, "levels", "Pool rare levels, or leave the column out.")
MULTINOMIAL_CLASSES = Limit(50, "classes", "Pool rare classes, or use a model for numbers.")
FORMULA_LENGTH = Limit(200_000, "characters", "Write `.` for all the other columns.")
FORMULA_NESTING = Limit(30, "nested brackets", "Compute that part as a column.")
FORMULA_TERMS = Limit(5_000, "terms to expand", "Use fewer interactions.")
EXPRESSION_LENGTH = Limit(1_000, "characters", "Compute it as a column.")
BASIS_SIZE = Limit(50, "degrees", "Use a smaller degree or df.")
TREE_DEPTH = Limit(200, "levels of depth", "Set max_depth, or raise the minimum sizes.")
MODEL_FILE_BYTES = Limit(256 * 2**20, "bytes", "Prune the tree before saving it.")
SEARCH_COLUMNS = Limit(200, "coefficients", "Use fewer terms, or pool rare levels.")
START_SUBSETS = Limit(2_000_000, "subsets to try", "Give n_subsets a smaller number.")
SELECTION_TERMS = Limit(40, "terms to choose among", "Name some in keep, or use fewer.")
CLASSES = Limit(1_000, "classes", "Pool rare classes, or declare the response numeric.")
CASES = Limit(10**15, "cases", "Weights are frequencies, so scale them down.")
TRACED_TESTS = Limit(500_000, "tests of pairs", "Trace a predictor with fewer categories.")
CLUSTER_STEPS = Limit(100_000_000, "starts times rows", "Lower n_starts, or sample the rows.")
FOREST_TREES = Limit(100_000, "trees", "A few thousand give the same answer.")
FOREST_COEFFICIENTS = Limit(200, "varying coefficients", "Move some regressors after the |.")
SUBGROUPS = Limit(500, "subgroups", "Pool rare levels.")
