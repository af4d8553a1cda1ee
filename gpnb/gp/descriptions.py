"""Kernels and hyperparameters as plain JSON, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from gpnb.gp import formulas
from gpnb.gp.foreign import FromGPyTorch
from gpnb.gp.kernel import Kernel, Mirror, Product, Sum
from gpnb.gp.parameters import Fixed, Values
from gpnb.gp.priors import LogNormal

_KERNELS = {
    kind.__name__: kind
    for kind in (
        *(formulas.RBF, formulas.Matern, formulas.Periodic, formulas.Linear),
        *(formulas.NeuralNetwork, formulas.VaryingLengthscale, Sum, Product, Mirror),
    )
}


def describe(thing: Any) -> Any:
    """A kernel or a setting, as JSON."""
    if isinstance(thing, Fixed):
        return {"fixed": describe(thing.value)}
    if isinstance(thing, LogNormal):
        return {"prior": vars(thing)}
    if isinstance(thing, tuple):
        return [describe(item) for item in thing]
    if not isinstance(thing, Kernel):
        return thing
    kind = type(thing).__name__
    if kind not in (*_KERNELS, "FromGPyTorch"):
        raise TypeError(f"A kernel of the type {kind} cannot be saved.")
    names = [entry.name for entry in fields(thing) if entry.name != "module"]  # type: ignore[arg-type]
    return {"type": kind} | {name: describe(getattr(thing, name)) for name in names}


def rebuild(entry: Any, modules: Iterator[Any]) -> Any:
    """The inverse of `describe`. GPyTorch kernels are taken from `modules`, in turn."""
    if isinstance(entry, list):
        return tuple(rebuild(item, modules) for item in entry)
    if not isinstance(entry, dict):
        return entry
    if "fixed" in entry:
        return Fixed(entry["fixed"])
    if "prior" in entry:
        return LogNormal(**entry["prior"])
    settings = {name: rebuild(value, modules) for name, value in entry.items() if name != "type"}
    if entry["type"] != "FromGPyTorch":
        return _KERNELS[entry["type"]](**settings)
    if (module := next(modules, None)) is None:
        raise ValueError("This model has a GPyTorch kernel, which a file cannot hold. Pass it again as kernel=.")
    return FromGPyTorch(getattr(module, "module", module), **settings)


def arrays_of(saved: Mapping[str, Any]) -> Values:
    """Hyperparameters by name, from a file."""
    return {name: np.array(value, dtype=np.float64) for name, value in saved.items()}
