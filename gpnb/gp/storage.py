"""Saved models: one NumPy archive of arrays and a JSON description. Loading never runs code."""

import json
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpnb.arrays import FloatArray, read_only
from gpnb.files import check_format, replacing
from gpnb.gp import formulas
from gpnb.gp.data import Data
from gpnb.gp.fitting import Fit, Optimum, solve
from gpnb.gp.kernel import Kernel, Mirror, Product, Sum
from gpnb.gp.parameters import Fixed, Values
from gpnb.gp.posterior import Posterior
from gpnb.gp.prior import GP
from gpnb.gp.search_space import SearchSpace

FORMAT = 1
_KERNELS = {
    kind.__name__: kind
    for kind in (
        *(formulas.RBF, formulas.Matern, formulas.Periodic, formulas.Linear),
        *(formulas.NeuralNetwork, formulas.VaryingLengthscale, Sum, Product, Mirror),
    )
}


def _describe(thing: Any) -> Any:
    if isinstance(thing, Fixed):
        return {"fixed": _describe(thing.value)}
    if isinstance(thing, tuple):
        return [_describe(item) for item in thing]
    if not isinstance(thing, Kernel):
        return thing
    kind = type(thing).__name__
    if kind not in (*_KERNELS, "FromGPyTorch"):
        raise TypeError(f"A kernel of the type {kind} cannot be saved.")
    names = [entry.name for entry in fields(thing) if entry.name != "module"]  # type: ignore[arg-type]
    return {"type": kind} | {name: _describe(getattr(thing, name)) for name in names}


def _rebuild(entry: Any, modules: Iterator[Any]) -> Any:
    if isinstance(entry, list):
        return tuple(_rebuild(item, modules) for item in entry)
    if not isinstance(entry, dict):
        return entry
    if "fixed" in entry:
        return Fixed(entry["fixed"])
    settings = {name: _rebuild(value, modules) for name, value in entry.items() if name != "type"}
    if entry["type"] != "FromGPyTorch":
        return _KERNELS[entry["type"]](**settings)
    from gpnb.gp.foreign import FromGPyTorch  # importing GPyTorch takes a second

    if (module := next(modules, None)) is None:
        raise ValueError("This model has a GPyTorch kernel, which a file cannot hold. Pass it again as kernel=.")
    return FromGPyTorch(getattr(module, "module", module), **settings)


def _probes(prior: GP, data: Data, values: Values) -> dict[str, FloatArray]:
    """Mean and kernel at a few points, by which `load` recognises the parts that it is given again."""
    x = data.x[np.linspace(0, len(data) - 1, min(len(data), 16)).astype(int)]
    x = np.vstack([x, (x[1:] + x[:-1]) / 2])
    return {
        "mean": prior.known_mean(x),
        "kernel": prior.kernel.matrix(values, x, x),
    }


def save(posterior: Posterior, path: str | PathLike[str]) -> None:
    prior, data, fit, values = posterior.prior, posterior.data, posterior.fit, posterior.solver.values
    description = {
        "format": FORMAT,
        "kernel": _describe(prior.kernel),
        "mean": "function" if callable(prior.mean) else prior.mean,
        "noise": _describe(prior.noise),
        "values": {name: value.tolist() for name, value in values.items()},
        "dropped": data.dropped,
        "optima": fit
        and [
            {
                "values": {name: value.tolist() for name, value in fit.space.values(optimum.u).items()},
                "log_likelihood": optimum.log_likelihood,
                "converged": bool(optimum.converged),
            }
            for optimum in fit.optima
        ],
    }
    probes: dict[str, Any] = {f"{part}_probe": probe for part, probe in _probes(prior, data, values).items()}
    with replacing(Path(path)) as file:
        np.savez(file, model=json.dumps(description), x=data.x, y=data.y, errors=data.errors, **probes)


def load(path: str | PathLike[str], *, mean: Callable[..., Any] | None = None, kernel: Any = None) -> Posterior:
    """A posterior written by `save`.

    A file cannot hold code. Pass a `mean` function again, and a GPyTorch `kernel` (a list, if there are several):
    they are checked against stored values.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {
                name: archive[name]
                for name in ("model", "x", "y", "errors", "mean_probe", "kernel_probe")
                if name in archive
            }
        description = json.loads(str(arrays["model"]))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is not a model saved by gpnb, or is damaged.") from None
    check_format(description.get("format"), FORMAT, path)
    if description["mean"] == "function" and mean is None:
        raise ValueError("This model has a function as its mean, which a file cannot hold. Pass it again as mean=.")
    modules = iter(kernel if isinstance(kernel, list) else [kernel])
    prior = GP(
        _rebuild(description["kernel"], modules),
        mean or description["mean"],
        _rebuild(description["noise"], modules),
    )
    data = Data(read_only(arrays["x"]), read_only(arrays["y"]), read_only(arrays["errors"]), description["dropped"])
    values = {name: np.array(value, dtype=np.float64) for name, value in description["values"].items()}
    if set(values) != {parameter.name for parameter in prior.parameters}:
        raise ValueError(f"The kernel that was passed is not the saved one, whose parameters are {list(values)}.")
    for part, probe in _probes(prior, data, values).items():
        stored = arrays[f"{part}_probe"]
        if not np.allclose(probe, stored, rtol=1e-9, atol=1e-12 * np.abs(stored).max()):
            raise ValueError(f"The {part} that was passed is not the one with which this model was saved.")

    problem, fit = prior.problem(data), None
    if description["optima"]:
        space = SearchSpace(prior.parameters, problem.data, problem.unknown_mean)
        optima = (
            Optimum(space.coordinates(o["values"]), o["log_likelihood"], o["converged"]) for o in description["optima"]
        )
        fit = Fit(space, tuple(optima))
    return Posterior(prior, data, solve(problem, values), fit)
