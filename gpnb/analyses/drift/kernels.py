"""The kernels that a drift can have, and their comparison."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpnb.analyses.drift.series import Series
from gpnb.gp.exact import GP
from gpnb.gp.fitting import solve
from gpnb.gp.formulas import Matern
from gpnb.gp.kernel import Kernel
from gpnb.gp.parameters import Fixed
from gpnb.gp.posterior import Posterior

KERNELS: dict[str, Kernel] = {
    "matern12": Matern(0.5),
    "matern32": Matern(1.5),
    "matern52": Matern(2.5),
    "two_scales": Matern(1.5, name="slow") + Matern(0.5, name="fast"),
}


def covariate_prior(exact_to: float | None = None) -> GP:
    """A smooth one with fitted noise, or a rough one that takes the values as they are."""
    return GP(Matern(1.5)) if exact_to is None else GP(Matern(0.5), noise=Fixed(exact_to))


#: How much more likely, in log L, another kernel must be to replace the paper's.
CLEARLY_BETTER = 12.0


def suitable_kernel(series: Series, paper: Posterior) -> str:
    """`paper` is the fit with Matérn 3/2. A kernel that is too smooth gives bands that are too narrow in gaps."""
    rough = series.fit(KERNELS["matern12"]).log_likelihood
    if rough < paper.log_likelihood + CLEARLY_BETTER:
        return "matern32"
    return "two_scales" if series.fit(KERNELS["two_scales"]).log_likelihood > rough + CLEARLY_BETTER else "matern12"


def compare_kernels(series: Series, folds: int = 5) -> pd.DataFrame:
    """Each kernel's log L, and how well it predicts blocks of measurements that it has not seen. Higher is better.

    The blocks are a fiftieth of the series long, so this tests the band in gaps, which single left-out points do not.
    The hyperparameters come from the whole series.
    """
    fold = np.arange(len(series)) * min(50, len(series)) // len(series) % folds
    rows = {}
    for name, kernel in KERNELS.items():
        posterior, pulls, widths = series.fit(kernel), [], []
        problem, values = posterior.solver.problem, posterior.solver.values
        for held_out in range(folds):
            seen, unseen = (problem.data.take(np.flatnonzero((fold == held_out) == side)) for side in (False, True))
            mean, variance = solve(replace(problem, data=seen), values).predict(unseen.x)
            widths.append(np.sqrt(variance + unseen.variances + values["noise"] ** 2))
            pulls.append((unseen.y - mean) / widths[-1])
        pull = np.concatenate(pulls)
        width = np.concatenate(widths)
        density = -np.mean(pull**2 / 2 + np.log(np.sqrt(2 * np.pi) * width))
        rows[name] = posterior.log_likelihood, density, np.mean(np.abs(pull) < 1)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["log L", "held-out log density", "held-out within 1σ"])
