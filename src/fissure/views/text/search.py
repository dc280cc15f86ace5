"""A forward search in words: who the outliers are, and what they do to the conclusions."""

import math

import numpy as np

from fissure.data.design import INTERCEPT
from fissure.forward.core.records import Check, Flag, SearchSource
from fissure.forward.core.trace import SearchRecord, Trace
from fissure.forward.verdict.influence import CoefficientChange, Wald, wald
from fissure.runtime.arrays import Ints
from fissure.views.formats import (
    DIGITS,
    capitalised,
    count,
    counted,
    joined,
    number,
    paragraph,
    percent,
    sample_sentences,
    small_p,
    some_rows,
    text_table,
)

_MOST_NAMED = 10
_MOST_LISTED = 20
_LAST_SHOWN = 5  # rows listed when none is an outlier
_MANY = 0.2  # a share of outliers that speaks against the model more than against the rows
_FEWEST_IN_A_TAIL, _GAP = 10, 1.15


def search_text(record: SearchRecord, digits: int = DIGITS) -> str:
    """Return the printed form of a search."""
    trace = record.trace
    finding = [headline(record), *signal_sentences(trace), *cautions(trace)]
    parts = [
        heading("Forward search", record.source),
        paragraph(" ".join(finding)),
        _rows_table(record, digits),
        text_table(fits[0], fits[1:]) if (fits := fits_cells(trace, digits)) else "",
    ]
    if changed := change_sentences(trace, digits):
        parts.append("\n".join(paragraph(f"- {sentence}", "  ") for sentence in changed))
    return "\n\n".join(filter(None, parts))


def search_sentences(record: SearchRecord) -> list[str]:
    """Return the finding, with the headline first."""
    trace = record.trace
    return [headline(record), *change_sentences(trace), *signal_sentences(trace), *cautions(trace)]


def heading(method: str, source: SearchSource) -> str:
    """Return the lines that say what was searched."""
    about = f"{capitalised(source.title)}, {counted(source.sample.n_used, 'row')}"
    lines = [f"{method}: {source.formula}", f"{about}, {source.rules} rules, seed {source.seed}."]
    return "\n".join(map(paragraph, [*lines, *sample_sentences(source.sample)]))


def named_rows(source: SearchSource, rows: Ints, most: int = _MOST_NAMED) -> str:
    """Write "rows 7, 3 and 12", counting those beyond the `most` named."""
    return some_rows(source.labels[rows], most)


def headline(record: SearchRecord) -> str:
    """Say how many outliers there are, and which."""
    trace, n = record.trace, record.trace.path.n_rows
    outliers = trace.outliers_in_order
    if trace.verdict.outcome == "untested":
        return (
            f"No verdict on outliers: the rule starts at m = {count(trace.verdict.monitor_from)}, "
            f"which leaves it too few steps among {counted(n, 'row')}."
        )
    if not len(outliers):
        return f"No outliers among the {counted(n, 'row')}."
    order = ", the last to enter first" if len(outliers) > 1 else ""
    size = f"{counted(len(outliers), 'outlier')} ({percent(len(outliers) / n)})"
    return f"{size}{order}: {named_rows(record.source, outliers)}."


def signal_sentences(trace: Trace) -> list[str]:
    """Say what the signal was, and what became of it."""
    verdict = trace.verdict
    rounding = (
        f"The values move in steps of about {number(verdict.rounding, 2)}, which look like "
        "signals, so the rule was applied with that rounding undone at random."
    )
    sentences = [rounding] * (verdict.rounding is not None)
    if verdict.n_distinct is not None:
        return [
            "Many rows are copies of others, which makes false signals, so the rule was applied "
            f"to the {count(verdict.n_distinct)} distinct rows."
        ]
    if verdict.first_signal is None:
        return sentences
    statistic = trace.statistic_name.replace("min_", "minimum ").replace("_", " ")
    signal = f"At m = {count(verdict.first_signal)} the {statistic} is {verdict.condition}"
    ending = {
        "withdrawn": ", but the envelopes of smaller samples do not bear that signal out.",
        "unsupported": (
            ". The envelopes of smaller samples do not bear that signal out, so the row is "
            "declared only because withdraw_signal is off."
        ),
    }
    return [*sentences, signal + ending.get(verdict.outcome, ".")]


