"""Redraw the manual's pictures from the gallery's own examples: `python docs/draw_gallery.py`.

An example that is followed by a picture must end with the expression that draws it.
"""

import ast
import contextlib
import io
import re
from pathlib import Path

from PIL import Image

from fissure.views.plots.style import figure_bytes

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)


def draw_gallery(folder: Path = DOCS) -> list[Path]:
    """Write each picture under `folder`, and return their paths."""
    namespace, written = {}, []
    for example in EXAMPLE.finditer((DOCS / "gallery.md").read_text(encoding="utf-8")):
        code = ast.parse(example["code"])
        last = code.body.pop() if example["picture"] else None
        with contextlib.chdir(DOCS.parent):
            exec(compile(code, "gallery.md", "exec"), namespace)
            figure = last and eval(ast.unparse(last), namespace)
        if figure:
            written.append(folder / example["picture"])
            written[-1].parent.mkdir(exist_ok=True)
            picture = Image.open(io.BytesIO(figure_bytes(figure, "png", dpi=130))).convert("RGB")
            # A palette makes the file a third of the size.
            picture.quantize(256, dither=Image.Dither.NONE).save(written[-1], optimize=True)
    return written


if __name__ == "__main__":
    print(f"Drew {len(draw_gallery())} pictures.")
