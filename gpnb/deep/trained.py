"""What trained stacks have in common: checked inputs, their scaling, a verdict, and a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.deep.stack import CHUNK, Stack
from gpnb.gp.data import as_points, in_order
from gpnb.results import Result
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding, Verdict, left_out, warning

MAX_INPUTS, MAX_INDUCING = 1000, 2048


def check_sizes(x: FloatArray, inducing: int, steps: int | None) -> None:
    if len(x) < 10 or x.shape[1] > MAX_INPUTS:
        raise ValueError(f"It takes at least 10 complete rows of up to {MAX_INPUTS} inputs; there are {x.shape}.")
    if not 2 <= inducing <= MAX_INDUCING or (steps is not None and steps < 1):
        raise ValueError(f"inducing must be from 2 to {MAX_INDUCING}, and steps at least 1.")


def standard_scaling(values: FloatArray) -> FloatArray:
    """Rows of centres and of widths."""
    return np.array([values.mean(0), np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)])


def some_rows(x: Tensor, count: int) -> Tensor:
    """Distinct rows, as inducing points."""
    distinct = x[torch.randperm(len(x))[: 20 * count]].unique(dim=0)
    return distinct[torch.randperm(len(distinct))[:count]]


def spread_rows(x: Tensor, count: int) -> Tensor:
    """Distinct rows, each as far as possible from the earlier ones."""
    pool = some_rows(x, 20 * count)
    chosen, distances = [], torch.full_like(pool[:, 0], torch.inf)
    for _ in range(min(count, len(pool))):
        chosen.append(pool[distances.argmax()])
        distances = torch.minimum(distances, (pool - chosen[-1]).square().sum(1))
    return torch.stack(chosen)


def training_verdict(complete: bool, dropped: int) -> Verdict:
    interrupted = warning("interrupted", "The training was interrupted. This is the model so far.")
    return Verdict([*([] if complete else [interrupted]), *left_out(dropped)])


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Result, Saveable):
    """`facts` are plain JSON. With `arrays` and the stack's own numbers, they are all that a file needs."""

    stack: Stack
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checks: Verdict
    kind: ClassVar[str]

    @staticmethod
    def blank(facts: dict[str, Any], points: Tensor) -> Stack:
        """A stack of the right shape, with these inducing points among its inputs."""
        raise NotImplementedError

    def _findings(self) -> Iterator[Finding]:
        return iter(self.checks.findings)

    @property
    def complete(self) -> bool:
        return bool(self.facts["complete"])

    def _scaled(self, x: ArrayLike) -> FloatArray:
        centres, widths = self.arrays["x_scaling"]
        return np.asarray((as_points(in_order(x, tuple(self.facts["input_names"])), len(centres)) - centres) / widths)

    def _chunks(self, x: FloatArray, size: int = CHUNK) -> Iterator[Tensor]:
        return iter(torch.tensor(x, dtype=self.stack.head.mean.dtype).split(size))

    def _saved(self) -> Saved:
        numbers = {f"stack.{name}": value.numpy(force=True) for name, value in self.stack.state_dict().items()}
        return Saved(self.kind, {"facts": self.facts, "verdict": self.checks.as_json()}, self.arrays | numbers)

    @classmethod
    def restored(cls, file: Saved) -> "Trained":
        description, arrays = file.description, file.arrays
        numbers = {
            name.removeprefix("stack."): torch.tensor(a) for name, a in arrays.items() if name.startswith("stack.")
        }
        shape = len(numbers["head.points"]), description["facts"]["inputs"]
        with torch.random.fork_rng(devices=[]):
            stack = cls.blank(description["facts"], numbers["head.mean"].new_zeros(shape))
        stack.load_state_dict(numbers)
        own = {name: a for name, a in arrays.items() if not name.startswith("stack.")}
        return cls(stack.requires_grad_(False), description["facts"], own, Verdict.from_json(description["verdict"]))
