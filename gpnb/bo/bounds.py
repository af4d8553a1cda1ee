"""The parameters of a search. Methods see only the unit cube; users see only their own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpnb.arrays import FloatArray, as_floats

BoundsLike: TypeAlias = Sequence[Sequence[Any]] | Mapping[str, Sequence[Any]]
#: An array for a list of bounds, and a dict for named ones.
Point: TypeAlias = Any

_SCALES = ("linear", "log", "int")
MAX_PARAMETERS = 100


@dataclass(frozen=True)
class Bounds:
    """`ranges` holds (low, high, scale) for each parameter."""

    names: tuple[str, ...]
    ranges: tuple[tuple[float, float, str], ...]
    named: bool

    @classmethod
    def of(cls, bounds: BoundsLike) -> "Bounds":
        """From [(low, high), ...] or {name: (low, high)}. A third entry, "log" or "int", sets the scale."""
        entries = dict(bounds) if isinstance(bounds, Mapping) else {f"x{i}": entry for i, entry in enumerate(bounds)}
        if not 1 <= len(entries) <= MAX_PARAMETERS:
            raise ValueError(f"A search takes 1 to {MAX_PARAMETERS} parameters; got {len(entries)}.")
        ranges = tuple(_range(name, entry) for name, entry in entries.items())
        return cls(tuple(map(str, entries)), ranges, isinstance(bounds, Mapping))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def integer(self) -> Any:
        """For each parameter, whether it takes whole numbers only."""
        return np.array([scale == "int" for _, _, scale in self.ranges])

    @property
    def limits(self) -> FloatArray:
        """All lows, and all highs."""
        return np.array([entry[:2] for entry in self.ranges]).T

    @property
    def _logarithmic(self) -> list[bool]:
        return [scale == "log" for _, _, scale in self.ranges]

    def _warp(self, x: FloatArray) -> FloatArray:
        logarithmic = self._logarithmic
        return np.where(logarithmic, np.log(np.where(logarithmic, x, 1)), x)

    def _ends(self) -> FloatArray:
        # Half a step more on either side gives every integer an equal share.
        return self._warp(self.limits) + np.outer([-0.5, 0.5], self.integer)

    def to_unit(self, x: FloatArray) -> FloatArray:
        """Points in the user's units, mapped to the unit cube."""
        low, high = self._ends()
        return (self._warp(x) - low) / (high - low)

    def from_unit(self, unit: FloatArray) -> FloatArray:
        """Points of the unit cube in the user's units, rounded where those are whole."""
        low, high = self._ends()
        x = low + unit * (high - low)
        logarithmic = self._logarithmic
        x = np.where(logarithmic, np.exp(np.where(logarithmic, x, 0)), np.where(self.integer, np.round(x), x))
        return np.clip(x, *self.limits)

    def snap(self, unit: FloatArray) -> FloatArray:
        """The nearest points that can be evaluated."""
        return self.to_unit(self.from_unit(unit)) if self.integer.any() else np.clip(unit, 0, 1)

    def allows(self, x: FloatArray) -> np.ndarray:
        """For each entry of one or more points, in the user's units: whether it could be asked for."""
        low, high = self.limits
        return (low <= x) & (x <= high) & (~self.integer | (x == np.round(x)))

    def show(self, x: FloatArray) -> Point:
        """A point as the user gets it: a dict for named bounds, and else an array."""
        if not self.named:
            return x.copy()
        return {name: int(v) if whole else float(v) for name, v, whole in zip(self.names, x, self.integer, strict=True)}

    def read(self, point: Point) -> FloatArray:
        """A user's point as an array, checked against the bounds."""
        if hasattr(point, "keys") and (self.named or isinstance(point, Mapping)):  # a dict, or a pandas Series
            point = dict(point)
            if set(map(str, point)) != set(self.names):
                raise ValueError(f"A point needs exactly {', '.join(self.names)}; got {', '.join(map(str, point))}.")
            by_name = {str(name): value for name, value in point.items()}
            point = [by_name[name] for name in self.names]
        x = np.atleast_1d(as_floats(point, "A point"))
        if x.shape != (len(self),):
            raise ValueError(f"A point needs {len(self)} value(s); got the shape {x.shape}.")
        if not (allowed := self.allows(x)).all():
            place = allowed.argmin()
            low, high, scale = self.ranges[place]
            kind = "an integer" if scale == "int" else "a number"
            raise ValueError(f"{self.names[place]} must be {kind} from {low:g} to {high:g}; got {x[place]:.12g}.")
        return x


def _range(name: str, entry: Any) -> tuple[float, float, str]:
    try:
        low, high, scale = (*entry, "linear") if len(entry) == 2 else entry
        low, high = float(low), float(high)
    except (TypeError, ValueError):
        raise ValueError(f"The bounds of {name} must be (low, high) or (low, high, scale); got {entry!r}.") from None
    if scale not in _SCALES:
        raise ValueError(f"The scale of {name} must be one of {', '.join(_SCALES)}; got {scale!r}.")
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"The bounds of {name} must be finite, with low below high; got {entry!r}.")
    if (scale == "log" and low <= 0) or (scale == "int" and (low % 1 or high % 1)):
        raise ValueError(f"The bounds of {name} must be {'positive' if scale == 'log' else 'whole'}; got {entry!r}.")
    return low, high, scale
