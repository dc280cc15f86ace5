"""The report's section on a tree's global terms and random effects."""

from fissure.tree.records import TreeRecord
from fissure.views.report.page import Block, Section, Table
from fissure.views.text.shared import shared_cells

_INTRODUCTION = (
    "These terms are the same in every leaf, and were estimated together with the leaves."
)


def shared_sections(tree: TreeRecord, *, rows: bool) -> list[Section]:
    """Return the section, if there is one. Without `rows`, no number stands for a single row."""
    tables: list[Block] = [Table(*cells) for cells in shared_cells(tree, 3, rows=rows)]
    return [Section("Shared by all leaves", [_INTRODUCTION, *tables])] if tables else []
