"""A Gaussian process before it has seen data (Eq. 3)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, Seed, as_floats
from gpnb.gp import fitting
from gpnb.gp.data import Data, as_points, checked_data, column_names
from gpnb.gp.device import Device
from gpnb.gp.kernel import Kernel
from gpnb.gp.matrices import check_memory, draw
from gpnb.gp.parameters import Parameter, Role, Setting, Values, checked, given_values
from gpnb.gp.posterior import Posterior
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import Problem


@dataclass(frozen=True)
class Prior:
    """A prior over functions.

    `mean` is a number, or a function of x. Left out, it is an unknown constant, whose error enters every band.
    `noise` is the standard deviation of white scatter, on top of any errors that come with the data.
    """

    kernel: Kernel
    mean: float | Callable[[FloatArray], ArrayLike] | None = None
    noise: Setting = None
    device: str = field(default="cpu", kw_only=True)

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
        return (*self.kernel.parameters, Parameter("noise", Role.NOISE, self.noise))

    def known_mean(self, x: FloatArray) -> FloatArray:
        """The prior mean at points (n, d), with 0 for an unknown one. A function of one input gets a flat array."""
        if not callable(self.mean):
            return np.full(len(x), self.mean or 0.0)
        mean = as_floats(self.mean((x[:, 0] if x.shape[1] == 1 else x).copy()), "The mean function's result").ravel()
        if len(mean) not in (1, len(x)) or not np.isfinite(mean).all():
            raise ValueError(f"The mean function must return one finite number for each of the {len(x)} points.")
        return np.broadcast_to(mean, len(x))

    def problem(self, data: Data) -> Problem:
        self.kernel.check_inputs(data.x.shape[1])
        return Problem(
            self.kernel, replace(data, y=data.y - self.known_mean(data.x)), self.mean is None, Device(self.device)
        )

    def sample(self, x: ArrayLike, size: int = 1, rng: Seed = None) -> FloatArray:
        """`size` functions at x, one per row, without noise. An unknown mean is drawn as 0."""
        points = as_points(x)
        check_memory(len(points), 5 + 2 * points.shape[1], "Sample at fewer points.")
        return draw(self.known_mean(points), self.kernel(points), size, np.random.default_rng(rng))

    @property
    def given(self) -> Values:
        """The hyperparameters exactly as given. Unset noise is 0."""
        return given_values(replace(self, noise=0.0 if self.noise is None else self.noise).parameters)


class GP(Prior):
    """A prior whose posterior is computed exactly."""

    def condition(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, ycov: ArrayLike | None = None
    ) -> Posterior:
        """The posterior with the hyperparameters exactly as given (Eq. 6). Unset noise is 0.

        `yerr` holds standard deviations, or `ycov` a full covariance. Rows with a NaN are left out, and counted.
        """
        data = checked_data(x, y, yerr, ycov)
        return Posterior(self, data, fitting.solve(self.problem(data), self.given), None, column_names(x))

    def fit(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, ycov: ArrayLike | None = None
    ) -> Posterior:
        """The posterior with the most likely hyperparameters (Eq. 7). Given values are starts, unless `Fixed`."""
        return replace(self.fit_checked(checked_data(x, y, yerr, ycov)), input_names=column_names(x))

    def fit_checked(self, data: Data) -> Posterior:
        if len(data) < 2:
            raise ValueError("One point cannot fix any hyperparameter. Give them, and use condition().")
        problem = self.problem(data)
        fit, solver = fitting.fit(problem, SearchSpace(self.parameters, problem.data, problem.unknown_mean))
        return Posterior(self, data, solver, fit)
