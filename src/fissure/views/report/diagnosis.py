"""The report on a diagnosis."""

from fissure.diagnosis.records import DiagnosisRecord, Evidence, OutlierEvidence
from fissure.tree.records import Training, TreeRecord
from fissure.views.formats import count, number
from fissure.views.plots.diagnosis import plot_diagnosis, plot_finding
from fissure.views.report.columns import columns_table
from fissure.views.report.page import Block, Page, Picture, Section, Table, Verbatim
from fissure.views.report.tree import tree_sections
from fissure.views.text import diagnosis as diagnosis_text
from fissure.views.text.next_steps import next_call

_MOST_ROWS, _MOST_COLUMNS = 200, 8


def diagnosis_page(
    record: DiagnosisRecord, tree: tuple[TreeRecord, Training | None] | None
) -> Page:
    """Return the findings, each with its picture, and then the tree of any subgroups."""
    sentences = [diagnosis_text.sentence(record, finding) for finding in record.findings]
    caption = "The blue line joins local means. In a model that fits, it stays near zero."
    sections = [Section("At a glance", [Picture(plot_diagnosis(record), caption)])]
    sections += [
        Section(f"Finding {place}: {finding.kind}", _blocks(record, finding))
        for place, finding in enumerate(record.findings, 1)
    ]
    return Page(
        title=diagnosis_text.diagnosis_title(record),
        formula=record.formula,
        finding=[diagnosis_text.headline(record), *sentences, *diagnosis_text.cautions(record)],
        sections=sections + ([] if tree is None else tree_sections(*tree)[0]),
        sample=record.sample,
        data=columns_table(record.rows, record.rows.columns),
        options=record.options,
        privacy="This report shows values of individual rows.",
    )


def _blocks(record: DiagnosisRecord, finding: Evidence) -> list[Block]:
    blocks: list[Block] = [diagnosis_text.sentence(record, finding)]
    blocks += [*diagnosis_text.details(record, finding), Picture(plot_finding(record, finding))]
    if isinstance(finding, OutlierEvidence):
        blocks.append(_outlier_table(record, finding))
    return [*blocks, "To take it further:", Verbatim(next_call(record, finding))]


def _outlier_table(record: DiagnosisRecord, finding: OutlierEvidence) -> Table:
    shown = finding.ranked[:_MOST_ROWS]
    table = record.rows.iloc[shown, :_MOST_COLUMNS]
    rows = [
        [str(label), number(residual, 3), *(_cell(value) for value in values)]
        for (label, *values), residual in zip(
            table.itertuples(), record.after.residuals[shown], strict=True
        )
    ]
    caption = f"The farthest {_MOST_ROWS} of {count(len(finding.ranked))}."
    header = ["Row", "Standardised residual", *table.columns]
    return Table(header, rows, caption=caption * (len(shown) < len(finding.ranked)))


def _cell(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)
