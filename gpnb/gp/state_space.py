"""The exact solver for Matérn kernels of one input, and their sums, in time and memory linear in n."""

from functools import cache

import numpy as np
from scipy.linalg import block_diag

from gpnb.arrays import FloatArray
from gpnb.gp import kalman
from gpnb.gp.formulas import Matern
from gpnb.gp.kernel import Kernel, Sum
from gpnb.gp.parameters import Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem

# The state is f and its derivatives, with time in units of lengthscale / √(2ν) (Hartikainen & Särkkä, 2010).
# By ν: the feedback matrix plus the identity, and the stationary covariance.
_BLOCKS = {
    0.5: ([[0]], [[1]]),
    1.5: ([[1, 1], [-1, -1]], [[1, 0], [0, 1]]),
    2.5: ([[1, 1, 0], [0, 1, 1], [-1, -3, -2]], [[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]]),
}


def is_markov(kernel: Kernel) -> bool:
    return all(map(is_markov, kernel.parts)) if isinstance(kernel, Sum) else type(kernel) is Matern


@cache
def _structure(orders: tuple[float, ...]) -> tuple[tuple[float, ...], list[int], FloatArray, FloatArray, FloatArray]:
    """The part of a model that no hyperparameter changes, and the term to which each state belongs."""
    generator, stationary = (block_diag(*(_BLOCKS[nu][part] for nu in orders)).astype(float) for part in (0, 1))
    states = [(term, row) for term, nu in enumerate(orders) for row in range(int(nu + 0.5))]
    h = tuple(float(row == 0) for _, row in states)
    return h, [term for term, _ in states], generator, generator @ generator / 2, stationary


def _model(kernel: Kernel, values: Values) -> kalman.Model:
    terms = [leaf for leaf in kernel.leaves() if isinstance(leaf, Matern)]
    h, term_of_state, first, second, stationary = _structure(tuple(term.nu for term in terms))
    rates = [(2 * term.nu) ** 0.5 / values[term.own_parameters["lengthscale"].name].item() for term in terms]
    variances = [values[term.own_parameters["amplitude"].name].item() ** 2 for term in terms]
    return h, np.array(rates)[term_of_state], first, second, stationary * np.array(variances)[term_of_state]


class StateSpaceSolver(ExactSolver):
    """Vectors over the data come and go in the user's order; whitened ones are in the order of time."""

    quick_size = 1000
    growth = 8.0
    sampling_budget = 100_000

    def __init__(self, problem: Problem, values: Values) -> None:
        self._model, self._order = _model(problem.kernel, values), problem.data.order
        self._t = problem.data.x[self._order, 0].copy()
        self._prior_variance = float(np.diagonal(self._model[4]) @ self._model[0])
        super().__init__(problem, values)

    def _factorise(self, jitter: float) -> tuple[float, FloatArray] | None:
        self._variances = (self.problem.data.variances + self.values["noise"] ** 2 * self.problem.factors_of_data)[
            self._order
        ]
        if jitter:
            self._variances += jitter * (self._variances + self._prior_variance)
        white, self._innovation, _ = self._forward(self.problem.columns)
        if not self._innovation.min() > 1e-15 * self._prior_variance:
            return None
        return float(np.log(self._innovation).sum()), white

    def _forward(self, columns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        return kalman.forward(self._model, self._t, self._variances, np.ascontiguousarray(columns[self._order]))

    def _in_user_order(self, array: FloatArray) -> FloatArray:
        restored = np.empty_like(array)
        restored[self._order] = array
        return restored

    def _whiten(self, columns: FloatArray) -> FloatArray:
        return self._forward(columns)[0]

    def _solve(self, columns: FloatArray) -> FloatArray:
        return self._in_user_order(kalman.backward(self._model, self._t, *self._forward(columns))[0])

    def _inverse_diagonal(self) -> FloatArray:
        return self._in_user_order(
            kalman.backward(self._model, self._t, *self._forward(np.empty((len(self._t), 0))))[1]
        )

    def _kernel_times(self, a: FloatArray, b: FloatArray, columns: FloatArray) -> FloatArray:
        product = np.empty((len(a), columns.shape[1]))
        if len(a):
            by_a, by_b = np.argsort(a[:, 0], kind="stable"), np.argsort(b[:, 0], kind="stable")
            targets, sources, columns = a[by_a, 0], b[by_b, 0], np.ascontiguousarray(columns[by_b])
            earlier = kalman.from_earlier(self._model, targets, sources, columns, True)
            later = kalman.from_earlier(self._model, -targets[::-1], -sources[::-1], columns[::-1].copy(), False)
            product[by_a] = earlier + later[::-1]
        return product

    def _condition(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        times = np.concatenate([self._t, x[:, 0]])
        order = np.argsort(times, kind="stable")
        times, variances = times[order], np.concatenate([self._variances, np.full(len(x), np.inf)])[order]
        white, innovation, shared = kalman.forward(self._model, times, variances, np.empty((len(times), 0)))
        variance = np.empty(len(times))
        variance[order] = shared @ self._model[0] - kalman.backward(self._model, times, white, innovation, shared)[2]
        return self._kernel_times(x, self.problem.data.x, self._weights), variance[len(self._t) :]

    def sample(self, x: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
        """Matheron's rule: a prior sample, less what toy data drawn from it would predict, plus the true mean."""
        data = self.problem.data
        times, place = np.unique(np.concatenate([data.x[:, 0], x[:, 0]]), return_inverse=True)
        # Close times make the noiseless filter singular; this adds a millionth of the amplitude.
        nugget = np.full(len(times), 1e-12 * self._prior_variance)
        _, innovation, shared = kalman.forward(self._model, times, nugget, np.empty((len(times), 0)))
        prior = kalman.colour(self._model, times, rng.standard_normal((len(times), size)), innovation, shared)[place]
        scatter = np.sqrt(self._in_user_order(self._variances))[:, None] * rng.standard_normal((len(data), size))
        toys = self._solve(prior[: len(data)] + scatter)
        explained = self._kernel_times(x, data.x, np.column_stack([toys, self._weights]))
        mean, root = self._with_mean(explained[:, size:], self.problem.basis(x))
        return (prior[len(data) :] - explained[:, :size]).T + mean + rng.standard_normal((size, root.shape[1])) @ root.T

    def gradient(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """One pass per parameter. The step's bias is far below a hundredth of an error, even for a million points."""
        step = 2e-6
        moved = (StateSpaceSolver(self.problem, space.values(u + shift)) for shift in step * np.eye(len(u)))
        return (np.array([solver.log_likelihood for solver in moved]) - self.log_likelihood) / step

    def information(self, space: SearchSpace, u: FloatArray) -> FloatArray:
        """Fisher's information, from how each point's innovation and its variance move with u."""
        step, moves = 1e-4, []
        for shift in step * np.eye(len(u)):
            moved = StateSpaceSolver(self.problem, space.values(u + shift))
            ratio = moved._innovation / self._innovation
            moves.append(np.concatenate([moved._white_y * np.sqrt(ratio) - self._white_y, (ratio - 1) / np.sqrt(2)]))
        slopes = np.array(moves) / step
        return slopes @ slopes.T
