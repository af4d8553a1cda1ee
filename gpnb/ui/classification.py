"""Plots of a classifier's scores, and the explorer of its cut."""

from collections.abc import Mapping

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes

from gpnb.arrays import FloatArray
from gpnb.deep.scores import passing, reliability, roc
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, row
from gpnb.ui.run import Run


def _roc_axes(ax: Axes, events: int) -> None:
    ax.set(xscale="log", xlim=(max(1e-4, 3 / events), 1), ylim=(0, 1.02))
    ax.set(xlabel="background that passes", ylabel="signal that passes")


def plot_roc(
    scores: Mapping[str, FloatArray], is_signal: np.ndarray, weights: FloatArray, label: str, ax: Axes | None = None
) -> Axes:
    ax = style.axes(ax, 3.2)
    for colour, (name, values) in zip(style.CYCLE, scores.items(), strict=False):
        curve = roc(values, is_signal, weights)
        area = np.trapezoid(curve["signal"], curve["background"])
        ax.plot(curve["background"], curve["signal"], color=colour, label=style.as_text(f"{name}, AUC {area:.3f}"))
    _roc_axes(ax, int(np.sum(~is_signal)))
    ax.legend(title=style.as_text(label), loc="lower right", frameon=False)
    return ax


def plot_reliability(
    chances: Mapping[str, FloatArray], is_signal: np.ndarray, weights: FloatArray, label: str, ax: Axes | None = None
) -> Axes:
    ax = style.axes(ax, 3.2)
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    for colour, (name, values) in zip(style.CYCLE, chances.items(), strict=False):
        bins = reliability(values, is_signal, weights)
        ax.errorbar(bins["predicted"], bins["observed"], bins["error"], fmt="o", markersize=4, color=colour, label=name)
    ax.set(xlabel="predicted probability of signal", ylabel="observed share of signal")
    ax.legend(title=style.as_text(label), loc="upper left", frameon=False)
    return ax


class CutExplorer(Explorer):
    def __init__(self, run: Run, chances: FloatArray, is_signal: np.ndarray, weights: FloatArray) -> None:
        super().__init__(height=3.0)
        self._run = run.as_now()
        self._events = chances, is_signal, weights
        curve = roc(chances, is_signal, weights)
        self.controls["cut"] = widgets.FloatSlider(
            self._run.parameters["cut"], min=0, max=1, step=0.001, readout_format=".3f", description="cut", style=STYLE
        )
        left, right = self.figure.subplots(1, 2)
        self.figure.subplots_adjust(0.08, 0.17, 0.98, 0.9, 0.28)
        for name, side, colour in ("signal", is_signal, style.BLUE), ("background", ~is_signal, style.ORANGE):
            left.hist(
                chances[side],
                25,
                range=(0, 1),
                weights=weights[side],
                histtype="step",
                color=colour,
                label=name,
                log=True,
            )
        left.set(xlabel="probability of signal", ylabel="events")
        style.legend(left)
        right.plot(curve["background"], curve["signal"], **style.MEAN)
        _roc_axes(right, int(np.sum(~is_signal)))
        self._line, self._point = (
            left.axvline(0.5, color=style.RED),
            right.plot([], [], "o", color=style.RED, zorder=5)[0],
        )
        self.start(row(*self.controls.values()), moving=[self._line, self._point])

    def draw(self) -> None:
        cut = round(self.controls["cut"].value, 12)  # a slider's steps add up with rounding errors
        kept = passing(*self._events, cut)
        self._line.set_xdata([cut, cut])
        self._point.set_data([kept["background"]], [kept["signal"]])
        shares = "keeps {signal:.1%} of the signal and {background:.2%} of the background; purity {purity:.1%}"
        self.status.value = shares.format(**kept) if kept["signal"] or kept["background"] else "keeps no event"
        self.show_command(self._run.command(cut=cut), "To save this cut as a result")
