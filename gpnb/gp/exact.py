"""The GP whose posterior is computed exactly."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.gp import fitting
from gpnb.gp.average import Mixture, average
from gpnb.gp.data import Data, checked_data, column_names
from gpnb.gp.descriptions import arrays_of
from gpnb.gp.fitting import Fit, Optimum
from gpnb.gp.model import Model, Supplied
from gpnb.gp.parameters import Fixed
from gpnb.gp.posterior import Posterior
from gpnb.gp.scatter import Scatter, learn_scatter
from gpnb.gp.search_space import SearchSpace
from gpnb.saved import Saved

SCATTER_ROUNDS = 2


class GP(Model):
    """A Gaussian process whose posterior is computed exactly.

    Parameters
    ----------
    kernel
        Such as `gpnb.Matern(1.5)`.
    mean
        A number, or a function of x. Left out, it is an unknown constant, whose error enters every band.
    noise
        The standard deviation of white scatter, on top of any errors that come with the data.
    device
        Where torch computes, such as "cuda".
    terms
        Functions of x (points, inputs), by name, that are added with unknown coefficients.

    Examples
    --------
    >>> post = gpnb.GP(gpnb.Matern(2.5)).fit(x, y)
    >>> post.predict([1.5]).mean.round(1)
    array([1.])
    """

    def condition(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, ycov: ArrayLike | None = None
    ) -> Posterior:
        """The posterior with the hyperparameters exactly as given (Eq. 6). Unset noise is 0.

        Parameters
        ----------
        x, y
            One row of x for each value of y. Rows with a NaN are left out, and counted.
        yerr, ycov
            The standard deviations of y, or else its full covariance.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> gpnb.GP(gpnb.RBF(1.0, 1.0), mean=0.0).condition([0], [1], yerr=1).predict([0]).mean.round(3)
        array([0.5])
        """
        data = checked_data(x, y, yerr, ycov)
        return Posterior(self, data, fitting.solve(self.problem(data), self.given), None, column_names(x))

    def fit(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, ycov: ArrayLike | None = None
    ) -> Posterior:
        """The posterior, averaged over all that the data leave open about the hyperparameters.

        Given values are starts, unless they are `Fixed` or a `LogNormal`. Noise that is fitted may change with x.

        Parameters
        ----------
        x, y
            One row of x for each value of y. Rows with a NaN are left out, and counted.
        yerr, ycov
            The standard deviations of y, or else its full covariance.

        Returns
        -------
        Posterior
            Its `best` is that of the most likely hyperparameters alone (Eq. 7).

        Examples
        --------
        >>> post = gpnb.GP(gpnb.Matern(2.5)).fit(x[::4], y[::4])
        >>> bool(post.predict(x).std.mean() > post.best.predict(x).std.mean())
        True
        """
        best = even = self.best_fit(checked_data(x, y, yerr, ycov))
        # Scatter and function are fitted in turn. The average allows even for a change that is only just possible.
        for _ in range(SCATTER_ROUNDS):
            scatter = _scatter_of(best)
            if scatter is None or scatter.probability < 0.5:
                best = even
                break
            best = self.best_fit(best.data, scatter)
        assert best.fit is not None
        mixture = average(replace(best.solver.problem, scatter=scatter), best.fit)
        return replace(best, mixture=mixture, input_names=column_names(x))

    def best_fit(self, data: Data, scatter: Scatter | None = None) -> Posterior:
        """Internal: the posterior with the most probable hyperparameters."""
        if len(data) < 2:
            raise ValueError("One point cannot fix any hyperparameter. Give them, and use condition().")
        problem = replace(self.problem(data), scatter=scatter)
        fit, solver = fitting.fit(problem, SearchSpace(self.parameters, problem.data, problem.unknown_mean))
        return Posterior(self, data, solver, fit)

    def restore_fit(self, data: Data, saved: dict[str, Any]) -> Posterior:
        """Internal: the inverse of `Posterior.describe_fit`."""
        problem = self.problem(data)
        fit = mixture = None
        if saved["optima"]:
            space = SearchSpace(self.parameters, problem.data, problem.unknown_mean)
            optima = [
                Optimum(space.coordinates(o["values"]), o["log_likelihood"], o["converged"]) for o in saved["optima"]
            ]
            fit = Fit(space, tuple(optima))
        if "mixture" in saved:
            members, weights, scatter = saved["mixture"]
            averaged = replace(problem, scatter=scatter and Scatter(**scatter))
            mixture = Mixture(averaged, tuple(map(arrays_of, members)), np.array(weights))
        scatter = saved.get("scatter")
        solver = fitting.solve(replace(problem, scatter=scatter and Scatter(**scatter)), arrays_of(saved["values"]))
        return Posterior(self, data, solver, fit, tuple(saved.get("input_names", ())), mixture)


def _scatter_of(best: Posterior) -> Scatter | None:
    """None if the noise is held, or is too small to matter."""
    solver, noise = best.solver, float(best.solver.values["noise"])
    if isinstance(best.prior.noise, Fixed):
        return None
    residuals, variances = solver.leave_one_out
    if noise**2 < 1e-3 * np.median(variances):
        return None
    return learn_scatter(best.data.x, residuals, np.maximum(variances - solver.noise_variance(best.data.x), 0), noise)


def restore_exact(file: Saved, supplied: Supplied) -> Posterior:
    """The posterior in a file."""
    data = Data.of(file.arrays["x"], file.arrays["y"], file.arrays["errors"], file.description["dropped"])
    return GP.restored(file, supplied).restore_fit(data, file.description)
