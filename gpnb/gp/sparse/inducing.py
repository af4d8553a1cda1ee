"""Inducing points, and the features that they give.

With K(Z, Z) = LLᵀ at the m inducing points Z, the features of a point are φ(x) = L⁻¹K(Z, x). The function is φ·v for
standard normal weights v, plus a remainder of the variance k(x, x) − φ·φ (Eq. 17). An unknown mean is one more
feature, 1, whose weight has a flat prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.kernel import Kernel, Pairs


def solve_lower(factor: Tensor, columns: Tensor) -> Tensor:
    """factor⁻¹ columns. From the right, since LAPACK would otherwise copy the columns into its own order."""
    return torch.linalg.solve_triangular(factor.T, columns.T, upper=True, left=False).T


@dataclass(frozen=True, eq=False)
class Features:
    kernel: Kernel
    values: Mapping[str, Tensor]
    points: Tensor
    unknown_mean: bool
    jitter: float = 1e-11
    #: The precision of the features. L is always float64.
    dtype: torch.dtype = torch.float64

    @cached_property
    def factor(self) -> Tensor:
        """L, with a last row for an unknown mean."""
        matrix = self.kernel.evaluate(self.values, Pairs(self.points, self.points, nearby=self.jitter > 1e-8))
        factor = torch.linalg.cholesky(matrix + torch.diag(self.jitter * matrix.diagonal() + 1e-300))
        return torch.block_diag(factor, factor.new_ones(1, 1)) if self.unknown_mean else factor

    @cached_property
    def inverse_factor(self) -> Tensor:
        return solve_lower(self.factor, torch.diag(torch.ones_like(self.factor[0]))).contiguous()

    @property
    def arrays(self) -> dict[str, FloatArray]:
        """The hyperparameters."""
        return {name: value.numpy(force=True) for name, value in self.values.items()}

    @property
    def prior_precision(self) -> Tensor:
        return torch.cat([torch.ones_like(self.points[:, 0]), self.points.new_zeros(int(self.unknown_mean))])

    def cross(self, x: Tensor) -> Tensor:
        """K(Z, x), with a last row of ones for an unknown mean."""
        matrix = self.kernel.evaluate(self.values, Pairs(self.points, x, nearby=True, dtype=self.dtype))
        return torch.cat([matrix, torch.ones_like(matrix[:1])]) if self.unknown_mean else matrix

    def __call__(self, x: Tensor) -> Tensor:
        return solve_lower(self.factor.to(self.dtype), self.cross(x).to(self.dtype))

    def prior_variance(self, x: Tensor) -> Tensor:
        return self.kernel.evaluate(self.values, Pairs(x, x, diagonal=True))

    def remainder(self, x: Tensor, phi: Tensor) -> Tensor:
        return (self.prior_variance(x) - phi[: len(self.points)].square().sum(0)).clamp_min(0)

    def quickest(self, x: Tensor) -> "Features":
        """In float32, which is twice as fast, if at the typical points x its rounding is far below the remainder."""
        single = replace(self, dtype=torch.float32)
        exact, rounded = (features.remainder(x, features(x)) for features in (self, single))
        return single if (rounded - exact).abs().mean() < 0.05 * exact.mean() else self


def choose_points(
    kernel: Kernel,
    values: Mapping[str, Tensor],
    pool: Tensor,
    precisions: FloatArray,
    most: int,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[IntArray, bool]:
    """Rows of the `pool`, and whether they are enough. `precisions` are those of the data that each row stands for.

    Each row is drawn in proportion to what the earlier ones leave unexplained (Chen et al., 2022). So repeats are never
    taken, and neither a dense cluster nor a few stray points take them all. They are enough when the remainder is
    `tolerance` times the posterior's variance, on average over the data.
    """
    prior = kernel.evaluate(values, Pairs(pool, pool, diagonal=True)).numpy(force=True)
    left, factor = prior.copy(), pool.new_empty(min(most, len(pool)), len(pool))
    chosen: list[int] = []
    measured = 0.0
    while len(chosen) < len(factor):
        need = np.where(left > 1e-9 * prior, left * precisions, 0).cumsum()
        if chosen and need[-1] <= tolerance * measured:
            return np.array(chosen), True
        row, done = min(int(np.searchsorted(need, rng.random() * need[-1])), len(pool) - 1), factor[: len(chosen)]
        column = kernel.evaluate(values, Pairs(pool[row : row + 1], pool))[0] - done[:, row] @ done
        factor[len(chosen)] = column / max(left[row], 1e-300) ** 0.5
        explained = factor[len(chosen)].square().numpy(force=True)
        left -= explained
        left[row] = 0
        measured += (signal := float(explained @ precisions)) / (1 + signal)
        chosen.append(row)
    return np.array(chosen), bool(np.maximum(left, 0) @ precisions <= tolerance * measured)