def cautions(trace: Trace) -> list[str]:
    """Say what should temper the verdict."""
    verdict, sentences = trace.verdict, []
    share = len(verdict.outliers) / trace.path.n_rows
    flags = trace.flags[max(min(verdict.monitor_from, verdict.clean_size) - trace.path.first, 0) :]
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
        sentences.append(
            "So many outliers point to a second population or to the wrong model. Try "
            "cluster_search, or a transformation."
        )
    elif len(verdict.outliers) >= _FEWEST_IN_A_TAIL and not _has_gap(trace):
        sentences.append(
            "No gap parts them from the other rows, so they may be only the end of a longer tail "
            "than the model allows." + " diagnose tests that." * (not trace.null.is_multivariate)
        )
    if verdict.early_signal is not None and share <= _MANY:
        sentences.append(
            f"There is a signal at m = {count(verdict.early_signal)}, before the rule starts at "
            f"m = {count(verdict.monitor_from)}: the rows may come from two populations of similar "
            "size. Try cluster_search."
        )
    special = {
        Flag.RANK_DEFICIENT: "could not estimate every coefficient",
        Flag.SEPARATED: "is separated",
    }
    for flag, what in special.items():
        if n_steps := int(np.count_nonzero(flags == flag)):
            sentences.append(f"At {counted(n_steps, 'monitored step')} the subset {what}.")
    return sentences


def _has_gap(trace: Trace) -> bool:
    """Whether the nearer outliers lie well beyond the farthest clean row."""
    sizes, clean = np.abs(trace.outlyingness()[1]), trace.clean
    return bool(np.quantile(sizes[~clean], 0.25, method="lower") > _GAP * sizes[clean].max())


def change_sentences(trace: Trace, digits: int = DIGITS) -> list[str]:
    """Say which conclusions depend on the outliers, and which tests of form fail regardless."""
    has_outliers = len(trace.verdict.outliers) > 0
    sentences = []
    if changes := trace.changes:
        full, clean = wald(trace.fits["all"]), wald(trace.fits["clean"])
        changes = tuple(sorted(changes, key=lambda change: change.kind == "shift"))
        sentences = [_change_sentence(c, full, clean, digits) for c in changes[:_MOST_NAMED]]
        if rest := [change.term for change in changes[_MOST_NAMED:]]:
            sentences.append(f"They also change {joined(rest)}.")
    elif has_outliers and len(trace.fits) < 2:
        which = "the other rows" if trace.fits else "these rows"
        sentences = [f"The model cannot be fitted to {which}, so there is nothing to compare."]
    elif has_outliers and np.isfinite(wald(trace.fits["clean"]).t).any():
        tests = "change no sign or significance at 5%, and " * (not trace.null.is_multivariate)
        sentences = [f"The outliers {tests}move no estimate by 2 standard errors."]
    checks = (_check_sentence(check, has_outliers) for check in trace.checks())
    return [*sentences, *filter(None, checks)]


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


def _rows_table(record: SearchRecord, digits: int) -> str:
    """List the outliers or, if there are none, the last rows to enter."""
    trace = record.trace
    outliers = trace.outliers_in_order
    rows = outliers[:_MOST_LISTED] if len(outliers) else trace.path.entry_order[::-1][:_LAST_SHOWN]
    name, residuals = trace.outlyingness()
    cells = [
        (str(label), count(trace.path.entry_steps[row]), number(residuals[row], min(digits, 3)))
        for row, label in zip(rows, record.source.labels[rows], strict=True)
    ]
    header = ("outlier" if len(outliers) else "last to enter", "enters at m", name)
    rest = len(outliers) - len(rows)
    return text_table(header, cells) + f"\n... and {count(rest)} more: see units()" * (rest > 0)


def fits_cells(trace: Trace, digits: int = DIGITS) -> list[tuple[str, ...]]:
    """Set the fit without the outliers beside the fit to all rows, under a line of headings."""
    n_rows, n_outliers = trace.path.n_rows, len(trace.verdict.outliers)
    titles = {
        "all": f"all {count(n_rows)} rows",
        "clean": f"{count(n_rows - n_outliers)} clean rows",
    }
    fits = {name: fit for name, fit in trace.fits.items() if name == "all" or n_outliers}
    if not fits:
        return []
    names = next(iter(fits.values())).names
    tested, scales = not trace.null.is_multivariate, trace.scale_name is not None
    columns = [["" if tested else "mean of", *names, *[str(trace.scale_name)] * scales]]
    for name, fit in fits.items():
        tests = wald(fit)
        has_scale = scales and fit.residual_df > 0
        scale = math.sqrt(fit.objective / fit.residual_df) if has_scale else math.nan
        estimates = [*tests.estimates, *[scale] * scales]
        columns.append([f"  {titles[name]}", *(number(value, digits) for value in estimates)])
        columns.append(["s.e.", *(number(value, 3) for value in tests.std_errors), *[""] * scales])
        columns += [["p", *map(small_p, tests.p), *[""] * scales]] * tested
    return list(zip(*columns, strict=True))
