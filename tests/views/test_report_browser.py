"""Reports in a real browser. `opened` fails on any console message or network request."""

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from tests.cases import ROOT
from tests.views.browser import chromium, opened
from tests.views.made_trees import made_tree

MARKUP = (
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "</text></svg><b>bold</b>",
    "a ' b \" c &amp; d",
    "{{ 7 * 7 }}",
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def write(result):
        path = tmp_path_factory.mktemp("reports") / "report.html"
        result.report(path)
        return path

    return write


@pytest.fixture(scope="module")
def search_report(report):
    data = pd.read_csv(ROOT / "data" / "forbes.csv")
    data.index = [f"site {number}" for number in range(1, 18)]
    return report(fs.forward_search("log(pres) ~ bp", data))


def card(page, node):
    return page.locator(f'.viewport [data-node="{node.id}"] [data-part=card]')


def click_middle(page, locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def details(page):
    return page.locator("[data-detail]:visible").inner_text()


@pytest.mark.parametrize("n_leaves", [6, 25], ids=["hanging", "sideways"])
def test_a_click_shows_a_node_and_a_fold_hides_its_branch(browser, report, n_leaves):
    tree = made_tree(n_leaves)
    inner = next(node for node in tree.nodes[1:] if node.children)
    hidden = tree.record.descend(inner.id)[1:]
    with opened(browser, report(tree)) as page:
        assert details(page).startswith("Node 1: all")
        click_middle(page, card(page, inner))
        assert details(page).startswith(f"Node {inner.id}: ")
        assert f"split on {inner.split.variable}" in details(page)
        assert "Adjusted p" in details(page)

        shown = page.locator(".viewport [data-node]:visible")
        page.locator(f'.viewport [data-node="{inner.id}"] .fold').click()
        assert shown.count() == len(tree.nodes) - len(hidden)
        page.locator(f'tr[data-node="{hidden[-1].id}"]').first.click()
        assert shown.count() == len(tree.nodes)
        assert details(page).startswith(f"Node {hidden[-1].id}: ")


def test_a_firm_nodes_details_hold_its_merge_trace(browser, report):
    tree = fs.firm_tree("wage ~ occupation + union", pd.read_csv(ROOT / "data" / "cps1985.csv"))
    with opened(browser, report(tree)) as page:
        steps = page.locator("[data-detail]:visible table:has-text('Merging occupation') tbody tr")
        assert steps.count() == len(tree.trace().steps)
        assert "merge {office} with {sales}" in steps.first.inner_text()


def test_the_keyboard_walks_folds_and_zooms_a_tree(browser, report):
    tree = made_tree(6)
    first, second = tree.nodes[0].children[:2]
    with opened(browser, report(tree)) as page:
        page.get_by_role("button", name="Unfold all").focus()
        page.keyboard.press("Tab")
        for key, node_id in [("ArrowDown", first), ("ArrowRight", second), ("ArrowUp", 1)]:
            page.keyboard.press(key)
            assert details(page).startswith(f"Node {node_id}: ")
        page.keyboard.press("Space")
        assert page.locator(".viewport [data-node]:visible").count() == 1
        width = page.locator(".viewport svg").bounding_box()["width"]
        page.keyboard.press("+")
        assert page.locator(".viewport svg").bounding_box()["width"] == pytest.approx(
            1.25 * width, 0.01
        )


def test_a_large_tree_opens_at_its_root_with_labels_that_can_be_read(browser, report):
    tree = made_tree(60)
    with opened(browser, report(tree)) as page:
        view, root = (
            page.locator(".viewport").bounding_box(),
            card(page, tree.node(1)).bounding_box(),
        )
        assert view["y"] < root["y"] < view["y"] + view["height"] - root["height"]
        assert page.locator(".viewport text", has_text="n = 137").first.bounding_box()["height"] > 7


def test_dragging_pans_a_tree_and_selects_nothing(browser, report):
    with opened(browser, report(made_tree(25))) as page:
        for _ in range(3):
            page.get_by_role("button", name="Zoom in").click()
        viewport = page.locator(".viewport")
        box, before = viewport.bounding_box(), viewport.evaluate("view => view.scrollLeft")
        page.mouse.move(box["x"] + 500, box["y"] + 200)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 200, steps=4)
        page.mouse.up()
        assert viewport.evaluate("view => view.scrollLeft") == pytest.approx(before + 100, abs=2)
        assert details(page).startswith("Node 1: ")


def test_a_printed_report_has_the_whole_tree_and_no_controls(browser, report):
    with opened(browser, report(made_tree(40))) as page:
        page.emulate_media(media="print")
        assert not page.locator(".tools button:visible").count()
        page.locator(".paper svg").first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.pdf().startswith(b"%PDF")


def test_selecting_a_curve_picks_out_its_row_everywhere(browser, search_report):
    with opened(browser, search_report) as page:
        curve = page.locator('g[data-unit="11"] > path.grip').first
        curve.scroll_into_view_if_needed()
        point = curve.evaluate(
            """path => {
                const point = path.getPointAtLength(path.getTotalLength() * 0.6);
                const { x, y } = point.matrixTransform(path.getScreenCTM());
                return { x, y };
            }"""
        )
        page.mouse.click(point["x"], point["y"])
        assert page.locator(".chosen").inner_text() == "Following row site 12"
        assert page.locator("tr.selected td").first.inner_text() == "site 12"
        with_rows = page.locator("figure:has([data-unit])").count()
        assert page.locator("figure:has([data-unit].selected)").count() == with_rows == 3
        assert not page.locator('.selected:not([data-unit="11"])').count()

        page.keyboard.press("Escape")
        assert not page.locator(".selected").count()
        page.locator('tr[data-unit="3"]').focus()
        page.keyboard.press("Enter")
        assert page.locator("use.selected").get_attribute("data-unit") == "3"


def test_the_slider_moves_through_the_steps(browser, search_report):
    with opened(browser, search_report) as page:
        said, outside = page.locator(".slider output"), page.locator("tr.outside")
        assert said.inner_text().startswith("m = 16: ")
        assert outside.get_attribute("data-unit") == "11"
        cursor = page.locator(".cursor").first
        before = cursor.bounding_box()["x"]

        page.locator(".slider input").focus()
        page.keyboard.press("ArrowRight")
        assert said.inner_text().startswith("m = 17: row site 12 enters")
        assert not outside.count()
        assert cursor.bounding_box()["x"] > before

        page.locator(".slider input").fill("3")
        m = int(said.inner_text().split()[2].rstrip(":"))
        assert outside.count() == page.locator("use.outside").count() == 17 - m > 1


def test_markup_in_names_levels_and_labels_shows_as_text(browser, report):
    rng = np.random.default_rng(0)
    y, x, group = MARKUP[:3]
    levels = rng.choice(MARKUP, 120)
    data = pd.DataFrame({x: rng.normal(size=120), group: levels})
    data[y] = data[x] * np.where(np.isin(levels, MARKUP[:2]), 3, -3) + rng.normal(size=120)
    data.index = [f"{MARKUP[1]}{row}" for row in range(120)]
    for result, expected in [
        (fs.model_tree(f"`{y}` ~ `{x}` | `{group}`", data), MARKUP),
        (fs.firm_tree(f"`{group}` ~ .", data), MARKUP),
        (fs.forward_search(f"`{y}` ~ `{x}`", data), (y, x, f"{x}7")),
        (fs.added_variable_search(f"`{y}` ~ `{x}`", data), (y, x)),
    ]:
        with opened(browser, report(result)) as page:
            text = page.locator("body").text_content()
            assert all(words in text for words in expected)
            assert not page.locator("img, b").count()
            assert page.locator("script").count() == 1
