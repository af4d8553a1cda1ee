"""Plots of a search, and the explorer of a Pareto front."""

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gpnb.bo.study import Study
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, row
from gpnb.verdicts import as_html


def plot_history(study: Study, label: str, ax: Axes | None = None) -> Axes:
    ax, history = style.axes(ax, 2.6), study.history
    allowed = history.get("feasible", history["status"] == "ok")
    groups = {
        label: (history[allowed], "black"),
        "breaks a constraint": (history[~allowed].dropna(subset="value"), "white"),
    }
    for name, (rows, face) in groups.items():
        if len(rows):
            ax.errorbar(rows.index, rows["value"], rows["error"], label=style.as_text(name), mfc=face, **style.DATA)
    ax.step(history.index, history["best"], where="post", label="best so far", **style.MEAN)
    ax.set(xlabel="evaluation", ylabel="value")
    ax.locator_params(axis="x", integer=True)
    style.legend(ax)
    return ax


def plot_slices(study: Study, label: str) -> Axes:
    """The model along each parameter, through its optimum, with that parameter's importance."""
    bounds = study.record.bounds
    shown, centre = study.importances.nlargest(12).index, bounds.to_unit(bounds.read(study.estimate.x))
    rows = -(-len(shown) // 4)
    panels = style.panels(rows, min(len(shown), 4), 2.6 * rows, sharey=True, squeeze=False).ravel()
    for ax, name in zip(panels, shown, strict=False):
        line, place = np.tile(centre, (80, 1)), bounds.names.index(name)
        line[:, place] = np.linspace(0, 1, 80)
        prediction = study.predict(points := bounds.from_unit(line))
        style.band(ax, points[:, place], prediction.mean, prediction.std)
        ax.axvline(bounds.from_unit(centre)[place], **style.GUIDE)
        ax.set(xlabel=style.as_text(name), xscale="log" if bounds.ranges[place][2] == "log" else "linear")
        ax.set_title(f"importance {study.importances[name]:.2f}", fontsize="medium")
    for ax in panels[len(shown) :]:
        ax.remove()
    panels[0].set_ylabel(style.as_text(f"value ({label}), ±1σ, ±2σ"))
    return panels[0]  # type: ignore[no-any-return]


def plot_race(best: pd.DataFrame, ylabel: str, ax: Axes | None = None) -> Axes:
    """The median run of each method, in the band of all its runs."""
    ax = style.axes(ax)
    for colour, method in zip(style.CYCLE, best.columns.unique(0), strict=False):
        ax.plot(best[method].median(axis=1), color=colour, label=method)
        ax.fill_between(best.index, best[method].min(axis=1), best[method].max(axis=1), color=colour, alpha=0.15, lw=0)
    low, high = best.min(axis=None), best.iloc[len(best) // 6].median()
    ax.set(xlabel="evaluation", ylabel=ylabel, ylim=(low - 0.1 * (high - low), low + 1.5 * (high - low) + 1e-12))
    style.legend(ax)
    return ax


def plot_front(study: Study, names: tuple[str, str], label: str, ax: Axes | None = None) -> Axes:
    ax = style.axes(ax)
    ax.plot(study.history["value"], study.history["second"], "o", color="0.6", markersize=4, label=style.as_text(label))
    ax.step(study.front["value"], study.front["second"], "o-", where="post", label="Pareto front", **style.MEAN)
    ax.set(xlabel=style.as_text(names[0]), ylabel=style.as_text(names[1]))
    style.legend(ax)
    return ax


class FrontExplorer(Explorer):
    def __init__(self, study: Study, names: tuple[str, str], label: str) -> None:
        super().__init__(height=3.0)
        self._front, self._names = study.front, list(study.record.bounds.names)
        if not (count := len(self._front)):
            raise ValueError("The front is empty: no evaluation has met the constraints.")
        self.controls["place"] = widgets.IntSlider(
            (count + 1) // 2, min=1, max=count, description="on the front", style=STYLE
        )
        self.figure.subplots_adjust(0.09, 0.17, 0.98, 0.9)
        ax = plot_front(study, names, label, self.figure.subplots())
        self._ring = ax.plot([], [], "o", color="none", markeredgecolor=style.RED, markersize=14, markeredgewidth=2)[0]
        self.start(row(*self.controls.values()), moving=[self._ring])

    def draw(self) -> None:
        chosen = self._front.iloc[self.controls["place"].value - 1]
        self._ring.set_data([chosen["value"]], [chosen["second"]])
        self.status.value = as_html(", ".join(f"{name} = {chosen[name]:.4g}" for name in self._names))
