"""Draw line charts as inline SVG, and spectrograms as PNG, with matplotlib.

No text of the user's reaches matplotlib, which would parse `$` as mathtext and lacks fonts for
many scripts. The template writes titles and legends as escaped HTML instead.
"""

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import cycle
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from senone.utils.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# matplotlib accepts only literal colors. The SVG gets these variables of the page's style sheet
# in their place, so that charts follow the light or dark theme.
_CSS_VARIABLE_BY_COLOR = {
    "#5b6577": "--muted",
    "#dde1e8": "--border",
    "#2563b8": "--accent",
    "#d9730d": "--orange",
    "#19733a": "--good",
    "#a452c9": "--purple",
    "#b3261e": "--bad",
}
_TEXT_COLOR, _GRID_COLOR, *_ACCENT_COLORS = _CSS_VARIABLE_BY_COLOR
_LINE_COLORS = (*_ACCENT_COLORS, _TEXT_COLOR)
_FIGURE_INCHES = (400 / 72, 260 / 72)
_FIGURE_MARGINS = {"left": 0.15, "right": 0.97, "bottom": 0.17, "top": 0.96}
_DET_TICK_PERCENTS = (0.1, 1, 5, 20, 50)


class Chart(NamedTuple):
    svg: str
    legend: dict[str, str]  # The CSS color of each line, by its name.


def plot_training_losses(metrics: pd.DataFrame, chart_id: str) -> Chart:
    """Plot `loss`, and `dev_loss` if there is one, by `epoch`. Non-finite values leave gaps."""
    with _open_figure(chart_id) as (figure, axes):
        for column, name in ("loss", "train"), ("dev_loss", "dev"):
            if column in metrics:
                axes.plot(metrics["epoch"], metrics[column], label=name, marker=".")
        axes.set(xlabel="Epoch", ylabel="Loss")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.ticklabel_format(useOffset=False)
        return _render_chart(figure, [str(line.get_label()) for line in axes.lines])


def plot_det_curves(curves: Mapping[str, pd.DataFrame]) -> Chart:
    """Plot each system's rates of `misses` against `false_alarms`, on normal deviate axes."""
    ticks = _to_normal_deviates(np.array(_DET_TICK_PERCENTS) / 100)
    tick_labels = [f"{percent:g}" for percent in _DET_TICK_PERCENTS]
    limits = (ticks[0], ticks[-1])
    with _open_figure("det") as (figure, axes):
        for curve in curves.values():
            x = _to_normal_deviates(curve["false_alarms"].to_numpy())
            y = _to_normal_deviates(curve["misses"].to_numpy())
            axes.plot(x, y, clip_on=False)
        axes.set_xticks(ticks, tick_labels)
        axes.set_yticks(ticks, tick_labels)
        axes.set(xlabel="False alarms, %", ylabel="Misses, %", xlim=limits, ylim=limits)
        return _render_chart(figure, list(curves))


def _to_normal_deviates(rates: Array) -> Array:
    """Apply the probit function. Rates beyond the ticks are drawn along the plot's border."""
    clipped_rates = rates.clip(_DET_TICK_PERCENTS[0] / 100, _DET_TICK_PERCENTS[-1] / 100)
    return np.array([NormalDist().inv_cdf(rate) for rate in clipped_rates])


def encode_spectrogram(frames: Array, dynamic_range: float) -> bytes:
    """Return a PNG with one column per frame: black at the maximum, white `dynamic_range` below."""
    _import_matplotlib()
    from matplotlib.image import imsave

    buffer = io.BytesIO()
    peak = float(frames.max())
    imsave(
        buffer,
        frames.T,
        vmin=peak - dynamic_range,
        vmax=peak,
        cmap="gray_r",
        origin="lower",
        format="png",
        metadata={"Software": None},  # type: ignore[dict-item]  # None omits the entry.
    )
    return buffer.getvalue()


@contextmanager
def _open_figure(chart_id: str) -> Iterator[tuple["Figure", "Axes"]]:
    """Yield a figure and its axes in the page's style, whatever the user's matplotlibrc says."""
    _import_matplotlib()
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rc("svg", fonttype="none", hashsalt=chart_id)  # For stable, unique element ids.
        matplotlib.rc("font", size=12)
        matplotlib.rc("lines", linewidth=2.5, solid_capstyle="round")
        matplotlib.rc("grid", color=_GRID_COLOR)
        matplotlib.rc("axes", grid=True, labelcolor=_TEXT_COLOR, edgecolor=_GRID_COLOR)
        figure = Figure(figsize=_FIGURE_INCHES)
        axes = figure.subplots(gridspec_kw=_FIGURE_MARGINS)
        axes.tick_params(length=0, pad=6, labelcolor=_TEXT_COLOR)
        axes.set_prop_cycle(color=_LINE_COLORS)
        yield figure, axes


def _render_chart(figure: "Figure", line_names: list[str]) -> Chart:
    """Return `figure` as an element that can occur several times in one page."""
    for line in figure.axes[0].lines:
        line.set_gid("series")
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", transparent=True)
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub("<metadata>.*</metadata>", "", svg, flags=re.DOTALL)
    # Every figure has the same group ids, which must be unique in a page.
    svg = re.sub('<g id="([^"]*)"', r'<g class="\1"', svg)
    for color, variable in _CSS_VARIABLE_BY_COLOR.items():
        svg = svg.replace(color, f"var({variable})")
    css_colors = cycle(f"var({_CSS_VARIABLE_BY_COLOR[color]})" for color in _LINE_COLORS)
    return Chart(svg, dict(zip(line_names, css_colors, strict=False)))


def _import_matplotlib() -> None:
    """Import matplotlib with its font cache in senone's cache directory, or in a temporary one.

    With a read-only home, matplotlib itself would print a warning, and leave a temporary directory
    behind in a forked job. It also fails on an `MPLBACKEND` that the job's environment lacks.
    """
    if "matplotlib" in sys.modules:
        return
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache_directory = os.path.join(cache_home, "senone", "matplotlib")
    with suppress(OSError):
        os.makedirs(cache_directory, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not os.access(cache_directory, os.W_OK):
            cache_directory = temporary_directory
        with _override_environment(MPLCONFIGDIR=cache_directory, MPLBACKEND="svg"):
            import_module("matplotlib.figure")  # This builds or loads the font cache.
            import_module("matplotlib.style")  # `rcdefaults` imports it, and it reads MPLCONFIGDIR.


@contextmanager
def _override_environment(**variables: str) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)
