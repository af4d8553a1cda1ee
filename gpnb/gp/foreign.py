"""Any GPyTorch kernel as a gpnb kernel."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gpytorch
import torch
from torch import Tensor

from gpnb.gp.kernel import Leaf, Pairs, hyperparameter
from gpnb.gp.parameters import Fixed, Role, Setting, plain

_ROLES = {"lengthscale": Role.LENGTH, "period_length": Role.PERIOD, "outputscale": Role.VARIANCE}


def _exact_distance(a: Tensor, b: Tensor, diag: bool = False, square_dist: bool = False, **options: Any) -> Tensor:
    """Stands in for `Kernel.covar_dist`, whose expanded square fails far from the data's middle."""
    if options.get("last_dim_is_batch"):
        a, b = a.transpose(-1, -2).unsqueeze(-1), b.transpose(-1, -2).unsqueeze(-1)
    squared = (a - b if diag else a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1)
    return squared if square_dist else squared.clamp_min(1e-40).sqrt()


@dataclass(frozen=True)
class FromGPyTorch(Leaf):
    """Any kernel of GPyTorch, as one of gpnb.

    Parameters
    ----------
    module
        It is copied. Its present values are the given ones, and priors on them are not used.
    amplitude
        A kernel without a `ScaleKernel` gets one, which starts at 1.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> import gpytorch
    >>> kernel = gpnb.FromGPyTorch(gpytorch.kernels.RQKernel())
    >>> sorted(gpnb.GP(kernel).fit(x, y).params)
    ['alpha', 'amplitude', 'lengthscale', 'noise']
    """

    module: Any
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def __post_init__(self) -> None:
        if not isinstance(self.module, gpytorch.kernels.Kernel):
            raise TypeError(f"Expected a gpytorch.kernels.Kernel; got {type(self.module).__name__}.")
        module = deepcopy(self.module).double()
        for part in module.modules():
            part.covar_dist = _exact_distance
        object.__setattr__(self, "module", module)
        super().__post_init__()

    @cached_property
    def _raw(self) -> dict[str, tuple[str, Tensor, Any]]:
        """Name, tensor and constraint of each of GPyTorch's raw parameters, by its public name."""
        entries = self.module.named_parameters_and_constraints()
        return {name.replace("raw_", ""): (name, raw, constraint) for name, raw, constraint in entries}

    def _declared(self) -> Iterator[tuple[str, Role, Any]]:
        for name, (raw_name, raw, constraint) in self._raw.items():
            if _is_positive(constraint):
                role, value = _ROLES.get(name.rpartition(".")[2], Role.RATIO), constraint.transform(raw)
            else:
                name, role, value = raw_name, Role.REAL, raw
            setting = plain(value.flatten().squeeze().numpy(force=True), name)
            yield name, role, setting if raw.requires_grad else Fixed(setting)
        if self.amplitude is not None:
            yield "amplitude", Role.AMPLITUDE, self.amplitude
        elif not any(name.endswith("outputscale") for name in self._raw):
            yield "amplitude", Role.AMPLITUDE, 1.0

    def formula(self, pairs: Pairs, **values: Tensor) -> Tensor:
        state = {}
        self.module.to(pairs.a.device)
        for name, (raw_name, raw, constraint) in self._raw.items():
            value = constraint.inverse_transform(values[name]) if _is_positive(constraint) else values[raw_name]
            state[raw_name] = value.reshape(raw.shape)
        with gpytorch.settings.lazily_evaluate_kernels(False):
            matrix = torch.func.functional_call(self.module, state, (pairs.a, pairs.b), {"diag": pairs.diagonal})
            return matrix.to_dense()


def _is_positive(constraint: Any) -> bool:
    """Positive parameters are fitted as themselves; any others in GPyTorch's raw form, which keeps their limits."""
    return isinstance(constraint, gpytorch.constraints.Positive)
