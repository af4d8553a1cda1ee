"""A posterior averaged over its hyperparameters.

The best fit alone pretends that they are known. With few points its noise often collapses to zero, and a faint signal's
amplitude does, and the band with them. The average is taken by adaptive importance sampling (Cornuet et al., 2012) on
fixed quasi-random points, so the same data give the same answer.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special, stats

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import Fit, distinct, log_posterior, polish, solve, solver_type
from gpnb.gp.parameters import Role, Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem, Solver

#: Of Student's t, whose heavy tails let the proposal reach all that the posterior does.
DEGREES = 5
#: The fewest and the most draws in a round. More points make the posterior narrower and more Gaussian, so fewer do.
HANDFUL, MANY = 8, 128
MAX_MEMBERS = 64
ROUNDS = 3
#: An optimum that is this much lower in log L has no weight to speak of.
HOPELESS = 6.0
#: Hyperparameters with a smaller relative error than this change a band by under a per cent.
SETTLED = 0.05


@dataclass(frozen=True, eq=False)
class Mixture(Solver):
    """The solutions of a problem at several values of the hyperparameters, its `members`, with their `weights`."""

    problem: Problem
    members: tuple[Values, ...]
    weights: FloatArray

    @cached_property
    def _kept(self) -> list[ExactSolver]:
        return [solve(self.problem, values) for values in self.members]

    def _solvers(self) -> Iterable[ExactSolver]:
        """Large ones are solved anew each time, since all of them together would not fit in memory."""
        return (
            self._kept if len(self.problem.data) <= 1000 else (solve(self.problem, values) for values in self.members)
        )

    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, spread = np.zeros((2, len(x)))
        # A running mean, since a sum of squares would lose the digits of a small band on a large value.
        for weight, so_far, solver in zip(self.weights, self.weights.cumsum(), self._solvers(), strict=True):
            own_mean, own_variance = solver.predict(x)
            offset = own_mean - mean
            mean += weight / so_far * offset
            spread += weight * (own_variance + (1 - weight / so_far) * offset**2)
        return mean, spread

    def weighted_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        means, within = [], 0.0
        for weight, solver in zip(self.weights, self._solvers(), strict=True):
            mean, covariance = solver.weighted_sums(x, weights)
            means.append(mean)
            within = within + weight * covariance
        mean = self.weights @ means
        offsets = np.array(means) - mean
        return mean, within + offsets.T * self.weights @ offsets

    def sample(self, x: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
        counts = rng.multinomial(size, self.weights)
        drawn = [solve(self.problem, v).sample(x, n, rng) for v, n in zip(self.members, counts, strict=True) if n]
        return rng.permutation(np.vstack([np.empty((0, len(x))), *drawn]))

    def noise_variance(self, x: FloatArray) -> FloatArray:
        return self.problem.noise_factors(x) * (self.weights @ [values["noise"] ** 2 for values in self.members])


@dataclass(frozen=True, eq=False)
class _Proposal:
    """Student's t."""

    centre: FloatArray
    covariance: FloatArray

    def draw(self, count: int, seed: int) -> FloatArray:
        return self.centre + _standard_points(len(self.centre), count, seed) @ np.linalg.cholesky(self.covariance).T

    def log_density(self, points: FloatArray) -> FloatArray:
        root = np.linalg.cholesky(self.covariance)
        squares = np.square(np.linalg.solve(root, (points - self.centre).T)).sum(axis=0)
        return -(DEGREES + len(root)) / 2 * np.log1p(squares / DEGREES) - np.log(root.diagonal()).sum()


