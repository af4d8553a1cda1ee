"""A posterior averaged over its hyperparameters, for when the data hardly fix them.

At the best fit alone, a faint signal's amplitude often collapses to zero, and the band with it. The average uses priors
that are flat in amplitudes and noise (flat in their logarithms would still let them collapse), and flat in the
logarithm of a length scale between the spacing and the span of the data. It is taken by adaptive importance sampling
(Cornuet et al., 2012) in w = log(value), on fixed quasi-random points, so the same data give the same answer.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import solve
from gpnb.gp.parameters import SCALES, Role, Values
from gpnb.gp.posterior import Posterior, Predictive
from gpnb.gp.search_space import SearchSpace, spacing
from gpnb.gp.solver import central_differences
from gpnb.results import Prediction

TAIL_DEGREES = 5
#: A longer series that cannot be binned spans a thousand length scales, and fixes its hyperparameters well enough.
MAX_POINTS = 50_000


@dataclass(frozen=True, eq=False)
class Averaged(Predictive):
    """A weighted mixture of `best` at other hyperparameters."""

    best: Posterior
    values: tuple[Values, ...]
    weights: FloatArray

    @property
    def support(self) -> FloatArray:
        return self.best.support

    @property
    def max_nodes(self) -> int:
        return self.best.max_nodes

    def with_unknown_mean(self) -> "Averaged":
        """The same hyperparameters and weights, around a constant mean that is no longer taken as known."""
        prior = replace(self.best.prior, mean=None)
        return replace(
            self, best=Posterior(prior, self.best.data, solve(prior.problem(self.best.data), self.best.solver.values))
        )

    def _members(self) -> Iterator[Posterior]:
        # Solved anew each time: a hundred factorisations of a long series would not fit in memory.
        return (replace(self.best, solver=solve(self.best.solver.problem, values), fit=None) for values in self.values)

    def predict(self, x: ArrayLike) -> Prediction:
        if len(self.weights) == 1:
            return next(self._members()).predict(x)
        centre = self.best.predict(x).mean
        shift, square, observed = np.zeros((3, len(centre)))
        for weight, member in zip(self.weights, self._members(), strict=True):
            prediction = member.predict(x)
            offset = prediction.mean - centre
            shift += weight * offset
            square += weight * (prediction.std**2 + offset**2)
            observed += weight * (prediction.std_observed**2 + offset**2)
        return Prediction(centre + shift, *np.sqrt(np.maximum([square - shift**2, observed - shift**2], 0)))

    def weighted_sums(self, x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
        means, covariance = [], 0.0
        for weight, member in zip(self.weights, self._members(), strict=True):
            mean, within = member.weighted_sums(x, weights)
            means.append(mean)
            covariance = covariance + weight * within
        offsets = np.array(means) - (mean := self.weights @ means)
        return mean, covariance + offsets.T * self.weights @ offsets


def _log_posterior(best: Posterior, space: SearchSpace) -> Callable[[FloatArray], float]:
    x = best.data.x
    is_size = np.array([role in (*SCALES, Role.NOISE) for role in space.roles])
    is_length = np.array([role is Role.LENGTH for role in space.roles])
    shortest, longest = np.log(spacing(x[:, 0])), np.log(np.ptp(x[:, 0]))
    highest = np.log(space.flat_values(space.upper))

    def log_posterior(w: FloatArray) -> float:
        w, beyond = np.clip(w, highest - 40, highest), np.maximum(w - highest, 0)
        # Soft shoulders, so that data that insist on a scale outside the range can have it.
        shoulders = np.logaddexp(0, 2 * (shortest - w)) + np.logaddexp(0, 2 * (w - longest))
        prior = w[is_size].sum() - shoulders[is_length].sum() - 1e3 * beyond.sum()
        return float(solve(best.solver.problem, space.named(np.exp(w))).log_likelihood + prior)

    return log_posterior


def _mode(
    log_posterior: Callable[[FloatArray], float], start: FloatArray, points: int
) -> tuple[FloatArray, FloatArray]:
    """The mode near `start`, and the covariance that its curvature implies."""
    options = {"eps": 1e-5, "gtol": 0.1 / points**0.5, "maxiter": 40}
    mode = optimize.minimize(lambda w: -log_posterior(w) / points**0.5, start, method="BFGS", options=options).x
    slopes = central_differences(lambda w: central_differences(log_posterior, w, 0.02), mode, 0.02)
    steepness, axes = np.linalg.eigh(-(slopes + slopes.T) / 2)
    return mode, axes / np.maximum(steepness, 0.3) @ axes.T


def _student_points(centre: FloatArray, shape: FloatArray, count: int, seed: int) -> FloatArray:
    uniform = stats.qmc.Sobol(len(centre) + 1, rng=seed).random(count)
    radius = np.sqrt(TAIL_DEGREES / stats.chi2.ppf(uniform[:, :1], TAIL_DEGREES))
    return centre + radius * special.ndtri(uniform[:, 1:]) @ np.linalg.cholesky(shape).T


def average_over_hyperparameters(best: Posterior) -> Averaged:
    """For a fitted posterior of one input."""
    assert best.fit is not None
    space, size = best.fit.space, len(best.data)
    if size > MAX_POINTS or not len(space):
        return Averaged(best, (best.solver.values,), np.ones(1))
    log_posterior = _log_posterior(best, space)
    # Many points make the posterior narrow and Gaussian, so that fewer draws do.
    draws, adaptations, members = (256, 2, 128) if size < 1000 else (128, 1, 48) if size < 10_000 else (64, 0, 16)

    # A size that collapsed is restarted where the flat prior will put it: near the precision of the data.
    floor = np.where([role is Role.LENGTH for role in space.roles], 0, np.std(np.diff(best.data.y)) / size**0.5)
    rivals = [o for o in best.fit.optima if o.log_likelihood > best.log_likelihood - 6][:3]
    proposals = [_mode(log_posterior, np.log(np.maximum(space.flat_values(o.u), floor)), size) for o in rivals]
    points, heights = np.empty((0, len(space))), np.empty(0)
    for remaining in range(adaptations, -1, -1):
        for seed in range(len(points) // draws, len(proposals)):
            fresh = _student_points(*proposals[seed], draws, seed)
            points, heights = np.vstack([points, fresh]), np.append(heights, [log_posterior(w) for w in fresh])
        densities = [stats.multivariate_t(*proposal, df=TAIL_DEGREES).logpdf(points) for proposal in proposals]
        weights = special.softmax(heights - special.logsumexp(densities, axis=0))
        if remaining:
            offsets = points - weights @ points
            proposals.append((weights @ points, offsets.T * weights @ offsets + 0.05 * proposals[0][1]))

    # Even steps through the weights, in the order of the first parameter, keep the spread with few members.
    order = np.argsort(points[:, 0])
    picks = order[np.searchsorted(np.cumsum(weights[order]), (np.arange(members) + 0.5) / members)]
    kept, repeats = np.unique(picks, return_counts=True)
    return Averaged(best, tuple(space.named(np.exp(w)) for w in points[kept]), repeats / members)
