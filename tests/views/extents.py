"""Check a figure's labels by the extents that they are really drawn with."""

import warnings

import numpy as np
from matplotlib.text import Text


def drawn_labels(figure):
    """Render a figure, and return the text and the box in pixels of each label that it drew."""
    drawn, draw = {}, Text.draw

    def record(label, renderer):
        draw(label, renderer)
        if label.get_visible() and label.get_text().strip():
            drawn[id(label)] = (label.get_text(), Text.get_window_extent(label, renderer))

    Text.draw = record
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # fonts are optional
            figure.draw_without_rendering()
    finally:
        Text.draw = draw
    return list(drawn.values())


def assert_legible(figure):
    """Fail if two labels overlap or one is cut off. Return all the text, joined by spaces."""
    texts, boxes = zip(*drawn_labels(figure), strict=True)
    left, bottom, right, top = np.array([box.extents for box in boxes]).T
    outside = (left < 0) | (bottom < 0) | (right > figure.bbox.x1) | (top > figure.bbox.y1)
    assert not outside.any(), f"cut off: {[texts[at] for at in np.flatnonzero(outside)]}"
    wide = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    high = np.minimum.outer(top, top) - np.maximum.outer(bottom, bottom)
    pairs = np.argwhere(np.triu((wide > 0.5) & (high > 0.5), 1))
    assert not len(pairs), f"overlap: {[(texts[i], texts[j]) for i, j in pairs[:10]]}"
    return " ".join(texts)


def assert_inside_cards(figure):
    """Fail if a label crosses the edge of a node's card. The badge sits on the corner by design."""
    labels = [(text, box) for text, box in drawn_labels(figure) if not text.isdigit()]
    cards = figure.findobj(lambda mark: mark.get_gid() == "part-card")
    assert cards
    for card in (mark.get_window_extent() for mark in cards):
        for text, box in labels:
            inside = card.padded(0.5).count_contains(box.corners()) == 4
            assert inside or not card.padded(-0.5).overlaps(box), f"crosses its card: {text}"
