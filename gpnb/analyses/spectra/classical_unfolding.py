"""The usual ways to unfold, to compare with. Each takes one spectrum, or many as rows."""

import numpy as np

from gpnb.arrays import FloatArray


def dagostini(counts: FloatArray, response: FloatArray, iterations: int, start: FloatArray | None = None) -> FloatArray:
    """Bayes' theorem, applied again and again, by default from a flat spectrum (D'Agostini, 1995)."""
    efficiency = response.sum(0)
    values = np.ones(response.shape[1]) if start is None else start
    values = values * counts.sum(-1, keepdims=True) / (values @ efficiency)
    for _ in range(iterations):
        claimed = (counts / np.maximum(values @ response.T, 1e-300)) @ response
        values = values * np.divide(claimed, efficiency, out=np.ones_like(claimed), where=efficiency > 0)
    return np.asarray(values)


def tikhonov(counts: FloatArray, response: FloatArray, strength: float, unit: FloatArray | float = 1.0) -> FloatArray:
    """Least squares with Poisson errors, plus `strength` times the squared second differences of values / `unit`."""
    curvature = np.diff(np.eye(response.shape[1]), 2, axis=0) / unit
    weighted = response.T / np.maximum(counts, 1)[..., None, :]
    normal = weighted @ response + strength * curvature.T @ curvature
    return np.asarray(np.linalg.solve(normal, weighted @ counts[..., None])[..., 0])


def inversion(counts: FloatArray, response: FloatArray) -> FloatArray:
    """The response's pseudo-inverse, without any regularisation."""
    return np.asarray(counts @ np.linalg.pinv(response).T)
