"""The report on a tree."""

from collections.abc import Sequence

from fissure.assess.segments import own_segments
from fissure.data.formula import columns_of
from fissure.errors import OptionError
from fissure.models.inputs import offset_columns
from fissure.runtime.options import check_choice
from fissure.tree.privacy import unused_variables, without_single_row_estimates
from fissure.tree.records import (
    FirmRecord,
    GroupingTest,
    ModelTreeRecord,
    Node,
    Training,
    TreeRecord,
)
from fissure.views.formats import counted, sample_sentences
from fissure.views.plots.style import styled
from fissure.views.plots.trees.drawing import Content, draw_tree
from fissure.views.plots.trees.kinds import default_panels, plot_tree
from fissure.views.plots.trees.layout import outline
from fissure.views.report.columns import columns_table
from fissure.views.report.leaves import bias_sections, leaf_tables
from fissure.views.report.node_details import MOST_TRACED, node_details
from fissure.views.report.page import Block, Page, Picture, Section, Table, TreeView
from fissure.views.report.shared import shared_sections
from fissure.views.report.tree_finding import tree_finding
from fissure.views.tables.quoted import LEVEL
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat, tree_notes, tree_title

_MOST_COMPARED, _MOST_NODES_TESTED = 20, 12
WITH_ROWS = (
    "This report shows values of individual rows. Make it with rows=False to leave them out."
)
WITHOUT_ROWS = "This report holds summaries of nodes and columns, and no individual rows."
_FEW_CASES = 5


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
    own, shows_rows = tree_sections(tree, drawn_from, rows=rows)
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


@styled
def tree_sections(
    tree: TreeRecord, training: Training | None, *, rows: bool = True
) -> tuple[list[Section], bool]:
    """Return the sections on a tree, and whether they show any individual row."""
    shown, wording = outline(tree), Wording(tree)
    panels = default_panels(tree, training, shown.tips, rows=rows)
    drawing = draw_tree(Content(tree, shown, panels), title="")
    details = {node.id: node_details(tree, node, wording, rows=rows) for node in shown.nodes}
    forest = _forest(tree, training)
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
    sections += shared_sections(tree, rows=rows)
    first_test, shows_rows = _first_test(tree, training, rows)
    if evidence := _evidence(tree, training) + first_test:
        sections.append(Section("The evidence", evidence))
    return sections, shows_rows or bool(panels and panels.shows_rows)


def _largest(nodes: Sequence[Node], most: int) -> list[Node]:
    kept = {node.id for node in sorted(nodes, key=lambda node: -node.n)[:most]}
    return [node for node in nodes if node.id in kept]


def _forest(tree: TreeRecord, training: Training | None) -> list[Block]:
    if isinstance(tree, FirmRecord):
        ids, which = list(own_segments(tree, None, LEVEL)["node"][:_MOST_COMPARED]), "highest"
    else:
        leaves = [node for node in tree.descend() if not node.children]
        ids, which = [leaf.id for leaf in _largest(leaves, _MOST_COMPARED)], "largest"
    if len(ids) == 1:
        return []
    caption = f"The {len(ids)} {which} of {len(tree.leaves):,} leaves."
    figure = plot_tree(tree, training, "coefficients", nodes=ids)
    return [Picture(figure, caption * (len(ids) < len(tree.leaves)))]


def _evidence(tree: TreeRecord, training: Training | None) -> list[Block]:
    tested = [node for node in tree.nodes if node.tests]
    if not tested:
        return []
    shown = _largest(tested, _MOST_NODES_TESTED)
    caption = "A strongly coloured cell beside a split is a rival that could have made it."
    if len(shown) < len(tested):
        caption += f" These are the largest of the {len(tested):,} nodes that were tested."
    figure = plot_tree(tree, training, "tests", nodes=[node.id for node in shown])
    return [Picture(figure, caption)]


def _first_test(
    tree: TreeRecord, training: Training | None, rows: bool
) -> tuple[list[Block], bool]:
    """Return any picture of the root's leading test, and whether it shows single rows."""
    try:
        if isinstance(tree, ModelTreeRecord):  # the process steps at the rows' own values
            return ([Picture(plot_tree(tree, training, "process"))], True) if rows else ([], False)
        return _first_merges(tree, rows)
    except OptionError:  # nothing was tested in the root, or the tree was loaded from a file
        return [], False


def _first_merges(tree: FirmRecord, rows: bool) -> tuple[list[Block], bool]:
    from fissure.firm.trace import merge_trace
    from fissure.views.plots.trees.merges import merges_plot

    root = tree.nodes[0]
    test = root.split and not root.split.edited and root.tests.get(root.split.variable)
    if not isinstance(test, GroupingTest) or not 2 < test.n_categories <= MOST_TRACED:
        return [], False
    trace = merge_trace(tree, None, root.id)
    shows_rows = min(category.n for category in trace.categories) < _FEW_CASES
    if shows_rows and not rows:
        return [], False
    return [Picture(styled(merges_plot)(tree, trace))], shows_rows


def _data_table(tree: TreeRecord, training: Training, rows: bool) -> Table:
    unnamed = set() if rows else unused_variables(tree)
    return columns_table(training.rows, _columns(tree, training), unnamed)


def _columns(tree: TreeRecord, training: Training) -> list[str]:
    names = [variable.name for variable in tree.variables]
    if isinstance(tree, ModelTreeRecord):
        spec = tree.specification
        terms = [*spec.design.terms, *(spec.precision_design or spec.design).terms]
        offsets = offset_columns(spec.offset, training.frame.columns)
        offsets += [spec.strata.name] if spec.strata else []
        offsets += spec.shared.regressors if spec.shared else []
        return [*spec.response.columns, *columns_of(terms), *offsets, *names]
    return [*tree.target.response.columns, *names]
