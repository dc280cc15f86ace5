"""The one class that a tree's text, plots, gains, exports and report count."""

from collections.abc import Sequence

import numpy as np

from fissure.data.types import Label
from fissure.errors import OptionError, listing
from fissure.tree.records import FirmRecord, TreeRecord

_YES_AND_NO = {"1": ("0", "-1"), "1.0": ("0.0", "-1.0"), "y": ("n",), "t": ("f",)}


def target_class(
    tree: TreeRecord, target: Label | None = None, *, may_guess: bool = True
) -> Label | None:
    """Return the class asked for, else the tree's own, else the one that plainly means yes.

    Failing those it is the rarest, which is a guess. A response without classes has None.
    """
    if not tree.classes:
        if target is not None:
            raise OptionError("The response has no classes, so leave target out.")
        return None
    target = tree.options.get("target") if target is None else target
    if target is not None:
        return tree.classes[class_position(tree.classes, target)]
    if (yes := plain_yes(tree.classes)) is not None:
        return yes
    if not may_guess:
        raise OptionError(
            f"None of the classes {listing(tree.classes)} plainly means yes. Set target to the "
            "class whose probability you want."
        )
    if isinstance(tree, FirmRecord):
        return rarest(tree.classes, tree.nodes[0].outcome.counts or ())
    return tree.options.get("rarest_class", tree.classes[-1])


def target_position(tree: TreeRecord, target: Label | None = None) -> int:
    """Return the place of `target_class` among the classes, or 0 if there are none."""
    label = target_class(tree, target)
    return tree.classes.index(label) if tree.classes else 0


def class_position(classes: Sequence[Label], target: Label) -> int:
    """Return the place of the class that `target` names, by its value or its text."""
    for place, label in enumerate(classes):
        if label == target or str(label) == str(target):
            return place
    raise OptionError(f"target is {target!r}. Choose a class from {listing(classes)}.")


def plain_yes(classes: Sequence[Label]) -> Label | None:
    """Return the class that is "yes" or true, or is 1 beside 0. The 1 of 1 and 2 is not."""
    words = [str(label).strip().lower() for label in classes]
    for label, word in zip(classes, words, strict=True):
        if word in ("yes", "true") or (
            word in _YES_AND_NO and len(words) <= 2 and set(words) <= {word, *_YES_AND_NO[word]}
        ):
            return label
    return None


def rarest(classes: Sequence[Label], sizes: Sequence[float]) -> Label:
    """Return the rarest class that occurs, and the last on a tie."""
    return classes[-1 - int(np.argmin([size or np.inf for size in reversed(sizes)]))]
