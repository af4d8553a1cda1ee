"""A Gaussian process that has seen data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, Seed, as_floats, read_only
from gpnb.gp import quadrature, uncertainty
from gpnb.gp.average import Mixture
from gpnb.gp.checks import check_data, check_fit, check_length_scales
from gpnb.gp.data import Data, as_points, in_order
from gpnb.gp.dense import DenseSolver
from gpnb.gp.descriptions import describe
from gpnb.gp.export import exact_module
from gpnb.gp.fitting import Fit
from gpnb.gp.memory import check_memory
from gpnb.gp.model import Model
from gpnb.gp.solver import ExactSolver, Solution, Solver
from gpnb.results import Estimate, Prediction, Result, rounded
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding


@dataclass(frozen=True, eq=False, repr=False)
class Hyperparameter:
    """A number, or an array with one per input. Its error takes as long as a fit, and is worked out on demand."""

    value: Any
    _error: Callable[[], Any]

    @property
    def error(self) -> Any:
        """From the curvature of log L: 0 if the value was not fitted, NaN at a bound, infinite if unconstrained."""
        return self._error()

    def __repr__(self) -> str:
        return rounded(self.value, self.error)


class Predictive(ABC):
    """What follows from the means and covariances of weighted sums of a function."""

    @property
    @abstractmethod
    def support(self) -> FloatArray:
        """Points (n, d) whose spacing shows the finest detail that the function's mean can have."""

    @property
    def max_nodes(self) -> int:
        """The most points at which a weighted sum is still quick."""
        return 2**13

    @abstractmethod
    def weighted_sums(self, x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
        """Mean and covariance of the sums `weights @ f(x)`, for weights of shape (sums, points)."""

    def covariance(self, x: ArrayLike) -> FloatArray:
        """The posterior covariance of the function between all points x (Eq. 6).

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.

        Returns
        -------
        array (points, points)

        Examples
        --------
        >>> post.covariance([1.0, 1.1, 9.0]).shape
        (3, 3)
        """
        return self.weighted_sums(x, None)[1]

    def integrate(self, lo: ArrayLike, hi: ArrayLike) -> Estimate:
        """The integral of the function, with an error that allows for all correlations.

        Parameters
        ----------
        lo, hi
            The limits. With several inputs, the corners of a box.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(post.integrate(0, np.pi).value)
        2
        """
        x = self.support
        low, high = (np.atleast_1d(as_floats(limit, "A limit")) for limit in (lo, hi))
        if not low.shape == high.shape == x.shape[1:] or not np.isfinite([low, high]).all():
            raise ValueError(f"lo and hi must each be {x.shape[1]} finite number(s); got {lo!r} and {hi!r}.")
        inside = np.count_nonzero(((x - low) * (high - x) >= 0).all(axis=1))
        return quadrature.integrate(self.weighted_sums, low, high, int(inside), self.max_nodes)


class Conditioned(Predictive, Result, Saveable):
    """What exact and sparse posteriors have in common."""

    prior: Model
    solver: Solution
    #: The columns of x, if it was a DataFrame.
    input_names: tuple[str, ...]

    @abstractmethod
    def _error(self, name: str) -> FloatArray: ...

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood of all the data (Eq. 7); for an SVGP, its lower bound."""
        return self.solver.log_likelihood

    @property
    def params(self) -> Mapping[str, Hyperparameter]:
        """The hyperparameters by name, each with a `value` and an `error`."""
        values = self.solver.values
        return MappingProxyType(
            {
                parameter.name: Hyperparameter(
                    _public(values[parameter.name]), partial(self._public_error, parameter.name)
                )
                for parameter in self.prior.parameters
            }
        )

    def _public_error(self, name: str) -> Any:
        return _public(self._error(name))

    @property
    def _predictor(self) -> Solver:
        return self.solver

    def _points(self, x: ArrayLike) -> FloatArray:
        return as_points(in_order(x, self.input_names), self.support.shape[1])

    def predict(self, x: ArrayLike) -> Prediction:
        """The function and its band.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.

        Returns
        -------
        Prediction
            `mean`, `std` for the function, and `std_observed` for a new measurement.

        Examples
        --------
        >>> post.predict([1.5, 4.7]).mean.round()
        array([ 1., -1.])
        """
        points = self._points(x)
        mean, variance = self._predictor.predict(points)
        observed = variance + self._predictor.noise_variance(points)
        return Prediction(mean + self.prior.known_mean(points), np.sqrt(variance), np.sqrt(observed))

    def weighted_sums(self, x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
        """Sums of the function's values, such as averages over a beam profile.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.
        weights
            One row for each sum, and one column for each point. None stands for the values themselves.

        Returns
        -------
        means, covariance

        Examples
        --------
        >>> means, covariance = post.weighted_sums([1.5, 4.7], [[1, 1], [1, -1]])
        >>> means.round() + 0
        array([0., 2.])
        """
        points = self._points(x)
        known = self.prior.known_mean(points)
        if weights is None:
            check_memory(len(points), 5, "Ask for the covariance at fewer points; predict() takes any number.")
        else:
            weights = np.atleast_2d(as_floats(weights, "weights"))
            if weights.shape[1] != len(points):
                raise ValueError(f"weights must have {len(points)} columns, one per point; got {weights.shape}.")
            known = weights @ known
        mean, covariance = self._predictor.weighted_sums(points, weights)
        return mean + known, covariance

    def sample(self, x: ArrayLike, size: int = 1, rng: Seed = None) -> FloatArray:
        """Functions drawn from the posterior, without noise.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.
        size
            How many.
        rng
            A seed or a generator.

        Returns
        -------
        array (size, points)

        Examples
        --------
        >>> post.sample(x, size=5, rng=0).shape
        (5, 40)
        """
        points = self._points(x)
        return self._predictor.sample(points, size, np.random.default_rng(rng)) + self.prior.known_mean(points)

    def _with_model(self, kind: str, description: dict[str, Any], arrays: dict[str, Any]) -> Saved:
        """A file's own parts, and those that `Model.restored` needs."""
        model, values = self.prior, self.solver.values
        shared = {
            "kernel": describe(model.kernel),
            "mean": "function" if callable(model.mean) else model.mean,
            "noise": describe(model.noise),
            "values": values,
            "input_names": self.input_names,
        }
        return Saved(kind, shared | description, arrays | model.probes(self.support, values) | {"x": self.support})


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Conditioned):
    """The result of `GP.condition` or `GP.fit`.

    After a fit, all bands, samples and integrals come from the `mixture` over the hyperparameters. `params`,
    `log_likelihood` and `pulls` are those of the best fit. `data` holds the rows that were used.
    """

    prior: Model
    data: Data
    solver: ExactSolver
    fit: Fit | None = None
    input_names: tuple[str, ...] = ()
    mixture: Mixture | None = None

    @property
    def best(self) -> "Posterior":
        """The posterior at the best-fit hyperparameters alone. It is quicker, and its band may be too narrow."""
        return replace(self, mixture=None)

    @property
    def _predictor(self) -> Solver:
        return self.mixture or self.solver

    @property
    def support(self) -> FloatArray:
        return self.data.x

    @property
    def max_nodes(self) -> int:
        return super().max_nodes if isinstance(self.solver, DenseSolver) else max(2**16, 8 * len(self.data))

    @cached_property
    def _errors(self) -> FloatArray:
        assert self.fit is not None
        return uncertainty.coordinate_errors(self.solver.problem, self.fit) * self.fit.space.stretch(
            self.fit.optima[0].u
        )

    def _error(self, name: str) -> FloatArray:
        if self.fit is None or name not in self.fit.space.places:
            return np.zeros_like(self.solver.values[name])
        return self._errors[self.fit.space.places[name]]

    def profile(self, name: str) -> uncertainty.Profile:
        """The profile likelihood of a fitted hyperparameter, for when a symmetric error says too little.

        Parameters
        ----------
        name
            As in `params`.

        Returns
        -------
        Profile

        Examples
        --------
        >>> low, high = post.profile("lengthscale").interval()
        >>> low < post.params["lengthscale"].value < high
        True
        """
        if self.fit is None:
            raise ValueError("A profile needs a fit; these hyperparameters were given.")
        return uncertainty.profile(self.solver.problem, self.prior.parameters, self.fit, name)

    @cached_property
    def pulls(self) -> FloatArray:
        """Leave-one-out pulls of the rows in `data`: standard normal if the model is right."""
        return read_only(self.solver.pulls())

    def _findings(self) -> Iterator[Finding]:
        if self.fit:
            yield from check_fit(self.fit, self.data.variances, is_averaged=bool(self.mixture))
        yield from check_length_scales(self.solver, self.prior.parameters)
        yield from check_data(self.solver, self.pulls)

    def to_gpytorch(self) -> tuple[Any, Any]:
        """The model at the best-fit hyperparameters, as modules of GPyTorch in float64.

        Returns
        -------
        model, likelihood
            An `ExactGP` in evaluation mode, and its likelihood: a `FixedNoiseGaussianLikelihood` if the points have
            errors of their own or the scatter changes.

        Examples
        --------
        >>> import torch
        >>> model, likelihood = post.to_gpytorch()
        >>> theirs = model(torch.tensor([[2.5]], dtype=torch.float64)).mean.item()
        >>> bool(np.isclose(theirs, post.best.predict([2.5]).mean[0]))
        True
        """
        return exact_module(self.prior, self.solver, self.data.y)

    def describe_fit(self) -> dict[str, Any]:
        """Internal: all that was fitted, for a file."""
        optima = self.fit and [
            {"values": self.fit.space.values(o.u), "log_likelihood": o.log_posterior, "converged": o.converged}
            for o in self.fit.optima
        ]
        mixture, scatter = self.mixture, self.solver.problem.scatter
        described: dict[str, Any] = {
            "values": self.solver.values,
            "optima": optima,
            "scatter": scatter and vars(scatter),
        }
        if mixture:
            scatter = mixture.problem.scatter
            described["mixture"] = [mixture.members, mixture.weights, scatter and vars(scatter)]
        return described

    def _saved(self) -> Saved:
        data = self.data
        if data.nuisance or self.prior.terms:
            raise ValueError("This posterior has steps, groups or a covariate. Save the drift that it belongs to.")
        arrays = {"y": data.y, "errors": data.variances if data.covariance is None else data.covariance}
        return self._with_model("exact", self.describe_fit() | {"dropped": data.dropped}, arrays)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "points", str(len(self.data))
        yield "log L", f"{self.log_likelihood:.2f}"
        fitted = self.fit.space.names if self.fit else []
        for name, parameter in self.params.items():
            at_bound = np.isnan(parameter.error).all()
            yield name, repr(parameter) + (" (fixed)" if name not in fitted else " (at its bound)" if at_bound else "")


def _public(value: FloatArray) -> Any:
    return read_only(value.copy()) if np.ndim(value) else float(value)
