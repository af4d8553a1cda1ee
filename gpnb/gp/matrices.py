"""Working with large covariance matrices: whether they fit, in which pieces, and drawing from them."""

from collections.abc import Iterator

import numpy as np
import psutil

from gpnb.arrays import FloatArray


def check_memory(points: int, matrices: int, advice: str) -> None:
    """Refuses a job whose n × n matrices would not fit, before the system starts swapping."""
    needed = matrices * 8 * points**2
    if needed > 2**27 and needed > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"{points:,} points need {needed / 1e9:,.1f} GB, and {available / 1e9:.1f} GB are free. {advice}"
        )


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
