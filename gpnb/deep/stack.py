"""What the models share: a front that moves the points, a GP on top of it, and the loop that trains both."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from gpnb.arrays import Seed
from gpnb.deep.layers import Layer
from gpnb.progress import progress_bar
from gpnb.threads import one_thread

CHUNK = 4096
#: The last natural-gradient steps, at fixed hyperparameters, see up to this many rows each.
FINAL_ROWS = 2**15


class Stack(nn.Module, ABC):
    head: Layer
    #: Adam's rate for the weights of a network. All else takes `rate`.
    network_rate, rate, decay = 0.01, 0.03, 0.0

    #: The share of the training that is done.
    progress = 1.0

    @abstractmethod
    def front(self, x: Tensor) -> Tensor:
        """The inputs of the GP. They may be random."""

    @abstractmethod
    def log_likelihood(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Its expectation for each row, and its expected curvature in each output, which is never negative."""

    def divergence(self) -> Tensor:
        """Of all that Adam trains, from its prior."""
        return torch.zeros(())

    def step(self, x: Tensor, y: Tensor, weights: Tensor, rate: float) -> Tensor:
        """The ELBO, but for the head's own divergence. Its gradient stays in the parameters, and the head's q moves."""
        phi = self.head.features(self.front(x))
        mean, variance = self.head.moments(phi)
        (mean if mean.requires_grad else mean.requires_grad_()).retain_grad()
        heights, curvatures = self.log_likelihood(y, mean, variance)
        (-(elbo := heights @ weights - self.divergence())).backward()
        assert mean.grad is not None
        self.head.natural_step(phi, -mean.grad, curvatures.detach() * weights[:, None], rate)
        return elbo.detach()


@contextmanager
def seeded(rng: Seed) -> Iterator[None]:
    """Torch's layers draw from its global generator, which is put back afterwards."""
    with torch.random.fork_rng(devices=[]), one_thread():
        torch.default_generator.manual_seed(int(np.random.default_rng(rng).integers(2**62)))
        yield


def train(model: Stack, x: Tensor, y: Tensor, weights: Tensor, steps: int, batch: int, progress: bool) -> bool:
    """Maximises the ELBO. Returns whether it got to the end: an interrupt leaves a usable model."""
    groups: list[list[Tensor]] = [[], []]
    for name, parameter in model.named_parameters():
        groups[name.startswith("network")].append(parameter)
    adam = torch.optim.AdamW(
        [
            {"params": groups[0], "lr": model.rate, "weight_decay": 0.0},
            {"params": groups[1], "lr": model.network_rate, "weight_decay": model.decay},
        ],
        betas=(0.9, 0.99),
        fused=True,
    )
    rates = [group["lr"] for group in adam.param_groups]

    def step(size: int, rate: float) -> None:
        rows = torch.randint(len(x), (size,)) if size < len(x) else torch.arange(len(x))
        adam.zero_grad()
        model.step(x[rows], y[rows], weights[rows] * (len(x) / len(rows)), rate)

    complete = True
    try:
        for done in progress_bar(range(steps), show=progress, unit="training steps"):
            model.progress = done / steps
            share = min((done + 1) / 20, 1, 1.5 * (1 - done / steps))
            step(batch, (0.5 if batch >= len(x) else 0.1) * min(1, 1.5 * (1 - done / steps) + 0.1))
            for group, rate in zip(adam.param_groups, rates, strict=True):
                group["lr"] = share * rate
            adam.step()
    except KeyboardInterrupt:
        complete = False
    # q is tied to the kernel, so it moves last. The falling rate averages over batches and over a random front.
    model.requires_grad_(False).progress = 1.0
    for done in range(6):
        step(FINAL_ROWS, 1 / (2 + done))
    return complete
