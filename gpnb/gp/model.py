"""A Gaussian process before it has seen data (Eq. 3)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, Seed, as_floats
from gpnb.gp.data import Data, as_points
from gpnb.gp.descriptions import arrays_of, rebuild
from gpnb.gp.device import Device
from gpnb.gp.kernel import Kernel
from gpnb.gp.matrices import draw
from gpnb.gp.memory import check_memory
from gpnb.gp.parameters import Parameter, Role, Setting, Values, checked, given_values
from gpnb.gp.solver import Problem, Terms
from gpnb.saved import Saved


@dataclass(frozen=True)
class Supplied:
    """What a file cannot hold, and the user passes to `load`: a mean function, GPyTorch kernels, and the device."""

    mean: Callable[..., Any] | None
    kernels: Iterator[Any]
    device: str


@dataclass(frozen=True)
class Model:
    """A prior over functions.

    `mean` is a number, or a function of x. Left out, it is an unknown constant, whose error enters every band.
    `noise` is the standard deviation of white scatter, on top of any errors that come with the data.
    """

    kernel: Kernel
    mean: float | Callable[[FloatArray], ArrayLike] | None = None
    noise: Setting = None
    device: str = field(default="cpu", kw_only=True)
    #: Functions of x, by name, that enter with unknown coefficients. The analyses use them, for steps and the like.
    terms: Terms = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(
                f"Expected a kernel such as gpnb.RBF(); got {self.kernel!r}. "
                "Wrap one of GPyTorch's in gpnb.FromGPyTorch."
            )
        if self.mean is not None and not callable(self.mean):
            if not (np.isscalar(self.mean) and np.isfinite(as_floats(self.mean, "mean"))):
                raise ValueError(f"mean must be a number, a function or None; got {self.mean!r}.")
            object.__setattr__(self, "mean", float(self.mean))
        Device(self.device)
        object.__setattr__(self, "noise", checked(self.noise, "noise", Role.NOISE))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The hyperparameters: the kernel's, and the noise."""
        return (*self.kernel.parameters, Parameter("noise", Role.NOISE, self.noise))

    def known_mean(self, x: FloatArray) -> FloatArray:
        """Internal: at points (n, d), or 0 if it is unknown. A function of one input gets a flat array."""
        if not callable(self.mean):
            return np.full(len(x), self.mean or 0.0)
        mean = as_floats(self.mean((x[:, 0] if x.shape[1] == 1 else x).copy()), "The mean function's result").ravel()
        if len(mean) not in (1, len(x)) or not np.isfinite(mean).all():
            raise ValueError(f"The mean function must return one finite number for each of the {len(x)} points.")
        return np.broadcast_to(mean, len(x))

    def problem(self, data: Data) -> Problem:
        """Internal: what a solver needs, with any known mean taken off the data."""
        self.kernel.check_inputs(data.x.shape[1])
        centred = replace(data, y=data.y - self.known_mean(data.x))
        return Problem(self.kernel, centred, self.mean is None, Device(self.device), self.terms)

    def sample(self, x: ArrayLike, size: int = 1, rng: Seed = None) -> FloatArray:
        """Functions drawn from the prior, without noise. An unknown mean is drawn as 0.

        Parameters
        ----------
        x
            One row for each point.
        size
            How many.
        rng
            A seed or a generator.

        Returns
        -------
        array (size, points)

        Examples
        --------
        >>> gpnb.GP(gpnb.RBF(1.0, 1.0)).sample(x, size=3, rng=0).shape
        (3, 40)
        """
        points = as_points(x)
        check_memory(len(points), 5 + 2 * points.shape[1], "Sample at fewer points.")
        return draw(self.known_mean(points), self.kernel(points), size, np.random.default_rng(rng))

    @property
    def given(self) -> Values:
        """The hyperparameters exactly as given. Unset noise is 0."""
        return given_values(replace(self, noise=0.0 if self.noise is None else self.noise).parameters)

    def probes(self, support: FloatArray, values: Values) -> dict[str, FloatArray]:
        """Internal: mean and kernel at a few points, by which a file recognises the parts that it is given again."""
        x = support[np.linspace(0, len(support) - 1, min(len(support), 16)).astype(int)]
        x = np.vstack([x, (x[1:] + x[:-1]) / 2])
        return {"mean_probe": self.known_mean(x), "kernel_probe": self.kernel.matrix(values, x, x)}

    @classmethod
    def restored(cls, file: Saved, supplied: Supplied, **options: Any) -> Self:
        """The model of a saved posterior."""
        saved = file.description
        if saved["mean"] == "function" and supplied.mean is None:
            raise ValueError("This model has a function as its mean, which a file cannot hold. Pass it again as mean=.")
        kernel, noise = (rebuild(saved[part], supplied.kernels) for part in ("kernel", "noise"))
        model = cls(kernel, supplied.mean or saved["mean"], noise, device=supplied.device, **options)
        values = arrays_of(saved["values"])
        if set(values) != {parameter.name for parameter in model.parameters}:
            raise ValueError(f"The kernel that was passed is not the saved one, whose parameters are {list(values)}.")
        for name, probe in model.probes(file.arrays["x"], values).items():
            stored = file.arrays[name]
            if not np.allclose(probe, stored, rtol=1e-9, atol=1e-12 * np.abs(stored).max()):
                part = name.removesuffix("_probe")
                raise ValueError(f"The {part} that was passed is not the one with which this model was saved.")
        return model
