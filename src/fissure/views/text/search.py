"""A forward search in words: who the outliers are, and what they do to the conclusions."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import INTERCEPT
from fissure.forward.core.records import Check, Flag
from fissure.forward.core.trace import Trace
from fissure.forward.kinds import is_nonlinear, searched_model
from fissure.forward.record import SearchRecord
from fissure.forward.verdict.influence import CoefficientChange, Wald, wald
from fissure.runtime.arrays import Floats
from fissure.views.formats import (
    capitalised,
    count,
    counted,
    joined,
    number,
    paragraph,
    percent,
    plain,
    small_p,
    text_table,
)
from fissure.views.tables.search import estimates, influence, row_records, verdicts
from fissure.views.text.search_rule import (
    blamed_columns,
    column_powers,
    influence_sentences,
    rule_sentences,
    spread_ratios,
    tail_sentences,
)
from fissure.views.text.search_view import MOST_NAMED, View

_MOST_LISTED = 20
_LAST_SHOWN = 5  # rows listed when none is an outlier
_MANY = 0.2  # a share of outliers that speaks against the model more than against the rows
_MOST_CELLS = 20_000
_TOO_MANY = (
    "So many outliers point to a second population or to the wrong model. Try cluster_search, or "
    "a transformation."
)


class SearchView(View[SearchRecord]):
    method = "forward_search"
    title = "Forward search"

    def finding(self) -> list[str]:
        return [self.headline(), *self._changes(), *self._reasons()]

    def opening(self) -> list[str]:
        return [self.headline(), *self._reasons()]

    def details(self) -> list[str]:
        fits = self.fits_cells()
        changes = "\n".join(paragraph(f"- {sentence}", "  ") for sentence in self._changes())
        return [self._rows_table(), text_table(fits[0], fits[1:]) if fits else "", changes]

    def values(self) -> dict[str, Any]:
        record, trace = self.record, self.record.trace
        verdict = plain(trace.verdict)
        del verdict["outliers"]
        return {
            "options": trace.setup.options,
            "outliers": self.sorted_labels(trace.verdict.outliers),
            "flagged": row_records(verdicts(record, record.ranked)),
            "tail_rows": self.sorted_labels(record.tail_rows),
            "influential": row_records(influence(record)),
            "spread": spread_ratios(record),
            "powers": column_powers(record),
            "verdict": verdict,
            "fits": {name: estimates(fit) for name, fit in record.fits.items()},
            "changes": [{"term": change.term, "kind": change.kind} for change in record.changes],
            "checks": trace.checks(),
            "start": self.labels(trace.path.start),
            "entry_order": self.labels(trace.path.entry_order),
            "curves": {"m": trace.path.steps, **trace.curves},
        }

    def headline(self) -> str:
        """Say how many outliers there are, and which."""
        record = self.record
        n, outliers = len(record.data), record.ranked
        if record.is_published and (trace := record.trace).verdict.outcome == "untested":
            return (
                f"No verdict on outliers: the rule starts at m = "
                f"{count(trace.verdict.monitor_from)}, which leaves it too few steps among "
                f"{counted(n, 'row')}."
            )
        if not len(outliers):
            return f"No outliers among the {counted(n, 'row')}."
        first = "last to enter" if record.is_published else "farthest"
        order = f", the {first} first" if len(outliers) > 1 else ""
        size = f"{counted(len(outliers), 'outlier')} ({percent(len(outliers) / n)})"
        return f"{size}{order}: {self.named(outliers)}."

    def _reasons(self) -> list[str]:
        record = self.record
        if record.is_published:
            return [*_signal_sentences(record.trace), *_published_cautions(record)]
        sentences, share = rule_sentences(record), 1 - record.clean.mean()
        sentences += [_TOO_MANY] * bool(share > _MANY)
        if not _reads_path(record):
            return sentences
        trace = record.trace
        if record.model is not None and searched_model(record.model).glm is not None:
            # Its envelopes take a simulation, which is left for those who ask.
            return [*sentences, *_special_steps(trace, min(trace.monitor_from, record.clean.sum()))]
        if len(tail := record.tail_rows):
            sentences.append(
                f"The envelopes would also declare {self.named(tail, _LAST_SHOWN)}, "
                f"which {'are' if len(tail) > 1 else 'is'} inside the bound: see tail_rows."
            )
        return [*sentences, *_path_cautions(trace, share)]

    def _changes(self) -> list[str]:
        """Say which conclusions depend on outliers or single rows, and which tests of form fail."""
        record, digits = self.record, self.digits
        has_outliers, fits, sentences = not record.clean.all(), record.fits, []
        if changes := record.changes:
            full, clean = wald(fits["all"]), wald(fits["clean"])
            changes = tuple(sorted(changes, key=lambda change: change.kind == "shift"))
            sentences = [_change_sentence(c, full, clean, digits) for c in changes[:MOST_NAMED]]
            if rest := [change.term for change in changes[MOST_NAMED:]]:
                sentences.append(f"They also change {joined(rest)}.")
        elif has_outliers and len(fits) < 2:
            which = "the other rows" if fits else "these rows"
            sentences = [f"The model cannot be fitted to {which}, so there is nothing to compare."]
        elif has_outliers and np.isfinite(wald(fits["clean"]).t).any():
            tests = "change no sign or significance at 5%, and " * (record.model is not None)
            sentences = [f"The outliers {tests}move no estimate by 2 standard errors."]
        if not record.is_published:
            sentences += influence_sentences(record, digits)
        checks = record.trace.checks() if _reads_path(record) else ()
        return [
            *sentences,
            *filter(None, (_check_sentence(check, has_outliers) for check in checks)),
        ]

    def _rows_table(self) -> str:
        """List the outliers or, if there are none, the rows that come nearest."""
        record, outliers = self.record, self.record.ranked
        name, sizes = row_sizes(record)
        rows, title = outliers[:_MOST_LISTED], "outlier"
        if not len(outliers) and record.is_published:
            rows, title = record.trace.path.entry_order[::-1][:_LAST_SHOWN], "last to enter"
        elif not len(outliers):
            rows = pd.Series(np.abs(sizes)).nlargest(_LAST_SHOWN).index.to_numpy()
            title = "farthest"
        columns = {title: [str(label) for label in self.source.labels[rows]]}
        if record.is_published:
            columns["enters at m"] = [count(m) for m in record.trace.path.entry_steps[rows]]
        columns[name] = [number(size, min(self.digits, 3)) for size in sizes[rows]]
        if not record.is_published:
            columns["adjusted p"] = [small_p(math.exp(p)) for p in record.judgement.log_p[rows]]
            if record.model is None and len(outliers):
                columns["because of"] = [blamed_columns(record, row) for row in rows]
        rest = len(outliers) - len(rows)
        table = text_table(list(columns), list(zip(*columns.values(), strict=True)))
        return table + f"\n... and {count(rest)} more: see flagged()" * (rest > 0)

    def fits_cells(self) -> list[tuple[str, ...]]:
        """Set the fit without the outliers beside the fit to all rows, under a line of headings."""
        record, model = self.record, self.record.model
        n_rows, n_outliers = len(record.data), len(record.ranked)
        titles = {
            "all": f"all {count(n_rows)} rows",
            "clean": f"{count(n_rows - n_outliers)} clean rows",
        }
        fits = {name: fit for name, fit in record.fits.items() if name == "all" or n_outliers}
        if not fits:
            return []
        names = next(iter(fits.values())).names
        tested = model is not None
        scales = model is not None and (model.is_least_squares or is_nonlinear(model))
        columns = [["" if tested else "mean of", *names, *["residual s.d."] * scales]]
        for name, fit in fits.items():
            tests = wald(fit)
            has_scale = scales and fit.residual_df > 0
            scale = math.sqrt(fit.objective / fit.residual_df) if has_scale else math.nan
            values = [*tests.estimates, *[scale] * scales]
            columns.append([f"  {titles[name]}", *(number(value, self.digits) for value in values)])
            columns.append(
                ["s.e.", *(number(value, 3) for value in tests.std_errors), *[""] * scales]
            )
            columns += [["p", *map(small_p, tests.p), *[""] * scales]] * tested
        return list(zip(*columns, strict=True))


def row_sizes(record: SearchRecord) -> tuple[str, Floats]:
    """Return how far each row is from the fit to the clean rows, and that measure's name."""
    model = record.model
    if record.is_published and model is not None and model.glm is not None:
        return "deviance residual", record.trace.residuals(record.trace.verdict.clean_size)
    name = record.judgement.boundary.reference.residual_name
    return "residual / s.d." if name == "residual" else name, record.judgement.residuals


