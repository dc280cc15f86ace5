"""What a report says, what it gives away, and how large it is."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import fissure as fs
from fissure.cli.inputs import Table
from fissure.views.formats import small_p
from fissure.views.plots.lettering import text_width, wrap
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


def lines(page, title):
    section = page.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0]
    return [
        list(map(words, re.findall(r"<td.*?>(.*?)</td>", line)))
        for line in re.findall(r"<tr.*?</tr>", section.rpartition("<tbody>")[2])
    ]


@pytest.mark.parametrize(
    ("file", "formula", "options"),
    [
        ("stackloss", "{0} ~ .", {"rules": "fsda"}),
        ("banknote", "~ {1} + {2} + {3}", {}),
        ("cps1985", "wage ~ education + occupation", {"by": "union", "spread": "constant"}),
    ],
)
def test_the_outliers_of_a_page_are_those_of_its_table(written, file, formula, options):
    data = pd.read_csv(ROOT / "data" / f"{file}.csv")
    numbers = data.select_dtypes("number").columns[::-1]
    data.loc[0, numbers] = np.nan
    data.loc[5, numbers[:2]] = [4321, 1234]
    data.loc[7, numbers[-1]] = 567
    formula = formula.format(*(f"`{name}`" for name in numbers))
    search = fs.forward_search(formula, data, n_threads=1, **options)
    flagged, table = search.flagged(), search.record.source.table
    shown, bare = (lines(written(search, rows=rows), "The outliers") for rows in (True, False))
    assert [line[0] for line in shown] == list(map(str, flagged.index)) != []
    for line, short, (label, row) in zip(shown, bare, flagged.iterrows(), strict=True):
        assert small_p(row["p_adjusted"]) in short
        values = [
            f"{v:g}" if isinstance(v, float) else str(v) for v in data.loc[label, table.columns]
        ]
        assert line == short + values


def test_a_cluster_report_lists_every_row_and_tells_repeated_labels_apart(written):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 2)) + 12 * (np.arange(300) < 140)[:, None])
    data = data.set_axis(["a", "b"], axis=1).set_axis([f"customer {n // 2}" for n in range(300)])
    found = fs.cluster_search("~ a + b", data, n_starts=20, n_threads=1)
    members = lines(written(found), "The groups")
    groups = {int(line) - 1: group for _, line, group, _, _ in members}
    assert groups == {n: f"group {g}" if g else "none" for n, g in enumerate(found.record.labels)}


def test_repeated_ids_get_a_warning(tmp_path):
    (tmp_path / "rows.csv").write_text("bill,x\nA,1\nB,2\nA,3\n")
    with pytest.warns(UserWarning, match="'bill' does not tell the rows apart.*'A' in row 3"):
        Table(id="bill").read(str(tmp_path / "rows.csv"))


def test_a_wide_model_draws_the_terms_that_its_finding_names():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 15)), columns=[*(f"x{n}" for n in range(14)), "y"])
    data.loc[:14, ["x13", "y"]] += [3, 15]
    search = fs.forward_search("y ~ .", data, n_threads=1)
    assert "x13" in " ".join(search.to_dict()["finding"])
    for kind in ("coefficients", "t", "scatter"):
        assert "x13" in [label.get_text() for label in search.plot(kind).findobj(Text)]


def test_the_slider_gives_a_row_the_residual_with_which_it_enters(written):
    search = fs.forward_search("log(pres) ~ bp", pd.read_csv(ROOT / "data" / "forbes.csv"))
    peak = np.nanmax(search.record.trace.statistic[-3:])
    said = f"m = 17: row 11 enters; just before, the minimum deletion residual was {peak:.3g}."
    assert said in written(search)


def test_blank_steps_are_explained(written):
    data = pd.read_csv(ROOT / "data" / "vaso.csv")
    search = fs.forward_search(f"{data.columns[-1]} ~ .", data, model="logistic")
    assert "the regressors predict its responses perfectly, so some" in words(written(search))


@pytest.mark.parametrize("most_lines", [1, 2, 3])
def test_long_names_that_differ_at_the_end_stay_apart(most_lines):
    names = [f"{'how_satisfied_were_you_' * 9}{end}" for end in (2023, 2024)]
    labels = [wrap(name, 90, 8, most_lines=most_lines) for name in names]
    assert labels[0] != labels[1]
    assert all(len(label) == most_lines and label[0].startswith("how_") for label in labels)
    assert max(text_width(line, 8) for label in labels for line in label) <= 90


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
