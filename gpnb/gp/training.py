"""Minibatch training of the ELBO: natural gradients for q, and Adam for the hyperparameters and inducing points."""

import os
from dataclasses import replace

import numpy as np
import torch
from tqdm.auto import tqdm

from gpnb.gp.inducing import Features
from gpnb.gp.likelihoods import Gaussian
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.stream import Stream
from gpnb.gp.variational import Belief, gram_matrix

O = {k: float(v) for k, v in (kv.split("=") for kv in os.environ.get("OPT", "").split())}.get


def train(
    features: Features,
    belief: Belief,
    space: SearchSpace,
    stream: Stream,
    move: bool,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Features, bool]:
    """The features at the end, and whether an interrupt came first. With `move`, the inducing points move too."""
    likelihood, new, gaussian = stream.likelihood, features.points.new_tensor, isinstance(stream.likelihood, Gaussian)
    size, steps = max(2048, int(O("b", 4) * len(features.points))), int(O("steps", 150))
    share = O("rho", 1.0) if gaussian else 0.3
    # q rests on the last few batches, so it must not claim the precision of many more points than those.
    weight = max(1.0, min(len(stream) / size, O("w", 4.0)))
    u = new(
        space.coordinates({name: value.numpy(force=True) for name, value in features.values.items()})
    ).requires_grad_()
    shifts, units = torch.zeros_like(features.points, requires_grad=move), new(stream.sample(size, rng).x.std(axis=0))
    adam = torch.optim.Adam(
        [{"params": [u], "lr": O("lu", 0.05)}, {"params": [shifts], "lr": O("lz", 0.1)}], betas=(O("b1", 0.8), 0.95)
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: min((step + 1) / 5, 1, 1.5 * (1 - step / steps)))
    first = features.points

    def present() -> Features:
        values = {
            name: new(value).requires_grad_(name in space.names)
            for name, value in space.values(u.numpy(force=True)).items()
        }
        return replace(features, values=values, points=first + units * shifts, jitter=1e-7)

    interrupted = False
    try:
        for _ in tqdm(range(steps), "training", disable=not progress, leave=False, delay=1):
            batch, now = stream.sample(size, rng), present()
            x, y, offset, scatter = (
                new(batch.x),
                new(batch.y),
                new(batch.offset),
                new(batch.errors) + now.values["noise"] ** 2,
            )
            phi, prior_variance = now(x), now.prior_variance(x)
            with torch.no_grad():
                if gaussian:  # the step needs no earlier q, and q then suits the present kernel
                    rows = torch.cat([phi, (y - offset)[None]]) * (weight / scatter).sqrt()
                    belief = belief.towards(Belief.from_gram(now, gram_matrix(rows)), share)
                narrowing = (belief.covariance - torch.diag(now.prior_precision)) @ phi
                mean, variance = belief.mean @ phi, (prior_variance + (phi * narrowing).sum(0)).clamp_min(1e-300)
                _, slope, precision = likelihood.sites(y, scatter, mean + offset, variance)
                # The gradient by the features is known, which spares autograd a product of matrices.
                pull = narrowing.mul_(-precision).addr_(belief.mean, slope)
                if not gaussian:
                    rows = torch.cat([phi, (mean + slope / precision)[None]]) * (weight * precision).sqrt()
                    belief = belief.towards(Belief.from_gram(now, gram_matrix(rows)), share)
            height = (
                (phi * pull).sum()
                - prior_variance @ precision / 2
                + likelihood.expected_log(y, scatter, mean + offset, variance).sum()
            )
            adam.zero_grad()
            (-height / len(y)).backward()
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
        last, values={name: value.detach() for name, value in last.values.items()}, points=last.points.detach()
    ), interrupted
