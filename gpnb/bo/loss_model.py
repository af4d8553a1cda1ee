"""The default model of a loss: a Matérn 5/2 GP plus a quadratic, with the share of each learned from the data.

Near a minimum, and for any sum of squares of linear things, the quadratic takes over and the next step lands on the
minimum. On a rugged function it carries the overall trend, or fades away.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from gpnb.bo.surrogate import Surrogate
from gpnb.gp import fitting
from gpnb.gp.data import Data
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern
from gpnb.gp.kernel import Leaf, Pairs, hyperparameter
from gpnb.gp.parameters import Role, Setting
from gpnb.gp.priors import LogNormal
from gpnb.gp.search_space import SearchSpace

# The factors of the log-normal priors. A few points cannot fix one length scale per input, so they are tied together.
LENGTHS_APART = 2.0
LENGTHS_TOGETHER = 7.4
SIZES = 55.0


@dataclass(frozen=True)
class Quadratic(Leaf):
    """Polynomials of second degree, of about the size `amplitude` in the corners of a unit cube around 0."""

    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def formula(self, pairs: Pairs) -> Tensor:
        inner = ((pairs.a * pairs.b).sum(-1) if pairs.diagonal else pairs.a @ pairs.b.T) * (4 / pairs.a.shape[1])
        return inner * (inner + 0.5)


_PRIOR = GP(Matern(nu=2.5) + Quadratic())


def _as_quadratic(data: Data) -> dict[str, float]:
    """Hyperparameters for data that a quadratic describes to 1 %. The climb would seldom find that narrow optimum."""
    size = data.x.shape[1]
    if len(data) <= (size + 1) * (size + 2) / 2:
        return {}
    i, j = np.triu_indices(size)
    basis = np.column_stack([np.ones(len(data)), data.x, data.x[:, i] * data.x[:, j]])
    coefficients = np.linalg.lstsq(basis, data.y)[0]
    rest = np.sqrt(np.sum((basis @ coefficients - data.y) ** 2) / (len(data) - len(coefficients)))
    rest = max(rest, 1e-6 * data.y.std())  # the lowest that the search allows
    amplitude = np.sqrt(np.mean(coefficients[1 + size :] ** 2)) * size / 4
    return (
        {"matern.amplitude": rest, "noise": rest / 3, "quadratic.amplitude": amplitude}
        if rest < 0.01 * data.y.std()
        else {}
    )


def fit_loss_model(
    data: Data, earlier: Mapping[str, Any], afresh: bool, refit: bool = True, steps: int = 4
) -> Surrogate:
    """For points in a unit cube around 0.

    With `refit` it climbs from the `earlier` hyperparameters, and with `afresh` also from the usual ones.
    """
    problem = _PRIOR.problem(data)
    spread = data.y.std() or 1.0
    sizes = {"matern.amplitude": spread, "quadratic.amplitude": 0.3 * spread, "noise": 1e-3 * spread}
    priors = {name: LogNormal(size, SIZES) for name, size in sizes.items()}
    priors["matern.lengthscale"] = LogNormal(0.3 * data.x.shape[1] ** 0.5, LENGTHS_APART, LENGTHS_TOGETHER)
    usual = {name: prior.median for name, prior in priors.items()}
    space = SearchSpace(_PRIOR.parameters, problem.data, unknown_mean=True, priors=priors)
    climbs = [(space.coordinates(earlier), steps)] if earlier else []
    if afresh or not earlier:
        # Exact data and noisy data are two optima, so a fresh start tries the one that the fit is not in.
        noisy = earlier.get("noise", np.inf) < 0.03 * spread
        climbs.append((space.coordinates(usual | {"noise": 0.3 * spread} if noisy else usual), 2 * steps))
    quadratic = _as_quadratic(data)
    if quadratic and earlier.get("matern.amplitude", np.inf) > max(7 * quadratic["matern.amplitude"], 3e-3 * spread):
        climbs.append((space.coordinates(usual | quadratic), 2 * steps))
    if len(climbs) == 1 and earlier and not refit:
        return Surrogate(fitting.solve(problem, space.values(climbs[0][0])))
    optima = [fitting.climb(problem, space, start, limit, 0.1) for start, limit in climbs]
    return Surrogate(fitting.solve(problem, space.values(max(optima, key=lambda optimum: optimum.log_posterior).u)))
