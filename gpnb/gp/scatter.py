"""Scatter that changes from place to place, learnt from leave-one-out residuals.

Only the differences between neighbours count. Neighbours share what the fit has missed, such as the corners of a step,
and that must not pass for noise.

The logarithm of the noise is a sum of one smooth curve for each input. How far the curves may bend is itself unknown,
and is averaged over, so they stay flat unless the data show otherwise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree
from scipy.special import softmax
from scipy.stats import rankdata

from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.formulas import Matern

KNOTS = 12
#: The standard deviations that the curves may have, each with its prior probability. The first is as good as flat.
SIZES = {1e-3: 0.7, 0.25: 0.1, 0.5: 0.1, 1.0: 0.06, 2.0: 0.04}
#: The residuals are taken to follow Student's t, so that a lone outlier does not pass for a noisy region.
DEGREES = 8.0
MAX_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Scatter:
    """For each input, the `logs` of a factor on the noise at its `knots`. Beyond the last knot, it stays as it is."""

    knots: list[FloatArray]
    logs: list[FloatArray]
    #: That the scatter changes at all.
    probability: float

    def __call__(self, x: FloatArray) -> FloatArray:
        """The factor at each point. Over the data, its geometric mean is 1."""
        return np.exp(sum(map(np.interp, x.T, self.knots, self.logs)))


def _curves(column: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """One input's knots, and curves whose sum with standard normal weights is the prior: at the knots, and the data."""
    knots = np.unique(np.quantile(column, np.linspace(0, 1, KNOTS)))
    at_knots = np.linalg.cholesky(Matern(1.5, lengthscale=0.7, amplitude=1.0)(np.linspace(0, 1, len(knots))))
    at_data = np.column_stack([np.interp(column, knots, curve) for curve in at_knots.T])
    return knots, at_knots - at_data.mean(axis=0), at_data - at_data.mean(axis=0)


def _mode(
    design: FloatArray, squares: FloatArray, known: FloatArray, precisions: FloatArray, weights: FloatArray
) -> tuple[FloatArray, float]:
    """The most probable weights of the `design`'s columns, by Fisher scoring from `weights`, and the log evidence."""
    for _ in range(30):
        noise = np.exp(2 * design @ weights)
        total = known + noise
        share, ratio = noise / total, squares / total
        slopes = share * ((DEGREES + 1) * ratio / (DEGREES + ratio) - 1)
        gradient = slopes @ design - precisions * weights
        information = 2 * DEGREES / (DEGREES + 3) * (design.T * share**2) @ design + np.diag(precisions)
        step = np.linalg.solve(information, gradient)
        if gradient @ step < 0.02:
            break
        weights = weights + step / max(1, np.abs(design @ step).max())
    deviance = np.sum(np.log(total) + (DEGREES + 1) * np.log1p(ratio / DEGREES)) + precisions @ weights**2
    return weights, -float(deviance + np.linalg.slogdet(information / precisions)[1]) / 2


def _neighbours(x: FloatArray) -> IntArray:
    """Rows as (2, pairs): each with one that is about the nearest, in rank."""
    # Ties, which even ranks have many of, are broken at random.
    ranks = rankdata(x, axis=0) + np.random.default_rng(0).random(x.shape)
    nearest = KDTree(ranks).query(ranks, k=2, eps=2)[1]
    return np.unique(np.sort(nearest, axis=1), axis=0).T


def learn_scatter(x: FloatArray, residuals: FloatArray, known: FloatArray, noise: float) -> Scatter:
    """From residuals whose variances are the `known` ones plus that of the noise, which is about `noise`²."""
    rows = np.random.default_rng(0).permutation(len(x))[:MAX_ROWS]
    pairs = rows[_neighbours(x[rows])]
    knots, at_knots, at_data = zip(*map(_curves, x[pairs].mean(axis=0).T), strict=True)
    design = np.column_stack([np.ones(pairs.shape[1]), *at_data])
    squares = np.subtract(*residuals[pairs]) ** 2 / (2 * noise**2)
    known = known[pairs].mean(axis=0) / noise**2
    weights, modes, log_evidences = np.zeros(design.shape[1]), [], []
    for size, probability in SIZES.items():
        precisions = np.append(0.1, np.full(design.shape[1] - 1, x.shape[1] / size**2))
        weights, log_evidence = _mode(design, squares, known, precisions, weights)
        modes.append(weights[1:])
        log_evidences.append(log_evidence + np.log(probability))
    chances = softmax(log_evidences)
    logs = block_diag(*at_knots) @ (chances @ modes)
    return Scatter(list(knots), np.split(logs, np.cumsum(list(map(len, knots)))[:-1]), float(1 - chances[0]))
