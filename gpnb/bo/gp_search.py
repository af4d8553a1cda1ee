"""The default method for a scalar function: a GP with a learned quadratic term, in and out of a trust region."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.bo.acquisition import ascend, log_expected_improvement
from gpnb.bo.history import History, Proposal
from gpnb.bo.surrogate import Surrogate, best_new, log_chance_of_success
from gpnb.gp import fitting
from gpnb.gp.data import Data
from gpnb.gp.formulas import Matern
from gpnb.gp.kernel import Leaf, Pairs, hyperparameter
from gpnb.gp.parameters import Role, Setting
from gpnb.gp.prior import GP
from gpnb.gp.search_space import SearchSpace

O = {k: float(v) for k, v in (kv.split("=") for kv in os.environ.get("OPT", "").split())}.get


@dataclass(frozen=True)
class Quadratic(Leaf):
    """Polynomials of second degree about 0."""

    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def formula(self, pairs: Pairs) -> Tensor:
        inner = (pairs.a * pairs.b).sum(-1) if pairs.diagonal else pairs.a @ pairs.b.T
        inner = inner * (4 / pairs.a.shape[1])
        return inner * (inner + O("lin", 0.5))


_PRIOR = GP(Matern(nu=2.5) + Quadratic())


def _fit(data, memo, afresh):
    problem = _PRIOR.problem(data)
    space = SearchSpace(_PRIOR.parameters, problem.data, True)
    size, spread = data.x.shape[1], data.y.std() or 1.0
    usual = {"matern.lengthscale": np.full(size, O("l", 0.3) * size**0.5), "matern.amplitude": spread, "quadratic.amplitude": 0.3*spread, "noise": 1e-3 * spread}
    centre = space.coordinates(usual)
    width = np.array([O("w", 0.8) if role is Role.LENGTH else 4.0 for role in space.roles])
    def log_prior(u):
        return -0.5 * np.sum(((u - centre) / width) ** 2), (centre - u) / width**2
    start = space.coordinates(memo)
    starts = [] if np.isnan(start).any() else [start]
    if afresh or not starts:
        starts += [centre, space.coordinates(usual | {"matern.amplitude": 1e-3 * spread, "quadratic.amplitude": 2 * spread, "noise": 1e-4*spread})]
        if len(starts) == 3:
            starts = [start, starts[1 + (len(data) // 4) % 2]]
    best = max((fitting.climb(problem, space, u, int(O("fs", 4)) if u is start else 10, 1e-1, log_prior) for u in starts), key=lambda o: o.log_likelihood)
    return Surrogate(fitting.solve(problem, space.values(best.u)))


def gp_search(history: History, rng: np.random.Generator) -> Proposal:
    size = len(history.bounds)
    first = int(O("init", 2) * size + 2)
    if len(history) < first or len(history.succeeded) < 3:
        if not len(history):
            return Proposal(np.full(size, 0.5))
        tried = history.points_with("ok", "failed", "pending")
        candidates = history.bounds.snap(rng.uniform(0.05, 0.95, (int(O("mm", 5)), size)))
        return Proposal(candidates[np.square(candidates[:, None] - tried).sum(-1).min(1).argmax()])
    points, losses = history.points, history.losses
    best = points[losses.argmin()]
    local = len(history) % O("cycle", 2) != 0 and len(history) >= O("lstart", 4) * size
    keep = np.argsort(np.linalg.norm(points - best, axis=1))
    if local:
        keep = keep[: int(O("k", 1.3) * (size + 1) * (size + 2) / 2 + 5)]
        scale = 2 * np.abs(points[keep] - best).max()
        origin = best
    else:
        origin, scale = np.full(size, 0.5), 1.0
    name = "local" if local else "global"
    data = Data((points[keep] - origin) / scale, losses[keep], history.loss_errors[keep] ** 2)
    fitted = _fit(data, history.memo.get(name, {}), len(history) % 8 < 2)
    model = fitted.believing((history.points_with("pending", "failed") - origin) / scale, losses.min())
    threshold = model.predict(data.x)[0].min()

    def acquisition(u):
        mean, std = model.predict((u - origin) / scale)
        return log_expected_improvement(mean, std * (O("shrink", 1) if local else 1), threshold) + log_chance_of_success(history, u)

    if local:
        radius = O("r", 1) * np.sort(np.abs(points - best).max(axis=1))[min(int(O("rk", 1) * size), len(points) - 1)] + 1e-9
        low, high = np.maximum(best - radius, 0), np.minimum(best + radius, 1)
    else:
        low, high = np.zeros(size), np.ones(size)
    near = best + (high - low) * rng.normal(size=(100, size)) * np.geomspace(1e-3, 0.3, 100)[:, None]
    candidates = np.vstack([np.clip(near, low, high), rng.uniform(low, high, (50 if local else 300, size))])
    heights = acquisition(candidates)
    starts = candidates[[*np.argsort(-heights[:100])[:1], *100 + np.argsort(-heights[100:])[: 1 if local else 3]]]
    point, _ = best_new(history, acquisition, np.vstack([ascend(acquisition, starts, low, high, int(O("as", 20))), starts]))
    return Proposal(point, {**history.memo, name: fitted.memo["hyperparameters"]})
