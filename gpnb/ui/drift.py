"""Plots and the explorer of a drift correction."""

import ipywidgets as widgets
import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from gpnb.analyses.drift.channels import Drifts
from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.runs import Runs
from gpnb.analyses.drift.windows import Window, Windows
from gpnb.arrays import FloatArray
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.run import Run

#: Beyond this many, error bars would only hide the points, and a sample of them is drawn as dots.
MAX_BARS, MAX_DOTS = 2000, 20_000


def _dates(seconds: FloatArray) -> np.ndarray:
    return np.round(seconds * 1e3).astype("datetime64[ms]")


def _thinned(count: int) -> slice:
    return slice(None, None, 1 + count // MAX_DOTS)


def plot_series(
    time: FloatArray, values: FloatArray, errors: FloatArray | None, label: str, ylabel: str, ax: Axes | None = None
) -> Axes:
    """Measurements against dates."""
    ax, known = style.axes(ax), np.isfinite(time + values)
    if len(time) > MAX_BARS:
        rows = np.flatnonzero(known)[shown := _thinned(len(time))]
        label += f" (1 in {shown.step})" * (shown.step > 1)
        ax.plot(_dates(time[rows]), values[rows], ".", color="0.5", markersize=1, zorder=0, label=style.as_text(label))
    else:
        bars = None if errors is None else np.abs(errors[known])
        ax.errorbar(_dates(time[known]), values[known], bars, label=style.as_text(label), **style.DENSE_DATA)
    ax.set_ylabel(style.as_text(ylabel))
    ax.ticklabel_format(axis="y", useOffset=False)
    style.date_axis(ax)
    style.legend(ax)
    return ax


def _mark_outliers(drift: Drift, ax: Axes) -> None:
    """Those beyond the plot's range are drawn at its edge."""
    low, high = ax.get_ylim()
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.nan_to_num(drift.series.pointwise(drift.rejected)[0], nan=high)
    ax.plot(
        _dates(drift.rejected.time),
        values.clip(low, high),
        "x",
        color=style.ORANGE,
        clip_on=False,
        zorder=6,
        label="left out",
    )


def plot_drift(
    drift: Drift, label: str = "measured", truth: FloatArray | None = None, pulls: bool = True, ax: Axes | None = None
) -> Axes:
    """The correction with its band, over the pointwise corrections. `truth` has one value for each row of the input."""
    data, curve = drift.posterior.data, drift.table()
    errors, times = np.sqrt(data.variances) if data.variances.any() else None, curve["time"].dt.tz_localize(None)
    name = "correction (factor)" if drift.series.kind == "gain" else "correction (added)"
    ax = plot_series(drift.times, data.y, errors, label, name, style.axes(ax, 4.2))
    style.band(ax, times, curve["correction"].to_numpy(), curve["error"].to_numpy(), "correction")
    # Set by the values: one huge error bar would flatten all else.
    reach = np.concatenate([data.y, *(curve["correction"] + sign * 2 * curve["error"] for sign in (-1, 1))])
    ax.set_ylim(reach.min() - 0.1 * np.ptp(reach) - 1e-12, reach.max() + 0.1 * np.ptp(reach) + 1e-12)
    if truth is not None:
        ax.plot(
            _dates(drift.times), truth[drift.series.rows], ".", color=style.RED, markersize=2, zorder=5, label="truth"
        )
    for number, step in enumerate(drift.series.steps):
        ax.axvline(_dates(np.array(step.latest)), color=style.GREEN, linestyle=":", label=None if number else "step")  # type: ignore[arg-type]
    if len(drift.rejected):
        _mark_outliers(drift, ax)
    style.legend(ax)
    if pulls:
        shown = _thinned(len(data))
        style.date_axis(style.pull_panel(ax, _dates(drift.times[shown]), drift.posterior.pulls[shown]))
    return ax


def plot_overview(drifts: Drifts, label: str) -> Axes:
    """One small panel per channel."""
    columns = 2 if len(drifts.channels) <= 8 else 4
    rows = -(-len(drifts.channels) // columns)
    axes = style.panels(rows, columns, 0.6 + 1.4 * rows, sharex=True, squeeze=False).ravel()
    entries: dict[str, object] = {}
    for ax, (name, drift) in zip(axes, drifts.channels.items(), strict=False):
        plot_drift(drift, label, pulls=False, ax=ax).set(xlabel="", ylabel="")
        entries |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
        ax.get_legend().remove()
        ax.set_title(style.as_text(name), loc="left", fontsize="small")
        ax.tick_params(labelsize="x-small")
        ax.xaxis.get_major_locator().maxticks = dict.fromkeys(range(8), 20 // columns)
        ax.xaxis.get_major_locator().minticks = 2
    for unused in axes[len(drifts.channels) :]:
        unused.set_axis_off()
    ax.figure.legend(entries.values(), entries, loc="outside upper right", ncols=6, frameon=False, fontsize="small")
    ax.figure.supxlabel("time (UTC)", fontsize="medium")
    ax.figure.supylabel("correction", fontsize="medium")
    return ax


def plot_runs(runs: Runs, ax: Axes | None = None) -> Axes:
    """Each run's systematic error, and whether it is worth using."""
    ax, errors = style.axes(ax, 2.6), runs.table()["error"].to_numpy()
    for label, colour, rows in ("used", style.BLUE, runs.chosen), ("dropped", style.ORANGE, ~runs.chosen):
        ax.hlines(errors[rows], _dates(runs.start[rows]), _dates(runs.stop[rows]), colour, linewidth=3, label=label)
    ax.set(ylabel="error of the run's correction", yscale="log")
    style.date_axis(ax)
    style.legend(ax)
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
    unit = "relative error" if windows.relative else "error (unit of the peaks)"
    ax.set(xlabel="length of the window (days)", ylabel=unit, yscale="log")
    style.legend(ax)
    return ax


def describe(window: Window) -> str:
    return (
        f"{window.start:%Y-%m-%d %H:%M} to {window.stop:%Y-%m-%d %H:%M} UTC: "
        f"statistical {window.statistical:.2e}, systematic {window.systematic:.2e}, total {window.total:.2e}"
        + (" (relative)" if window.relative else " (in the unit of the peaks)")
    )


class WindowExplorer(Explorer):
    """A range slider over the campaign, and the errors of the window that it picks."""

    def __init__(self, run: Run, drift: Drift, windows: Windows, label: str) -> None:
        super().__init__(height=3.2)
        self.run = run.as_now()
        self.windows = windows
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
        command = self.run.command(window_start=window.start.isoformat(), window_stop=window.stop.isoformat())
        self.show_command(command, "To save this window as a result")
