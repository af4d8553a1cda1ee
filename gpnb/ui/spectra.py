"""Plots of backgrounds and bump searches, and their explorer."""

from collections.abc import Mapping

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from gpnb.analyses.spectra.background import Background, fit_background
from gpnb.analyses.spectra.bumps import Search
from gpnb.analyses.spectra.signals import gaussian
from gpnb.arrays import FloatArray
from gpnb.gp.formulas import RBF
from gpnb.gp.parameters import Fixed
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, row

_COLOURS = {"GP": style.BLUE, "function": style.ORANGE, "the talk's GP": style.GREEN}


def spectrum_axis(ax: Axes, edges: FloatArray, name: str) -> None:
    ax.set(xlabel=style.as_text(name), xlim=edges[[0, -1]])
    if 0 < 4 * edges[0] < edges[-1]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))


def plot_background(
    background: Background, models: Mapping[str, FloatArray], label: str, axis_name: str, ax: Axes | None = None
) -> Axes:
    """The data with each model's expected contents, and under them each model's significances."""
    ax, edges, spectrum = style.axes(ax, 3.0 + 0.9 * len(models)), background.edges, background.spectrum
    shown = np.where(spectrum.contents > 0, spectrum.contents, np.nan)
    ax.errorbar(
        background.centres, shown, np.sqrt(shown * spectrum.scale), label=style.as_text(label), **style.DENSE_DATA
    )
    strips = style.stacked(ax, [3] + [1] * len(models))[1:]
    for strip, (name, expected) in zip(strips, models.items(), strict=True):
        colour, z = _COLOURS.get(name, style.PURPLE), np.nan_to_num(spectrum.significances(np.maximum(expected, 1e-9)))
        ax.stairs(expected, edges, baseline=None, color=colour, label=name, zorder=5 - strips.index(strip))
        strip.axhspan(-2, 2, color="0.9", lw=0)
        strip.stairs(z, edges, fill=True, color=colour)
        reach = max(4.0, 1.1 * np.abs(z).max())
        strip.set(ylabel="σ", ylim=(-reach, reach))
        strip.text(
            0.99,
            0.95,
            f"{name}: deviance {spectrum.deviance(np.maximum(expected, 1e-9)):.0f}",
            size="small",
            ha="right",
            va="top",
            transform=strip.transAxes,
        )
    for panel in ax, *strips:
        if background.blind:
            panel.axvspan(*background.blind, color=style.SKY, alpha=0.25, lw=0, label="blinded")
    if np.nanmax(shown) > 30 * np.nanmin(shown):
        ax.set(yscale="log", ylim=(np.nanmin(shown) / 10, 3 * np.nanmax(shown)))
    ax.set_ylabel("events per bin")
    spectrum_axis(strips[-1], edges, axis_name)
    style.legend(ax)
    return ax


def plot_luminosity(study: pd.DataFrame, ax: Axes | None = None) -> Axes:
    ax = style.axes(ax, 3.2)
    for model, name in ("function", "function"), ("gp", "GP"):
        deviances = study[study["model"] == model].groupby("events")["deviance"]
        ax.errorbar(
            deviances.mean().index, deviances.mean(), deviances.std(), fmt="o-", color=_COLOURS[name], label=name
        )
    ax.axhline(1, **style.GUIDE)
    ax.set(xscale="log", yscale="log", xlabel="simulated events", ylabel="deviance / degrees of freedom")
    style.legend(ax)
    return ax


def plot_search(search: Search, edges: FloatArray, label: str, axis_name: str, ax: Axes | None = None) -> Axes:
    """The local significance, above the upper limit."""
    ax = style.axes(ax, 4.4)
    below = style.stacked(ax, [1, 1])[1]
    ax.axhspan(-2, 2, color="0.9", lw=0)
    marker = "o" if len(search.masses) < 10 else ""
    curves = np.array([search.masses, search.significances, search.upper_limits])
    if search.blind:
        low, high = search.blind
        curves[1:, (low < search.masses) & (search.masses < high)] = np.nan
        curves = np.insert(curves, np.searchsorted(search.masses, (low + high) / 2), np.nan, axis=1)  # breaks the line
        for panel in ax, below:
            panel.axvspan(low, high, color=style.SKY, alpha=0.25, lw=0, label="blinded")
    masses, significances, limits = curves
    ax.plot(masses, significances, marker=marker, label=style.as_text(label), **style.MEAN)
    if len(search.toy_z) >= 100:
        ax.axhline(np.quantile(search.toy_z, 0.95), color="black", ls=":", label="5 % of toys pass this somewhere")
    ax.set_ylabel("local significance (σ)")
    below.plot(masses, limits, marker=marker, **style.MEAN)
    below.set(yscale="log", ylabel="95 % upper limit (events)")
    spectrum_axis(below, edges, axis_name)
    style.legend(ax)
    return ax


class SignalExplorer(Explorer):
    """Adds a signal to one toy of a background, and fits it at a length scale of the user's choice."""

    def __init__(self, background: Background, widths: FloatArray) -> None:
        super().__init__(height=3.0)
        self._edges, self._centres, self._widths = background.edges, background.centres, widths
        self._expected, self._span = background.mixture.contents, np.ptp(background.coordinate(background.centres))
        self._toy, bins = np.random.default_rng(0).poisson(self._expected), len(self._centres)
        masses = [(f"{mass:.4g}", i) for i, mass in enumerate(self._centres)][2:-2]
        self.controls = {
            "mass": widgets.SelectionSlider(
                options=masses, value=bins // 2 - 1, description="signal mass", style=STYLE
            ),
            "size": widgets.FloatSlider(6, min=0, max=15, step=0.5, description="size, S / √B", style=STYLE),
            "length": widgets.FloatLogSlider(0.3, min=-1.8, max=0, step=0.05, description="length scale", style=STYLE),
        }
        ax = self.figure.subplots()
        self.figure.subplots_adjust(0.09, 0.17, 0.98, 0.9)
        self._lines = [
            ax.plot(self._centres, np.zeros(bins), "o", color="black", markersize=3, label="simulated")[0],
            ax.plot(self._centres, np.zeros(bins), color=style.ORANGE, label="background alone")[0],
            ax.plot(self._centres, np.zeros(bins), label="signal and background", **style.MEAN)[0],
        ]
        ax.set(ylim=(-4, 10), ylabel="above the true background (σ)")
        spectrum_axis(ax, self._edges, "mass")
        style.legend(ax)
        self.start(row(*self.controls.values()), moving=self._lines)

    def draw(self) -> None:
        place, size, length = (control.value for control in self.controls.values())
        mass, width = self._centres[place], self._widths[place]
        shares = gaussian(self._edges, mass, width)
        added = size / np.sqrt(np.sum(shares**2 / np.maximum(self._expected, 1)))
        counts = self._toy + np.round(added * shares)
        fit = fit_background(self._edges, counts, kernel=RBF(Fixed(length * self._span)))
        found = fit.search(width, masses=[mass], toys=0)
        for line, contents in zip(self._lines, (counts, fit.expected, found.background + found.signal), strict=True):
            line.set_ydata((contents - self._expected) / np.sqrt(np.maximum(self._expected, 1)))
        self.status.value = f"added {added:.0f} events; found {found.signal_yield}, {found.local_z:.1f}σ"
