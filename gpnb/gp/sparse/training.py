"""Training the hyperparameters and the inducing points on the collapsed bound (Titsias, 2009).

For Gaussian data the best q has a closed form, so the bound depends on nothing else. Its last term charges for the
remainder that the inducing points cannot describe. Only a share of that is counted here: in full, it would keep the
length scales as long as the present points can follow, whatever the data say.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import ascend
from gpnb.gp.kernel import Pairs
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.likelihoods import Gaussian
from gpnb.gp.sparse.stream import Batch
from gpnb.gp.sparse.variational import lower_times, one_pass, pieces
from gpnb.progress import progress_bar

#: That share: while more points can still be added, and once these are all there will be and must fit as best they can.
SHARE_IN_REFIT, SHARE_IN_MOVE = 0.3, 0.02
#: Points that were chosen for other hyperparameters may be nearly redundant.
JITTER = 1e-7
#: The furthest that a coordinate may go on one set of inducing points, and the most steps that it may take there.
REACH, CLIMBING_STEPS = 2.0, 7
#: The steps that move the points, times their number, so that many points do not take far longer.
MOVING_WORK = 50_000


def _bound(
    features: Features, batch: Batch, share: float, space: SearchSpace, u: FloatArray
) -> tuple[float, FloatArray]:
    """The bound plus the log prior at u, and its gradient. That by the inducing points is left in their `grad`."""
    points = features.points
    values = {name: points.new_tensor(value).requires_grad_() for name, value in space.values(u).items()}
    features = replace(features, values=values, jitter=JITTER)
    with torch.no_grad():
        found = one_pass(features, Gaussian(), [batch], None)
        q, inverse, prior = found.q, features.inverse_factor, torch.diag(features.prior_precision)
        # The gradients by both kernel matrices have closed forms, so autograd sees the kernel alone.
        narrowing = q.covariance - share * prior
        by_inducing = inverse.T @ (narrowing @ (q.precision - prior) - torch.outer(q.mean, q.mean)) @ inverse / 2
        mean, weights, turned, inverse = (
            part.to(features.dtype) for part in (q.mean, q.mean @ inverse, inverse.T @ narrowing, inverse)
        )
    among = features.kernel.evaluate(values, Pairs(points, points, nearby=True))
    (among * by_inducing[: len(points), : len(points)]).sum().backward()
    for x, y, variance, offset in pieces(features, batch):
        cross = features.cross(x).to(features.dtype)
        with torch.no_grad():
            phi = lower_times(inverse, cross)
            residuals = (y - offset).to(phi.dtype) - mean @ phi
            by_cross = torch.addr(turned @ phi, weights, residuals, beta=-1).div_(variance.to(phi.dtype))
        charge = share / 2 * (features.prior_variance(x) / variance).sum()
        torch.autograd.backward([cross, -charge], [by_cross, None])  # type: ignore[list-item]
    slopes = {name: _gradient_of(value) for name, value in values.items()}
    log_prior, prior_gradient, _ = space.log_prior(u)
    bound = found.elbo + (1 - share) * found.remainder_cost
    return bound + log_prior, space.chain_rule(slopes, u) + prior_gradient


def _gradient_of(value: Tensor) -> FloatArray:
    return np.zeros(value.shape) if value.grad is None else value.grad.numpy(force=True)


def _at(features: Features, space: SearchSpace, u: FloatArray) -> Features:
    values = {name: features.points.new_tensor(value) for name, value in space.values(u).items()}
    return replace(features, values=values, jitter=JITTER)


def refit(features: Features, batch: Batch, space: SearchSpace) -> Features:
    """With hyperparameters that suit the `batch` better."""
    u = space.coordinates(features.arrays)
    if len(space):
        limits = np.maximum(space.lower, u - REACH), np.minimum(space.upper, u + REACH)
        quick = features.quickest(features.points.new_tensor(batch.x[:512]))
        u = ascend(partial(_bound, quick, batch, SHARE_IN_REFIT, space), u, limits, CLIMBING_STEPS, tolerance=1.0).u
    return _at(features, space, u)


def move(features: Features, rows: Batch, space: SearchSpace, rng: np.random.Generator, progress: bool) -> Features:
    """With points that Adam has moved to where they help most, along with the hyperparameters, on minibatches."""
    new = features.points.new_tensor
    size = min(max(1024, 3 * len(features.points)), len(rows))
    steps = int(np.clip(MOVING_WORK / len(features.points), 50, 200))
    u = new(space.coordinates(features.arrays)).requires_grad_()
    units = new(rows.x.std(axis=0))
    shifts = torch.zeros_like(features.points, requires_grad=True)
    adam = torch.optim.Adam(
        [{"params": [u], "lr": 0.05}, {"params": [shifts], "lr": 0.1}], betas=(0.8, 0.95), maximize=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: min((step + 1) / 5, 1, 1.5 * (1 - step / steps)))
    quick = features.quickest(new(rows.x[:512]))
    for _ in progress_bar(range(steps), show=progress, unit="training steps"):
        batch = rows.take(rng.choice(len(rows), size, replace=False))
        batch = replace(batch, variances=batch.variances * size / len(rows))  # it stands for all the rows
        points = (features.points + units * shifts).detach().requires_grad_()
        u.grad = new(_bound(replace(quick, points=points), batch, SHARE_IN_MOVE, space, u.numpy(force=True))[1])
        assert points.grad is not None
        shifts.grad = units * points.grad
        adam.step()
        schedule.step()
        u.data.clamp_(new(space.lower), new(space.upper))
    return _at(replace(features, points=features.points + units * shifts.detach()), space, u.numpy(force=True))
