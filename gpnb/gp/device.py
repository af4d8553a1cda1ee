"""The one way from NumPy arrays to tensors."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpnb.gp.parameters import Values


@dataclass(frozen=True)
class Device:
    """Where torch computes, by torch's name for it."""

    name: str

    def __post_init__(self) -> None:
        try:
            self.tensor(0.0)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"The device {self.name!r} cannot compute in float64 here: {error}") from None

    @property
    def strip(self) -> int:
        """Kernels are evaluated in strips of about this many numbers: on a processor, what stays in its cache."""
        return 2**17 if self.name.startswith("cpu") else 2**25

    def tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.name)

    def tensors(self, values: Values) -> dict[str, Tensor]:
        return {name: self.tensor(value) for name, value in values.items()}


CPU = Device("cpu")
