"""Minibatch training of the ELBO: natural gradients for q, and Adam for the hyperparameters and inducing points."""

from dataclasses import replace

import numpy as np
import torch

from gpnb.gp.search_space import SearchSpace
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.likelihoods import Gaussian
from gpnb.gp.sparse.stream import Stream
from gpnb.gp.sparse.variational import Variational, weighted_gram
from gpnb.progress import progress_bar

STEPS = 150
#: The share of each batch in q. Gaussian data need no earlier q, and take a step of 1.
NATURAL_RATE = 0.3


def train(
    features: Features,
    q: Variational,
    space: SearchSpace,
    stream: Stream,
    move: bool,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Features, bool]:
    """The features at the end, and whether an interrupt came first. With `move`, the inducing points move too."""
    likelihood, new, gaussian = stream.likelihood, features.points.new_tensor, isinstance(stream.likelihood, Gaussian)
    size = max(1024, 4 * len(features.points))
    dtype = features.quickest(new(stream.sample(512, rng).x)).dtype
    # q rests on the last few batches, so it must not claim the precision of many more points than those.
    weight = max(1.0, min(len(stream) / size, 20.0 if gaussian else 4.0))
    u = new(
        space.coordinates({name: value.numpy(force=True) for name, value in features.values.items()})
    ).requires_grad_()
    shifts, units = torch.zeros_like(features.points, requires_grad=move), new(stream.sample(size, rng).x.std(axis=0))
    adam = torch.optim.Adam([{"params": [u], "lr": 0.05}, {"params": [shifts], "lr": 0.1}], betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: min((step + 1) / 5, 1, 1.5 * (1 - step / STEPS)))
    first = features.points

    def present() -> Features:
        values = {
            name: new(value).requires_grad_(name in space.names)
            for name, value in space.values(u.numpy(force=True)).items()
        }
        return replace(features, values=values, points=first + units * shifts, jitter=1e-7, dtype=dtype)

    interrupted = False
    try:
        for _ in progress_bar(range(STEPS), show=progress, unit="training steps"):
            batch, now = stream.sample(size, rng), present()
            x, y, offset, scatter = (
                new(batch.x),
                new(batch.y),
                new(batch.offset),
                new(batch.variances) + now.values["noise"] ** 2,
            )
            phi, prior_variance = now(x), now.prior_variance(x)
            with torch.no_grad():
                if gaussian:  # its step needs no earlier q, and q then suits the present kernel
                    q = Variational.from_gram(now, weighted_gram(phi, y - offset, weight / scatter))
                centre = q.mean.to(dtype)
                narrowing = (q.covariance - torch.diag(now.prior_precision)).to(dtype) @ phi
                mean, variance = (centre @ phi).double(), (prior_variance + (phi * narrowing).sum(0)).clamp_min(1e-300)
                _, slope, precision = likelihood.sites(y, scatter, mean + offset, variance)
                # The gradient by the features is known, which spares autograd a product of matrices.
                sensitivity = narrowing.mul_(-precision.to(dtype)).addr_(centre, slope.to(dtype))
                if not gaussian:
                    q = q.towards(
                        Variational.from_gram(now, weighted_gram(phi, mean + slope / precision, weight * precision)),
                        NATURAL_RATE,
                    )
            rest = likelihood.expected_log(y, scatter, mean + offset, variance).sum() - prior_variance @ precision / 2
            adam.zero_grad()
            if (height := (phi * sensitivity).sum() + rest).requires_grad:  # not if everything is fixed
                (-height).backward()
            slopes = {
                name: np.zeros(value.shape) if value.grad is None else value.grad.numpy(force=True)
                for name, value in now.values.items()
            }
            u.grad = new(space.chain_rule(slopes, u.numpy(force=True)))
            adam.step()
            schedule.step()
            u.data.clamp_(new(space.lower), new(space.upper))
    except KeyboardInterrupt:
        interrupted = True
    last = present()
    return replace(
        last,
        values={name: value.detach() for name, value in last.values.items()},
        points=last.points.detach(),
        dtype=torch.float64,
    ), interrupted
