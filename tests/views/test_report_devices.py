"""Reports with large tables and trees, on small screens, on paper, and in Firefox."""

import re

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.data.sample import Sample
from fissure.views.plots.style import subplots
from fissure.views.report.page import Page, Picture, Section, Table, render_page
from tests.cases import ROOT
from tests.views.browser import chromium, firefox, opened
from tests.views.made_trees import made_tree

PHONE = {"width": 390, "height": 800, "has_touch": True, "is_mobile": True}
FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", 'a, "b"\nc']
SMALLEST_TEXT = """selector => Math.min(...[...document.querySelectorAll(selector)].filter(
    text => text.closest('svg').clientWidth).map(
    text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
        text.getScreenCTM().a, text.getScreenCTM().b)))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def tree():
    return made_tree(200)


@pytest.fixture(scope="module")
def tree_report(folder, tree):
    tree.report(folder / "tree.html")
    return folder / "tree.html"


@pytest.fixture(scope="module")
def contaminated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=4000).round(3)})
    data["y"] = (data["x"] + rng.normal(size=4000) + 20 * (np.arange(4000) < 600)).round(3)
    data.index = [f"bill {row}" for row in range(4000)]
    return data


@pytest.fixture(scope="module")
def search_report(folder, contaminated):
    fs.forward_search("y ~ x", contaminated, n_threads=1).report(folder / "search.html")
    return folder / "search.html"


def page_of(folder, *blocks):
    sample, sections = Sample(n_rows=1, n_used=1), [Section("Figures", blocks)]
    page = Page(title="A page", formula="", finding=["None."], sections=sections, sample=sample)
    (folder / "page.html").write_text(render_page(page), encoding="utf-8")
    return folder / "page.html"


def column(table, at=1):
    return table.locator(f"td:nth-child({at})").all_text_contents()


def downloaded(page, table, **options):
    with page.expect_download() as download:
        table.get_by_role("button", name="Download CSV").click()
    return pd.read_csv(download.value.path(), float_precision="round_trip", **options)


@pytest.mark.parametrize(
    "rising",
    [
        ["-inf", "-1,200", "-3.5", "0", "0.79 (0.55 to 1.13)", "9", "1,204", "inf", "n/a"],
        ["2.0e-900", "1.0e-400", "<1e-300", "3.1e-7", "0.04", "1", ""],
        ["<0.1%", "2%", "12.5%", ">99.9%", "n/a"],
    ],
)
def test_a_column_sorts_by_value_both_ways_and_back(browser, folder, rising):
    written = rising[1::2] + rising[::2]
    path = page_of(folder, Table(["value"], [[cell] for cell in written], n_left=0))
    with opened(browser, path) as page:
        for expected in (rising, [*rising[-2::-1], rising[-1]], written):
            page.get_by_role("button", name="value").click()
            assert column(page) == expected


def test_a_download_has_exact_numbers_and_no_formula(browser, folder):
    data = pd.DataFrame({"=name": FORMULAS, "value": [-1 / 3, 1e-200, np.nan, 2.5, 1e22]})
    data["id"] = 2**60 + np.arange(5)
    written = Table(["name", "n"], [(name, "-1,200") for name in FORMULAS])
    safe = [*(f"'{name}" for name in FORMULAS[:4]), FORMULAS[4]]
    with opened(browser, page_of(folder, Table.of(data), written)) as page:
        saved, plain = (downloaded(page, table) for table in page.locator(".table").all())
    pd.testing.assert_frame_equal(
        saved, data.assign(**{"=name": safe}).rename(columns={"=name": "'=name"}), check_exact=True
    )
    assert plain.to_dict("list") == {"name": safe, "n": [-1200] * 5}


def test_a_table_too_large_for_the_file_says_how_much_it_holds(folder):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40_000, 12)))
    page = page_of(folder, Table.of(data)).read_text(encoding="utf-8")
    assert len(page) < 1.4e6
    assert re.search(r"holds the first 2\d,\d{3} of the table's 40,000 rows", page)


def test_every_outlier_can_be_found_and_saved_with_its_values(browser, search_report, contaminated):
    with opened(browser, search_report) as page:
        table = page.locator("section:has(h2:text-is('The outliers')) .table")
        saved = downloaded(page, table, index_col="row")
        assert set(saved.index) == set(contaminated.index[:600])
        assert saved[["x", "y"]].equals(contaminated.loc[saved.index])
        assert len(column(table)) == 500
        last = saved.index[-1]
        table.get_by_role("searchbox").fill(last.upper())
        assert column(table)[0] == last
        assert float(column(table, 4)[0]) == contaminated.loc[last, "y"]


def test_every_dot_is_hollow_just_when_its_row_is_outside(browser, search_report):
    dots = """dots => dots.map(dot =>
        [Number(dot.dataset.unit ?? dot.dataset.row), dot.classList.contains("outside")])"""
    with opened(browser, search_report) as page:
        drawn = page.locator("figure:has(h3:text-is('The data')) use:is([data-unit], [data-row])")
        marks = drawn.evaluate_all(dots)
        assert sum(hollow for _, hollow in marks) > 100
        assert all(hollow == (row < 600) for row, hollow in marks)
        page.locator(".slider input").press("End")
        assert not page.locator("use.outside").count()
        page.locator("tr[data-unit]").first.click()
        assert re.search(r"y \d+\.\d+", page.locator(".values").inner_text())


def test_every_line_of_a_large_trees_table_shows_its_leaf(browser, tree_report, tree):
    titles = """lines => lines.map(line => {
        line.click();
        return document.querySelector(".details > :not([hidden]) h3").textContent.split(":")[0];
    })"""
    with opened(browser, tree_report, 1280, 800) as page:
        lines = page.locator("[data-link=node]").first.locator("tr[data-node]:nth-child(5n)")
        ids = lines.evaluate_all("lines => lines.map(line => line.dataset.node)")
        assert any(not page.locator(f'[data-detail="{id}"]').count() for id in ids)
        assert lines.evaluate_all(titles) == [f"Node {id}" for id in ids]
        for part in (".details h3:visible", ".viewport [data-node].selected"):
            box = page.locator(part).bounding_box()
            assert 0 <= box["y"] <= 800 - box["height"]
        page.get_by_role("button", name="Fit", exact=True).click()
        assert page.locator(".viewport").evaluate(
            "v => v.scrollHeight <= v.clientHeight && v.scrollWidth <= v.clientWidth"
        )


def test_on_a_phone_nothing_overflows_and_labels_can_be_read(browser, tree_report, search_report):
    for path in (tree_report, search_report):
        with opened(browser, path, **PHONE) as page:
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            assert page.evaluate(SMALLEST_TEXT, "svg text") > 7
            wide = page.locator(".picture:not(:has(.narrow))").last
            wide.tap(position={"x": 3, "y": 3})
            assert wide.locator("svg").bounding_box()["width"] < 390
    with opened(browser, search_report, **PHONE) as page:
        assert page.locator("figure").first.locator("svg:visible").bounding_box()["width"] < 390


def test_fingers_select_fold_and_zoom_a_tree(browser, tree_report, tree):
    with opened(browser, tree_report, **PHONE) as page:
        page.locator('.viewport [data-node="1"] .fold').tap()
        assert page.locator(".viewport [data-node]:visible").count() == 1
        page.get_by_role("button", name="Unfold all").tap()
        child = tree.nodes[0].children[0]
        page.locator(f'.viewport [data-node="{child}"] [data-part=card]').tap(force=True)
        assert page.locator(".details h3:visible").inner_text().startswith(f"Node {child}:")

        before = page.locator(".viewport svg").bounding_box()["width"]
        view, screen = page.locator(".viewport").bounding_box(), page.context.new_cdp_session(page)
        y = view["y"] + view["height"] / 2
        for kind, gap in [("Start", 20), ("Move", 50), ("Move", 75), ("Move", 100)]:
            fingers = [{"x": 195 + side * gap, "y": y} for side in (-1, 1)]
            screen.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers}
            )
        page.wait_for_function(
            "width => document.querySelector('.viewport svg').clientWidth > 1.3 * width", arg=before
        )


def test_paper_has_each_card_whole_and_each_tips_intervals(browser, tree_report):
    cut = """pages => pages.flatMap(page => [...page.querySelectorAll("[data-part=card]")].map(
        card => [card, page].map(each => each.getBoundingClientRect())
    )).filter(([card, page]) => card.top < page.top || card.bottom > page.bottom).length"""
    with opened(browser, tree_report) as page:
        n_drawn = page.locator(".viewport [data-node]").count()
        page.locator('.viewport [data-node="1"] .fold').click()
        page.emulate_media(media="print")
        page.locator(".paper svg").nth(2).wait_for()
        assert page.locator(".paper [data-node]:visible").count() == n_drawn
        assert page.locator(".paper svg").evaluate_all(cut) == 0
        assert page.locator(".details table:visible", has_text="interval").count() == 150
        page.emulate_media(media="screen")
        page.locator(".paper svg").first.wait_for(state="detached")
        assert page.locator(".viewport [data-node]:visible").count() == 1


def test_the_dark_theme_is_for_screens_only(browser, search_report):
    look = """() => [getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector("svg")).filter.slice(0, 6)]"""
    with opened(browser, search_report, color_scheme="dark") as page:
        assert page.evaluate(look) == ["rgb(26, 26, 26)", "invert"]
        page.emulate_media(media="print")
        assert page.evaluate(look) == ["rgb(255, 255, 255)", "none"]


def test_a_rule_with_arabic_and_hebrew_names_reads_from_left_to_right(browser, folder):
    parts = ["العمر", "<=", "40", "and", "עיר", "{", "חיפה", "תל אביב", "}"]
    rule = "العمر <= 40 and עיר in {חיפה, תל אביב}"
    lefts = """(element, parts) => parts.map(part => {
        const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        while (!texts.nextNode().data.includes(part));
        const range = new Range(), at = texts.currentNode.data.indexOf(part);
        range.setStart(texts.currentNode, at);
        range.setEnd(texts.currentNode, at + part.length);
        return range.getBoundingClientRect().left;
    })"""
    figure, _ = subplots("")
    figure.text(0.1, 0.5, rule)
    with opened(browser, page_of(folder, Table(["rule"], [[rule]]), Picture(figure))) as page:
        for element in (page.locator("td"), page.locator("svg text:visible", has_text="and")):
            places = element.evaluate(lefts, parts)
            assert places == sorted(places)


def test_the_main_actions_work_in_firefox(tmp_path, tree_report, tree):
    from marionette_driver import Wait

    data = pd.read_csv(ROOT / "data" / "forbes.csv")
    fs.forward_search("log(pres) ~ bp", data).report(tmp_path / "search.html")
    with firefox(tmp_path) as session:

        def find(selector):
            element = session.find_element("css selector", selector)
            session.execute_script("arguments[0].scrollIntoView({ block: 'center' })", [element])
            return element

        def count(selector):
            return session.execute_script(f"return document.querySelectorAll('{selector}').length")

        session.navigate(tree_report.as_uri())
        mouse = session.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.click(find('.viewport [data-node="1"] .fold')).perform()
        assert count(".viewport [data-node]:not(.away)") == 1
        find("[data-link=node] th button").click()
        first = min(leaf.id for leaf in tree.leaves)
        find("[data-link=node] tbody td").click()
        assert find(".details > :not([hidden]) h3").text.startswith(f"Node {first}")
        width = find(".viewport svg").rect["width"]
        find("[data-action=in]").click()
        assert find(".viewport svg").rect["width"] == pytest.approx(1.25 * width, 0.01)

        session.navigate((tmp_path / "search.html").as_uri())
        find("[data-link=unit] input").send_keys("outlier")
        assert count("tr[data-unit]") == 1
        find("tr[data-unit] td").click()
        assert find(".chosen").text == "Following row 11"
        find(".slider input").send_keys("\ue014")  # the right arrow
        assert find(".slider output").text.startswith("m = 17: row 11 enters")
        find("#s1 .tools button").click()
        saved = tmp_path / "the-outliers.csv"
        Wait(session, timeout=20).until(lambda _: saved.exists() and saved.stat().st_size)
        assert pd.read_csv(saved)[["row", "bp"]].to_numpy().tolist() == [[11, data["bp"][11]]]
