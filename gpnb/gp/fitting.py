"""The hyperparameter fitter: several starts on few points, then a few well-aimed steps on all of them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, lsq_linear, minimize

from gpnb.arrays import FloatArray
from gpnb.gp.data import Data
from gpnb.gp.dense import DenseSolver
from gpnb.gp.memory import check_memory
from gpnb.gp.parameters import Role, Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem
from gpnb.gp.state_space import StateSpaceSolver, is_markov
from gpnb.threads import one_thread

CLIMBS = 4
STARTS_PER_CLIMB = 4
#: A fit has converged when the next step promises less than this in log L.
TOLERANCE = 1e-3
#: Points whose coordinates all differ by less than this lie on the slopes of one optimum.
SAME_HILL = 0.5


@dataclass(frozen=True, eq=False)
class Optimum:
    u: FloatArray
    #: Without priors, this is log L.
    log_posterior: float
    converged: bool


@dataclass(frozen=True, eq=False)
class Fit:
    """The distinct optima that were found, best first."""

    space: SearchSpace
    optima: tuple[Optimum, ...]


def solver_type(problem: Problem) -> type[ExactSolver]:
    data = problem.data
    if data.x.shape[1] == 1 and data.covariance is None and is_markov(problem.kernel):
        return StateSpaceSolver
    check_memory(
        len(data),
        4,
        "So many points call for gpnb.SVGP. With one input, a Matern kernel takes any number of points.",
    )
    return DenseSolver


def solve(problem: Problem, values: Values) -> ExactSolver:
    return solver_type(problem)(problem, values)


def log_posterior(problem: Problem, space: SearchSpace, u: FloatArray) -> float:
    """log L plus the log of any priors."""
    return solve(problem, space.values(u)).log_likelihood + space.log_prior(u)[0]


def ascend(
    value_and_gradient: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    limits: tuple[FloatArray, FloatArray],
    steps: int,
    tolerance: float,
    known: Sequence[Optimum] = (),
) -> Optimum:
    """The optimum uphill from `start`, by L-BFGS-B. An ascent that comes close to a `known` optimum ends there."""
    # Measured from the start, since the units of y shift log L. Scaled, since the first step is the gradient itself,
    # and would land in a corner where the likelihood is flat.
    base, first_gradient = value_and_gradient(start)
    scale = max(1.0, float(np.linalg.norm(first_gradient)))
    gains = [0.0]

    def objective(u: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = (base, first_gradient) if np.array_equal(u, start) else value_and_gradient(u)
        return (base - value) / scale, -gradient / scale

    def above(found: OptimizeResult) -> Optimum | None:
        near = (optimum for optimum in known if np.abs(optimum.u - found.x).max() < SAME_HILL)
        return next((optimum for optimum in near if optimum.log_posterior > base - found.fun * scale), None)

    def stop_when_flat(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun * scale)
        if (len(gains) > 2 and gains[-1] - gains[-3] < tolerance) or above(intermediate_result):
            raise StopIteration

    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 0, "gtol": 1e-10, "maxls": 8, "maxcor": 20}
    bounds = Bounds(*limits)
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_when_flat
    )
    return above(found) or Optimum(found.x, base - found.fun * scale, found.status != 1)


def climb(
    problem: Problem,
    space: SearchSpace,
    start: FloatArray,
    steps: int = 200,
    tolerance: float = 1e-7,
    known: Sequence[Optimum] = (),
) -> Optimum:
    """`ascend`, on the log posterior of a problem."""
    if not len(space):
        return Optimum(start, log_posterior(problem, space, start), True)

    def value_and_gradient(u: FloatArray) -> tuple[float, FloatArray]:
        solver = solve(problem, space.values(u))
        log_prior, prior_gradient, _ = space.log_prior(u)
        return solver.log_likelihood + log_prior, solver.gradient(space, u) + prior_gradient

    return ascend(value_and_gradient, start, (space.lower, space.upper), steps, tolerance, known)


def _newton_step(
    space: SearchSpace, u: FloatArray, gradient: FloatArray, curvature: FloatArray, reach: float
) -> FloatArray:
    """The best step of the quadratic model, within the bounds and within `reach` in every coordinate."""
    scale = np.sqrt(np.maximum(np.diagonal(curvature), 1e-20))
    root = np.linalg.cholesky(curvature / np.outer(scale, scale) + 1e-8 * np.eye(len(u)))
    limits = np.maximum(space.lower - u, -reach) * scale, np.minimum(space.upper - u, reach) * scale
    return lsq_linear(root.T, np.linalg.solve(root, gradient / scale), limits, method="bvls").x / scale


def polish(
    problem: Problem, space: SearchSpace, u: FloatArray, tolerance: float
) -> tuple[Optimum, ExactSolver, FloatArray]:
    """The optimum near u, and its solution and curvature.

    It takes Newton steps: with the solver's information first, and then with BFGS updates of it.
    """
    solver = solve(problem, space.values(u))
    log_prior, gradient, curvature = space.log_prior(u)
    value = solver.log_likelihood + log_prior
    gradient += solver.gradient(space, u)
    curvature += solver.information(space, u)
    reach = 1.0
    for _ in range(60):
        step = _newton_step(space, u, gradient, curvature, reach)
        along = curvature @ step
        promised = gradient @ step - along @ step / 2
        trial = solve(problem, space.values(u + step))
        log_prior, prior_gradient, prior_curvature = space.log_prior(u + step)
        gain = trial.log_likelihood + log_prior - value
        if gain > 0:
            u, solver, value = u + step, trial, value + gain
        if promised < tolerance or (promised < 30 * tolerance and abs(gain / promised - 1) < 0.2):
            return Optimum(u, value, True), solver, curvature
        if not gain > 0:
            # Stiffen the model along this step, so that it would have predicted what happened.
            if along @ step > 1e-100 and np.isfinite(gain):
                curvature = curvature + 2 * (promised - gain) * np.outer(along, along) / (along @ step) ** 2
            reach = np.abs(step).max() / 2
            continue
        reach = min(2 * reach, 2.0) if gain > promised / 2 else reach
        before, gradient = gradient, solver.gradient(space, u) + prior_gradient
        change = before - gradient
        if np.abs(step).max() > 0.5:  # too far for the old curvature to be of use
            curvature = solver.information(space, u) + prior_curvature
            along = curvature @ step
        if min(change @ step, along @ step) > 1e-100:
            curvature = curvature + np.outer(change, change) / (change @ step) - np.outer(along, along) / (along @ step)
    return Optimum(u, value, False), solver, curvature


def _subset(data: Data, size: int) -> Data:
    """Two thirds spread over all the data, for long scales, and the rest in tight clusters, for short ones."""
    rng = np.random.default_rng(0)  # not a source of randomness: a fit always takes the same subset
    shuffled = rng.permutation(len(data))
    scaled = (data.x - data.x[0]) / np.where(data.x.std(axis=0) > 0, data.x.std(axis=0), 1)
    chosen = np.zeros(len(data), dtype=bool)
    for centre in scaled[shuffled[:3]]:
        chosen[np.argpartition(np.square(scaled - centre).sum(axis=1), size // 9)[: size // 9]] = True
    chosen[shuffled[~chosen[shuffled]][: size - chosen.sum()]] = True
    return data.take(np.flatnonzero(chosen))


def distinct(optima: list[Optimum], tie: float = 5e-3) -> list[Optimum]:
    """Best first, without repeats. Of two that are equally good the earlier stays: the user's own start is first."""
    kept: list[Optimum] = []
    for optimum in optima:
        if all(abs(optimum.log_posterior - other.log_posterior) > tie for other in kept):
            kept.append(optimum)
    return sorted(kept, key=lambda optimum: -optimum.log_posterior)