@cache
def _standard_points(dimensions: int, count: int, seed: int) -> FloatArray:
    """In mirrored pairs, so that even a handful is centred."""
    uniform = stats.qmc.Sobol(dimensions + 1, rng=seed).random(count // 2)
    points = special.ndtri(uniform[:, 1:]) * np.sqrt(DEGREES / stats.chi2.ppf(uniform[:, :1], DEGREES))
    return np.vstack([points, -points])


def _laplace_proposals(problem: Problem, space: SearchSpace, fit: Fit) -> list[_Proposal]:
    """One at each mode of the posterior, as wide as its curvature says."""
    modes = {}
    for optimum in fit.optima[:3]:
        if optimum.log_posterior > fit.optima[0].log_posterior - HOPELESS:
            values = dict(fit.space.values(optimum.u))
            # A size that has collapsed starts where its prior will put it: near the precision of all the data together.
            precision = np.sqrt((np.median(problem.data.variances) + values["noise"] ** 2) / len(problem.data))
            for parameter in space.free:
                if parameter.role in (Role.AMPLITUDE, Role.NOISE) and not parameter.relative:
                    values[parameter.name] = np.maximum(values[parameter.name], precision)
            mode, _, curvature = polish(problem, space, space.coordinates(values), tolerance=0.03)
            steepness, axes = np.linalg.eigh(curvature)
            modes[mode] = _Proposal(mode.u, axes / np.maximum(steepness, 0.5) @ axes.T)
    return [modes[mode] for mode in distinct(list(modes), tie=0.1)]


def _importance_weights(log_ratios: FloatArray) -> FloatArray:
    """If a few draws would take it all, as in many dimensions, the largest are levelled (Koblents & Míguez, 2015)."""
    weights, fewest = special.softmax(log_ratios), round(len(log_ratios) ** 0.5)
    if 1 / np.sum(weights**2) < fewest:
        weights = special.softmax(np.minimum(log_ratios, np.sort(log_ratios)[-fewest]))
    return np.asarray(weights)


def average(problem: Problem, fit: Fit) -> Mixture:
    """The mixture over the hyperparameters' posterior, whose modes lie near the optima of `fit`."""
    space = SearchSpace(fit.space.parameters, problem.data, problem.unknown_mean, default_priors=True)
    if not len(space):
        return Mixture(problem, (space.values(np.empty(0)),), np.ones(1))
    affordable = solver_type(problem).sampling_budget / len(problem.data)
    draws = 2 ** int(np.log2(np.clip(affordable, max(HANDFUL, len(space)), MANY)))
    proposals = _laplace_proposals(problem, space, fit)
    if len(proposals) == 1 and proposals[0].covariance.diagonal().max() < SETTLED**2:
        return Mixture(problem, (space.values(proposals[0].centre),), np.ones(1))
    points = np.vstack([proposal.draw(draws, seed) for seed, proposal in enumerate(proposals)])
    log_posteriors: list[float] = []
    for remaining in reversed(range(ROUNDS if draws > 2 * HANDFUL else 1)):
        points = np.clip(points, space.lower - 1, space.upper + 1)
        log_posteriors += [log_posterior(problem, space, u) for u in points[len(log_posteriors) :]]
        proposed = special.logsumexp([proposal.log_density(points) for proposal in proposals], axis=0)
        weights = _importance_weights(log_posteriors - proposed)
        if not remaining or 1 / np.sum(weights**2) > 0.7 * draws:
            break
        offsets = points - weights @ points
        proposals.append(_Proposal(weights @ points, offsets.T * weights @ offsets + 0.05 * proposals[0].covariance))
        points = np.vstack([points, proposals[-1].draw(draws, len(proposals))])
    widening = np.where([role is Role.LENGTH for role in space.roles], -1, 1)
    kept, weights = _thinned(weights, points @ widening, min(draws, MAX_MEMBERS))
    return Mixture(problem, tuple(map(space.values, points[kept])), weights)


def _thinned(weights: FloatArray, widths: FloatArray, count: int) -> tuple[np.ndarray, FloatArray]:
    """At most `count` of the draws, and their new weights.

    They are taken in even steps, in the rough order of their bands' `widths`. The steps go through the roots of the
    weights, since a rare draw with a wide band still adds much to the variance.
    """
    order, roots = np.argsort(widths), np.sqrt(weights)
    steps = (np.arange(count) + 0.5) / count * roots.sum()
    kept, repeats = np.unique(order[np.searchsorted(roots[order].cumsum(), steps)], return_counts=True)
    return kept, repeats * roots[kept] / (repeats @ roots[kept])
