"""What every picture promises: safe colours, plain text, whole files and no side effects."""

import io
import itertools
import pickle
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager

from fissure.errors import FissureError, OptionError
from fissure.views.plots import lettering
from fissure.views.plots.frames import numeric_scale
from fissure.views.plots.lettering import text_width, wrap
from fissure.views.plots.searches.steps import some_steps, spread_out, thinned
from fissure.views.plots.style import PALETTE, figure_bytes, save_figure, styled, subplots
from tests.views.extents import assert_legible
from tests.views.made_trees import PLAIN, made_tree

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISION = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_WHITE_XYZ = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]


def cielab(colour, vision):
    linear = ((np.array(to_rgb(colour)) + 0.055) / 1.055) ** 2.4
    x, y, z = np.cbrt(TO_WHITE_XYZ @ np.clip(vision @ linear, 0, 1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    seen = [cielab(colour, VISION[vision]) for colour in PALETTE]
    closest = min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2))
    assert closest > 12  # a difference of about 2 is just noticeable


@styled
def line_plot():
    figure, (axes,) = subplots("Title", "from $1 to $2")
    axes.plot([1, 2])
    axes.set_xticks([0, 1], ["$a_$", "b\x00c"])
    return figure


def test_a_picture_neither_reads_nor_changes_global_settings():
    import matplotlib.pyplot as plt

    usual = figure_bytes(line_plot(), "png")
    with mpl.rc_context({"font.size": 30, "axes.facecolor": "black", "text.usetex": True}):
        before = dict(mpl.rcParams)
        assert figure_bytes(line_plot(), "png") == usual
        assert dict(mpl.rcParams) == before
    assert not plt.get_fignums()


def test_savefig_keeps_the_look_and_text_stays_text():
    stream = io.BytesIO()
    line_plot().savefig(stream, format="svg")
    texts = set(ElementTree.fromstring(stream.getvalue()).itertext())
    assert {"from $1 to $2", "$a_$", "b c"} <= texts


@pytest.mark.parametrize(
    ("kind", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_each_format_is_saved_with_the_same_bytes_every_time(tmp_path, kind, start):
    paths = [tmp_path / f"{name}.{kind}" for name in "ab"]
    for path in paths:
        save_figure(made_tree(3, n_classes=0).plot(), path)
    assert paths[0].read_bytes().startswith(start)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_picture_that_cannot_be_saved_leaves_no_file(tmp_path):
    with pytest.raises(OptionError, match=".png, .svg or .pdf"):
        save_figure(line_plot(), tmp_path / "tree.gif")
    with pytest.raises(FissureError, match="Cannot write"):
        save_figure(line_plot(), tmp_path / "absent" / "tree.png")
    assert not list(tmp_path.iterdir())


def test_a_figure_can_be_pickled_and_shows_in_a_notebook():
    figure = pickle.loads(pickle.dumps(made_tree(3).plot()))
    assert isinstance(figure, Figure)
    assert "n = 411" in assert_legible(figure)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_result_shows_as_html_with_its_text_escaped():
    html = made_tree(2, [f"<i>{word}" for word in PLAIN])._repr_html_()
    assert "data:image/png" in html
    assert "&lt;i&gt;" in html
    assert "<i>" not in html


def test_the_check_on_extents_finds_overlaps_and_cut_labels():
    figure = line_plot()
    label = figure.text(0.02, 0.96, "on the title")
    with pytest.raises(AssertionError, match="overlap"):
        assert_legible(figure)
    label.set_x(0.99)
    with pytest.raises(AssertionError, match="cut off"):
        assert_legible(figure)


@given(st.text("abW _-/:é語", max_size=80), st.integers(20, 120))
def test_wrapping_loses_nothing_and_no_line_is_too_wide(text, width):
    lines = wrap(text, width, 8, most_lines=100)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(text_width(line, 8) <= width for line in lines)


@pytest.mark.parametrize("ends", [(1.2e-7, 3.4e-7), (1e9, 1e9 + 3), (-0.3, 0.3), (5, 5), (0, 0)])
def test_ticks_say_what_they_mark(ends):
    scale = numeric_scale([ends, [np.nan, np.inf]])
    assert scale.low < ends[0] <= ends[1] < scale.high
    assert len(scale.ticks) >= 2
    written = [float(label) for label in scale.labels]
    np.testing.assert_allclose(written, scale.ticks, rtol=0, atol=(scale.high - scale.low) / 1000)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_spread_labels_keep_apart_and_inside(wanted):
    middles = spread_out(np.sort(wanted), np.full(len(wanted), 0.05))
    assert (np.diff(middles) > 0.05 - 1e-9).all()
    assert 0.025 - 1e-9 < middles[0] <= middles[-1] < 0.975 + 1e-9


def test_thinning_a_curve_keeps_its_peaks_and_ends():
    values = np.random.default_rng(0).normal(size=100_003)
    values[[0, 77_777, 4_321]] = np.nan, 50, -50
    kept = thinned(values)
    assert {0, 77_777, 4_321, 100_002} <= set(kept)
    assert len(kept) < 500
    assert {5, 612, 999, 1000} <= set(some_steps(5, 1000, 40, [612, None]))


def test_a_glyph_that_only_a_regular_face_has_can_be_measured_in_bold():
    assert text_width("の", 9, bold=True) > 0  # without CJK fonts, only STIX's regular face has it


@pytest.mark.parametrize("content", [None, b"", b"not a font"])
def test_a_listed_font_that_was_removed_or_damaged_is_passed_over(tmp_path, monkeypatch, content):
    path = tmp_path / "gone.ttf"
    if content is not None:
        path.write_bytes(content)
    stale = FontEntry(str(path), "A Sans", weight=400)
    monkeypatch.setattr(fontManager, "ttflist", [stale, *fontManager.ttflist])
    for cached in (lettering._installed, lettering._family_with, lettering._advance):
        cached.cache_clear()
    assert "A Sans" not in lettering.families("の語")
    assert figure_bytes(made_tree(2, [f"の{word}" for word in PLAIN]).plot(), "png")


@pytest.mark.parametrize("width", range(50, 120, 7))
def test_a_line_does_not_end_in_a_minus_sign(width):
    lines = wrap("difference 0.16 (-0.0537 to 0.382)", width, 8)
    assert any("(-0.0537" in line for line in lines)
