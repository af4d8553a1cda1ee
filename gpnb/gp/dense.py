"""The exact solver for any kernel: a Cholesky factor in float64, at every size."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.gp.kernel import Pairs
from gpnb.gp.matrices import strips
from gpnb.gp.parameters import Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem

PREDICTION_CHUNK = 2**22


class DenseSolver(ExactSolver):
    quick_size = 200
    growth = 2.2
    sampling_budget = 4000

    def __init__(self, problem: Problem, values: Values) -> None:
        self._device = problem.device
        self._x, self._tensors = self._device.tensor(problem.data.x), self._device.tensors(values)
        super().__init__(problem, values)

    def _kernel(self, a: Tensor, b: Tensor, values: Mapping[str, Tensor] | None = None) -> Tensor:
        return self.problem.kernel.evaluate(values or self._tensors, Pairs(a, b))

    def _lower_strips(self, values: Mapping[str, Tensor]) -> Iterator[tuple[slice, Tensor]]:
        """Rows of K, each strip only as far as its last diagonal element."""
        for rows in strips(len(self._x), self._x.numel(), self._device.strip):
            yield rows, self._kernel(self._x[rows], self._x[: rows.stop], values)

    def _matrix(self, a: Tensor, b: Tensor) -> Tensor:
        parts = [self._kernel(a[rows], b) for rows in strips(len(a), b.numel(), self._device.strip)]
        return torch.cat(parts) if parts else a.new_empty(0, len(b))

    def _factorise(self, jitter: float) -> tuple[float, FloatArray] | None:
        data = self.problem.data
        covariance = self._x.new_zeros(len(data), len(data))
        for rows, strip in self._lower_strips(self._tensors):
            covariance[rows, : rows.stop] = strip
        diagonal = covariance.diagonal()
        if data.covariance is None:
            diagonal.add_(self._device.tensor(data.variances))
        else:
            covariance.add_(self._device.tensor(data.covariance))
        diagonal.add_(self._device.tensor(self.values["noise"] ** 2 * self.problem.factors_of_data)).mul_(1 + jitter)
        self._factor, failed = torch.linalg.cholesky_ex(covariance)
        pivots = self._factor.diagonal().numpy(force=True) ** 2
        # A pivot at the level of rounding is luck, and would give nonsense.
        if failed or not np.all(pivots > 1e-15 * diagonal.numpy(force=True)):
            return None
        return float(np.log(pivots).sum()), self._whiten(self.problem.columns)

    def _whiten(self, columns: FloatArray) -> FloatArray:
        return torch.linalg.solve_triangular(self._factor, self._device.tensor(columns), upper=False).numpy(force=True)

    def _solve(self, columns: FloatArray) -> FloatArray:
        white = self._device.tensor(self._whiten(columns))
        return torch.linalg.solve_triangular(self._factor.T, white, upper=True).numpy(force=True)

    def _inverse_diagonal(self) -> FloatArray:
        return torch.cholesky_inverse(self._factor).diagonal().numpy(force=True).copy()

    def _kernel_times(self, a: FloatArray, b: FloatArray, columns: FloatArray) -> FloatArray:
        left, right, factors = self._device.tensor(a), self._device.tensor(b), self._device.tensor(columns)
        return torch.cat(
            [self._kernel(left[rows], right) @ factors for rows in strips(len(a), b.size, self._device.strip)]
        ).numpy(force=True)

    def _prior_of_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        if weights is not None:
            return super()._prior_of_sums(x, weights)
        points = self._device.tensor(x)
        return self._matrix(self._x, points).numpy(force=True), self._matrix(points, points).numpy(force=True)

    @cached_property
    def _weight_tensor(self) -> Tensor:
        return self._device.tensor(self._weights)

    def _condition_tensor(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cross = self._matrix(x, self._x)
        white = torch.linalg.solve_triangular(self._factor, cross.T, upper=False)
        prior = self.problem.kernel.evaluate(self._tensors, Pairs(x, x, diagonal=True))
        return cross @ self._weight_tensor, prior - white.square().sum(0)

    def _condition(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        explained, variance = np.empty((len(x), self._weights.shape[1])), np.empty(len(x))
        for rows in strips(len(x), len(self._x), PREDICTION_CHUNK):
            explained[rows], variance[rows] = (
                part.numpy(force=True) for part in self._condition_tensor(self._device.tensor(x[rows]))
            )
        return explained, variance

    def gradient(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """½ tr((ααᵀ − C⁻¹) dC): autograd sees only the kernel, strip by strip, never the factorisation."""
        weights = self._device.tensor(
            np.column_stack([self._weights[:, 0], self._weights[:, 1:] @ self._coefficient_root])
        )
        sensitivity = torch.cholesky_inverse(self._factor).T.addmm_(weights, weights.T, beta=-1)
        slopes = {name: np.zeros_like(self.values[name]) for name in space.names}
        slopes["noise"] = self.values["noise"] * (
            sensitivity.diagonal().numpy(force=True) @ self.problem.factors_of_data
        )
        free = {name: self._tensors[name].detach().requires_grad_() for name in space.names if name != "noise"}
        if free:
            with torch.enable_grad():
                for rows, strip in self._lower_strips({**self._tensors, **free}):
                    # Left of its diagonal block, a strip also stands for its mirror image.
                    sensitivity[rows, rows] *= 0.5
                    parts = torch.autograd.grad(
                        strip, list(free.values()), sensitivity[rows, : rows.stop], allow_unused=True
                    )
                    for name, part in zip(free, parts, strict=True):
                        slopes[name] += 0 if part is None else part.numpy(force=True)
        return space.chain_rule(slopes, u)

    def _times_covariance(self, values: Values, vector: Tensor) -> Tensor:
        product = self._device.tensor(values["noise"] ** 2 * self.problem.factors_of_data) * vector
        for rows, strip in self._lower_strips(self._device.tensors(values)):
            product[rows] += strip @ vector[: rows.stop]
            product[: rows.start] += vector[rows] @ strip[:, : rows.start]
        return product

    def information(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """The average information ½ (dC α)ᵀ C⁻¹ (dC α) of Gilmour et al. (1995), which costs n², not n³."""
        alpha, step = self._weight_tensor[:, 0].contiguous(), 1e-4
        here = self._times_covariance(self.values, alpha)
        moved = [self._times_covariance(space.values(u + shift), alpha) for shift in step * np.eye(len(u))]
        white = self._beyond_basis(((torch.stack(moved) - here) / step).T.numpy(force=True))
        return white.T @ white / 2
