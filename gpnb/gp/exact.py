"""The GP whose posterior is computed exactly."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from gpnb.gp import fitting
from gpnb.gp.data import Data, checked_data, column_names
from gpnb.gp.descriptions import arrays_of
from gpnb.gp.fitting import Fit, Optimum
from gpnb.gp.model import Model, Supplied
from gpnb.gp.posterior import Posterior
from gpnb.gp.search_space import SearchSpace
from gpnb.saved import Saved


class GP(Model):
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

    def restore_fit(self, data: Data, saved: dict[str, Any]) -> Posterior:
        """The inverse of `Posterior.describe_fit`."""
        problem, fit = self.problem(data), None
        if saved["optima"]:
            space = SearchSpace(self.parameters, problem.data, problem.unknown_mean)
            optima = [
                Optimum(space.coordinates(o["values"]), o["log_likelihood"], o["converged"]) for o in saved["optima"]
            ]
            fit = Fit(space, tuple(optima))
        solver = fitting.solve(problem, arrays_of(saved["values"]))
        return Posterior(self, data, solver, fit, tuple(saved.get("input_names", ())))


def restore_exact(file: Saved, supplied: Supplied) -> Posterior:
    """The posterior in a file."""
    data = Data.of(file.arrays["x"], file.arrays["y"], file.arrays["errors"], file.description["dropped"])
    return GP.restored(file, supplied).restore_fit(data, file.description)
