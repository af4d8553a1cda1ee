import shlex

import ipywidgets as widgets
import numpy as np
import pandas as pd
import pytest

import gpnb
from gpnb.analyses.drift.simulator import simulate_drift
from gpnb.analyses.examples.events import simulate_patterns
from gpnb.analyses.scan.detector import Detector
from gpnb.analyses.spectra.simulator import DIJET_EDGES, dijet_background
from gpnb.io.samples import notebook_path
from gpnb.ui.classification import CutExplorer
from gpnb.ui.deep import PatternExplorer
from gpnb.ui.drift import WindowExplorer
from gpnb.ui.experiment import FrontExplorer
from gpnb.ui.gp_explorers import PosteriorExplorer, PriorExplorer
from gpnb.ui.run import Run
from gpnb.ui.scan_explorers import GainExplorer, PeakExplorer
from gpnb.ui.spectra import SignalExplorer
from gpnb.ui.stepper import Stepper
from gpnb.ui.surrogates import InducingExplorer, SliceExplorer
from gpnb.ui.unfolding import SmearingExplorer
from gpnb.verdicts import as_html

RUN = Run("01_gp_intro", {"kernel": "rbf", "lengthscale": 1.0, "amplitude": 1.0, "noise": 0.1, "data": "a $x$ <b>.csv"})
X = np.linspace(0.5, 9.5, 12)
# Matplotlib would fail on this if it took it for mathematics.
LABEL = r"my $\nonsense$ file"


def windows():
    toy = simulate_drift(rng=0)
    drift = gpnb.fit_drift(toy.time, toy.peak, toy.peak_err)
    return WindowExplorer(RUN, drift, drift.windows(3e-5), LABEL)


def inducing():
    fits = {m: gpnb.SVGP(gpnb.RBF(1, 1), noise=0.1, inducing=m).condition(X, np.sin(X), rng=0) for m in (2, 4, 8)}
    return InducingExplorer(fits, gpnb.GP(gpnb.RBF(1, 1), noise=0.1).condition(X, np.sin(X)), X)


def slices():
    inputs = pd.DataFrame({LABEL: X, "b": X**2 % 3})
    explorer = SliceExplorer(gpnb.SVGP(gpnb.RBF(2, 1), noise=0.1).condition(inputs, np.sin(X), rng=0), inputs, LABEL)
    # The slider of the input along which the slice runs has no effect, so each takes its turn.
    explorer.controls["along"].value = "b"
    explorer.controls["at b"].observe(lambda _: setattr(explorer.controls["along"], "index", 0), "value")
    return explorer


def cut():
    chances = np.linspace(0, 1, 200)
    return CutExplorer(Run("09", {"cut": 0.5}), chances, np.random.default_rng(0).random(200) < chances, np.ones(200))


def signal():
    fit = gpnb.fit_background(DIJET_EDGES, np.round(dijet_background()))
    return SignalExplorer(fit, 0.03 * fit.centres)


def front():
    study = gpnb.pareto(lambda x: (x[0], 1 - x[0]), [(0, 1)], 8, rng=0, method="random")
    return FrontExplorer(study, (LABEL, LABEL), LABEL)


EXPLORERS = {
    "cut": cut,
    "signal": signal,
    "front": front,
    "smearing": SmearingExplorer,
    "pattern": lambda: PatternExplorer(gpnb.GPLVM(2, steps=30).fit(simulate_patterns(100, 0)[1], rng=0)),
    "inducing": inducing,
    "slices": slices,
    "prior": lambda: PriorExplorer(RUN),
    "posterior": lambda: PosteriorExplorer(RUN, X, np.sin(X)),
    "windows": windows,
    "stepper": lambda: Stepper(np.sin, gpnb.GP(gpnb.Matern(2.5, 1, 1), noise=1e-3), X[::4], np.linspace(0, 10, 99)),
    "peaks": lambda: PeakExplorer(Detector().scan(500, rng=0), LABEL),
    "gains": lambda: GainExplorer(Detector().scan(500, rng=0), LABEL),
}


