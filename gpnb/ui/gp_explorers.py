"""Explorers of a GP's prior and posterior."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.exact import GP
from gpnb.gp.formulas import RBF, Matern, Periodic
from gpnb.gp.kernel import Kernel
from gpnb.gp.parameters import Fixed
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.gp_plots import plot_posterior, plot_samples
from gpnb.ui.run import Run
from gpnb.verdicts import Verdict

_KERNELS: dict[str, Callable[..., Kernel]] = {
    "rbf": RBF,
    "matern52": partial(Matern, 2.5),
    "matern32": partial(Matern, 1.5),
    "matern12": partial(Matern, 0.5),
    "periodic": partial(Periodic, Fixed(4.0)),
}
_RANGES = {"lengthscale": (0.1, 20), "amplitude": (0.1, 5), "noise": (0.001, 2)}
GRID = np.linspace(0, 10, 200)


def kernel_named(name: str, lengthscale: float | None = None, amplitude: float | None = None) -> Kernel:
    """The periodic kernel has a period of 4."""
    if name not in _KERNELS:
        raise ValueError(f"Unknown kernel {name!r}. Choose from {', '.join(_KERNELS)}.")
    return _KERNELS[name](lengthscale, amplitude)


class _KernelExplorer(Explorer):
    def __init__(self, run: Run, *sliders: str) -> None:
        super().__init__(height=3.2)
        self.run = run = run.as_now()
        self.names = ("kernel", *sliders)
        self.controls["kernel"] = widgets.Dropdown(
            options=list(_KERNELS), value=run.parameters["kernel"], description="kernel", style=STYLE
        )
        for name in sliders:
            low, high = np.log10(_RANGES[name])
            self.controls[name] = widgets.FloatLogSlider(
                run.parameters[name], min=low, max=high, step=0.02, description=name, style=STYLE
            )
        self.figure.subplots_adjust(0.08, 0.15, 0.98, 0.9, 0.25)

    def settings(self) -> dict[str, Any]:
        """The controls' values, to three figures, which are also shown as a command."""
        values = {name: float(f"{self.controls[name].value:.3g}") for name in self.names[1:]}
        values = {"kernel": self.controls["kernel"].value, **values}
        self.show_command(self.run.command(**values), "To get a report of this notebook with this kernel")
        return values


class PriorExplorer(_KernelExplorer):
    """A kernel, beside functions drawn from it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, "lengthscale", "amplitude")
        shape, samples = self.figure.subplots(1, 2, width_ratios=[1, 2.4])
        self._shape = shape.plot(GRID - 5, 0 * GRID, **style.MEAN)[0]
        shape.set(xlabel="x − x′", ylabel="correlation", ylim=(0, 1.05))
        self._samples = plot_samples(GRID, np.zeros((3, len(GRID))), ax=samples).lines[:]
        samples.set(xlim=(0, 10), ylim=(-5, 5))
        self.start(row(*self.controls.values()), moving=[self._shape, *self._samples])

    def draw(self) -> None:
        kernel = kernel_named(*self.settings().values())
        self._shape.set_ydata(kernel(GRID, 5.0)[:, 0] / kernel(5.0).item())
        for line, sample in zip(self._samples, GP(kernel).sample(GRID, 3, rng=1), strict=True):
            line.set_ydata(sample)


class PosteriorExplorer(_KernelExplorer):
    """A posterior whose hyperparameters and points can be moved."""

    def __init__(self, run: Run, x: FloatArray, y: FloatArray) -> None:
        super().__init__(run, "lengthscale", "amplitude", "noise")
        self.points, self._ax = np.column_stack([x, y]), self.figure.subplots()
        self.controls |= {
            "point": widgets.IntSlider(1, min=1, max=len(x), description="move point", style=STYLE),
            "x": widgets.FloatSlider(min=0, max=10, step=0.05, description="to x", style=STYLE),
            "y": widgets.FloatSlider(min=-3, max=3, step=0.05, description="and y", style=STYLE),
            "add": button("Add a point"),
            "remove": button("Remove this point"),
            "fit": button("Fit"),
        }
        self._selected = -1
        self._verdict: Verdict | None = None
        for name, action in {"add": self._add, "remove": self._remove, "fit": self._fit}.items():
            self.on_click(name, action)
        controls = list(self.controls.values())
        self.start(row(*controls[:4]), row(*controls[4:7]), row(*controls[7:]))

    def _prior(self) -> GP:
        *kernel, noise = self.settings().values()
        return GP(kernel_named(*kernel), mean=0.0, noise=noise)

    def _select(self, index: int) -> None:
        self.controls["point"].max, self._selected = len(self.points), index
        self.controls["point"].value = index + 1
        self.controls["x"].value, self.controls["y"].value = self.points[index]

    def _add(self) -> None:
        """Where the GP knows least."""
        prediction = self._prior().condition(*self.points.T).predict(GRID[5:-5])
        widest = prediction.std.argmax()
        self.points = np.vstack(
            [self.points, [GRID[5 + widest], np.clip(prediction.mean[widest] + prediction.std[widest], -3, 3)]]
        )
        self._select(len(self.points) - 1)

    def _remove(self) -> None:
        if len(self.points) > 1:
            self.points = np.delete(self.points, self._selected, axis=0)
            self._select(max(self._selected - 1, 0))

    def _fit(self) -> None:
        fit = self._prior().fit(*self.points.T)
        self._verdict = fit.best.verdict  # the sliders can only show the best fit
        for name, parameter in fit.params.items():
            if name in self.controls:
                self.controls[name].value = np.clip(parameter.value, *_RANGES[name])
                if not _RANGES[name][0] <= parameter.value <= _RANGES[name][1]:
                    beyond = f"The fitted {name} is {parameter.value:.3g}, and the slider stops short of that."
                    self._verdict += Verdict(notes=[beyond])

    def draw(self) -> None:
        if self.controls["point"].value - 1 != self._selected:
            self._select(self.controls["point"].value - 1)
        self.points[self._selected] = self.controls["x"].value, self.controls["y"].value
        post = self._prior().condition(*self.points.T)
        style.wipe(self._ax)
        plot_posterior(post, GRID, samples=3, ax=self._ax, legend=self._ax.get_legend() is None).set_ylim(-3.2, 3.2)
        self._ax.plot(*self.points[self._selected], "o", color="none", markeredgecolor=style.RED, markersize=12)
        self.status.value = f"log L = {post.log_likelihood:.2f}" + (
            self._verdict._repr_html_() if self._verdict else ""
        )
        self._verdict = None  # it is about the fit, and no longer holds after the next move
