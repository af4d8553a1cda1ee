"""Integrals of a posterior, as weighted sums that are refined until value and error have settled."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.results import Estimate

Sums = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]


def gauss_legendre(edges: FloatArray, order: int) -> tuple[FloatArray, FloatArray]:
    """Nodes and weights, with one row for each panel between `edges`."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half * (1 + nodes), half * weights


def _box_rule(low: FloatArray, high: FloatArray, per_input: int) -> tuple[FloatArray, FloatArray]:
    order = per_input if per_input <= 16 else 8
    rules = [gauss_legendre(np.linspace(a, b, per_input // order + 1), order) for a, b in zip(low, high, strict=True)]
    grids = np.meshgrid(*(nodes.ravel() for nodes, _ in rules), indexing="ij")
    return np.column_stack([grid.ravel() for grid in grids]), reduce(
        np.multiply.outer, [w.ravel() for _, w in rules]
    ).ravel()


def integrate(sums: Sums, low: FloatArray, high: FloatArray, features: int, max_nodes: int) -> Estimate:
    """The integral over a box. The first rule has a node for each of the `features` that the function may have there.

    If `max_nodes` is reached first, the last change of the value goes into the error.
    """
    inputs = len(low)
    most = int(max_nodes ** (1 / inputs) + 1e-9)
    if most < 2:
        raise ValueError(f"Integrals over {inputs} inputs are not supported; the limit is {int(np.log2(max_nodes))}.")
    per_input, previous = max(1, min(int(max(features, 64) ** (1 / inputs)), most // 2)), None
    while True:
        nodes, weights = _box_rule(low, high, per_input)
        mean, covariance = sums(nodes, weights[None, :])
        value, error = float(mean[0]), float(np.sqrt(max(covariance[0, 0], 0)))
        if previous is not None:
            change = abs(value - previous.value)
            if max(change, abs(error - previous.error)) <= 2e-3 * error + 1e-12 * abs(value):
                return Estimate(value, error)
            if per_input == most:
                return Estimate(value, float(np.hypot(error, change)))
        per_input, previous = min(2 * per_input, most), Estimate(value, error)
