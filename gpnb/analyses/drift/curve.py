"""The correction as a function of time, with every part of its uncertainty."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpnb.analyses.drift.series import Series
from gpnb.arrays import FloatArray
from gpnb.gp.average import Mixture
from gpnb.gp.data import Data, as_points
from gpnb.gp.parameters import Fixed, Role
from gpnb.gp.posterior import Posterior, Predictive
from gpnb.results import Prediction

BINS = 3000


def binned(series: Series, posterior: Posterior) -> tuple[Data, bool]:
    """A long series in bins far shorter than its time scale, which loses nothing, and whether that was worth doing.

    The errors of the bins include the fitted noise.
    """
    data, values = posterior.data, posterior.solver.values
    shortest = min(np.min(values[p.name]) for p in posterior.prior.parameters if p.role in (Role.LENGTH, Role.PERIOD))
    width = min(np.ptp(series.time) / BINS, shortest / 50)
    opens = np.diff((series.time - series.time[0]) // width, prepend=-1) > 0
    opens[np.searchsorted(series.time, [step.latest for step in series.steps]).astype(int)] = True
    if len(data) < max(2 * BINS, 3 * opens.sum()):
        return data, False
    weights, firsts = 1 / (data.variances + values["noise"] ** 2), np.flatnonzero(opens)
    total, since, y = (
        np.add.reduceat(weights * column, firsts) for column in (1, series.time - series.time[0], data.y)
    )
    # Rounding must not carry a bin across a step.
    middles = np.clip(series.time[0] + since / total, series.time[firsts], np.maximum.reduceat(series.time, firsts))
    return Data(middles[:, None], y / total, 1 / total), True


def working_fit(series: Series, posterior: Posterior) -> Posterior:
    """The fit on which the costly averaging and profiling run: `posterior` itself, or that of its bins."""
    data, shorter = binned(series, posterior)
    return replace(series.prior(posterior.prior.kernel), noise=Fixed(0.0)).best_fit(data) if shorter else posterior


@dataclass(frozen=True, eq=False)
class Curve(Predictive):
    """The `averaged` GP, plus two things that it takes as known: when each step came, and the covariate in gaps.

    `sizes` are the coefficients of those terms, by name.
    """

    series: Series
    averaged: Posterior
    sizes: dict[str, float]
    noise: float

    @property
    def support(self) -> FloatArray:
        return self.averaged.support

    @property
    def max_nodes(self) -> int:
        return self.averaged.max_nodes

    def predict(self, time: FloatArray) -> Prediction:
        band = self.averaged.predict(time)
        variance = band.std**2
        for step in self.series.steps:
            variance += self.sizes[step.name] ** 2 * step.chance_passed(time) * (1 - step.chance_passed(time))
        if self.series.covariate:
            variance += (self.sizes["covariate"] * self.series.covariate.predict(time).std) ** 2
        return Prediction(band.mean, np.sqrt(variance), np.sqrt(variance + self.noise**2))

    def weighted_sums(self, x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
        (mean, covariance), time = self.averaged.weighted_sums(x, weights), as_points(x, 1)[:, 0]
        for step in self.series.steps:
            # The step falls between two of the times inside its gap, and all later ones then share it.
            chance = step.chance_passed(time)
            inside = np.flatnonzero((chance > 0) & (chance < 1))
            inside = inside[np.argsort(chance[inside])]
            columns = (np.eye(len(time)) if weights is None else np.atleast_2d(np.asarray(weights)))[:, inside]
            later, odds = columns[:, ::-1].cumsum(axis=1)[:, ::-1], np.diff(chance[inside], prepend=0)
            covariance = covariance + self.sizes[step.name] ** 2 * (
                later * odds @ later.T - np.outer(later @ odds, later @ odds)
            )
        if self.series.covariate:
            covariance = covariance + self.sizes["covariate"] ** 2 * self.series.covariate.weighted_sums(x, weights)[1]
        return mean, covariance


def curve_of(series: Series, posterior: Posterior, working: Posterior, mixture: Mixture) -> Curve:
    """From the best fit, and the `mixture` over the hyperparameters of the `working` fit."""
    # The corrections average to 1 only because the reference was fitted to them. Taking that 1 as known would leave
    # the reference's own error out of the band, which matters most for a stable detector.
    free_level = replace(working.prior, mean=None)
    averaged = replace(working, prior=free_level, mixture=replace(mixture, problem=free_level.problem(working.data)))
    sizes = {name: posterior.solver.coefficient(name).value for name in posterior.prior.terms}
    return Curve(series, averaged, sizes, float(posterior.solver.values["noise"]))
