"""Signal and background fitted together, for all masses and all priors of the background.

The linearised fit is almost free, and picks the most probable prior at each mass, with the signal in the model. An
excess is then refitted with the Poisson likelihood. A deficit keeps its linearised yield, since empty bins would set a
negative one no lower bound.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.signal import find_peaks

from gpnb.arrays import FloatArray
from gpnb.gp.counts.laplace import Counts, Mode, Shape
from gpnb.gp.counts.mixture import Mixture, fit_mixture

CREDIBILITY = 0.95


#: The most probable amplitude smooths away real structure of up to 1σ, which would pass for a signal. So where the GP
#: has a pattern of more than `NEEDED` standard deviations, its amplitude is raised in proportion, up to `SLACK` times.
NEEDED = 2.5
SLACK = 10.0


class BumpFit:
    """`signals` has one column per mass, in the counts of `background`'s bins."""

    def __init__(self, background: Mixture, signals: FloatArray) -> None:
        self._modes = background.modes
        self._signals = signals
        log_evidences, scores, loosened = [], [], []
        for mode in self._modes:
            grid = mode.shape.amplitudes
            linear = mode.linear
            relative = linear.log_evidences - linear.log_evidences[grid == mode.amplitude]
            log_evidences.append(relative + mode.log_evidence)
            scores.append(linear.scores(signals))
            slack = np.clip(grid * np.sqrt(linear.powers.max(initial=0)) / NEEDED, 1, SLACK)
            loosened.append(np.searchsorted(grid, grid * slack, "right") - 1)
        slopes, information = np.swapaxes(np.array(scores), 0, 1)  # each (shapes, amplitudes, masses)
        # With few events under the signal, z² would be far above the Poisson likelihood ratio. The divisor mends that.
        events = signals.sum(0) ** 2 / (signals.T**2 @ (1 / background.best.means))
        z = np.abs(slopes) / np.sqrt(information)
        log_ratios = z**2 / (1 + z / (3 * np.sqrt(events))) / 2
        with_signal = np.array(log_evidences)[:, :, None] + log_ratios
        self._shape, likeliest = np.unravel_index(with_signal.reshape(-1, signals.shape[1]).argmax(0), z.shape[:2])
        self._amplitude = np.array(loosened)[self._shape, likeliest]
        best: Any = self._shape, self._amplitude, np.arange(signals.shape[1])
        self.linear_yields = slopes[best] / information[best]
        self.linear_errors = information[best] ** -0.5
        self.linear_z = self.linear_yields / self.linear_errors
        self._without: dict[tuple[int, int], Mode] = {}

    def _chosen(self, mass: int) -> Mode:
        """The background alone, with the prior for this mass."""
        shape, amplitude = key = self._shape[mass], self._amplitude[mass]
        if key not in self._without:
            self._without[key] = self._modes[shape].at(float(self._modes[shape].shape.amplitudes[amplitude]))
        return self._without[key]

    def excess(self, mass: int) -> tuple[float, Mode]:
        """The significance of a positive yield, from the likelihood ratio, and the fit."""
        without = self._chosen(mass)
        fit = Mode(without.counts, without.shape, without.amplitude, without.theta, self._signals[:, mass]).climbed()
        return float(np.sqrt(max(without.cost - fit.cost, 0))), fit

    def highest(self) -> tuple[float, int]:
        """The largest significance, and where. The linear one overstates it, so only its peaks need the full fit."""
        linear = self.linear_z
        z = cache(lambda mass: self.excess(mass)[0])
        best = 0.0, int(linear.argmax())
        for mass in sorted(find_peaks(np.pad(linear, 1, constant_values=-np.inf))[0] - 1, key=lambda i: -linear[i]):
            for step in 1, -1:
                while 0 <= (near := mass + step) < len(linear) and 1.02 * linear[near] > best[0] and z(near) > z(mass):
                    mass = near
            if 1.02 * linear[mass] > best[0]:
                best = max(best, (z(mass), int(mass)))
        return best

    def at(self, mass: int) -> tuple[float, float, float, float]:
        """The yield, its error, the local significance, and the upper limit."""
        value = self.linear_yields[mass]
        error = self.linear_errors[mass]
        z = self.linear_z[mass]
        fit = self._chosen(mass)
        if value <= 0:  # at most all the background under the signal can be missing
            signal = self._signals[:, mass]
            under = fit.means @ np.minimum(2 * signal / signal.max(), 1)
            value = max(value, -under / signal.sum())
            z = max(z, -np.sqrt(2 * under))
        else:
            z, fit = self.excess(mass)
            value = fit.strength
            error = np.sqrt(fit.covariance[-1, -1])
        return value, error, z, _upper_limit(fit, self._signals[:, mass], max(value, 0), error)


def _upper_limit(fit: Mode, signal: FloatArray, best: float, error: float) -> float:
    """From the profile likelihood, with a flat prior on yields from 0. For one bin or many events, that equals CLs."""
    reach = 3.5 * error + 6 / signal.sum()
    low = max(best - 4 * error, 0)
    # Closer together near 0, where the likelihood of a few events on no background rises steeply.
    shares = np.linspace(0, 1, 13) ** (1 if low else 1.6)
    while True:
        yields = low + (best + reach - low) * shares
        costs = []
        theta = fit.theta
        for value in yields:
            held = Mode(replace(fit.counts, background=value * signal), fit.shape, fit.amplitude, theta).climbed(1e-3)
            costs.append(held.cost)
            theta = held.theta
        if costs[-1] - min(costs) > 11 or reach > 1e4 * (error + 1 / signal.sum()):
            break
        reach *= 1.5
    fine = np.linspace(low, yields[-1], 300)
    likelihood = np.exp((min(costs) - np.array(costs)) / 2)
    below = cumulative_trapezoid(CubicSpline(yields, likelihood)(fine).clip(0), initial=0)
    return float(np.interp(CREDIBILITY, below / below[-1], fine))


@dataclass(frozen=True, eq=False)
class Toy:
    """Draws a spectrum from `truth`, fits it from scratch, hyperparameters and all, and gives its largest excess."""

    truth: FloatArray
    seen: np.ndarray
    shapes: list[Shape]
    signals: FloatArray

    def __call__(self, rng: np.random.Generator) -> float:
        counts = Counts(rng.poisson(self.truth[self.seen]).astype(np.float64), self.seen)
        return BumpFit(fit_mixture(counts, self.shapes, self.truth), self.signals).highest()[0]
