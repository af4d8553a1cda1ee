"""The default method for a scalar function: log expected improvement, in turn everywhere and in a trust region.

One GP cannot resolve both the whole box and the bottom of a valley. So every second step fits its own GP to the points
nearest to the best one, and stays among them. That region shrinks by itself as the points gather.
"""

from dataclasses import replace

import numpy as np

from gpnb.arrays import FloatArray, IntArray
from gpnb.bo.acquisition import ascend, log_expected_improvement
from gpnb.bo.history import History, Proposal
from gpnb.bo.loss_model import fit_loss_model
from gpnb.bo.surrogate import best_new, log_chance_of_success
from gpnb.gp.data import Data

#: The global model takes the best points and an even sample of the rest, so that a step's cost stays bounded.
MAX_POINTS = 300
#: Local steps begin after this many evaluations per parameter.
START = 4
#: A point need be matched only to this share of its height above the best one, so far ones do not blur the minimum.
SLACK = 1e-3


def spread_out(history: History, rng: np.random.Generator, choices: int = 5) -> FloatArray:
    """The middle first. Then the one of some random points that is farthest from all earlier ones."""
    if not len(history):
        return np.full(len(history.bounds), 0.5)
    candidates = history.bounds.snap(rng.uniform(0.05, 0.95, (choices, len(history.bounds))))
    return candidates[history.distance_to_tried(candidates).argmax()]


def without_penalties(history: History) -> History:
    """Counts as failed the values that stand far above all others, as when a function returns 1e10 for "forbidden"."""
    if len(history.succeeded) < 4 or history.to_residuals is not None:
        return history
    heights = np.sort(history.losses - history.losses.min())
    # Only gaps above ordinary values count: those near a minimum that has been found are wide too.
    ordinary = np.quantile(history.losses[: 2 * len(history.bounds) + 2] - history.losses.min(), 0.3, method="lower")
    gaps = np.flatnonzero((heights[1:] / 30 > heights[:-1]) & (heights[:-1] >= ordinary) & (heights[:-1] > 0))
    if not len(gaps := gaps[gaps >= 2]):
        return history
    kept = {
        id(entry)
        for entry, loss in zip(history.succeeded, history.losses, strict=True)
        if loss - history.losses.min() <= heights[gaps[0]]
    }
    evaluations = (
        replace(e, status="failed") if e.status == "ok" and id(e) not in kept else e for e in history.evaluations
    )
    return replace(history, evaluations=tuple(evaluations))


def _data(history: History, rows: IntArray, origin: FloatArray | float, scale: float) -> Data:
    losses = history.losses[rows]
    variances = history.loss_errors[rows] ** 2 + (SLACK * (losses - losses.min())) ** 2
    return Data((history.points[rows] - origin) / scale, losses, variances)


def _global_rows(history: History) -> IntArray:
    best, rest = np.split(np.argsort(history.losses), [MAX_POINTS // 2])
    return np.concatenate([best, rest[:: 1 + 2 * len(rest) // MAX_POINTS]])


def global_data(history: History) -> Data:
    return _data(history, _global_rows(history), 0.5, 1.0)


def column_data(history: History, column: int) -> Data:
    """One objective, as a loss, or one constraint: the latest points, and an even sample of the earlier ones."""
    earlier, latest = np.split(np.arange(len(history.succeeded)), [-MAX_POINTS // 2])
    rows = np.concatenate([earlier[:: 1 + 2 * len(earlier) // MAX_POINTS], latest])
    sign = history.signs[column] if column < len(history.signs) else 1
    return Data(history.points[rows] - 0.5, sign * history.values[rows, column], history.errors[rows, column] ** 2)


def _local_rows(history: History) -> IntArray | None:
    """The points around the best one, if it is their turn and they differ by more than noise."""
    size, best = len(history.bounds), history.points[history.losses.argmin()]
    count = min(int(0.65 * (size + 1) * (size + 2)) + 5, MAX_POINTS)  # a third more than a quadratic needs
    if len(history) % 2 == 0 or len(history) < min(count, START * size):
        return None
    rows = np.argsort(np.linalg.norm(history.points - best, axis=1))[:count]
    noise = np.hypot(np.median(history.loss_errors[rows]), history.memo.get("local", {}).get("noise", 0.0))
    stale = len(history) % 16 == 1  # without a new local fit now and then, a wrong noise would shut these steps off
    return (
        rows
        if np.ptp(history.points[rows], axis=0).any() and (stale or history.losses[rows].std() > 4 * noise)
        else None
    )


def gp_search(history: History, rng: np.random.Generator) -> Proposal:
    size, history = len(history.bounds), without_penalties(history)
    if len(history) < 2 * size + 2 or len(history.succeeded) < 3:
        return Proposal(spread_out(history, rng), promised=None)
    if (rows := _local_rows(history)) is None:
        name, rows, origin, scale = "global", _global_rows(history), np.full(size, 0.5), 1.0
        low, high = np.zeros(size), np.ones(size)
    else:
        name, origin = "local", history.points[rows[0]]
        distances = np.sort(np.abs(history.points[rows] - origin).max(axis=1))
        steps = history.bounds.integer / (np.ptp(history.bounds.limits, axis=0) + 1)
        scale, radius = 2 * distances[-1], np.maximum(distances[min(size, len(rows) - 1)] + 1e-9, steps)
        low, high = np.maximum(origin - radius, 0), np.minimum(origin + radius, 1)

    data = _data(history, rows, origin, scale)
    # The more points there are, the less one more changes the hyperparameters.
    turn, every = len(history) // 2, 1 + len(history) // 40
    fitted = fit_loss_model(data, history.memo.get(name, {}), turn % (4 * every) == 0, refit=turn % every == 0)
    # The lowest measurement of a noisy function is partly luck, so the value to beat is the model's.
    believed = fitted.predict(data.x)[0]
    model = fitted.believing((history.points_with("pending", "failed") - origin) / scale, believed.min())

    def acquisition(points: FloatArray) -> FloatArray:
        improvement = log_expected_improvement(*model.predict((points - origin) / scale), believed.min())
        return improvement + log_chance_of_success(history, points)

    offsets = (high - low) * rng.normal(size=(60, size)) * np.geomspace(1e-3, 0.3, 60)[:, None]
    near = np.clip(history.points[rows[believed.argmin()]] + offsets, low, high)
    far = rng.uniform(low, high, (40 if name == "local" else 250, size))
    near, far = (points[np.argsort(-acquisition(points))] for points in (near, far))
    starts = np.vstack([near[:1], far[: 1 if name == "local" else 3]])
    point, _ = best_new(
        history, acquisition, np.vstack([ascend(acquisition, starts, low, high, 15), near[:1], far[:10]])
    )
    if history.distance_to_tried(point[None])[0] == 0:  # integers, and all the near ones are used up
        point = spread_out(history, rng, choices=200)
    return Proposal(point, {**history.memo, name: fitted.memo["hyperparameters"]})