def shown_controls(widget):
    if isinstance(widget, widgets.Box):
        return [control for child in widget.children for control in shown_controls(child)]
    return [] if isinstance(widget, widgets.Image | widgets.HTML) else [widget]


def moves(control):
    if isinstance(control, widgets.Button):
        yield control.click()
        return
    if hasattr(control, "options"):
        name, values = "index", range(1, len(control.options))
    elif isinstance(control, widgets.IntRangeSlider):
        name, values = "value", [(5, 9), (control.max, control.max)]
    else:
        ends = np.array([control.max, control.min], dtype=float)
        name, values = "value", 10**ends if isinstance(control, widgets.FloatLogSlider) else ends
    for value in values:
        yield setattr(control, name, value)


@pytest.mark.parametrize("name", EXPLORERS)
def test_every_control_changes_the_picture(name):
    explorer = EXPLORERS[name]()
    assert shown_controls(explorer.widget) == list(explorer.controls.values())
    for key, control in explorer.controls.items():
        before = explorer.image.value
        for _ in moves(control):
            assert "⚠" not in explorer.status.value
            assert explorer.image.value != before, key
            before = explorer.image.value
        if name in ("prior", "posterior") and key == "kernel":
            control.value = "matern52"
        if key == "kappa":
            control.value = 3


def test_the_fit_button_moves_the_sliders_to_the_fit():
    y = np.sin(X / 2) + 0.2 * (-1) ** np.arange(len(X))
    explorer = PosteriorExplorer(RUN, X, y)
    explorer.controls["fit"].click()
    for name, parameter in gpnb.GP(gpnb.RBF(), mean=0.0).fit(X, y).params.items():
        assert explorer.controls[name].value == pytest.approx(parameter.value, rel=1e-3)


def test_gain_sliders_show_the_scans_loss():
    explorer = EXPLORERS["gains"]()
    explorer.controls["gain 6"].value = 0.95
    assert repr(explorer.scan.loss([1, 1, 1, 1, 1, 1, 0.95, 1])) in explorer.status.value


def test_an_error_in_a_callback_hides_the_stale_picture():
    explorer = EXPLORERS["prior"]()
    explorer.update(lambda: float("<oops>"))
    assert "&lt;oops&gt;" in explorer.status.value
    assert explorer.image.layout.visibility == "hidden"
    explorer.update()
    assert (explorer.image.layout.visibility, explorer.status.value) == (None, "")


def test_the_fit_button_shows_its_warnings():
    y = np.sin(X)
    explorer = PosteriorExplorer(RUN, X[:3], y[:3])
    explorer.controls["fit"].click()
    (warning, *_) = gpnb.GP(gpnb.RBF(), mean=0.0).fit(X[:3], y[:3]).best.verdict.warnings
    assert as_html(warning) in explorer.status.value


def test_gain_sliders_reach_as_far_as_the_optimiser():
    slider = GainExplorer(Detector().scan(500, rng=0), LABEL, max_change=0.25).controls["gain 0"]
    assert (slider.min, slider.max) == (0.75, 1.25)


def test_the_command_keeps_text_as_text():
    assert shlex.split(RUN.command(noise=0.5))[-6:] == ["-p", "noise", "0.5", "-p", "data", "a $x$ <b>.csv"]
    assert "<b>" not in EXPLORERS["prior"]().command.value


def test_a_cleared_parameter_does_not_come_back_from_the_saved_notebook(tmp_path, monkeypatch):
    text = notebook_path("02").read_text()
    (tmp_path / "02_gain_drift.ipynb").write_text(text.replace(r"group_column: str = \"", r"group_column: str = \"old"))
    monkeypatch.chdir(tmp_path)
    command = Run("02_gain_drift", {"group_column": "", "kind": "gain"}).command()
    assert shlex.split(command)[1:] == ["run", str(tmp_path / "02_gain_drift.ipynb"), "-p", "group_column", ""]
