"""The report on a diagnosis."""

from fissure.diagnosis.records import DiagnosisRecord, FindingRecord
from fissure.views.plots.diagnosis import plot_diagnosis, plot_finding
from fissure.views.report.columns import columns_table
from fissure.views.report.page import Block, Page, Picture, Section, Table, Verbatim
from fissure.views.text import diagnosis as words
from fissure.views.text.next_steps import leads_on

_CAPTIONS = {
    "power": "The fit is best where the curve is lowest. The band is the power's 95% interval.",
    "link": "The line joins local means. With the right link it would stay near zero.",
    "curve": "The line joins local means. Its bend is the curve that the model lacks.",
    "interaction": "Each line joins one group's local means. They would agree if it were absent.",
    "shift": "The line joins the levels' means. With one intercept it would stay near zero.",
    "tree": "Each line joins one subgroup's local means. With one model they would stay near zero.",
    "outliers": "The outliers are red, and the farthest have their row labels.",
    "influence": "The influential rows are red. Leverage is how far a row pulls the fit to itself.",
    "uneven": "The line joins local mean sizes. With an even spread it would be level.",
    "overdispersion": "The line joins local means. It would stay near 1 if the variance held.",
    "zeros": "The bars are the rows with each count, and the points are what the model expects.",
    "time": "Independent residuals would not stay on one side of zero for long.",
    "label": "Each column is one label's rows. Independent rows would look alike in each.",
    "hazards": "The line joins local means. It would be level if the hazard ratio were constant.",
}
_GLANCE = (
    "The first panel has the residuals of the model as given. Each finding has the next, and the "
    "last shows what is left. A blue line joins local means."
)


def diagnosis_page(record: DiagnosisRecord, next_step: words.NextStep, preamble: str) -> Page:
    """Return the findings, each with its picture and next step, and then the corrected model."""
    sections = [Section("At a glance", [Picture(plot_diagnosis(record), _GLANCE)])]
    for place, finding in enumerate(record.findings, 1):
        step: list[Block] = ["To take it further:", Verbatim(preamble + next_step(record, finding))]
        blocks = _blocks(record, finding) + step * leads_on(finding)
        sections.append(Section(f"Finding {place}: {finding.kind}", blocks))
    caption = (
        f"{' + '.join([record.corrected, *record.shifts])}, by {record.model.title}, with any "
        "subgroups and without the outliers. The standard errors are sandwiches."
    )
    sentences = [words.sentence(record, finding) for finding in record.findings]
    return Page(
        title=words.diagnosis_title(record),
        formula=record.formula,
        finding=[words.headline(record), *sentences, *words.cautions(record)],
        sections=[*sections, Section("The corrected model", [Table.of(record.estimates, caption)])],
        sample=record.sample,
        data=columns_table(record.rows, record.rows.columns),
        options=record.options,
        privacy="This report shows values of individual rows.",
    )


def _blocks(record: DiagnosisRecord, finding: FindingRecord) -> list[Block]:
    topics = [remedy.topic for remedy in finding.remedies]
    topics = ["uneven", *topics] if (finding.kind, topics) == ("spread", ["power"]) else topics
    caption = " ".join(_CAPTIONS[topic] for topic in dict.fromkeys(topics))
    blocks: list[Block] = [words.sentence(record, finding), *words.details(record, finding)]
    blocks.append(Picture(plot_finding(record, finding), caption))
    if "positions" in (found := finding.remedies[0].evidence):
        table = record.rows.iloc[found["positions"]].copy()
        if "residuals" in found:
            table.insert(0, "standardised residual", found["residuals"], allow_duplicates=True)
        table.insert(0, "row", table.index.astype(str), allow_duplicates=True)
        blocks.append(Table.of(table.reset_index(drop=True), "These rows, the clearest first."))
    return blocks
