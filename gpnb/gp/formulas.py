"""The kernels. Each formula is multiplied by amplitude², where the kernel has an amplitude.

Equation numbers are those of Lamparth et al., arXiv:2205.07625. "The talk" is Bozson, Gaussian Processes for HEP.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpnb.gp.kernel import Leaf, Pairs, hyperparameter, over_inputs
from gpnb.gp.parameters import Role, Setting


@dataclass(frozen=True)
class RBF(Leaf):
    """exp(−r²/2), with r the distance in length scales (Eq. 10): infinitely smooth functions.

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    lengthscale
        The distance over which the function changes: one number, or one for each input.
    amplitude
        The standard deviation of the function.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.RBF(lengthscale=2.0, amplitude=1.0)([0], [2]).round(3)
    array([[0.607]])
    """

    lengthscale: Setting = hyperparameter(Role.LENGTH)
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def formula(self, pairs: Pairs, lengthscale: Tensor) -> Tensor:
        return torch.exp(-0.5 * pairs.squared_distance(lengthscale))


@dataclass(frozen=True)
class Matern(Leaf):
    """Functions that are only so smooth (Eq. 11). With one input, it takes millions of points.

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    nu
        0.5 (Ornstein–Uhlenbeck), 1.5 or 2.5, for functions with no, one or two derivatives.
    lengthscale
        The distance over which the function changes: one number, or one for each input.
    amplitude
        The standard deviation of the function.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.Matern(0.5, lengthscale=2.0, amplitude=1.0)([0], [2]).round(3)
    array([[0.368]])
    """

    nu: float = 2.5
    lengthscale: Setting = hyperparameter(Role.LENGTH)
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. For the smooth limit, use RBF.")
        super().__post_init__()

    def formula(self, pairs: Pairs, lengthscale: Tensor) -> Tensor:
        squared = pairs.squared_distance(lengthscale / math.sqrt(2 * self.nu))
        r = squared.clamp_min(1e-40).sqrt()  # the root's gradient is infinite at 0
        if self.nu == 0.5:
            return torch.exp(-r)
        return torch.exp(-r) * (1 + r if self.nu == 1.5 else 1 + r + squared / 3)


@dataclass(frozen=True)
class Periodic(Leaf):
    """exp(−2 sin²(π d / period) / lengthscale²), as in the talk: functions that repeat exactly.

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    period
        In the units of x.
    lengthscale
        A pure number. The smaller, the more detail lies within a period.
    amplitude
        The standard deviation of the function.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.Periodic(period=24.0, lengthscale=1.0, amplitude=1.0)([0], [48]).round(3)
    array([[1.]])
    """

    period: Setting = hyperparameter(Role.PERIOD)
    lengthscale: Setting = hyperparameter(Role.RATIO)
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)

    def formula(self, pairs: Pairs, period: Tensor, lengthscale: Tensor) -> Tensor:
        phase = math.pi * pairs.difference().movedim(0, -1) / period
        return torch.exp(-2 * phase.sin().square().sum(-1) / lengthscale**2)


@dataclass(frozen=True)
class Linear(Leaf):
    """slope² (x − origin)(x′ − origin): straight lines.

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    slope
        The standard deviation of their slopes.
    origin
        Where they meet the mean.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.Linear(slope=2.0, origin=1)([2], [4])
    array([[12.]])
    """

    slope: Setting = hyperparameter(Role.SLOPE)
    origin: Any = 0.0

    def formula(self, pairs: Pairs, slope: Tensor) -> Tensor:
        a, b = pairs.sides(self.origin)
        return over_inputs(a * b, slope**2)


@dataclass(frozen=True)
class NeuralNetwork(Leaf):
    """The talk's infinitely wide layer of units erf(u₀ + u·(x − origin)).

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    lengthscale
        One over the spread of the weights u.
    bias
        The spread of u₀.
    amplitude
        The standard deviation of the function.
    origin
        It must lie near the data.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.NeuralNetwork(lengthscale=1.0, bias=1.0, amplitude=1.0)([0]).round(3)
    array([[0.465]])
    """

    lengthscale: Setting = hyperparameter(Role.LENGTH)
    bias: Setting = hyperparameter(Role.RATIO)
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)
    origin: Any = 0.0

    def formula(self, pairs: Pairs, lengthscale: Tensor, bias: Tensor) -> Tensor:
        def inner(u: Tensor, v: Tensor) -> Tensor:
            return 2 * (bias**2 + over_inputs(u * v, lengthscale**-2))

        a, b = pairs.sides(self.origin)
        cosine = inner(a, b) / torch.sqrt((1 + inner(a, a)) * (1 + inner(b, b)))
        return 2 / math.pi * torch.asin(cosine.clamp(-1 + 1e-15, 1 - 1e-15))  # rounding can pass 1


@dataclass(frozen=True)
class VaryingLengthscale(Leaf):
    """The talk's kernel for falling spectra, of one input.

    Each hyperparameter is a number, `Fixed`, a `LogNormal`, or left out to be fitted.

    Parameters
    ----------
    lengthscale, growth
        The length scale is lengthscale + growth·(x − origin).
    decay
        The variance falls by a factor e over this distance. `Fixed(np.inf)` keeps it constant.
    amplitude
        The standard deviation of the function at the origin.
    origin
        Below it, the length scale and the variance are constant.
    name
        Prefixes its hyperparameters in a sum or a product.
    inputs
        The columns of x that it sees. Left out, it sees all.

    Examples
    --------
    >>> gpnb.VaryingLengthscale(1.0, growth=0.1, decay=5.0, amplitude=1.0)([5]).round(3)
    array([[0.368]])
    """

    lengthscale: Setting = hyperparameter(Role.LENGTH)
    growth: Setting = hyperparameter(Role.RATIO)
    decay: Setting = hyperparameter(Role.REACH)
    amplitude: Setting = hyperparameter(Role.AMPLITUDE)
    origin: Any = 0.0

    one_input = True

    def formula(self, pairs: Pairs, lengthscale: Tensor, growth: Tensor, decay: Tensor) -> Tensor:
        a, b = (side[0].clamp_min(0) for side in pairs.sides(self.origin))
        length_a, length_b = lengthscale + growth * a, lengthscale + growth * b
        spread = length_a**2 + length_b**2
        exponent = -(a + b) / (2 * decay) - pairs.difference()[0].square() / spread
        return torch.sqrt(2 * length_a * length_b / spread) * torch.exp(exponent)
