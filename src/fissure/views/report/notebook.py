"""A result in a notebook: its picture above its printed form."""

import base64
import html

from matplotlib.figure import Figure

from fissure.views.plots.style import figure_bytes


def notebook_html(text: str, figure: Figure) -> str:
    """Return HTML with no script or style sheet, which every notebook viewer shows."""
    picture = base64.b64encode(figure_bytes(figure, "png")).decode()
    title = html.escape(text.partition("\n")[0])
    return (
        '<div><div style="max-height: 48em; overflow: auto">'
        f'<img src="data:image/png;base64,{picture}" alt="{title}" '
        f'width="{figure.get_figwidth() * 96:.0f}" style="max-width: 100%; height: auto"></div>'
        f'<pre style="max-height: 32em; overflow: auto">{html.escape(text)}</pre></div>'
    )