def _reads_path(record: SearchRecord) -> bool:
    """Whether the text may wait for the path. That of a large table is for those who ask."""
    return record.is_published or len(record.data) * len(record.source.names) <= _MOST_CELLS


def _signal_sentences(trace: Trace) -> list[str]:
    """Say what the signal was, and what became of it."""
    verdict = trace.verdict
    if verdict.first_signal is None:
        return []
    statistic = trace.statistic_name.replace("min_", "minimum ").replace("_", " ")
    signal = f"At m = {count(verdict.first_signal)} the {statistic} is {verdict.condition}"
    ending = {
        "withdrawn": ", but the envelopes of smaller samples do not bear that signal out.",
        "unsupported": (
            ". The envelopes of smaller samples do not bear that signal out, so the row is "
            "declared only because withdraw_signal is off."
        ),
    }
    return [signal + ending.get(verdict.outcome, ".")]


def _published_cautions(record: SearchRecord) -> list[str]:
    """Say what should temper the verdict of the envelopes."""
    trace, verdict, sentences = record.trace, record.trace.verdict, []
    share = len(verdict.outliers) / trace.path.n_rows
    if trace.flags[trace.path.index(verdict.clean_size)] == Flag.EXACT_FIT:
        sentences.append(
            f"The model fits {counted(verdict.clean_size, 'row')} exactly"
            + (", so every other row counts as an outlier, however near." if share else ".")
        )
    elif share > 0.5:
        sentences.append(
            "More than half of the rows are declared, so the rest may be a chance cluster. "
            "Set monitor_from to 'half'."
        )
    elif share > _MANY:
        sentences.append(_TOO_MANY)
    elif len(verdict.outliers) > 1:
        sentences += tail_sentences(record.judgement)
    return [*sentences, *_path_cautions(trace, share)]


