"""What a solver gives, and the algebra that all exact ones share.

Symbols: K is the kernel matrix of the n data, C = K + errors + noise² their covariance, and L its Cholesky factor.
An unknown mean and the coefficients of other basis functions have flat priors, and are integrated out
 (Rasmussen & Williams, Eqs. 2.42 and 2.45).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.data import Data
from gpnb.gp.device import CPU, Device
from gpnb.gp.kernel import Kernel
from gpnb.gp.matrices import draw
from gpnb.gp.memory import check_memory
from gpnb.gp.parameters import Values
from gpnb.gp.scatter import Scatter
from gpnb.gp.search_space import SearchSpace
from gpnb.results import Estimate

Terms: TypeAlias = Mapping[str, Callable[[FloatArray], FloatArray]]
# Added to the diagonal of C, in turn, until it can be factorised. Relative, so that units play no part.
JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6)


@dataclass(frozen=True, eq=False)
class Problem:
    """A kernel and data, from whose y any known mean has been subtracted.

    `terms` are further basis functions of x, by name, whose coefficients are unknown. With a `scatter`, the noise
    changes from place to place.
    """

    kernel: Kernel
    data: Data
    unknown_mean: bool
    device: Device = CPU
    terms: Terms = field(default_factory=dict)
    scatter: Scatter | None = None

    def noise_factors(self, x: FloatArray) -> FloatArray:
        """Internal: the variance of the noise at x, in units of the hyperparameter `noise`²."""
        return self.scatter(x) ** 2 if self.scatter else np.ones(len(x))

    @cached_property
    def factors_of_data(self) -> FloatArray:
        """`noise_factors` at the data."""
        return self.noise_factors(self.data.x)

    @property
    def names(self) -> list[str]:
        """Of all unknown coefficients: the mean's, the terms', and those of the data's nuisance columns."""
        return [*(["mean"] if self.unknown_mean else []), *self.terms, *self.data.nuisance]

    def basis(self, x: FloatArray) -> FloatArray:
        """Internal: the functions with unknown coefficients, at x: a constant for an unknown mean, then the terms."""
        constant = np.ones((len(x), int(self.unknown_mean)))
        return np.column_stack([constant, *(term(x) for term in self.terms.values())])

    @cached_property
    def columns(self) -> FloatArray:
        """The y values, and then one column for each of `names`."""
        return np.column_stack([self.data.y - self.offset, self.basis(self.data.x), *self.data.nuisance.values()])

    @cached_property
    def offset(self) -> float:
        """Taken off y first, so that a large constant costs no digits."""
        return float(np.mean(self.data.y)) if self.unknown_mean else 0.0


