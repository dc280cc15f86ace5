"""What a report says, what it gives away, and how large it is."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from tests.cases import ROOT
from tests.views.made_trees import AWKWARD, made_tree


@pytest.fixture
def written(tmp_path):
    def write(result, **options):
        result.report(tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def words(page):
    page = re.sub(r"<(style|script)>.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def journals():
    data = pd.read_csv(ROOT / "data" / "journals.csv")
    data.loc[:2, "log_citeprice"] = np.nan
    return data


@pytest.fixture(scope="module")
def tree(journals):
    return fs.model_tree("log_subs ~ log_citeprice | age + society", journals)


def test_a_report_opens_with_the_finding_and_ends_with_data_options_and_version(written, tree):
    text = words(written(tree))
    parts = [
        "The 177 cases fall by age into 2 subgroups",
        "The tree",
        "Left out 3 of 180 rows (missing log_citeprice: 3).",
        "society 2 levels",
        "alpha 0.05",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert text.endswith(f"Made with fissure {fs.__version__}.")


def test_a_report_is_the_same_every_time_and_refers_to_nothing_outside(written, tree):
    page = written(tree)
    assert page == written(tree)
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="(.*?)"', page)
    )
    ids = re.findall(r' id="(.*?)"', page)
    assert len(ids) == len(set(ids))


def test_a_tree_report_says_when_it_holds_rows_and_can_go_without(written, tree):
    with_rows, without = written(tree), written(tree, rows=False)
    assert "shows values of individual rows" in with_rows
    assert "no individual rows" in without

    def dots_in_the_tree(page):
        return page[page.index('class="viewport"') : page.index('class="details"')].count("<use ")

    assert dots_in_the_tree(with_rows) > 177 > 20 > dots_in_the_tree(without)
    assert "Evidence for a change at each cut" in with_rows
    assert "Evidence for a change at each cut" not in without


def test_a_tiny_leaf_is_owned_up_to(written):
    data = {"x": ["a"] * 30 + ["b"], "y": [*np.linspace(0, 1, 30), 50]}
    page = written(fs.firm_tree("y ~ x", data, rules="firm"), rows=False)
    assert "a leaf has only 1 case" in page


def test_a_search_report_sets_the_two_fits_side_by_side(written):
    search = fs.forward_search(
        "length ~ age", pd.read_csv(ROOT / "data" / "mandible.csv"), spread="constant"
    )
    text = words(written(search, highlight=[3]))
    assert f"all 167 rows s.e. p {167 - len(search.outliers)} clean rows" in text
    assert "highlighted" in text
    assert "names individual rows" in text


@pytest.mark.parametrize("method", ["fan_search", "added_variable_search", "selection_search"])
def test_the_other_searches_open_with_their_finding(written, method):
    result = getattr(fs, method)("cycles ~ .", pd.read_csv(ROOT / "data" / "wool.csv"))
    text = words(written(result))
    assert text.index(result.to_dict()["finding"][0]) < text.index("subset size m")
    assert "cycles mean 861.4" in text
    with pytest.raises(fs.OptionError, match="no option 'rows'"):
        written(result, rows=False)


def test_a_huge_tree_with_long_labels_makes_a_small_report(written):
    page = written(made_tree(1500, AWKWARD, n_classes=7))
    assert len(page.encode()) < 3e6
    assert "highest of 1,500 leaves" in page


def test_the_gallery_has_each_picture_that_it_shows():
    shown = re.findall(r"\]\((pictures/.*?)\)", (ROOT / "docs" / "gallery.md").read_text("utf-8"))
    assert len(shown) == len(set(shown)) > 15
    assert all((ROOT / "docs" / name).stat().st_size < 150_000 for name in shown)
