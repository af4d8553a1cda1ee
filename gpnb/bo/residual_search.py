"""The method for sums of squares: model each residual, and go where their squares add up to least.

Steps stay in a trust region around the best point. When the model sees no way down, or has twice been wrong, the next
evaluation goes where it is least sure instead.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from gpnb.arrays import FloatArray
from gpnb.bo.history import History, Proposal
from gpnb.bo.residual_model import ResidualModel
from gpnb.bo.surrogate import best_new, log_chance_of_success

#: The first points lie this far from the start, in the unit cube.
FIRST_STEP = 0.15
#: A step has missed if it gained less than this share of what the model promised.
MISS = 0.1


def model_of(history: History, slopes: FloatArray | None = None) -> ResidualModel:
    """The model about the best point. It leaves out far points once near ones can fix a quadratic."""
    size, best = len(history.bounds), history.points[history.losses.argmin()]
    count = min((size + 1) * (size + 2) // 2 + size, max(150, 3 * size))
    nearest = np.argsort(np.linalg.norm(history.points - best, axis=1))[:count]
    known = np.zeros((history.residuals.shape[1], size)) if slopes is None else slopes
    return ResidualModel.fit(history.points[nearest], history.residuals[nearest], best, known)


def _first_point(history: History, rng: np.random.Generator) -> FloatArray:
    """The start, and then one step along each axis. A step that failed is tried again the other way, and shorter."""
    size, usable = len(history.bounds), history.points_with("ok", "pending")
    if not len(usable):
        return rng.random(size) if len(history) else np.full(size, 0.5)
    base = usable[0]
    failed = history.points_with("failed") - base
    axis = int(np.argmin(np.count_nonzero(np.abs(usable - base) > 1e-9, axis=0)))
    failures = failed[np.count_nonzero(np.abs(failed) > 1e-9, axis=1) == 1, axis]
    failures = failures[np.abs(failures) > 1e-9]
    low, high = history.bounds.limits[:, axis]
    length = max(FIRST_STEP / (1 + len(failures)), history.bounds.integer[axis] / (high - low + 1))
    step = length * (-np.sign(failures[-1]) if len(failures) else rng.choice([-1, 1]))
    return base + np.eye(size)[axis] * (step if 0 <= base[axis] + step <= 1 else -step)


def _trust(history: History) -> tuple[float, int]:
    """The radius for the next step, and how many steps in a row have missed, after the last one's outcome."""
    memo = history.memo
    if "radius" not in memo:
        return 1.0, 0
    radius, step = memo["radius"], memo["step"]
    last = history.evaluations[memo["number"]]
    if not last.promised or last.status == "pending":
        return radius, 0
    achieved = (memo["best"] - history.loss_of(memo["number"])) / last.promised
    if achieved < MISS:
        return max(step / 2, radius / 10, 1e-9), memo["misses"] + 1
    return min(1.0, max(radius, 2 * step)) if achieved > 0.5 else radius, 0


def _model_minimum(model: ResidualModel, low: FloatArray, high: FloatArray) -> FloatArray:
    unit = np.linalg.norm(model.mean(model.centre[None])) or 1.0  # SciPy's stopping rules are absolute
    found = optimize.least_squares(
        lambda point: model.mean(point[None])[0] / unit,
        np.clip(model.centre, low, high),
        lambda point: model.jacobian(point) / unit,
        (low, high),
        max_nfev=50,
        x_scale=high - low,
    )
    return np.asarray(found.x)


@dataclass(frozen=True, eq=False)
class ResidualSearch:
    """`slopes` (residuals, parameters) are derivatives in the unit cube that are roughly known beforehand.

    They save the evaluations that would measure them, and the model corrects them as it goes.
    """

    slopes: FloatArray | None = None

    def __call__(self, history: History, rng: np.random.Generator) -> Proposal:
        size = len(history.bounds)
        if len(history.succeeded) < (size + 1 if self.slopes is None else 1):
            enough_asked = len(history.points_with("ok", "pending")) > size
            return Proposal(rng.random(size) if enough_asked else _first_point(history, rng), promised=None)
        model, (radius, misses) = model_of(history, self.slopes), _trust(history)
        whole_step = history.bounds.integer / (np.ptp(history.bounds.limits, axis=0) + 1)
        reach = np.maximum(radius, whole_step)
        low, high = np.maximum(model.centre - reach, 0), np.minimum(model.centre + reach, 1)

        point = history.bounds.snap(_model_minimum(model, low, high))
        here, there = np.sum(model.mean(np.array([model.centre, point])) ** 2, axis=1)
        promised, step = float(max(here - there, 0)), float(np.abs(point - model.centre).max())
        memo = {"number": len(history), "radius": radius, "best": float(history.losses.min()), "step": step}
        nearest = history.distance_to_tried(point[None])[0]
        if promised > 1e-6 * here and nearest > 1e-3 * step + 1e-12 and misses < 2:
            return Proposal(point, memo | {"misses": misses}, gain=promised, promised=promised)

        def doubt(points: FloatArray) -> FloatArray:
            room = history.distance_to_tried(points) ** 2  # the model does not know of pending points
            return np.log(model.variance(points) * room + 1e-300) + log_chance_of_success(history, points)

        point, _ = best_new(history, doubt, rng.uniform(low, high, (min(50 * size, 500), size)))
        narrower = radius if misses or len(history.points_with("pending")) else max(radius / 2, 1e-6)
        return Proposal(point, memo | {"misses": 0, "radius": narrower}, gain=promised)


residual_search = ResidualSearch()
