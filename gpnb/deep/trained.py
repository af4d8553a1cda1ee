"""A model before and after training: its settings, and the plain arrays that are both its result and its file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import gpytorch
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpnb.deep.layers import Layer
from gpnb.deep.stack import Stack, seeded
from gpnb.gp.data import as_points, in_order
from gpnb.results import Result
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding, Verdict

MAX_INDUCING = 2048


def check_device(device: str) -> None:
    if str(device) != "cpu":
        raise ValueError(f'Classifiers, deep and latent models take only device="cpu"; got {device!r}.')


@dataclass(frozen=True, kw_only=True)
class Untrained:
    """The settings that all models take."""

    inducing: int | None = None
    steps: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.inducing is not None and not 2 <= self.inducing <= MAX_INDUCING:
            raise ValueError(f"inducing must be from 2 to {MAX_INDUCING}; got {self.inducing}.")
        if self.steps is not None and self.steps < 1:
            raise ValueError(f"steps must be at least 1; got {self.steps}.")


def _own_parameters(stack: Stack) -> Iterator[tuple[str, Tensor]]:
    """Under the names that gpnb has given them. GPyTorch's differ between its versions."""
    for name, module in stack.named_modules(prefix="stack"):
        if isinstance(module, Layer | Stack) or not isinstance(module, gpytorch.Module):
            yield from module.named_parameters(name, recurse=False)


def _layers(stack: Stack) -> list[tuple[str, Layer]]:
    return [(name, module) for name, module in stack.named_modules(prefix="stack") if isinstance(module, Layer)]


def arrays_of(stack: Stack) -> dict[str, np.ndarray]:
    """All that was learnt. Each layer's q is N(mean, rootᵀ root)."""
    tensors = dict(_own_parameters(stack))
    for name, layer in _layers(stack):
        q = layer.q()
        tensors[f"{name}.mean"] = q.mean
        tensors[f"{name}.root"] = q.scale_tril.mT
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Result, Saveable):
    """`facts` are plain JSON. The stack is rebuilt from them and the `arrays`, so a file predicts exactly the same."""

    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checks: Verdict
    kind: ClassVar[str]
    stack_type: ClassVar[type[Stack]]

    @cached_property
    def _stack(self) -> Stack:
        with seeded(0):
            stored = {name: torch.tensor(array).double() for name, array in self.arrays.items()}
            points = torch.zeros(len(stored["stack.head.points"]), self.facts["inputs"]).double()
            stack = self.stack_type(self.facts, points).requires_grad_(False)
            for name, parameter in _own_parameters(stack):
                parameter.copy_(stored[name].view_as(parameter))
            for name, layer in _layers(stack):
                layer.set_q(stored[f"{name}.mean"], stored[f"{name}.root"])
        return stack.eval()

    def _findings(self) -> Iterable[Finding]:
        return self.checks.findings

    @property
    def complete(self) -> bool:
        """False if an interrupt cut the training short."""
        return self.facts.get("complete", "interrupted" not in self.checks.codes)  # a fact only in format 1

    def _scaled(self, x: ArrayLike) -> Tensor:
        centres, widths = self.arrays["x_scaling"]
        return torch.tensor((as_points(in_order(x, self.facts["input_names"]), len(centres)) - centres) / widths)

    def _saved(self) -> Saved:
        return Saved(self.kind, {"facts": self.facts, "verdict": self.checks.as_json()}, self.arrays)

    @classmethod
    def restored(cls, file: Saved, device: str) -> Self:
        """Internal: the model that `save` wrote, in format 1 or 2."""
        check_device(device)
        return cls(file.description["facts"], file.arrays, Verdict.from_json(file.description["verdict"]))
