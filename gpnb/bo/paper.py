"""The optimiser of Lamparth et al., and their random baseline, as the authors ran them."""

from dataclasses import replace

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.bo.acquisition import Acquisition, ascend, log_expected_improvement, lower_confidence_bound
from gpnb.bo.history import History, Proposal
from gpnb.bo.surrogate import Surrogate, best_new, log_chance_of_success
from gpnb.gp.data import Data
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern

#: The paper's 0.05 between bounds of 0.9 and 1.1.
SPREAD = 0.25
#: In the units of the loss, like the threshold below which EI counts as stalled.
EI_MARGIN = 1.0
EI_STALLED = 1e-5
LCB_KAPPA = 3.0

_PRIOR = GP(Matern(nu=2.5, lengthscale=0.5))


def _normal_points(history: History, rng: np.random.Generator, count: int) -> FloatArray:
    centre = 0.5 if history.start is None else history.start
    return np.clip(rng.normal(centre, SPREAD, (count, len(history.bounds))), 0, 1)


def random_normal(history: History, rng: np.random.Generator) -> Proposal:
    return Proposal(_normal_points(history, rng, 1)[0])


def paper(history: History, rng: np.random.Generator) -> Proposal:
    """2·d random points, then a Matérn 5/2 GP with expected improvement, or LCB when that stalls."""
    if len(history) < 2 * len(history.bounds) or len(history.succeeded) < 2:
        return replace(random_normal(history, rng), promised=None)
    losses = history.losses
    data = Data(history.points, losses, history.loss_errors**2)
    fitted = Surrogate.fit(_PRIOR, data, history.memo, afresh=len(history).bit_count() == 1)
    model = fitted.believing(history.points_with("pending", "failed"), losses.min())
    starts = np.vstack([history.points[losses.argmin()], _normal_points(history, rng, 7)])

    def improvement(points: FloatArray) -> FloatArray:
        threshold = losses.min() - EI_MARGIN
        return log_expected_improvement(*model.predict(points), threshold) + log_chance_of_success(history, points)

    def optimism(points: FloatArray) -> FloatArray:
        bound = lower_confidence_bound(*model.predict(points), LCB_KAPPA)
        return (losses.min() - bound) / (losses.std() or 1) + log_chance_of_success(history, points)

    def search(acquisition: Acquisition) -> tuple[FloatArray, float]:
        return best_new(history, acquisition, np.vstack([ascend(acquisition, starts), starts]))

    point, height = search(improvement)
    return Proposal(point if height > np.log(EI_STALLED) else search(optimism)[0], fitted.memo)
