"""Searches with measured constraints or two objectives: one GP for each thing that is measured.

The acquisition is the expected improvement, of the loss or of the hypervolume, times the chance that all constraints
hold (Gardner et al., 2014; Emmerich et al., 2011).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from gpnb.arrays import FloatArray, IntArray
from gpnb.bo.acquisition import ascend, log_expected_improvement
from gpnb.bo.gp_search import column_data, spread_out
from gpnb.bo.history import History, Proposal
from gpnb.bo.loss_model import fit_loss_model
from gpnb.bo.surrogate import Surrogate, best_new, log_chance_of_success


def front_rows(losses: FloatArray) -> IntArray:
    """The rows of (n, 2) losses that no other beats in both, by rising first loss."""
    order = np.lexsort(losses.T[::-1])
    second = losses[order, 1]
    return order[second < np.minimum.accumulate(np.append(np.inf, second))[:-1]]


def hypervolume(losses: FloatArray, reference: FloatArray) -> float:
    """The area between the front and the `reference`, a point that is worse in both."""
    inside = losses[np.all(losses < reference, axis=1)]
    front = inside[front_rows(inside)]
    return float(np.diff(np.append(front[:, 0], reference[0])) @ (reference[1] - front[:, 1]))


def log_expected_hypervolume(
    beliefs: Sequence[tuple[FloatArray, FloatArray]], losses: FloatArray, reference: FloatArray
) -> FloatArray:
    """Exact, for two independent Gaussians: the region beyond the front is cut into strips along the first loss."""
    inside = losses[np.all(losses < reference, axis=1)]
    front = inside[front_rows(inside)]
    ends, tops = np.append(front[:, 0], reference[0]), np.append(reference[1], front[:, 1])
    left, below = (
        log_expected_improvement(mean[:, None], std[:, None], limits)
        for (mean, std), limits in zip(beliefs, (ends, tops), strict=True)
    )
    left[:, 1:] += np.log(-np.expm1(np.minimum(left[:, :-1] - left[:, 1:], -1e-300)))
    return np.asarray(special.logsumexp(left + below, axis=1))


def log_chance_within(limits: Sequence[Surrogate], points: FloatArray) -> FloatArray:
    """That every constraint is at most 0."""
    beliefs = (model.predict(points - 0.5) for model in limits)
    return np.asarray(sum((special.log_ndtr(-mean / (std + 1e-150)) for mean, std in beliefs), np.zeros(len(points))))


def tradeoff_search(history: History, rng: np.random.Generator) -> Proposal:
    size, count = len(history.bounds), len(history.signs)
    if len(history) < 2 * size + 2 or len(history.succeeded) < 3:
        return Proposal(spread_out(history, rng), promised=None)
    every = 1 + len(history) // 60
    fitted = [
        fit_loss_model(
            column_data(history, i),
            history.memo.get(str(i), {}),
            len(history) % (4 * every) == 0,
            len(history) % every == 0,
        )
        for i in range(history.values.shape[1])
    ]
    # Points that are under way count as measured, at what the models expect of them.
    pending = history.points_with("pending")
    models, known = [model.believing(pending - 0.5, -np.inf) for model in fitted], np.vstack([history.points, pending])
    believed = np.column_stack([model.predict(known - 0.5)[0] for model in models[:count]])
    allowed = log_chance_within(models[count:], known) > np.log(0.5)
    losses, leaders = believed[allowed], known[allowed] if allowed.any() else known
    if allowed.any():
        leaders = leaders[front_rows(losses) if count == 2 else losses.argmin(0)]
    far = rng.random((300, size))
    if history.reference is not None:
        reference = history.signs * history.reference
    elif count == 2 and allowed.any():
        # A little beyond the ends of the front that the models expect, which may reach further than the measured one.
        likely = far[log_chance_within(models[count:], far) > np.log(0.5)]
        expected = np.vstack([losses, np.column_stack([model.predict(likely - 0.5)[0] for model in models[:count]])])
        ends = expected[front_rows(expected)]
        reference = ends.max(0) + np.maximum(0.1 * np.ptp(ends, axis=0), 0.01 * np.ptp(believed, axis=0)) + 1e-300

    def acquisition(points: FloatArray) -> FloatArray:
        heights = log_chance_within(models[count:], points) + log_chance_of_success(history, points)
        if not allowed.any():
            return heights
        beliefs = [model.predict(points - 0.5) for model in models[:count]]
        if count == 2:
            return heights + log_expected_hypervolume(beliefs, losses, reference)
        return heights + log_expected_improvement(*beliefs[0], losses.min())

    near = rng.choice(leaders, 200) + rng.normal(size=(200, size)) * np.geomspace(3e-3, 0.3, 200)[:, None]
    near, far = (points[np.argsort(-acquisition(points))] for points in (near.clip(0, 1), far))
    ascended = ascend(acquisition, np.vstack([near[:2], far[:2]]), steps=15)
    point, _ = best_new(history, acquisition, np.vstack([ascended, near[:5], far[:5]]))
    if history.distance_to_tried(point[None])[0] == 0:
        point = spread_out(history, rng, choices=200)
    return Proposal(point, {str(i): model.memo["hyperparameters"] for i, model in enumerate(fitted)})
