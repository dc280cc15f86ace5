"""The drawing of a tree, whatever its size and labels."""

import pytest

from fissure.errors import OptionError
from fissure.views.plots.trees.layout import MOST_TIPS, outline
from tests.views.extents import assert_legible, drawn_labels
from tests.views.made_trees import AWKWARD, PLAIN, made_tree


@pytest.mark.parametrize(
    ("n_leaves", "n_classes"), [(1, 0), (1, 3), (4, 0), (4, 12), (25, 2), (100, 0)]
)
def test_no_label_overlaps_or_is_cut_off(n_leaves, n_classes):
    text = assert_legible(made_tree(n_leaves, AWKWARD, n_classes=n_classes).plot())
    assert text.count("n = 137") == n_leaves
    assert "…" not in text


@pytest.mark.parametrize("orientation", ["vertical", "horizontal"])
@pytest.mark.parametrize("seed", range(3))
def test_either_orientation_is_legible(orientation, seed):
    assert_legible(made_tree(9, AWKWARD, seed=seed).plot(orientation=orientation))


@pytest.mark.parametrize("kind", ["coefficients", "tests"])
@pytest.mark.parametrize("n_leaves", [1, 14])
def test_the_other_kinds_are_legible(kind, n_leaves):
    assert_legible(made_tree(n_leaves, AWKWARD, n_classes=7).plot(kind))


@pytest.mark.parametrize(("n_leaves", "axis"), [(4, "y0"), (25, "x0")])
def test_leaves_line_up_and_a_wide_tree_turns_sideways(n_leaves, axis):
    labels = drawn_labels(made_tree(n_leaves).plot())
    assert len({round(getattr(box, axis), 3) for text, box in labels if text == "n = 137"}) == 1


def test_a_subtree_and_a_depth_show_only_their_nodes():
    tree = made_tree(25)
    top = max(map(tree.node, tree.nodes[0].children), key=lambda node: node.n)
    text = assert_legible(tree.plot(node=top.id, depth=1))
    assert text.count("n = ") == 1 + len(top.children)
    assert f"Node {top.id}: " in text
    assert "dashed" in text


def test_a_huge_tree_shows_its_largest_branches_unless_a_depth_is_given():
    record = made_tree(400).record
    tips = outline(record).tips
    assert len(tips) == MOST_TIPS
    assert sum(tip.n for tip in tips) == record.nodes[0].n
    assert len(outline(record, depth=50).tips) == 400


@pytest.mark.parametrize("orientation", ["vertical", "horizontal"])
def test_users_supply_text_and_panels_on_shared_axes(orientation):
    tree = made_tree(4, PLAIN)
    figure = tree.plot(
        orientation=orientation,
        text=lambda node: f"depth {node.depth}\nmine",
        panel=lambda axes, node: axes.bar([0, 1], [node.id, 1]),
    )
    assert assert_legible(figure).count("mine") == len(tree.nodes)
    assert len({axes.get_ylim() for axes in figure.axes[1:]}) == 1
    assert len(figure.axes) == 1 + 4


def test_without_panels_the_leaves_list_their_shares():
    tree = made_tree(2)
    share = tree.leaves[0].outcome.counts[0] / 137
    assert f"{share:.1%}" in assert_legible(tree.plot(panel=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "forest"}, "kind is 'forest'"),
        ({"deep": 2}, "no option 'deep'"),
        ({"node": 99}, "no node 99"),
        ({"depth": -1}, "depth is -1"),
        ({"orientation": "left"}, "orientation is 'left'"),
        ({"text": "a"}, "Give a function"),
        ({"panel": "bars"}, "panel is 'bars'"),
        ({"kind": "coefficients", "terms": ["slope"]}, "is 'slope'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(OptionError, match=message):
        made_tree(2).plot(**options)
