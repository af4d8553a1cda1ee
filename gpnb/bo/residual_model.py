"""GPs for all residuals at once: one kernel shape for all of them, and an amplitude for each.

With n points and m residuals this costs one n × n factorisation, not m. Each amplitude has a closed form. The few
shared hyperparameters are chosen from a small grid, since a handful of points cannot fix them more finely.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.formulas import RBF

# In units of the distance from the centre to the farthest point.
_LENGTHS = (4.0, 2.0, 1.0, 0.5, 0.25)
# Variances, relative to that of the linear part.
_CURVATURES = (1e-4, 1e-2, 1.0, 1e2)
#: Over a shorter step than this, in the unit cube, noise would spoil known slopes and not improve them.
_SHORT_STEP = 0.02
_NOISES = (1e-13, 1e-9, 1e-6, 1e-4, 1e-2)


def _covariance(a: FloatArray, b: FloatArray, length: float, curvature: float | FloatArray) -> FloatArray:
    return a @ b.T + curvature * length**2 * RBF(length, 1.0)(a, b)


@dataclass(frozen=True, eq=False)
class ResidualModel:
    """Each residual is an unknown constant, plus the known `slopes`, plus a linear and a smooth GP about `centre`."""

    centre: FloatArray
    radius: float
    slopes: FloatArray
    nodes: FloatArray
    length: float
    curvature: float
    system: FloatArray
    weights: FloatArray
    scale: float

    @classmethod
    def fit(cls, points: FloatArray, values: FloatArray, centre: FloatArray, slopes: FloatArray) -> "ResidualModel":
        count = len(points)
        radius = float(np.linalg.norm(points - centre, axis=1).max()) or 1.0
        nodes, rest = (points - centre) / radius, values - (points - centre) @ slopes.T
        # Contrasts are what the unknown constants leave of the data.
        contrasts = np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
        seen, options = contrasts.T @ rest, []
        for length, curvature in product(_LENGTHS, _CURVATURES):
            variances, axes = np.linalg.eigh(contrasts.T @ _covariance(nodes, nodes, length, curvature) @ contrasts)
            for noise in _NOISES:
                total = np.maximum(variances, 0) + noise * (1 + curvature * length**2)
                chi2 = ((axes.T @ seen) ** 2 / total[:, None]).sum(axis=0)
                varying = chi2[chi2 > 0]
                cost = (count - 1) * np.log(varying).sum() + len(varying) * np.log(total).sum()
                options.append((cost, length, curvature, noise, chi2.sum() / max(count - 1, 1)))
        if count <= len(centre) + 1:  # a plane passes through any such points, so they say nothing of curvature
            options = [option for option in options if option[1:4] == (1.0, 1e-2, 1e-13)]
        _, length, curvature, noise, scale = min(options)
        if slopes.any() and count <= len(centre) + 1:
            noise = (_SHORT_STEP / radius) ** 2
        matrix = _covariance(nodes, nodes, length, curvature) + noise * (1 + curvature * length**2) * np.eye(count)
        system = np.block([[matrix, np.ones((count, 1))], [np.ones((1, count)), np.zeros((1, 1))]])
        weights = np.linalg.solve(system, np.vstack([rest, np.zeros(rest.shape[1])]))
        return cls(centre, radius, slopes, nodes, length, curvature, system, weights, scale)

    def _basis(self, points: FloatArray) -> FloatArray:
        cross = _covariance((points - self.centre) / self.radius, self.nodes, self.length, self.curvature)
        return np.column_stack([cross, np.ones(len(points))])

    def mean(self, points: FloatArray) -> FloatArray:
        """(points, residuals)."""
        return self._basis(points) @ self.weights + (points - self.centre) @ self.slopes.T

    def variance(self, points: FloatArray) -> FloatArray:
        """The variances of all residuals, summed."""
        basis = self._basis(points)
        prior = np.square((points - self.centre) / self.radius).sum(axis=1) + self.curvature * self.length**2
        return self.scale * np.maximum(prior - np.sum(basis * np.linalg.solve(self.system, basis.T).T, axis=1), 0)

    def jacobian(self, point: FloatArray) -> FloatArray:
        """(residuals, parameters)."""
        shifts = 1e-3 * self.radius * np.eye(len(point))
        above, below = np.split(self.mean(np.vstack([point + shifts, point - shifts])), 2)
        return (above - below).T / (2e-3 * self.radius)
