"""How measurements scatter about the function f, for the variational GP."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.results import Prediction

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def _nodes(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss–Hermite nodes of f, one row per point, and their weights."""
    return mean[:, None] + variance.sqrt()[:, None] * mean.new_tensor(_NODES), mean.new_tensor(_WEIGHTS)


class Likelihood(ABC):
    """In the methods, `scatter` is yerr² + noise², and f has the given `mean` and `variance` at each point."""

    #: Whether f is the measured quantity itself, so that yerr and noise apply.
    direct: ClassVar[bool] = True

    @property
    def noise_variance(self) -> float:
        """The variance of the scatter, for a `noise` of 1."""
        return 1.0

    @abstractmethod
    def expected_log(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Internal: E[log p(y | f)] at each point: the data's part of the ELBO (Eq. 19)."""

    def check(self, y: FloatArray) -> None:  # noqa: B027  (most take any number)
        """Internal: refuses values that this likelihood cannot give."""

    def sites(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Internal: `expected_log`, its slope in the mean, and the precision that each point contributes.

        A natural-gradient step is a Gaussian fit to the values mean + slope / precision (Khan & Lin, 2017).
        """
        with torch.enable_grad():
            inputs = mean.detach().requires_grad_(), variance.detach().requires_grad_()
            expected = self.expected_log(y, scatter.detach(), *inputs)
            slope, bend = torch.autograd.grad(expected.sum(), inputs)
        return expected.detach(), slope, (-2 * bend).clamp_min(1e-300)

    def response(self, f: Prediction) -> Prediction:
        """Internal: the expected measurement, and the scatter of a new one."""
        return f


@dataclass(frozen=True)
class Gaussian(Likelihood):
    def expected_log(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return -0.5 * (((y - mean) ** 2 + variance) / scatter + torch.log(2 * math.pi * scatter))


@dataclass(frozen=True)
class StudentT(Likelihood):
    """A likelihood for scatter with heavy tails, so that outliers count little. yerr and noise are then its scale.

    Parameters
    ----------
    degrees
        Of freedom: above 2. The fewer, the heavier the tails.

    Examples
    --------
    >>> spoilt = np.where(np.arange(40) == 6, 50, y)
    >>> gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.StudentT()).fit(x, spoilt, rng=0).predict(x[6]).mean.round()
    array([1.])
    """

    degrees: float = 4.0

    def __post_init__(self) -> None:
        if not 2 < self.degrees < np.inf:
            raise ValueError(f"degrees must be above 2, or the scatter has no variance; got {self.degrees}.")
        object.__setattr__(self, "degrees", float(self.degrees))

    @property
    def noise_variance(self) -> float:
        return self.degrees / (self.degrees - 2)

    def expected_log(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        (f, weights), nu = _nodes(mean, variance), self.degrees
        normalisation = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * torch.log(math.pi * nu * scatter)
        return normalisation - (nu + 1) / 2 * torch.log1p((y[:, None] - f) ** 2 / (nu * scatter[:, None])) @ weights

    def sites(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # An outlier's own curvature is negative. The expected one is positive, and has the same fixed point.
        expected, slope, _ = super().sites(y, scatter, mean, variance)
        return expected, slope, (self.degrees + 1) / (self.degrees + 3) / (scatter.detach() + variance.detach())


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """A likelihood for y that is 0 or 1. The GP describes the log of the odds of a 1.

    Examples
    --------
    >>> efficiency = gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.Bernoulli()).fit(x, y > 0, rng=0)
    >>> efficiency.response([1.5, 4.7]).mean.round()
    array([1., 0.])
    """

    direct = False

    def check(self, y: FloatArray) -> None:
        if len(bad := y[(y != 0) & (y != 1)]):
            raise ValueError(f"With a Bernoulli likelihood, y must be 0 or 1; got {bad[0]:g}.")

    def expected_log(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        f, weights = _nodes(mean, variance)
        return torch.nn.functional.logsigmoid((2 * y[:, None] - 1) * f) @ weights

    def response(self, f: Prediction) -> Prediction:
        chances = special.expit(f.mean[:, None] + f.std[:, None] * _NODES)
        mean = chances @ _WEIGHTS
        return Prediction(mean, np.sqrt((chances - mean[:, None]) ** 2 @ _WEIGHTS), np.sqrt(mean * (1 - mean)))


@dataclass(frozen=True)
class Poisson(Likelihood):
    """A likelihood for counts, whose mean is exposure · exp(f).

    Examples
    --------
    >>> rate = gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.Poisson()).fit(x, np.round(50 * np.exp(y)), exposure=50, rng=0)
    >>> rate.response([1.5]).mean.round()
    array([3.])
    """

    direct = False

    def check(self, y: FloatArray) -> None:
        if len(bad := y[(y < 0) | (y % 1 != 0)]):
            raise ValueError(f"With a Poisson likelihood, y must hold counts; got {bad[0]:g}.")

    def expected_log(self, y: Tensor, scatter: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return y * mean - torch.exp(mean + variance / 2) - torch.lgamma(y + 1)

    def response(self, f: Prediction) -> Prediction:
        rate = np.exp(f.mean + f.std**2 / 2)
        variance = rate**2 * np.expm1(f.std**2)
        return Prediction(rate, np.sqrt(variance), np.sqrt(variance + rate))
