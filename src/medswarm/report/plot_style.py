"""The style that all plots share. Series differ in dash or marker as well as in color."""

import math
import warnings
from dataclasses import dataclass
from io import StringIO
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

Style = dict[str, Any]  # matplotlib keyword arguments

# The Okabe-Ito palette, which is safe for color vision deficiency.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GRAY = "#6b7280"
BASELINE_STYLE: Style = {"color": GRAY, "linestyle": "--", "linewidth": 1.2}
WIDTH = 5.0  # inches; half the page
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv<>PX"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

matplotlib.rcParams.update(
    {
        "axes.prop_cycle": matplotlib.cycler(color=COLORS),  # type: ignore[attr-defined]
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GRAY,
        "axes.titlesize": "medium",
        "font.family": "sans-serif",
        "legend.frameon": False,
        "legend.fontsize": "small",
        "svg.fonttype": "none",  # the viewer renders the text, so any script displays
        "svg.hashsalt": "medswarm",
        "text.parse_math": False,  # names may contain dollar signs
    }
)


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    content: Axes | Figure  # the figure's suptitle is reserved for the watermark

    @property
    def figure(self) -> Figure:
        return cast(Figure, self.content.figure)

    def render_svg(self, watermark: str = "") -> str:
        """Render as SVG text, with `watermark` in the top right corner."""
        if watermark:
            self.figure.suptitle(watermark, x=0.99, ha="right", fontsize=8, color=GRAY)
        for axes in self.figure.axes:
            for axis, scale in ((axes.xaxis, axes.get_xscale()), (axes.yaxis, axes.get_yscale())):
                if scale in ("log", "symlog") and isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter(_format_power)  # the default needs mathtext, which is off
                    if scale == "log":
                        axis.set_minor_formatter(LogFormatter())
        buffer = StringIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.figure.savefig(buffer, format="svg", metadata={"Date": None})
        return buffer.getvalue()


def create_axes(x_label: str = "", y_label: str = "", height: float = 3.2, width: float = WIDTH) -> Axes:
    """Create a figure of `width` by `height` inches with one subplot."""
    return Figure(figsize=(width, height), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)


def get_line_style(index: int) -> Style:
    return {"color": COLORS[index % len(COLORS)], "linestyle": _DASHES[index % len(_DASHES)]}


def get_marker_style(index: int) -> Style:
    return {"color": COLORS[index % len(COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def add_legend(axes: Axes, max_columns: int = 3) -> Axes:
    """Add a legend under `axes`, enlarging the figure to fit it, and return `axes`."""
    handles, labels = axes.get_legend_handles_labels()
    figure = cast(Figure, axes.figure)
    if handles:
        column_width = 0.55 + 0.065 * max(map(len, labels))
        column_count = max(1, min(max_columns, int(figure.get_figwidth() / column_width)))
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / column_count))
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    return axes


def shorten_label(name: str, max_length: int = 22) -> str:
    """Elide the middle of `name`, since long names tend to differ at their ends."""
    name = " ".join(name.split())
    if len(name) > max_length:
        name = f"{name[: max_length // 2]}…{name[-((max_length - 1) // 2) :]}"
    return f" {name}" if name.startswith("_") else name  # a legend skips a leading underscore


def _format_power(value: float, _: float) -> str:
    if value == 0 or 0.001 <= abs(value) <= 1000:
        return f"{value:g}"
    return f"{'-' * int(value < 0)}10{str(round(math.log10(abs(value)))).translate(_SUPERSCRIPTS)}"