def _path_cautions(trace: Trace, share: float) -> list[str]:
    verdict, sentences = trace.published, []
    # With few rows a variable, the envelopes are too low for an early signal to mean much.
    is_thin = trace.null.is_multivariate and trace.path.n_rows < 20 * len(trace.names)
    if verdict.early_signal is not None and share <= _MANY and not is_thin:
        sentences.append(
            f"There is a signal at m = {count(verdict.early_signal)}, before the rule starts at "
            f"m = {count(verdict.monitor_from)}: the rows may come from two populations of similar "
            "size. Try cluster_search."
        )
    return [*sentences, *_special_steps(trace, min(verdict.monitor_from, verdict.clean_size))]


def _special_steps(trace: Trace, first: int) -> list[str]:
    flags = trace.flags[max(first - trace.path.first, 0) :]
    special = {
        Flag.RANK_DEFICIENT: "could not estimate every coefficient",
        Flag.SEPARATED: "is separated",
    }
    return [
        f"At {counted(n_steps, 'monitored step')} the subset {what}."
        for flag, what in special.items()
        if (n_steps := int(np.count_nonzero(flags == flag)))
    ]


def _change_sentence(change: CoefficientChange, full: Wald, clean: Wald, digits: int) -> str:
    term, at = "the intercept" if change.term == INTERCEPT else change.term, change.at
    values = f"from {number(clean.estimates[at], digits)} to {number(full.estimates[at], digits)}"
    tests = f"p = {small_p(clean.p[at])} without them, {small_p(full.p[at])} with them"
    return {
        "inestimable": f"Only outliers bear on {term}: without them it cannot be estimated.",
        "sign": f"The outliers reverse the sign of {term}, {values} ({tests}).",
        "hidden": f"The outliers hide the significance of {term} ({tests}).",
        "spurious": f"Only the outliers make {term} significant ({tests}).",
        "shift": f"The outliers move {term} {values}, by {change.distance:.1f} standard errors.",
    }[change.kind]


def _check_sentence(check: Check, has_outliers: bool) -> str:
    full, clean = check.with_outliers, check.without_outliers
    rejection = capitalised(check.rejection)
    if not has_outliers:
        return f"{rejection} ({check.name}: {number(full, 3)})." * bool(abs(full) > check.critical)
    when = {
        (True, True): "with or without the outliers",
        (True, False): "only when the outliers are in",
        (False, True): "once the outliers are out",
    }.get((abs(full) > check.critical, abs(clean) > check.critical))
    values = f"{number(full, 3)} with them, {number(clean, 3)} without"
    return f"{rejection} {when} ({check.name}: {values})." if when else ""
