"""The report on an audit."""

import re

from fissure.assess.audit.auditing import AuditRecord
from fissure.views.plots.audit import plot_audit
from fissure.views.report.page import Page, Picture, Section, Table
from fissure.views.text import audit as audit_text


def audit_page(record: AuditRecord) -> Page:
    """Return the findings, the picture and the tables."""
    calibration = audit_text.named(record, record.calibration)
    values = {
        "Segments": audit_text.segments_table(record),
        "Comparison": audit_text.comparison_table(record),
        "Calibration": calibration,
    }
    groups = audit_text.written(record, calibration)
    tables = audit_text.written_tables(record)
    tables["Calibration"] = (groups, "The cases in groups, by rising prediction.")
    sections = [Section("At a glance", [Picture(plot_audit(record))])]
    sections += [
        Section(title, [Table(*cells, caption=f"{caption} 95% intervals.", data=values[title])])
        for title, (cells, caption) in tables.items()
    ]
    first, *rest = audit_text.finding_sentences(record)
    headline, *detail = re.split(r"(?<=\)\.) (?=It stands)", first, maxsplit=1)
    return Page(
        title=audit_text.audit_title(record),
        formula=record.formula,
        finding=[headline, *detail, *rest],
        sections=sections,
        sample=record.sample,
        options=record.options,
        privacy="This report shows summaries of groups of rows, and no row by itself.",
    )
