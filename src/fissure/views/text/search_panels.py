"""Fan, added-variable and Cp searches as tables, words and plain values."""

import math
from functools import singledispatch
from typing import Any

import pandas as pd

from fissure.data.powers import power_expression
from fissure.forward.core.records import Panel
from fissure.forward.searches.added_variable import AddedVariablePanel
from fissure.forward.searches.fan import CRITICAL, FanPanel
from fissure.forward.searches.selection import SelectionPanel
from fissure.views.formats import count, counted, joined, number, paragraph, plain, text_table
from fissure.views.tables.search import labels_of, source_dict
from fissure.views.text.search import heading, named_rows

_TITLES = {"fan": "Fan search", "added_variable": "Added-variable search", "cp": "Selection search"}
_HEADERS = {
    "lambda": "λ",
    "score": "score, all rows",
    "n_agreeing": "agrees to m",
    "n_clean": "clean rows",
    "clean_score": "score there",
    "bic": "BIC",
    "t": "t, all rows",
    "significant": "significant at 1%",
    "settled_from": "so from m",
    "t_before": "t before that",
    "n_coefficients": "p",
    "cp": "Cp, all rows",
    "clean_cp": "Cp, clean rows",
}
_CLOSE_BIC = 2.0
_LATE = 0.1  # the share of a search in which a change is put down to its last rows


def panel_curves(panel: Panel) -> pd.DataFrame:
    """Return the statistics by m, with a column for each search."""
    columns = {s.label: pd.Series(s.values, index=s.path.steps) for s in panel.curves}
    return pd.DataFrame(columns).rename_axis("m")


@singledispatch
def panel_table(panel: Any) -> pd.DataFrame:
    """Return a row for each search."""
    raise TypeError(panel)


@singledispatch
def panel_sentences(panel: Any) -> list[str]:
    """Return the finding, with the headline first."""
    raise TypeError(panel)


def panel_title(panel: Panel) -> str:
    """Name the method."""
    return _TITLES[panel.kind]


def panel_cells(panel: Panel) -> tuple[list[str], list[list[str]]]:
    """Write out the headings and rows of `panel_table`."""
    table = panel_table(panel).reset_index()
    header = [_HEADERS.get(name, name) for name in table]
    rows = [
        [f"{label:g}" if isinstance(label, float) else label, *map(_cell, values)]
        for label, *values in table.itertuples(index=False)
    ]
    return header, rows


def panel_text(panel: Panel) -> str:
    """Return the printed form."""
    finding, table = paragraph(" ".join(panel_sentences(panel))), text_table(*panel_cells(panel))
    return f"{heading(panel_title(panel), panel.source)}\n\n{finding}\n\n{table}"


def panel_dict(panel: Panel) -> dict[str, Any]:
    """Return the searches as strict JSON values, with rows by label."""
    source, rows = panel.source, panel_table(panel).reset_index().to_dict("records")
    searches = [
        {
            **plain(row),
            "start": labels_of(source, curve.path.start),
            "entry_order": labels_of(source, curve.path.entry_order),
            "m": plain(curve.path.steps),
            "values": plain(curve.values),
        }
        for row, curve in zip(rows, panel.curves, strict=True)
    ]
    method = _TITLES[panel.kind].lower().replace("-", "_").replace(" ", "_")
    finding = panel_sentences(panel)
    return {"method": method, **source_dict(source), "finding": finding, "searches": searches}


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return count(value)
    return f"{value:.2f}" if abs(value) < 1e9 else number(value)


@panel_table.register
def _fan_table(panel: FanPanel) -> pd.DataFrame:
    rows = [
        (s.label, s.values[-1], s.n_agreeing, s.n_clean, s.at(s.n_clean), s.bic)
        for s in panel.curves
    ]
    columns = ["lambda", "score", "n_agreeing", "n_clean", "clean_score", "bic"]
    return pd.DataFrame(rows, columns=columns).set_index("lambda")


