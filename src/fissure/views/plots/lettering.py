"""Labels that come from data: which fonts show them, how wide they are, and where they wrap."""

import functools
import itertools
import re
import unicodedata
from contextlib import suppress

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font, LoadFlags

FONT = "DejaVu Sans"  # ships with matplotlib, so a layout is the same on every machine
LEADING = 1.3  # the distance between lines, in font sizes
_MISSING_GLYPH_WIDTH = 1.2
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# A line may end after a space or one of the marks _/:- but not after a minus sign.
_PIECES = re.compile(r"(?:[^ _/:-]|-(?=\d))*[_/:-]* *")
_RTL = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # Hebrew, Arabic and their neighbours
RIGHT_TO_LEFT = re.compile(f"[{_RTL}](?:[{_RTL}0-9 _\u200c\u200d-]*[{_RTL}])?")  # one name


def in_reading_order(text: str) -> str:
    """Fence Arabic and Hebrew names with left-to-right marks, to keep "name ≤ 3" in order."""
    return RIGHT_TO_LEFT.sub("\u200e\\g<0>\u200e", text.replace("\u200e", ""))


def printable(text: str) -> str:
    """Replace by spaces the characters that no font shows and XML forbids."""
    return _UNPRINTABLE.sub(" ", text)


def families(text: str) -> list[str]:
    """Return the default font, then any installed fonts that the text's other scripts need."""
    needed = () if text.isascii() else map(_family_with, text.replace("\n", ""))
    return ["sans-serif", *dict.fromkeys(name for name in needed if name not in (None, FONT))]


def text_width(text: str, size: float, *, bold: bool = False) -> float:
    """Return the width of one line in points."""
    return size * sum(_advance(character, bold) for character in text)


def wrap(
    text: str, width: float, size: float, *, bold: bool = False, most_lines: int = 14
) -> list[str]:
    """Break text into lines of at most `width` points.

    Text that runs too long loses a part before its end, since names often differ only there.
    """
    lines: list[str] = []
    for paragraph in printable(text).split("\n"):
        lines.append("")
        for piece in _PIECES.findall(paragraph):
            fits = text_width(piece.rstrip(), size, bold=bold) <= width
            for part in [piece] if fits else piece:
                longer = text_width((lines[-1] + part).rstrip(), size, bold=bold)
                if longer > width and lines[-1] and part.strip():
                    lines.append("")
                lines[-1] += part
            if len(lines) > most_lines:
                ending = printable(text).rstrip().rpartition("\n")[2]
                share = 0.5 if most_lines == 1 else 0.7
                last = "…" + _start(ending[::-1], share * width - size, size, bold)[::-1]
                room = width - text_width(last, size, bold=bold)
                last = _start(lines[most_lines - 1], room, size, bold).rstrip() + last
                return [*(line.rstrip() for line in lines[: most_lines - 1]), last]
    return [line.rstrip() for line in lines]


def _start(text: str, width: float, size: float, bold: bool) -> str:
    """Return as much of the start of a text as fits in a width."""
    ends = itertools.accumulate(size * _advance(character, bold) for character in text)
    return text[: sum(1 for _ in itertools.takewhile(lambda end: end <= width, ends))]


def wrapped(text: object, width: float, size: float = 9, most_lines: int = 3) -> str:
    """Return `wrap`'s lines as one label for matplotlib."""
    return "\n".join(wrap(str(text), width, size, most_lines=most_lines))


@functools.cache
def _advance(character: str, bold: bool) -> float:
    """Return a character's width at size 1. Kerning and ligatures only make a line shorter."""
    family = _family_with(character)
    if family is None:
        return _MISSING_GLYPH_WIDTH
    if unicodedata.category(character) == "Mn":
        return 0.0
    font = get_font(findfont(FontProperties(family=[family], weight="bold" if bold else "normal")))
    if not font.get_char_index(ord(character)):  # a family's bold face can have fewer glyphs
        return _MISSING_GLYPH_WIDTH
    font.set_size(100, 72)
    return font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536 / 100


@functools.cache
def _family_with(character: str) -> str | None:
    for name, path in _installed():
        # Matplotlib's list outlives fonts that are removed or damaged.
        with suppress(OSError, RuntimeError):
            if _face(path).get_char_index(ord(character)):
                return name
    return None


@functools.cache
def _installed() -> list[tuple[str, str]]:
    """Return each upright family and its file: the default, then sans-serif ones, then the rest."""
    fonts = {
        (entry.name, entry.fname)
        for entry in fontManager.ttflist
        if (entry.style, entry.weight) == ("normal", 400)
        and not re.search("Last ?Resort|Emoji", entry.name)  # placeholders, and bitmaps
    }
    return sorted(fonts, key=lambda font: (font[0] != FONT, "Sans" not in font[0], font))


@functools.lru_cache(maxsize=16)
def _face(path: str) -> FT2Font:
    return FT2Font(path)
