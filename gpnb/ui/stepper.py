"""Bayesian optimisation of a function of one input, one step at a time."""

from collections.abc import Callable, Sequence

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes

from gpnb.arrays import FloatArray
from gpnb.bo.acquisition import log_expected_improvement, lower_confidence_bound
from gpnb.gp.exact import GP
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.gp_plots import plot_posterior

Function = Callable[[FloatArray], FloatArray]


def plot_step(
    function: Function,
    prior: GP,
    x: FloatArray,
    grid: FloatArray,
    utility: FloatArray,
    name: str,
    axes: Sequence[Axes] | None = None,
) -> Axes:
    """The posterior after evaluations at x, above the `utility` of each point on the grid. The highest is next."""
    top, bottom = style.panels(2, 1, 4.0, sharex=True, height_ratios=[2, 1]) if axes is None else axes
    plot_posterior(prior.condition(x, function(x)), grid, truth=function, ax=top).set(xlabel="", ylabel="loss")
    bottom.plot(grid, utility, color=style.GREEN)
    for ax in top, bottom:
        ax.axvline(grid[utility.argmax()], color=style.GREEN, linestyle=":", label="next point")
    style.legend(top)
    margin = 0.08 * np.ptp(utility) + 1e-300
    bottom.set(xlabel="setting x", ylabel=name, ylim=(utility.min() - margin, utility.max() + margin))
    return top


class Stepper(Explorer):
    def __init__(self, function: Function, prior: GP, first: FloatArray, grid: FloatArray) -> None:
        super().__init__(height=4.0)
        self.function, self.prior, self.grid, self.x = function, prior, grid, first
        self._axes = self.figure.subplots(2, 1, sharex=True, height_ratios=[2, 1])
        self.figure.subplots_adjust(0.1, 0.12, 0.98, 0.92, hspace=0.15)
        self.controls = {
            "rule": widgets.Dropdown(options=["EI", "LCB"], description="acquisition", style=STYLE),
            "kappa": widgets.FloatSlider(3.0, max=5, description="κ of LCB", style=STYLE),
            "step": button("Evaluate the next point"),
            "restart": button("Start again"),
        }
        self.on_click("step", lambda: setattr(self, "x", np.append(self.x, grid[self._utility().argmax()])))
        self.on_click("restart", lambda: setattr(self, "x", first))
        controls = list(self.controls.values())
        self.start(row(*controls[:2]), row(*controls[2:]))

    def _utility(self) -> FloatArray:
        values = self.function(self.x)
        belief = self.prior.condition(self.x, values).predict(self.grid)
        if self.controls["rule"].value == "EI":
            return np.exp(log_expected_improvement(belief.mean, belief.std, values.min()))
        return -lower_confidence_bound(belief.mean, belief.std, self.controls["kappa"].value)

    def draw(self) -> None:
        for ax in self._axes:
            style.wipe(ax)
        name = "EI" if self.controls["rule"].value == "EI" else "−LCB"
        self.controls["kappa"].disabled = name == "EI"
        plot_step(self.function, self.prior, self.x, self.grid, self._utility(), name, self._axes)
        self.status.value = f"{len(self.x)} evaluations; the lowest is {self.function(self.x).min():.3f}."
