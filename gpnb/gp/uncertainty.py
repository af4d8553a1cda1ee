"""How well the data fix the hyperparameters: parabolic errors, and profile likelihoods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import Fit, climb, polish, solve, solver_type
from gpnb.gp.parameters import Fixed, Parameter
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import Problem, central_differences


def curvature(problem: Problem, space: SearchSpace, u: FloatArray) -> FloatArray:
    """−d² log L / du², by differencing the gradient. Autograd's second derivatives of GPyTorch kernels are wrong."""
    slopes = central_differences(lambda v: solve(problem, space.values(v)).gradient(space, v), u, 2e-3)
    return space.log_prior(u)[2] - (slopes + slopes.T) / 2


def coordinate_errors(problem: Problem, fit: Fit) -> FloatArray:
    """The errors of u at the best optimum: NaN at a bound, and infinite along a flat direction."""
    space, u = fit.space, fit.optima[0].u
    errors = np.full(len(space), np.nan)
    inside = space.at_bounds(u) == 0
    if inside.any():
        steepness, axes = np.linalg.eigh(curvature(problem, space, u)[np.ix_(inside, inside)])
        errors[inside] = np.sqrt(axes**2 @ (1 / np.maximum(steepness, 1e-6)))
    return np.where(errors > 100, np.inf, errors)


@dataclass(frozen=True, eq=False)
class Profile:
    """The best log likelihood at each value of one hyperparameter, with the others refitted."""

    values: FloatArray
    log_likelihood: FloatArray

    def interval(self, sigmas: float = 1.0) -> tuple[float, float]:
        """The span of all values that the data allow.

        Parameters
        ----------
        sigmas
            The values lie within sigmas²/2 of the best log L.

        Returns
        -------
        low, high
            An open end is 0 or infinity.

        Examples
        --------
        >>> low, high = post.profile("noise").interval(sigmas=3)
        >>> low < 0.1 < high
        True
        """
        depth = np.sqrt(2 * (self.log_likelihood.max() - self.log_likelihood))
        fine = np.interp(np.arange(0, len(depth) - 0.999, 0.01), np.arange(len(depth)), np.log(self.values))
        inside = np.flatnonzero(PchipInterpolator(np.log(self.values), depth**2)(fine) <= sigmas**2)
        low, high = np.exp(fine[inside[[0, -1]]])
        return 0.0 if depth[0] <= sigmas else float(low), np.inf if depth[-1] <= sigmas else float(high)


def profile(problem: Problem, parameters: Sequence[Parameter], fit: Fit, name: str) -> Profile:
    """Walks outwards from the best value, past every known optimum, until log L has fallen by 3σ."""
    space, best = fit.space, fit.optima[0]
    place = space.places.get(name)
    if not isinstance(place, int):
        scalars = [name for name, place in space.places.items() if isinstance(place, int)]
        raise ValueError(f"A profile needs a fitted single number, one of {scalars}; got {name!r}.")
    held = [replace(p, setting=Fixed(1.0)) if p.name == name else p for p in parameters]
    others = SearchSpace(held, problem.data, problem.unknown_mean)
    quick = len(problem.data) <= solver_type(problem).quick_size or not len(others)
    first_step = float(np.clip(np.nan_to_num(coordinate_errors(problem, fit)[place] / 2, nan=1.0), 1e-3, 0.2))
    rivals = [optimum.u[place] for optimum in fit.optima if optimum.log_posterior > best.log_posterior - 4.5]

    points = {float(space.flat_values(best.u)[place]): best.log_posterior}
    for sign, bound in (-1, space.lower[place]), (1, space.upper[place]):
        u, step, reached = best.u.copy(), first_step, best.log_posterior
        while sign * (bound - u[place]) > 1e-6 and (
            reached > best.log_posterior - 4.5 or any(sign * (rival - u[place]) > 0 for rival in rivals)
        ):
            u[place] = np.clip(u[place] + sign * step, space.lower[place], space.upper[place])
            values = space.values(u)
            section = others.holding({name: values[name]})
            start = section.coordinates(values)
            found = (
                climb(problem, section, start, tolerance=1e-3) if quick else polish(problem, section, start, 1e-2)[0]
            )
            u = space.coordinates(section.values(found.u))
            reached = found.log_posterior + space.log_prior(u)[0] - section.log_prior(found.u)[0]  # with its own prior
            points[float(values[name])] = reached
            step = min(1.15 * step, 0.6)
    return Profile(*np.array(sorted(points.items())).T)
