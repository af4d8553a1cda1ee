"""Where to look for hyperparameters: coordinates, bounds and starts, all from the data's own scales.

The fitter moves a flat vector u. For a positive value v it is ½ log((v/scale)² + knee²). The knee is 0, except for the
noise of data with errors, if it has no prior. That can then reach 0 in a step or two, where a logarithm would creep.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.signal import find_peaks, lombscargle
from scipy.stats import qmc

from gpnb.arrays import FloatArray
from gpnb.gp.data import Data
from gpnb.gp.parameters import PER_INPUT, SCALES, Parameter, Role, Values
from gpnb.gp.priors import Expansion, Plateau, Prior


@dataclass(frozen=True)
class Axis:
    """One coordinate. `bounds`, the `likely` range for starts and the default `prior` are in multiples of `scale`."""

    scale: float
    bounds: tuple[float, float]
    likely: tuple[float, float]
    prior: Plateau
    knee: float = 0.0


def spacing(column: FloatArray) -> float:
    """The median gap between distinct values."""
    gaps = np.diff(np.unique(column))
    return float(np.median(gaps)) if len(gaps) else 1.0


def _axis(parameter: Parameter, columns: FloatArray, data: Data, spread: float) -> Axis:
    """The axis of a value that acts on `columns` of x, for y values that have this `spread` about their mean."""
    size = 1.0 if parameter.relative else spread
    span = float(np.linalg.norm(np.ptp(columns, axis=0))) or 1.0
    # The priors of sizes are flat in the size itself, up to a little more than the data's. Flat in its logarithm, they
    # would let it collapse. Those of lengths are flat in the logarithm, between the spacing and the span of the data.
    match parameter.role:
        case Role.LENGTH | Role.PERIOD:
            finest = min(min(spacing(column) for column in columns.T) / span, 0.1)
            inputs = parameter.columns(data.x).shape[1]
            prior = Plateau(finest, (inputs / columns.shape[1]) ** 0.5, power=2)
            if parameter.role is Role.PERIOD:
                return Axis(span, (finest, 10.0), (4 * finest, 0.5), prior)
            typical = max(finest, len(data) ** (-1 / inputs) / 4)
            return Axis(span, (finest / 10, 1e3), (min(2 * typical, 0.2), 1.5), prior)
        case Role.REACH:
            return Axis(span, (1e-2, 1e4), (0.1, 10.0), Plateau(0.1, 10, power=2))
        case Role.AMPLITUDE:
            return Axis(size, (1e-6, 1e4), (0.5, 1.5), Plateau(3, 3, power=1))
        case Role.VARIANCE:
            return Axis(size**2, (1e-12, 1e8), (0.25, 2.0), Plateau(9, 9, power=0.5))
        case Role.SLOPE:
            return Axis(size / span, (1e-6, 1e4), (0.5, 2.0), Plateau(10, 10, power=1))
        case Role.NOISE:
            knee = 0.5 * float(np.sqrt(np.quantile(data.variances, 0.1))) / spread
            return Axis(spread, (1e-4 * knee or 1e-6, max(10.0, knee)), (0.03, 0.7), Plateau(2, 2, power=1), knee)
        case Role.RATIO:
            return Axis(1.0, (1e-4, 1e4), (0.3, 3.0), Plateau(0.1, 10, power=2))
        case Role.REAL:  # the number itself takes the place of a logarithm
            return Axis(1.0, (-np.inf, np.inf), (-1.0, 1.0), Plateau(0.05, 20, power=1))


def _strongest_periods(x: FloatArray, y: FloatArray) -> FloatArray:
    """The highest peaks of the periodogram. The likelihood of a period is a comb that no blind start would hit."""
    span = float(np.ptp(x)) or 1.0
    # Up to the Nyquist frequency, with five steps to the width of a peak. Repeated readings do not count as dense.
    frequencies = np.arange(5, np.clip(2.5 * span / spacing(x), 10, min(5 * len(x) + 50, 100_000))) / (5 * span)
    rows = np.random.default_rng(0).permutation(len(x))[:400]  # every k-th point would alias
    x, y = x[rows] - x.min(), y[rows]
    y = y - np.polynomial.Polynomial.fit(x, y, min(2, len(np.unique(x)) - 1), domain=[0, span])(x)
    parts = np.array_split(2 * np.pi * frequencies, 1 + len(frequencies) // 2000)
    power = np.concatenate([lombscargle(x, y, part) for part in parts])
    peaks = find_peaks(power)[0]
    if not len(peaks):
        return np.array([span / 2])
    periods = 1 / frequencies[peaks[np.argsort(-power[peaks])[:2]]]
    return np.array([periods[0], periods[0], periods[-1], 2 * periods[0]])  # the highest may be a harmonic


class SearchSpace:
    """The free hyperparameters of a model, for one data set.

    One has a prior if that is its setting, or if it is among the `priors`. With `default_priors`, all have one.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        data: Data,
        unknown_mean: bool,
        priors: Mapping[str, Prior] | None = None,
        default_priors: bool = False,
    ) -> None:
        self._data = data
        self.parameters = parameters
        self.free = [parameter for parameter in parameters if not parameter.fixed]
        self.names = [parameter.name for parameter in self.free]
        self._held = {p.name: given for p in parameters if p.fixed and (given := p.given) is not None}
        about_mean = data.y - np.mean(data.y) if unknown_mean else data.y
        spread = float(np.sqrt(np.mean(about_mean**2)) or np.sqrt(np.mean(data.variances)) or 1.0)

        self.places: dict[str, int | slice] = {}
        self._owners: list[tuple[Parameter, FloatArray]] = []
        for parameter in self.free:
            columns, first = parameter.columns(data.x), len(self._owners)
            if parameter.given is None or (isinstance(parameter.setting, Prior) and not parameter.given.ndim):
                count = columns.shape[1] if parameter.role in PER_INPUT and columns.shape[1] > 1 else 0
            else:
                count = len(parameter.given) if parameter.given.ndim else 0
            separate = count == columns.shape[1]
            self._owners += [(parameter, columns[:, [i]] if separate else columns) for i in range(count or 1)]
            self.places[parameter.name] = slice(first, first + count) if count else first

        self._axes = [_axis(parameter, columns, data, spread) for parameter, columns in self._owners]
        self.roles = [parameter.role for parameter, _ in self._owners]
        self._real = np.array([role is Role.REAL for role in self.roles], dtype=bool)
        self._scale = np.array([axis.scale for axis in self._axes])
        self._knee = np.array([axis.knee for axis in self._axes])
        #: Each with its coordinates, and the logarithm of the unit in which they count.
        self._priors: list[tuple[Prior, slice, FloatArray | float]] = []
        for parameter in self.free:
            own = np.arange(len(self))[self.places[parameter.name]].ravel()
            if isinstance(known := (priors or {}).get(parameter.name, parameter.setting), Prior):
                self._priors.append((known, slice(own[0], own[-1] + 1), np.log(self._scale[own])))
            elif default_priors:
                self._priors += [(self._axes[i].prior, slice(i, i + 1), 0.0) for i in own]
        for _, place, _ in self._priors:
            self._knee[place] = 0
        self.lower, self.upper = (self._to_u(self._scale * [a.bounds[end] for a in self._axes]) for end in (0, 1))

    def __len__(self) -> int:
        return len(self._axes)

    def log_prior(self, u: FloatArray) -> Expansion:
        """Of all hyperparameters that have a prior."""
        total, gradient, curvature = 0.0, np.zeros(len(u)), np.zeros((len(u), len(u)))
        for prior, place, log_unit in self._priors:
            log_density, gradient[place], curvature[place, place] = prior.expansion(u[place] + log_unit)
            total += log_density
        return total, gradient, curvature

    def holding(self, values: Values) -> "SearchSpace":
        """The same space, with other values for fixed parameters."""
        section = copy(self)
        section._held = {**self._held, **values}
        return section

    def _to_u(self, flat: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.where(self._real, flat, np.log(np.hypot(flat / self._scale, self._knee)))

    def flat_values(self, u: FloatArray) -> FloatArray:
        squared = np.exp(2 * np.where(self._real, 0, u)) - self._knee**2
        return np.where(self._real, u, self._scale * np.sqrt(np.maximum(squared, 0)))

    def named(self, flat: FloatArray) -> Values:
        """All hyperparameters by name, the fixed ones included."""
        return self._held | {name: np.array(flat[place]) for name, place in self.places.items()}

    def values(self, u: FloatArray) -> Values:
        return self.named(self.flat_values(u))

    def coordinates(self, values: Mapping[str, Any]) -> FloatArray:
        """The u nearest to `values` within the bounds; NaN where a value is missing."""
        flat = np.full(len(self), np.nan)
        for name, place in self.places.items():
            flat[place] = values.get(name, np.nan)
        return np.clip(self._to_u(flat), self.lower, self.upper)

    def stretch(self, u: FloatArray) -> FloatArray:
        """d value / du."""
        flat = np.where(self._real, 1.0, self.flat_values(u))
        return np.asarray(flat + (self._scale * self._knee) ** 2 / np.maximum(flat, 1e-150), dtype=np.float64)

    def chain_rule(self, slopes: Values, u: FloatArray) -> FloatArray:
        """Derivatives by the named values, as a gradient in u."""
        return np.hstack([[], *(np.ravel(slopes[name]) for name in self.names)]) * self.stretch(u)

    def at_bounds(self, u: FloatArray) -> FloatArray:
        """−1 at a lower bound, +1 at an upper one, and 0 in between."""
        return (u > self.upper - 1e-6).astype(np.float64) - (u < self.lower + 1e-6)

    @cached_property
    def given(self) -> FloatArray:
        """The user's starting values, with NaN where there is none."""
        return self.coordinates({p.name: given for p in self.free if (given := p.given) is not None})

    def starts(self, count: int) -> FloatArray:
        """`count` plausible points, evenly spread, in rising order of their first length scale."""
        # One number per parameter, not per input: with many inputs, independent draws would all be mediocre.
        draws = qmc.Halton(len(self.free), scramble=False).random(count + 1)[1:]
        lengths = [i for i, parameter in enumerate(self.free) if parameter.role is Role.LENGTH]
        if lengths:
            draws[:, lengths[0]] = np.linspace(0, 1, count)
        shares = draws[:, [self.names.index(parameter.name) for parameter, _ in self._owners]]
        low, high = (self._to_u(self._scale * [axis.likely[end] for axis in self._axes]) for end in (0, 1))
        points = low + shares * (high - low)
        terms = sum(p.role in SCALES and not p.relative for p in self.free)
        for i, (parameter, columns) in enumerate(self._owners):
            if parameter.role is Role.PERIOD and columns.shape[1] == 1:
                periods = _strongest_periods(columns[:, 0], self._data.y)
                points[:, i] = np.resize(np.log(periods / self._scale[i]), count)
            elif parameter.role in SCALES and terms > 1:
                points[:, i] -= np.log(terms) / 2
        return np.clip(points, self.lower, self.upper)