class Solver(ABC):
    """A posterior, less any known mean."""

    @abstractmethod
    def noise_variance(self, x: FloatArray) -> FloatArray:
        """Of a new measurement at x, beyond its own error."""

    @abstractmethod
    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Mean and variance of the function at x (Eq. 6)."""

    @abstractmethod
    def weighted_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        """Mean and covariance of the sums `weights @ f(x)`; without weights, of f(x) itself."""

    def sample(self, x: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
        """Posterior functions at x, one per row."""
        check_memory(len(x), 5, "Sample at fewer points.")
        return draw(*self.weighted_sums(x, None), size, rng)


class Solution(Solver):
    """A posterior at fixed hyperparameters."""

    values: Values
    log_likelihood: float


class ExactSolver(Solution):
    """The exact posterior of a `Problem`. Subclasses say how to compute with C and K."""

    #: The number of points on which trying several starts is still quick.
    quick_size: int
    #: From there on, the factor by which a fit enlarges its subset of the data.
    growth: float
    #: The number of solutions that an average can afford in a round, times the number of points.
    sampling_budget: int

    def __init__(self, problem: Problem, values: Values) -> None:
        self.problem, self.values = problem, values
        for self.jitter in JITTERS:
            if (factorised := self._factorise(self.jitter)) is not None:
                break
        else:
            raise np.linalg.LinAlgError("The covariance of the data is singular. Give yerr or noise.")
        log_determinant, white = factorised
        self._white_y, self._white_basis = white[:, 0], white[:, 1:]
        #: The basis functions' coefficients, and a root of their covariance.
        self._coefficients, self._coefficient_root = np.zeros(0), np.zeros((0, 0))
        if white.shape[1] > 1:
            products = white.T @ white
            sizes = np.sqrt(np.diagonal(products)[1:]) + 1e-150
            precisions, axes = np.linalg.eigh(products[1:, 1:] / sizes / sizes[:, None])
            known = precisions > 1e-12  # a subset of the data may lack a group
            self._coefficient_root = axes[:, known] / np.sqrt(precisions[known]) / sizes[:, None]
            self._coefficients = self._coefficient_root @ (products[0, 1:] @ self._coefficient_root)
            self._white_y = self._white_y - self._white_basis @ self._coefficients
            log_determinant += np.log(precisions[known] / (2 * np.pi)).sum() + 2 * np.log(sizes[sizes > 1e-149]).sum()
        chi2 = self._white_y @ self._white_y
        self.log_likelihood = -0.5 * float(chi2 + log_determinant + len(white) * np.log(2 * np.pi))

    @abstractmethod
    def _factorise(self, jitter: float) -> tuple[float, FloatArray] | None:
        """log |C| and L⁻¹ `problem.columns`, or None if C is singular."""

    @abstractmethod
    def _whiten(self, columns: FloatArray) -> FloatArray:
        """L⁻¹ columns."""

    @abstractmethod
    def _solve(self, columns: FloatArray) -> FloatArray:
        """C⁻¹ columns."""

    @abstractmethod
    def _inverse_diagonal(self) -> FloatArray:
        """The diagonal of C⁻¹."""

    @abstractmethod
    def _kernel_times(self, a: FloatArray, b: FloatArray, columns: FloatArray) -> FloatArray:
        """K(a, b) columns."""

    @abstractmethod
    def _condition(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """K(x, data) `_weights`, and the posterior variance at x if the mean were known."""

    @abstractmethod
    def gradient(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """d log L / du, where u is this solver's own place in `space`."""

    @abstractmethod
    def information(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """A cheap, positive semi-definite stand-in for −d² log L / du²."""

    def noise_variance(self, x: FloatArray) -> FloatArray:
        return self.values["noise"] ** 2 * self.problem.noise_factors(x)

    def coefficient(self, name: str) -> Estimate:
        """That of a term or a nuisance column."""
        place = self.problem.names.index(name)
        return Estimate(float(self._coefficients[place]), float(np.linalg.norm(self._coefficient_root[place])))

    @property
    def fixes_all_coefficients(self) -> bool:
        """False if the data cannot tell some terms from each other."""
        return self._coefficient_root.shape[1] == len(self._coefficients)

    @cached_property
    def _weights(self) -> FloatArray:
        """Columns α = C⁻¹ (y − mean), and C⁻¹ times each basis function."""
        columns = self.problem.columns.copy()
        columns[:, 0] -= columns[:, 1:] @ self._coefficients
        return self._solve(columns)

    def _with_mean(self, explained: FloatArray, basis: FloatArray) -> tuple[FloatArray, FloatArray]:
        """From K(x, data) `_weights`: the posterior mean, and a root of the covariance that the coefficients add."""
        mean = explained[:, 0] + basis @ self._coefficients[: basis.shape[1]]
        if self.problem.unknown_mean:
            mean += self.problem.offset * basis[:, 0]
        return mean, basis @ self._coefficient_root[: basis.shape[1]] - explained[:, 1:] @ self._coefficient_root

    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        explained, variance = self._condition(x)
        mean, root = self._with_mean(explained, self.problem.basis(x))
        return mean, np.maximum(variance, 0) + np.square(root).sum(axis=1)

    def weighted_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        (with_data, among), basis = self._prior_of_sums(x, weights), self.problem.basis(x)
        white = self._whiten(with_data)
        mean, root = self._with_mean(with_data.T @ self._weights, basis if weights is None else weights @ basis)
        covariance = among - white.T @ white + root @ root.T
        return mean, (covariance + covariance.T) / 2

    def _beyond_basis(self, columns: FloatArray) -> FloatArray:
        """L⁻¹ columns, less what the basis functions can mimic."""
        white, directions = self._whiten(columns), self._white_basis @ self._coefficient_root
        return white - directions @ (directions.T @ white)

    def significances(self, columns: FloatArray) -> FloatArray:
        """For each column over the data: its coefficient over its error, if it alone were added to the basis."""
        white = self._beyond_basis(columns)
        return np.asarray(self._white_y @ white / np.maximum(np.linalg.norm(white, axis=0), 1e-150))

    @property
    def scaled_residuals(self) -> FloatArray:
        """α: each point's residual over its own variance."""
        return self._weights[:, 0]

    def _prior_of_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        """The prior covariance of the sums with the data, and among themselves."""
        columns = np.eye(len(x)) if weights is None else np.ascontiguousarray(weights.T)
        among = self._kernel_times(x, x, columns)
        return self._kernel_times(self.problem.data.x, x, columns), among if weights is None else weights @ among

    @cached_property
    def leave_one_out(self) -> tuple[FloatArray, FloatArray]:
        """Each point's distance from what all the others predict, and the variance of that (R & W, Eq. 5.12)."""
        diagonal = self._inverse_diagonal()
        precision = diagonal - np.square(self._weights[:, 1:] @ self._coefficient_root).sum(axis=1)
        # A point that alone fixes a coefficient cannot be predicted by the others.
        is_predicted = precision > 1e-10 * diagonal
        variance = 1 / np.where(is_predicted, precision, 1e-10 * diagonal)
        return np.where(is_predicted, self._weights[:, 0] * variance, 0.0), variance

    def pulls(self) -> FloatArray:
        """The same distances, in standard deviations."""
        residuals, variances = self.leave_one_out
        return residuals / np.sqrt(variances)


def central_differences(function: Callable[[FloatArray], Any], u: FloatArray, step: float) -> FloatArray:
    """d function / du, with u along the first axis."""
    return np.array([(function(u + shift) - function(u - shift)) / (2 * step) for shift in step * np.eye(len(u))])