@panel_sentences.register
def _fan_sentences(panel: FanPanel) -> list[str]:
    source, family = panel.source, panel.family.title()
    best = next(curve for curve in panel.curves if curve.label == panel.best)
    response = power_expression(source.response, panel.best, panel.family)
    advice = f"leave {response} as it is" if panel.best == 1 else f"model {response}"
    sentences = [f"The best {family} power is λ = {panel.best:g}: {advice}."]
    score, clean_score = best.values[-1], best.at(best.n_clean)
    if len(best.set_aside):
        sentences.append(
            f"It suits {count(best.n_clean)} rows (score {number(clean_score, 3)}), and sets "
            f"aside {named_rows(source, best.set_aside)}."
        )
    if abs(clean_score) > CRITICAL:
        side = "larger" if clean_score > 0 else "smaller"
        sentences.append(
            f"Even this power is rejected at 1% (score {number(clean_score, 3)}): try values of "
            f"λ a little {side}."
        )
    elif not len(best.set_aside):
        sentences.append(
            f"All {count(best.n_clean)} rows agree with it (score {number(score, 3)})."
        )
    elif abs(score) > CRITICAL:
        naive = min(panel.curves, key=lambda curve: abs(curve.values[-1]))
        other = f" and would point to λ = {naive.label:g}" if naive is not best else ""
        sentences.append(f"With them in, the data reject it (score {number(score, 3)}){other}.")
    close = [s for s in panel.curves if s is not best and best.bic - s.bic < _CLOSE_BIC]
    if (leading := max(panel.curves, key=lambda curve: curve.bic)).bic > best.bic:
        sentences.append(f"λ = {leading.label:g} has a larger BIC, but λ = 1 is not rejected.")
    elif close:
        powers = joined([f"{curve.label:g}" for curve in close], "or")
        sentences.append(f"It is a close call with λ = {powers}, whose BIC is within 2.")
    return sentences


@panel_table.register
def _added_table(panel: AddedVariablePanel) -> pd.DataFrame:
    rows = []
    for curve in panel.curves:
        t, settled = curve.values[-1], panel.settled_from(curve)
        significant = bool(abs(t) > panel.band(curve.path.steps[-1:])[1][0])
        before = curve.at(settled - 1) if settled > curve.path.first else math.nan
        rows.append((curve.label, t, significant, settled, before))
    columns = ["term", "t", "significant", "settled_from", "t_before"]
    return pd.DataFrame(rows, columns=columns).set_index("term")


@panel_sentences.register
def _added_sentences(panel: AddedVariablePanel) -> list[str]:
    table, n = panel_table(panel), panel.source.sample.n_used
    significant = joined(list(table.index[table["significant"]])) or "no term"
    sentences = [f"Significant at 1% with all rows: {significant}."]
    for curve, row in zip(panel.curves, table.itertuples(), strict=True):
        n_late = n - row.settled_from + 1
        if n_late <= max(_LATE * n, 2) and not math.isnan(row.t_before):
            late = named_rows(panel.source, curve.path.entry_order[::-1][:n_late])
            sentences.append(
                f"For {curve.label} the answer changes with the last to enter, {late}: t goes "
                f"from {number(row.t_before, 3)} to {number(row.t, 3)}."
            )
    if len(sentences) == 1:
        sentences.append("No term's answer changes in the last tenth of its search.")
    return sentences


@panel_table.register
def _selection_table(panel: SelectionPanel) -> pd.DataFrame:
    rows = [(s.label, s.n_coefficients, s.clean_cp, s.values[-1]) for s in panel.curves]
    columns = ["model", "n_coefficients", "clean_cp", "cp"]
    return pd.DataFrame(rows, columns=columns).set_index("model")


@panel_sentences.register
def _selection_sentences(panel: SelectionPanel) -> list[str]:
    source, screened = panel.source, counted(panel.n_screened, "model")
    among = f"all {screened}" if panel.is_exhaustive else f"{screened} met by dropping terms"
    sentences = [f"Of {among}, {source.response} ~ {panel.best} has the smallest Cp."]
    if not len(panel.outliers):
        return [*sentences, "The full model has no outliers."]
    same = panel.best_with_outliers == panel.best
    choice = "the same" if same else f"{source.response} ~ {panel.best_with_outliers}"
    return [
        *sentences,
        f"That leaves out the full model's {counted(len(panel.outliers), 'outlier')}, "
        f"{named_rows(source, panel.outliers)}. With all rows the choice would be {choice}.",
    ]
