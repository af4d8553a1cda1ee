"""Simulated spectra, with a known truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from gpnb.arrays import FloatArray
from gpnb.gp.quadrature import gauss_legendre

SQRT_S = 13_000.0
DIJET_EDGES = np.geomspace(1100, 7000, 71).round()


def dijet_background(events: float = 5e6) -> FloatArray:
    """Expected counts in `DIJET_EDGES`. The power of x changes with log x, as in the five-parameter fits of ATLAS."""
    nodes, weights = gauss_legendre(DIJET_EDGES, 6)
    x = nodes / SQRT_S
    contents = np.sum(weights * (1 - x) ** 9 * x ** (-5.2 - 0.2 * np.log(x) - 0.05 * np.log(x) ** 2), axis=1)
    return np.asarray(events * contents / contents.sum())


@dataclass(frozen=True, eq=False)
class Smeared:
    """A true spectrum and the response that belongs to it, on the same bins."""

    edges: FloatArray
    truth: FloatArray
    response: FloatArray

    def measure(self, rng: np.random.Generator) -> FloatArray:
        """One measured spectrum, with Poisson scatter."""
        return rng.poisson(self.response @ self.truth).astype(np.float64)


def _smeared(
    edges: FloatArray,
    density: Callable[[FloatArray], FloatArray],
    smearing: Callable[[FloatArray], FloatArray],
    events: float,
) -> Smeared:
    x, weights = gauss_legendre(edges, 16)
    weights = weights * density(x)
    chances = np.diff(ndtr(np.subtract.outer(edges, x) / smearing(x)), axis=0)
    return Smeared(edges, events * weights.sum(1) / weights.sum(), (chances * weights).sum(2) / weights.sum(1))


def two_peaks(smearing: float = 0.075, events: float = 20_000) -> Smeared:
    """Two Gaussians of width 0.1, at 0.3 and 0.7, seen with the resolution `smearing`."""

    def density(x: FloatArray) -> FloatArray:
        return np.exp(-0.5 * ((x - 0.3) / 0.1) ** 2) + np.exp(-0.5 * ((x - 0.7) / 0.1) ** 2)

    return _smeared(np.linspace(0, 1, 21), density, lambda x: np.full_like(x, smearing), events)


def falling(events: float = 200_000) -> Smeared:
    """Like jets from 100 GeV to 1 TeV, with a resolution of 120 % / √E. Five decades in density."""
    edges = np.geomspace(100, 1000, 21)
    return _smeared(edges, lambda x: x**-4.5 * (1 - x / 2500) ** 6, lambda x: 1.2 * np.sqrt(x), events)
