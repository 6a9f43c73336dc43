"""Log axes and interval bars for error rates, which span powers of ten and may be zero or unbounded."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike

from fairnorm_spark.report.wording import Format, percent

_TICK_STEPS = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


def log_limits(values: ArrayLike, pad: float = 1.3) -> tuple[float, float]:
    """Return (low, high) for a log axis: the range of positive, finite values, widened `pad` times.

    With no such value, the limits are 0.0001 and 1.
    """
    shown = np.asarray(values, float)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    return (float(shown.min()) / pad, float(shown.max()) * pad) if len(shown) else (1e-4, 1.0)


def log_ticks(low: float, high: float, most: int) -> list[float]:
    """Choose at most `most` round tick values between `low` and `high` on a log axis."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _TICK_STEPS:
        ticks = [tick for power in powers for step in steps if low <= (tick := step * 10.0**power) <= high]
        if len(ticks) <= most:
            break
    return ticks[:: -math.ceil(len(ticks) / most)][::-1] if ticks else []


def log_axis(
    axes: Axes, which: Literal["x", "y"], limits: tuple[float, float], write: Format = percent, most: int = 5
) -> None:
    """Make the x or y axis logarithmic, with these limits, a grid, and ticks that `write` formats."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    ticks = log_ticks(limits[0], min(limits[1], 1) if write is percent else limits[1], most)
    axis.set_minor_locator(NullLocator())
    axis.set_ticks(ticks, [write(tick) for tick in ticks])
    axes.set(**{f"{which}lim": limits})
    axes.grid(True, axis=which)


def bars(
    axes: Axes,
    which: Literal["x", "y"],
    at: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    colors: str | Sequence[str],
    **look: Any,
) -> None:
    """Draw error bars from `low` to `high`, along an axis whose limits are already set.

    An end beyond those limits, such as 0 or ∞, runs to the edge.
    """
    limits = axes.get_xlim() if which == "x" else axes.get_ylim()
    ends = np.clip(np.array([low, high], float), *limits)
    if np.isfinite(ends).any():
        draw = axes.hlines if which == "x" else axes.vlines
        draw(at, ends[0], ends[1], colors=colors, **look)
