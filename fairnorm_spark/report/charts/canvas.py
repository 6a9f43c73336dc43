"""The style and layout that all figures share. Margins are in inches, as automatic layout is slow."""

from __future__ import annotations

import io
import re
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

WIDTH = 8.0
INK, MUTED, FAINT, NOISE = "#1b2430", "#5b6675", "#b4bcc7", "#e6e9ee"
ACCENT = "#332288"  # the method shown as "after"; no group has this colour

_NOTE_LINE, _NOTE_LETTERS, _LEGEND, _AXIS = 0.15, 138, 0.3, 0.5
_STYLE: Any = {
    "font.family": "DejaVu Sans",
    "font.size": 8.5,
    "text.parse_math": False,  # a name such as $x_$ is not a formula
    "text.usetex": False,
    "text.color": INK,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # left to itself, matplotlib measures every tick to place a title
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": NOISE,
    "grid.linewidth": 0.6,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in [("color", MUTED), ("labelsize", 8)]},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    "savefig.bbox": "standard",
    "svg.fonttype": "none",  # text stays text, so the browser's fonts show every script
    "svg.image_inline": True,
}


def style() -> AbstractContextManager[None]:
    """Return a context manager in which matplotlib draws in the report's style."""
    return matplotlib.rc_context(_STYLE)


class Chart(Figure):
    """A matplotlib figure that shows itself as SVG in a notebook, without being registered with pyplot."""

    def _repr_svg_(self) -> str:
        return svg(self, "notebook")


def svg(figure: Figure, salt: str) -> str:
    """Render a figure as an inline SVG element with no style sheet. Different salts give different ids."""
    text = io.StringIO()
    with style(), matplotlib.rc_context({"svg.hashsalt": salt}), warnings.catch_warnings():
        # The font only measures the text here.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    element = "<svg" + text.getvalue().split("<svg", 1)[1]
    element = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", element, flags=re.DOTALL)
    return re.sub(r"<[^>]+>\s*(?=<)|<[^>]+>", _compact, element)


def _compact(tag: re.Match[str]) -> str:
    """Shorten one SVG tag, by dropping digits too fine to see and repeated path commands.

    Only tags pass here, never the text between them.
    """
    text = re.sub(r"(?<=\d\d\.\d)\d+|(?<=\.\d\d)\d+", "", " ".join(tag[0].split()))
    if " C " not in text and " Q " not in text:  # after a move or a line, a bare point is a line
        text = text.replace(" L ", " ")
    return text.replace("'DejaVu Sans'", "'DejaVu Sans', sans-serif")


def panels(
    titles: Sequence[str],
    height: float,
    *,
    left: float = 0.75,
    right: float = 0.25,
    gap: float = 0.45,
    below: float = _AXIS,
    legend: Sequence[Artist] = (),
    legend_columns: int = 6,
    note: str = "",
) -> tuple[Chart, list[Axes]]:
    """Make a figure with a panel for each title, side by side, and return it with the panels' axes.

    Any `legend` and `note` go underneath. The panels' `height`, the margins and the `gap` are in inches.
    """
    lines = textwrap.wrap(note, _NOTE_LETTERS)
    foot = 0.05 + _NOTE_LINE * len(lines)
    legend_rows = -(-len(legend) // legend_columns)
    bottom = foot + below + (_LEGEND + 0.18 * (legend_rows - 1) if legend else 0)
    total = bottom + height + 0.32
    figure = Chart(figsize=(WIDTH, total))
    width = (WIDTH - left - right - gap * (len(titles) - 1)) / len(titles)
    row = []
    for place, title in enumerate(titles):
        start = left + place * (width + gap)
        axes = figure.add_axes((start / WIDTH, bottom / total, width / WIDTH, height / total))
        axes.set_title(title)
        axes.xaxis.set_label_coords(0.5, -(below - 0.22) / height)
        axes.yaxis.set_label_coords(-0.58 / width, 0.5)
        row.append(axes)
    if legend:
        figure.legend(
            handles=legend,
            loc="lower center",
            bbox_to_anchor=(0.5, foot / total),
            ncols=legend_columns,
            frameon=False,
            handlelength=3,  # long enough to show a dash on each side of a marker
            fontsize=8,
        )
    for place, line in enumerate(reversed(lines)):
        figure.text(0.01, (0.05 + _NOTE_LINE * place) / total, line, color=MUTED, fontsize=7.5)
    return figure, row


def key(label: str, color: str = INK, **look: Any) -> Line2D:
    """Make a legend entry: a matplotlib line with no data, with this label, colour and marker or line style.

    The label gets a leading space, since matplotlib hides one that starts with _.
    """
    return Line2D([], [], label=f" {label}", color=color, **{"linestyle": "none", **look})


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Write a label to the left of each row of a chart, from the top down.

    They are plain text, which costs a fraction of what ticks do.
    """
    beside = axes.get_yaxis_transform() + ScaledTranslation(-0.11, 0, axes.figure.dpi_scale_trans)
    for place, label in enumerate(labels):
        axes.text(0, place, label, transform=beside, ha="right", va="center_baseline")


def as_rows(axes: Axes, count: int) -> None:
    """Set up axes for `count` horizontal rows, numbered from the top, with a vertical grid and no y ticks."""
    axes.set(ylim=(count - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(True, axis="x")
