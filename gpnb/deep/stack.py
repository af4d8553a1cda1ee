"""What the models share: a front that moves the points, a GP on top of it, and the loop that trains both."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import gpytorch
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from gpnb.arrays import Seed
from gpnb.deep.layers import Layer
from gpnb.progress import progress_bar
from gpnb.threads import one_thread
from gpnb.verdicts import Finding, warning

#: The most rows in one call of a layer, whose memory grows with them.
CHUNK = 4096
WARM_UP = 20
#: Training has converged if its end raised the ELBO by less than this, per measured value.
TOLERANCE = 0.1


class Stack(gpytorch.models.deep_gps.DeepGP):
    """`forward` gives the inputs of the `head`. They may be random."""

    head: Layer
    #: Adam's rate. The weights of a network take a third of it, and decay.
    rate = 0.03
    decay = 0.0
    batch = 512
    #: How many measured values a row holds.
    values = 1
    #: The share of the training that is done.
    progress = 1.0

    def expected_log_prob(self, y: Tensor, f: Normal) -> Tensor:
        """Of each row, under the head's marginals."""
        raise NotImplementedError

    def kl_divergence(self) -> Tensor:
        """Of every q from its prior."""
        return self.variational_strategy.kl_divergence()


def curvature_term(variance: Tensor, curvature: Tensor) -> Tensor:
    """Zero for each row, but with the gradient −curvature / 2 in each `variance` (Price's theorem).

    It stands in for a gradient whose sign is not sure, with which a natural step could make q's precision negative.
    """
    return (curvature.detach() * (variance.detach() - variance)).sum(1) / 2


@contextmanager
def seeded(rng: Seed) -> Iterator[None]:
    """Torch's layers draw from its global generator, which is put back afterwards."""
    with torch.random.fork_rng(devices=[]), one_thread():
        torch.default_generator.manual_seed(int(np.random.default_rng(rng).integers(2**62)))
        yield


def batches(count: int, size: int) -> Iterator[Tensor]:
    """Row numbers, epoch after epoch."""
    while True:
        yield from torch.randperm(count).tensor_split(math.ceil(count / size))


def _adam(model: Stack) -> torch.optim.Optimizer:
    named = dict(model.named_parameters())
    # Inducing points that jump by a good part of a length scale blur fine structure.
    share = min(1, 2 * model.head.kernel.lengthscale.min().item())
    points = {"params": named.pop("head.points"), "lr": share * model.rate}
    weights = [named.pop(name) for name in list(named) if name.startswith("network")]
    network = {"params": weights, "lr": model.rate / 3, "weight_decay": model.decay}
    groups = [{"params": named.values()}, points, network]
    return torch.optim.AdamW(groups, model.rate, betas=(0.9, 0.99), weight_decay=0, fused=True)


def train(model: Stack, x: Tensor, y: Tensor, weights: Tensor, steps: int, progress: bool) -> list[Finding]:
    """Maximises the ELBO, and says if it did not get there. An interrupt leaves a usable model."""
    adam = _adam(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        adam, lambda done: min((done + 1) / WARM_UP, 1, 1.5 * (1 - done / steps))
    )
    ngd = gpytorch.optim.NGD(model.head.q.parameters(), num_data=1)

    def natural_step(rows: Tensor, rate: float) -> float:
        """Leaves the other gradients for Adam, and returns the ELBO."""
        model.zero_grad()
        log_probs = model.expected_log_prob(y[rows], model.head(model(x[rows])))
        elbo = log_probs @ weights[rows] * len(x) / len(rows) - model.kl_divergence()
        (-elbo).backward()
        ngd.param_groups[0]["lr"] = rate
        ngd.step()
        ngd.zero_grad()  # so that Adam passes over the head's q
        return elbo.item()

    elbos = []
    rows = batches(len(x), model.batch)
    natural_rate = 0.5 if len(x) <= model.batch else 0.1
    try:
        for done in progress_bar(range(steps), show=progress, unit="training steps"):
            model.progress = done / steps
            elbos.append(natural_step(next(rows), natural_rate * min(1, 1.6 - 1.5 * model.progress)))
            adam.step()
            schedule.step()
        findings = _convergence(elbos, float(weights.sum()) * model.values)
    except KeyboardInterrupt:
        findings = [warning("interrupted", "The training was interrupted. This is the model so far.")]
    # q is tied to the kernel, so it moves last. The falling rate averages over batches and over a random front.
    model.requires_grad_(False).head.q.requires_grad_()
    rows = batches(len(x), CHUNK)
    for done in range(6 + len(elbos) // 50):
        natural_step(next(rows), 1 / (2 + done))
    return findings


def _convergence(elbos: list[float], values: float) -> list[Finding]:
    """Compares the last tenth of the steps with the tenth before. Too few steps cannot show that the ELBO is level."""
    window = max(len(elbos) // 10, WARM_UP)
    gain = (sum(elbos[-window:]) - sum(elbos[-2 * window : -window])) / window / values
    if len(elbos) >= 2 * window and gain < TOLERANCE:
        return []
    return [warning("not_converged", f"The training had not converged after {len(elbos)} step(s). Raise steps.")]
