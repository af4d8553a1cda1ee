"""The method for sums of squares: model each residual, and go where their squares add up to least."""

import os
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from gpnb.arrays import FloatArray
from gpnb.bo.history import History, Proposal
from gpnb.bo.residual_model import ResidualModel
from gpnb.bo.surrogate import best_new, log_chance_of_success

O = {k: float(v) for k, v in (kv.split("=") for kv in os.environ.get("OPT", "").split())}.get

#: The first points lie this far from the start, in the unit cube.
FIRST_STEP = O("fs", 0.15)


def model_of(history: History, slopes: FloatArray | None = None) -> ResidualModel:
    """The model about the best point. It leaves out far points once near ones can fix a quadratic."""
    size, best = len(history.bounds), history.points[history.losses.argmin()]
    nearest = np.argsort(np.linalg.norm(history.points - best, axis=1))[: (size + 1) * (size + 2) // 2 + int(O("k", 1) * size)]
    known = np.zeros((history.residuals.shape[1], size)) if slopes is None else slopes
    return ResidualModel.fit(history.points[nearest], history.residuals[nearest], best, known)


def _first_point(history: History, rng: np.random.Generator) -> FloatArray:
    """The start, and then one step along each axis, in a random direction if both are open."""
    size = len(history.bounds)
    if not len(history):
        return np.full(size, 0.5)
    if not history.succeeded and not len(history.points_with("pending")):
        return rng.random(size)
    base = history.points[0] if history.succeeded else history.points_with("pending")[0]
    tried, failed = history.points_with("ok", "pending") - base, history.points_with("failed") - base
    axis = int(np.argmin(np.count_nonzero(np.abs(tried) > 1e-9, axis=0)))
    low, high = history.bounds.limits[:, axis]
    length = FIRST_STEP / (1 + np.count_nonzero(np.abs(failed[:, axis]) > 1e-9))
    step = max(length, 1 / (high - low + 1) if history.bounds.integer[axis] else 0) * rng.choice([-1, 1])
    return base + np.eye(size)[axis] * (step if 0 <= base[axis] + step <= 1 else -step)


def _next_radius(history: History, size: int) -> float:
    """The trust region grows after a step that did as promised, and shrinks after one that did not."""
    memo, last = history.memo, history.evaluations[-1]
    if "radius" not in memo:
        return O("r0", 1.0)
    if last.status == "pending" or not memo["promised"]:
        return float(memo["radius"])
    achieved = memo["best"] - history.loss_of(len(history) - 1)
    if achieved > 0.5 * memo["promised"]:
        return float(min(1.0, max(memo["radius"], O("up", 2) * memo["step"])))
    return float(memo["radius"] if achieved > 0.1 * memo["promised"] else max(O("down", 0.5) * memo["step"], memo["radius"] * O("floor", .1), 1e-9))


@dataclass(frozen=True, eq=False)
class ResidualSearch:
    """`slopes` (residuals, parameters) are derivatives in the unit cube that are roughly known beforehand.

    They save the evaluations that would measure them, and the model corrects them as it goes.
    """

    slopes: FloatArray | None = None

    def __call__(self, history: History, rng: np.random.Generator) -> Proposal:
        size = len(history.bounds)
        if len(history.succeeded) < (size + 1 if self.slopes is None else 1):
            return Proposal(_first_point(history, rng))
        model, radius, lowest = model_of(history, self.slopes), _next_radius(history, size), history.losses.min()
        low, high = np.maximum(model.centre - radius, 0), np.minimum(model.centre + radius, 1)
        here = float(np.sum(model.mean(model.centre[None]) ** 2))
        unit = np.sqrt(here) or 1.0
        found = optimize.least_squares(
            lambda point: model.mean(point[None])[0] / unit, np.clip(model.centre, low, high), lambda point: model.jacobian(point) / unit, (low, high), max_nfev=50, x_scale=radius
        )
        point = history.bounds.snap(found.x)
        promised = max(here - float(np.sum(model.mean(point[None]) ** 2)), 0.0)
        step = float(np.abs(point - model.centre).max())
        memo = {"radius": radius, "best": lowest, "promised": promised, "step": step, "misses": 0}
        last = history.memo
        missed = bool(last.get("promised")) and lowest > last["best"] - 0.1 * last["promised"]
        memo["misses"] = last.get("misses", 0) + 1 if missed else 0
        is_new = np.abs(history.points_with("ok", "failed", "pending") - point).max(axis=1).min() > 1e-3 * step + 1e-12
        if promised > O("tiny", 1e-6) * here and is_new and memo["misses"] < O("miss", 2) and not len(history.points_with("pending")):
            return Proposal(point, memo, promised)
        # The model sees no way down, or has twice been wrong: learn where it is least sure.
        candidates = rng.uniform(low, high, (50 * size, size))
        point, _ = best_new(history, lambda u: np.log(model.variance(u) + 1e-300) + log_chance_of_success(history, u), candidates)
        return Proposal(point, memo | {"promised": 0.0, "misses": 0, "radius": radius if missed else max(radius / 2, 1e-6)}, promised)


residual_search = ResidualSearch()
