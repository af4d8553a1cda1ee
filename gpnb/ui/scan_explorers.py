"""Explorers of a source scan."""

import ipywidgets as widgets
import numpy as np

from gpnb.analyses.scan.events import Scan
from gpnb.analyses.scan.loss import MapLoss
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.scan_plots import plot_map, plot_peak_fit


class PeakExplorer(Explorer):
    """The fit at each position."""

    def __init__(self, scan: Scan, label: str) -> None:
        super().__init__(height=3.6)
        self.scan, self.label, self._ax = scan, label, self.figure.add_axes((0.1, 0.33, 0.88, 0.58))
        for name, positions in ("x", scan.grid.x), ("y", scan.grid.y):
            options = [(f"{position:g}", index) for index, position in enumerate(positions)]
            self.controls[name] = widgets.SelectionSlider(options=options, description=f"source {name}", style=STYLE)
        self.start(row(*self.controls.values()))

    def draw(self) -> None:
        style.wipe(self._ax)
        plot_peak_fit(self.scan, self.controls["y"].value, self.controls["x"].value, self.label, self._ax)


class GainExplorer(Explorer):
    """One slider per PMT, on the live map. Each move is a whole evaluation: all events are summed and fitted again."""

    def __init__(self, scan: Scan, label: str, max_change: float = 0.1) -> None:
        super().__init__(height=3.6)
        self.scan, self._loss, self._best = scan, MapLoss.about(scan.grid, scan.reference), np.inf
        relative = scan.peaks() / scan.reference
        self.figure.subplots_adjust(0.2, 0.14, 0.88, 0.92)
        self._ax = plot_map(scan.grid, relative, label, 1.3 * np.abs(relative - 1).max(), self.figure.subplots())
        self.figure.colorbar(self._ax.images[0], label="peak / untuned centre peak", format="{x:.3f}")
        options = {
            "min": 1 - max_change,
            "max": 1 + max_change,
            "step": max_change / 100,
            "readout_format": ".3f" if max_change >= 0.1 else ".4f",
            "style": STYLE,
            "layout": {"width": "390px"},
        }
        self._sliders = [widgets.FloatSlider(1.0, description=name.replace("$", "＄"), **options) for name in scan.pmts]
        self.controls = {f"gain {i}": slider for i, slider in enumerate(self._sliders)} | {"reset": button("Reset")}
        self.on_click("reset", self._reset)
        half = (len(self._sliders) + 1) // 2
        sides = row(widgets.VBox(self._sliders[:half]), widgets.VBox(self._sliders[half:]))
        self.start(sides, row(self.controls["reset"]), moving=[*self._ax.images, *self._ax.texts])

    def _reset(self) -> None:
        for slider in self._sliders:
            slider.value = 1.0

    def draw(self) -> None:
        peaks = self.scan.peaks([slider.value for slider in self._sliders])
        relative, loss = peaks / self.scan.reference, self._loss(peaks)
        self._ax.images[0].set_data(relative)
        for text, value in zip(self._ax.texts, relative.flat, strict=False):
            text.set_text(f"{value:.3f}")
        self._best = min(self._best, loss.total)
        self.status.value = f"<b>{loss}</b>. Your best so far: {self._best:.5g}"
