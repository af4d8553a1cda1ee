"""Priors on hyperparameters. Each is a density of the logarithm of the value, up to a constant."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit

from gpnb.arrays import FloatArray

#: A log density, its gradient, and its curvature: minus the matrix of second derivatives.
Expansion: TypeAlias = tuple[float, FloatArray, FloatArray]


class Prior(ABC):
    """What is believed about a hyperparameter before the data."""

    @abstractmethod
    def expansion(self, logs: FloatArray) -> Expansion:
        """Internal: at the logarithms of a hyperparameter's values."""


@dataclass(frozen=True)
class LogNormal(Prior):
    """A prior for a hyperparameter that is roughly known. Give it in place of a value.

    Parameters
    ----------
    median
        In the hyperparameter's unit: one number, or a list with one for each input.
    factor
        The value lies within this factor of the median, with a probability of 68 %.
    common_factor
        With one value for each input: a further factor by which all of them may be off together.

    Examples
    --------
    >>> kernel = gpnb.Matern(1.5, lengthscale=gpnb.LogNormal(27, factor=1.01))
    >>> round(gpnb.GP(kernel).fit(x, y).params["lengthscale"].value)
    27
    """

    median: Any
    factor: float = 2.0
    common_factor: float = 1.0

    def __post_init__(self) -> None:
        if not (1 < self.factor < np.inf and 1 <= self.common_factor < np.inf):
            raise ValueError(f"The factor of a LogNormal must be above 1; got {self}. To hold a value, use Fixed.")

    def expansion(self, logs: FloatArray) -> Expansion:
        """Internal: that of a Gaussian."""
        covariance = np.log(self.factor) ** 2 * np.eye(len(logs)) + np.log(self.common_factor) ** 2
        precision = np.linalg.inv(covariance)
        offset = logs - np.log(self.median)
        return float(-offset @ precision @ offset / 2), -precision @ offset, precision


@dataclass(frozen=True)
class Plateau(Prior):
    """Flat in the logarithm from `low` to `high`. Outside, it falls off as this `power` of the value.

    Its shoulders are soft, so data that insist on a value outside can have it. With a power of 1, it is flat in the
    value itself below `low`.
    """

    low: Any
    high: Any
    power: float

    def expansion(self, logs: FloatArray) -> Expansion:
        """Internal: that of two logistic shoulders."""
        beyond = self.power * np.array([np.log(self.low) - logs, logs - np.log(self.high)])
        below, above = expit(beyond)
        curvature = self.power**2 * (below * (1 - below) + above * (1 - above))
        return float(-np.logaddexp(0, beyond).sum()), self.power * (below - above), np.diag(curvature)
