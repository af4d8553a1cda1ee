"""The noise of an SVGP, from the leave-one-out residuals of a sample."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from gpnb.arrays import FloatArray
from gpnb.gp.device import CPU
from gpnb.gp.scatter import Scatter, learn_scatter
from gpnb.gp.sparse.likelihoods import Likelihood
from gpnb.gp.sparse.stream import Batch


@dataclass(frozen=True, eq=False)
class Noise:
    """Its standard deviation is `size` times any `scatter`.

    To the fit, the variance that the inducing points have `missed` is noise too. Without that floor, places where the
    data are quiet would get so much weight that the few points served them alone.
    """

    size: float
    scatter: Scatter | None = None
    missed: float = 0.0

    def variance(self, x: FloatArray) -> FloatArray:
        """Of the noise itself."""
        return (self.size * (self.scatter(x) if self.scatter else np.ones(len(x)))) ** 2

    def added_to(self, batch: Batch) -> Batch:
        """With the variances that the fit sees."""
        return replace(batch, variances=batch.variances + self.variance(batch.x) + self.missed)

    def resized(self, likelihood: Likelihood, residuals: Batch) -> "Noise":
        """With the size that suits residuals whose variances are all but that of the noise."""
        shape, misses = replace(self, size=1).variance(residuals.x), CPU.tensor(residuals.y)
        zeros = torch.zeros_like(misses)

        def cost(log_size: float) -> float:
            variances = CPU.tensor(residuals.variances + self.missed + np.exp(2 * log_size) * shape)
            return -float(likelihood.expected_log(misses, variances, zeros, zeros).sum())

        # The residuals of exact data get a little noise, which keeps the fit stable.
        limits = np.log(self.size + 1e-3 * residuals.y.std() + 1e-300) + np.array([-5, 7])
        return replace(self, size=float(np.exp(minimize_scalar(cost, bounds=limits).x)))

    def reshaped(self, residuals: Batch, missed: float) -> "Noise":
        """With the scatter that such residuals show, beyond what was `missed`."""
        scatter = learn_scatter(residuals.x, residuals.y, residuals.variances + missed, self.size)
        return Noise(self.size, scatter, missed)
