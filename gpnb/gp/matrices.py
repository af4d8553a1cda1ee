"""Working with large covariance matrices: in which pieces, and drawing from them."""

from collections.abc import Iterator

import numpy as np

from gpnb.arrays import FloatArray


def draw(mean: FloatArray, covariance: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """Gaussian samples, one per row.

    The symmetric root takes singular matrices, and changes smoothly with them: with the same random numbers,
    a sample deforms gradually as a hyperparameter moves.
    """
    variances, axes = np.linalg.eigh(covariance)
    return mean + rng.standard_normal((size, len(mean))) @ axes * np.sqrt(np.maximum(variances, 0)) @ axes.T


def strips(rows: int, width: int, numbers: int) -> Iterator[slice]:
    height = max(16, numbers // max(width, 1))
    return (slice(start, min(start + height, rows)) for start in range(0, rows, height))
