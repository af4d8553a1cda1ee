"""The GP inside a search: refitted at every step, from where the last step left it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.bo.acquisition import Acquisition
from gpnb.bo.history import History
from gpnb.gp import fitting
from gpnb.gp.data import Data
from gpnb.gp.exact import GP
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver


@dataclass(frozen=True, eq=False)
class Surrogate:
    solver: ExactSolver

    @classmethod
    def fit(cls, prior: GP, data: Data, memo: Mapping[str, Any], afresh: bool, steps: int = 5) -> "Surrogate":
        """A few steps from the hyperparameters in `memo`, or a whole fit if there are none or `afresh` is set."""
        problem = prior.problem(data)
        space = SearchSpace(prior.parameters, problem.data, problem.unknown_mean)
        start = space.coordinates(memo.get("hyperparameters", {}))
        if afresh or np.isnan(start).any():
            return cls(fitting.fit(problem, space)[1])
        return cls(fitting.solve(problem, space.values(fitting.climb(problem, space, start, steps, 1e-2).u)))

    @property
    def memo(self) -> dict[str, Any]:
        return {"hyperparameters": {name: value.tolist() for name, value in self.solver.values.items()}}

    def predict(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self.solver.predict(points)
        return mean, np.sqrt(variance)

    def believing(self, points: FloatArray, at_least: float) -> "Surrogate":
        """As if `points` had been measured, and were no better than `at_least`. The search then looks elsewhere."""
        if not len(points):
            return self
        problem, guesses = self.solver.problem, np.maximum(self.predict(points)[0], at_least)
        known = problem.data
        variances = np.append(known.variances, np.zeros(len(points)))
        data = Data(np.vstack([known.x, points]), np.append(known.y, guesses), variances)
        return Surrogate(fitting.solve(replace(problem, data=data), self.solver.values))


def log_chance_of_success(history: History, points: FloatArray) -> FloatArray:
    """Low where the nearest evaluation failed, and near 0 where it succeeded."""
    if len(history.succeeded) == len(history) or not len(history.points_with("failed")):
        return np.zeros(len(points))
    to_failed, to_good = (history.distance_to_tried(points, (status,)) ** 2 for status in ("failed", "ok"))
    return -30 * (to_good / (to_good + to_failed + 1e-300)) ** 3


def best_new(history: History, acquisition: Acquisition, candidates: FloatArray) -> tuple[FloatArray, float]:
    """The most promising candidate that can be evaluated, and is not a repeat if that can be helped."""
    points = history.bounds.snap(candidates)
    heights = acquisition(points)
    best = np.lexsort([heights, history.distance_to_tried(points) > 1e-9])[-1]
    return points[best], float(heights[best])
