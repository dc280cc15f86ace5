"""The report on a tree."""

from collections.abc import Sequence
from contextlib import suppress

from fissure.assess.segments import own_segments
from fissure.data.formula import columns_of
from fissure.errors import OptionError
from fissure.firm.trace import merge_trace
from fissure.models.inputs import offset_columns
from fissure.runtime.options import check_choice
from fissure.tree.privacy import unused_variables, without_single_row_estimates
from fissure.tree.records import FirmRecord, GroupingTest, ModelTreeRecord, Training, TreeRecord
from fissure.views.formats import counted, sample_sentences
from fissure.views.plots.style import styled
from fissure.views.plots.trees.drawing import draw_tree
from fissure.views.plots.trees.forest import forest_plot
from fissure.views.plots.trees.heat_map import heat_map
from fissure.views.plots.trees.kinds import default_panels
from fissure.views.plots.trees.layout import largest, outline
from fissure.views.plots.trees.merges import merges_plot
from fissure.views.plots.trees.process import process_plot
from fissure.views.report.columns import columns_table
from fissure.views.report.leaves import bias_sections, leaf_tables
from fissure.views.report.node_details import MOST_TRACED, node_details
from fissure.views.report.page import Block, Page, Picture, Section, Table, TreeView
from fissure.views.report.tree_finding import tree_finding
from fissure.views.tables.quoted import LEVEL
from fissure.views.tables.shared import shared_cells
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat, tree_notes, tree_title

_MOST_COMPARED, _MOST_NODES_TESTED = 20, 12
WITH_ROWS = (
    "This report shows values of individual rows. Make it with rows=False to leave them out."
)
WITHOUT_ROWS = "This report holds summaries of nodes and columns, and no individual rows."
_SHARED = "These terms are the same in every leaf, and were estimated together with the leaves."
_FEW_CASES = 5


@styled
def tree_page(
    tree: TreeRecord,
    training: Training | None,
    *,
    rows: bool = True,
    sections: Sequence[Section] = (),
) -> Page:
    """Return a tree's report, with any further `sections` after its own."""
    check_choice("rows", rows, (True, False))
    drawn_from = training
    if not rows and training is not None:
        whole, tree = tree, without_single_row_estimates(tree, training.rows)
        drawn_from = training if tree is whole else None  # no fit is drawn without its coefficients
    own, shows_rows = _sections(tree, drawn_from, rows=rows)
    names_outliers = rows and training is not None and training.outliers is not None
    return Page(
        title=tree_title(tree),
        formula=tree.formula,
        finding=tree_finding(tree),
        sections=[*own, *sections],
        sample=tree.sample,
        data=None if training is None else _data_table(tree, training, rows),
        options=tree.options,
        privacy=_privacy(tree, shows_rows or names_outliers),
    )


def _privacy(tree: TreeRecord, shows_rows: bool) -> str:
    if shows_rows:
        return WITH_ROWS
    smallest = min(leaf.n for leaf in tree.leaves)
    warning = f" But a leaf has only {counted(smallest, 'case')}, which its summary may give away."
    return WITHOUT_ROWS + warning * (smallest < _FEW_CASES)


def _sections(
    tree: TreeRecord, training: Training | None, *, rows: bool = True
) -> tuple[list[Section], bool]:
    """Return the sections on a tree, and whether they show any individual row."""
    shown, wording = outline(tree), Wording(tree)
    panels = default_panels(tree, training, shown.tips, rows=rows)
    drawing = draw_tree(tree, shown, panels, title="")
    details = {node.id: node_details(tree, node, wording, rows=rows) for node in shown.nodes}
    forest = _forest(tree)
    said = [*sample_sentences(tree.sample), *[interval_caveat(tree)] * bool(forest)]
    notes = [note for note in tree_notes(tree) if note not in said]
    title = "The segments, highest first" if isinstance(tree, FirmRecord) else "The leaves"
    sections = [
        Section("The tree", [TreeView(drawing.figure, drawing.layout, details)]),
        Section(title, [*leaf_tables(tree), *forest, *notes]),
    ]
    if isinstance(tree, FirmRecord) and (len(tree.classes or ()) == 2 or "target" in tree.options):
        sections.reverse()
    sections = bias_sections(tree) + sections
    if shared := [Table(*cells) for cells in shared_cells(tree, 3, rows=rows)]:
        sections.append(Section("Shared by all leaves", [_SHARED, *shared]))
    first_test, shows_rows = _first_test(tree, training, rows)
    if evidence := _evidence(tree) + first_test:
        sections.append(Section("The evidence", evidence))
    return sections, shows_rows or bool(panels and panels.shows_rows)


def _forest(tree: TreeRecord) -> list[Block]:
    if len(tree.leaves) == 1:
        return []
    if isinstance(tree, FirmRecord):
        ids, which = list(own_segments(tree, None, LEVEL)["node"][:_MOST_COMPARED]), "highest"
    else:
        leaves = [node for node in tree.descend() if not node.children]
        ids, which = [leaf.id for leaf in largest(leaves, _MOST_COMPARED)], "largest"
    caption = f"The {len(ids)} {which} of {len(tree.leaves):,} leaves."
    figure = styled(forest_plot)(tree, None, nodes=ids)
    return [Picture(figure, caption * (len(ids) < len(tree.leaves)))]


def _evidence(tree: TreeRecord) -> list[Block]:
    tested = [node for node in tree.nodes if node.tests]
    ids = [node.id for node in largest(tested, _MOST_NODES_TESTED)]
    caption = "A strongly coloured cell beside a split is a rival that could have made it."
    if len(ids) < len(tested):
        caption += f" These are the largest of the {len(tested):,} nodes that were tested."
    return [Picture(styled(heat_map)(tree, None, nodes=ids), caption)] if ids else []


def _first_test(
    tree: TreeRecord, training: Training | None, rows: bool
) -> tuple[list[Block], bool]:
    """Return any picture of the root's leading test, and whether it shows single rows."""
    root = tree.nodes[0]
    test = root.split and not root.split.edited and root.tests.get(root.split.variable)
    with suppress(OptionError):  # this tree has no such picture, or it was loaded from a file
        if isinstance(tree, ModelTreeRecord) and rows:  # the process steps at the rows' own values
            return [Picture(styled(process_plot)(tree, training))], True
        is_traced = isinstance(test, GroupingTest) and 2 < test.n_categories <= MOST_TRACED
        if isinstance(tree, FirmRecord) and is_traced:
            shows_rows = min(c.n for c in merge_trace(tree, None, 1).categories) < _FEW_CASES
            if rows or not shows_rows:
                return [Picture(styled(merges_plot)(tree, None))], shows_rows
    return [], False


def _data_table(tree: TreeRecord, training: Training, rows: bool) -> Table:
    names = list(tree.response.columns)
    if isinstance(tree, ModelTreeRecord):
        spec = tree.specification
        names += columns_of([*spec.design.terms, *(spec.precision_design or spec.design).terms])
        names += offset_columns(spec.offset, training.frame.columns)
        names += [spec.strata.name] if spec.strata else []
        names += spec.shared.regressors if spec.shared else []
    names += [variable.name for variable in tree.variables]
    return columns_table(training.rows, names, set() if rows else unused_variables(tree))