def _explore(problem: Problem, space: SearchSpace, tolerance: float) -> list[Optimum]:
    """Climbs from the given values, and from the best few starts in each band of length scales."""
    climbs = CLIMBS + 2 * max(0, sum(p.role in (Role.LENGTH, Role.PERIOD) for p in space.free) - 1)
    candidates = space.starts(climbs * STARTS_PER_CLIMB)
    groups = np.split(candidates, climbs)
    if not np.isnan(space.given).all():
        groups.insert(0, np.unique(np.where(np.isnan(space.given), candidates, space.given), axis=0))
    starts = [max(group, key=lambda u: log_posterior(problem, space, u)) for group in groups]
    optima: list[Optimum] = []
    for start in starts:
        optima.append(climb(problem, space, start, tolerance=tolerance, known=optima))
    # A rough climb ends anywhere near its optimum, and must not let a twin with swapped terms displace the user's.
    return distinct(optima, max(5e-3, 20 * tolerance))


def _sees_structure(solver: ExactSolver) -> bool:
    """Whether the optimum clearly beats white noise. A faint signal may show only in more data."""
    problem, data = solver.problem, solver.problem.data
    residuals = data.y - problem.offset
    excess = np.linspace(0, 1, 11)[1:, None] * np.mean(residuals**2) + 1e-300
    variances = np.vstack([data.variances + excess, np.maximum(data.variances, 1e-6 * excess[0])])
    white = -0.5 * np.min(np.sum(residuals**2 / variances + np.log(2 * np.pi * variances), axis=1))
    lost_with_mean = 0.5 * np.log(2 * np.pi * excess[-1, 0] / len(data)) if problem.unknown_mean else 0.0
    return bool(solver.log_likelihood > white + lost_with_mean + 15)


