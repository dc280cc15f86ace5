"""Turn a figure into compact SVG that can sit in a page beside others."""

import re
import warnings
from xml.etree import ElementTree

from matplotlib.figure import Figure

from fissure.views.plots.lettering import in_reading_order
from fissure.views.plots.style import StyledFigure, figure_bytes, styled

_LINK = "{http://www.w3.org/1999/xlink}href"
_HOOK = re.compile(r"(node|edge|unit|steps|part)-(.+)")  # the ids that the page's scripts look for
_GEOMETRY = ("d", "x", "y", "transform")
_PHONE_WIDTH, _NARROWEST_PANEL = 4.5, 2.2  # inches
_MOST_LINES_TWICE = 80  # more would swell the file
_EXTRA_DIGITS = re.compile(r"(\.\d\d)\d+")


@styled
def inline_svg(figure: Figure, prefix: str) -> str:
    """Return an <svg> element. An artist with the gid "unit-7" gets data-unit="7".

    With the gid "units-7-9" or "rows-7-9", each of an artist's markers gets one of the numbers.
    `prefix` keeps the ids of markers and clipping paths apart from those of other figures.
    The figure's heading is cut off, for the page to write at its own width.
    """
    top = 0.0
    if isinstance(figure, StyledFigure):
        figure.is_in_report, top = True, figure.heading[2]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has fonts
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)  # with one, matplotlib draws everything twice
        content = figure_bytes(figure, "svg", dpi=130)
        figure.set_layout_engine(engine)
    root = ElementTree.fromstring(content.replace(b' xmlns="http://www.w3.org/2000/svg"', b"", 1))
    _tidy(root, prefix)
    width, height = map(float, root.attrib["viewBox"].split()[2:])
    box = f"0 {top:g} {width:g} {height - top:g}"
    root.attrib = {"viewBox": box, "style": f"--width: {width:.0f}px"}
    return ElementTree.tostring(root, encoding="unicode")


def narrow_svg(figure: Figure, prefix: str) -> str:
    """Lay a figure of one column of panels out again for a phone, or return "" if it will not fit.

    The figure keeps its new width.
    """
    if not (isinstance(figure, StyledFigure) and figure.get_layout_engine() and figure.axes):
        return ""
    panels = [axes.get_position() for axes in figure.axes]
    lost = figure.get_figwidth() - _PHONE_WIDTH
    room = min(panel.width for panel in panels) * figure.get_figwidth() - lost
    is_dense = sum(len(axes.lines) for axes in figure.axes) > _MOST_LINES_TWICE
    if lost <= 0 or room < _NARROWEST_PANEL or is_dense:
        return ""
    figure.narrow_to(_PHONE_WIDTH)
    return inline_svg(figure, prefix).replace("<svg ", '<svg class="narrow" ', 1)


def _tidy(element: ElementTree.Element, prefix: str) -> None:
    """Drop what a page does not need, shorten the numbers, and turn ids into hooks."""
    children: list[ElementTree.Element] = []
    for child in element:
        if child.tag not in ("metadata", "style") and child.get("id") != "part-heading":
            _tidy(child, prefix)
            children += child if child.tag == "g" and not child.attrib else [child]
    element[:] = children
    attributes = element.attrib
    styles = {child.get("style") if child.tag == "use" else None for child in children}
    if len(children) > 1 and len(styles) == 1 and (style := styles.pop()):
        attributes["style"] = style  # once for all its markers
        for child in children:
            del child.attrib["style"]
    element.tail = None
    element.text = in_reading_order(element.text or "") if element.tag == "text" else None
    name = attributes.pop("id", "")
    if name.startswith(("units-", "rows-")):
        kind, *numbers = name.split("-")
        for marker, number in zip(element.iter("use"), numbers, strict=True):
            marker.set(f"data-{kind[:-1]}", number)
    elif hook := _HOOK.fullmatch(name):
        attributes[f"data-{hook[1]}"] = hook[2]
    elif name and element.tag != "g":
        attributes["id"] = prefix + name
    if _LINK in attributes:
        attributes["href"] = attributes.pop(_LINK).replace("#", f"#{prefix}")
    if "clip-path" in attributes:
        attributes["clip-path"] = attributes["clip-path"].replace("#", f"#{prefix}")
    if element.tag != "image":
        for name in _GEOMETRY:
            if name in attributes:
                attributes[name] = " ".join(_EXTRA_DIGITS.sub(r"\1", attributes[name]).split())
    if element.tag == "text":
        attributes["style"] = re.sub(r"font-family:[^;]*;? ?", "", attributes.get("style", ""))
        if attributes.get("transform", "").startswith("rotate(-0 "):
            del attributes["transform"]
