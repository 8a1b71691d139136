"""Templates and SVG charts. Every value is escaped, and inside an `img` nothing in a chart can act on the page."""

import base64
import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from rlx.core.wording import number
from rlx.evaluation.statistics import Estimate

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rlx.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["number"] = number
_TEMPLATES.filters["share"] = lambda value: "-" if value is None else f"{value:.1%}"
COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777")
GREY = "#64748b"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rlx",  # the same chart gives the same bytes
    "text.parse_math": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eef2f7",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


class Chart:
    """`with chart.axes() as axes:` draws. Afterwards `uri` is the image."""

    def __init__(self, width: float = 3.6, height: float = 2.0) -> None:
        self._size = (width, height)
        self.uri = ""

    @contextlib.contextmanager
    def axes(self) -> Iterator[Any]:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
            figure, image = Figure(figsize=self._size, layout="constrained"), io.BytesIO()
            yield figure.subplots()
            figure.savefig(image, format="svg", metadata={"Date": None})
        self.uri = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def placer(estimates: Sequence[Estimate | None], points: list[float]) -> Callable[[float], float]:
    """Turns a value into a percentage of the width that a table's bars share."""
    values = [*points, *(value for e in estimates if e for value in (e.value, *(e.interval or ())))]
    low, high = min(values, default=0), max(values, default=0)
    return lambda value: round(100 * (value - low) / (high - low), 1) if high > low else 50