def fit(problem: Problem, space: SearchSpace) -> tuple[Fit, ExactSolver]:
    """Finds the modes of the marginal likelihood (Eq. 7), times any priors."""
    kind = solver_type(problem)
    count = len(problem.data)
    size = int(np.clip(max(count // 3, 16 * len(space)), kind.quick_size // 2, kind.quick_size))
    if not len(space):
        optima = [climb(problem, space, np.empty(0))]
        return Fit(space, tuple(optima)), solve(problem, space.values(optima[0].u))
    while True:
        whole = 1.25 * size >= count
        part = problem if whole else replace(problem, data=_subset(problem.data, size))
        with one_thread() if size < 1000 else nullcontext():
            optima = _explore(part, space, 1e-7 if whole else 1e-2)
        if whole:
            return Fit(space, tuple(optima)), solve(problem, space.values(optima[0].u))
        if _sees_structure(solve(part, space.values(optima[0].u))):
            break
        size *= 3
    # Each rung of the ladder costs a small part of the next, and saves it some steps.
    ladder = [count]
    while ladder[0] > 1.5 * kind.growth * size:
        ladder.insert(0, int(ladder[0] / kind.growth))
    for size in ladder[:-1]:
        optima, _ = _refine(replace(problem, data=_subset(problem.data, size)), space, optima, 0.02)
    cheap = kind is StateSpaceSolver and count < 50_000
    optima, solver = _refine(problem, space, optima, TOLERANCE / 100 if cheap else TOLERANCE)
    return Fit(space, tuple(optima)), solver


def _refine(
    problem: Problem, space: SearchSpace, optima: list[Optimum], tolerance: float
) -> tuple[list[Optimum], ExactSolver]:
    """Carries the optima of a subset over to more data, and drops those that have no chance."""
    rivals = [optimum.u for optimum in optima if optimum.log_posterior > optima[0].log_posterior - 10]
    rivals = [u for i, u in enumerate(rivals) if all(np.abs(u - other).max() > 0.3 for other in rivals[:i])]
    if len(rivals) > 1:
        scores = np.array([log_posterior(problem, space, u) for u in rivals])
        rivals = [rivals[i] for i in np.argsort(-scores) if scores[i] > scores.max() - 20]
    found: list[Optimum] = []
    for u in rivals:
        optimum, solver, _ = polish(problem, space, u, tolerance)
        if not found or optimum.log_posterior > found[0].log_posterior + 5e-3:
            best = solver
        found = distinct([*found, optimum])
    return found, best
