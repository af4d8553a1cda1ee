"""Plots and the explorer of a drift correction."""

import ipywidgets as widgets
import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from gpnb.analyses.drift import Drift
from gpnb.analyses.windows import Window, Windows
from gpnb.arrays import FloatArray
from gpnb.io.times import datetimes
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.run import Run


def plot_series(
    time: FloatArray, values: FloatArray, errors: FloatArray | None, label: str, ylabel: str, ax: Axes | None = None
) -> Axes:
    """Measurements against dates. Beyond a few thousand, error bars would only hide the points."""
    ax = style.axes(ax)
    if len(time) > 3000:
        ax.plot(datetimes(time), values, ",", color="0.35", label=style.as_text(label), rasterized=True)
    else:
        ax.errorbar(datetimes(time), values, errors, label=style.as_text(label), **style.DENSE_DATA)
    ax.set_ylabel(ylabel)
    ax.ticklabel_format(axis="y", useOffset=False)
    style.date_axis(ax)
    style.legend(ax)
    return ax


def plot_drift(
    drift: Drift, label: str = "measured", truth: FloatArray | None = None, pulls: bool = True, ax: Axes | None = None
) -> Axes:
    """The correction with its band, over the pointwise corrections. `truth` is given at `drift.times`."""
    data, grid = drift.posterior.data, np.linspace(drift.times.min(), drift.times.max(), 1200)
    errors = np.sqrt(data.variances) if data.variances.any() else None
    ax = plot_series(drift.times, data.y, errors, label, "correction $c_T$", style.axes(ax, 4.2))
    correction = drift.correction(grid)
    style.band(ax, datetimes(grid), correction.mean, correction.std, "correction")
    if truth is not None:
        ax.plot(datetimes(drift.times), truth, ".", color=style.RED, markersize=2, zorder=5, label="truth")
    style.legend(ax)
    if pulls:
        style.date_axis(style.pull_panel(ax, datetimes(drift.times), drift.posterior.pulls))
    return ax


def plot_time_scale(drift: Drift, ax: Axes | None = None) -> Axes:
    ax, profile = style.axes(ax, 2.6), drift.time_scale_profile
    ax.plot(profile.values, profile.log_likelihood - profile.log_likelihood.max(), **style.MEAN)
    for sigmas in 1, 2:
        ax.axhline(-(sigmas**2) / 2, **style.GUIDE)
        ax.text(0.005, -(sigmas**2) / 2, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="bottom", color="0.3")
    ax.set(xscale="log", xlabel="time scale (h)", ylabel="log L − best log L", ylim=(-4.5, 0.3))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(profile.values)) < 3 else (1,)))
    ax.xaxis.set_minor_formatter("{x:g}" if np.ptp(np.log10(profile.values)) < 0.5 else "")
    return ax


def plot_window_errors(windows: Windows, ax: Axes | None = None) -> Axes:
    """The errors of the best window of each length."""
    ax, total = style.axes(ax), windows.total
    lengths = np.arange(1, len(windows.edges))
    best = [
        windows.between(first := int(np.diagonal(total, length).argmin()), first + int(length)) for length in lengths
    ]
    days = (windows.edges[lengths] - windows.edges[0]) / 86400
    for name, colour in ("statistical", style.ORANGE), ("systematic", style.BLUE), ("total", "black"):
        ax.plot(days, [getattr(window, name) for window in best], color=colour, label=name)
    ax.plot(
        (windows.best.stop - windows.best.start).total_seconds() / 86400,
        windows.best.total,
        "o",
        color="black",
        label="best",
    )
    ax.set(xlabel="length of the window (days)", ylabel="relative error", yscale="log")
    style.legend(ax)
    return ax


def describe(window: Window) -> str:
    return (
        f"{window.start:%Y-%m-%d %H:%M} to {window.stop:%Y-%m-%d %H:%M} UTC: "
        f"statistical {window.statistical:.2e}, systematic {window.systematic:.2e}, total {window.total:.2e}"
    )


class WindowExplorer(Explorer):
    """A range slider over the campaign, and the errors of the window that it picks."""

    def __init__(self, run: Run, drift: Drift, windows: Windows, label: str) -> None:
        super().__init__(height=3.2)
        self.run, self.windows = run, windows
        ax, bars = self.figure.subplots(1, 2, width_ratios=[4, 1])
        self.figure.subplots_adjust(0.1, 0.2, 0.98, 0.9, 0.25)
        plot_drift(drift, label, pulls=False, ax=ax)
        self._span = ax.axvspan(*ax.get_xlim(), color=style.ORANGE, alpha=0.2, lw=0)
        self._bars = bars.bar(["stat.", "syst.", "total"], 0, color=[style.ORANGE, style.BLUE, "black"])
        bars.axhline(1, **style.GUIDE)
        bars.set(ylim=(0, 3), ylabel="error / lowest total")
        last = len(windows.edges) - 1
        self.controls = {
            "window": widgets.IntRangeSlider(
                value=(0, last), max=last, readout=False, description="window", style=STYLE, layout={"width": "600px"}
            ),
            "best": button("Go to the best"),
        }
        self.on_click("best", lambda: setattr(self.controls["window"], "value", windows.best_edges))
        self.start(row(*self.controls.values()), moving=[self._span, *self._bars])

    def draw(self) -> None:
        first, last = self.controls["window"].value
        first = min(first, len(self.windows.edges) - 2)
        window = self.windows.between(first, max(last, first + 1))
        start, stop = mdates.date2num([window.start, window.stop])
        self._span.set(x=start, width=stop - start)
        for bar, error in zip(self._bars, (window.statistical, window.systematic, window.total), strict=True):
            bar.set_height(error / self.windows.best.total)
        self.status.value = describe(window)
        self.show_command(self.run.command(window_start=window.start.isoformat(), window_stop=window.stop.isoformat()))
