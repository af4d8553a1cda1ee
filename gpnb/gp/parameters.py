"""Hyperparameters: what a user may give for one, and what its units are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, as_floats
from gpnb.gp.priors import LogNormal

Values: TypeAlias = Mapping[str, FloatArray]


@dataclass(frozen=True)
class Fixed:
    """Holds a hyperparameter during a fit. Give it in place of a value.

    Parameters
    ----------
    value
        One number, or a list with one for each input.

    Examples
    --------
    >>> gpnb.GP(gpnb.RBF(), noise=gpnb.Fixed(0.1)).fit(x, y).params["noise"]
    0.1
    """

    value: Any


Setting: TypeAlias = ArrayLike | Fixed | LogNormal | None


class Role(Enum):
    """What a hyperparameter does, and so its units. The fitter takes starts and bounds from this and the data."""

    LENGTH = "a distance in x"
    PERIOD = "a period in x"
    REACH = "a distance in x that may far exceed the data"
    AMPLITUDE = "a standard deviation in y"
    VARIANCE = "a variance in y"
    SLOPE = "a standard deviation in y per x"
    NOISE = "white scatter in y"
    RATIO = "a positive number"
    REAL = "any number"


PER_INPUT = (Role.LENGTH, Role.PERIOD, Role.SLOPE)
SCALES = (Role.AMPLITUDE, Role.VARIANCE, Role.SLOPE)


@dataclass(frozen=True)
class Parameter:
    """One named hyperparameter of a model.

    `inputs` are the columns of x that it refers to (None: all). A `relative` one multiplies another factor's
    amplitude, and so carries no unit of y.
    """

    name: str
    role: Role
    setting: Setting
    inputs: tuple[int, ...] | None = None
    relative: bool = False

    @property
    def fixed(self) -> bool:
        return isinstance(self.setting, Fixed)

    @property
    def given(self) -> FloatArray | None:
        value = _value_of(self.setting)
        return None if value is None else np.array(value, dtype=np.float64)

    def columns(self, x: FloatArray) -> FloatArray:
        return x if self.inputs is None else x[:, self.inputs]


def _value_of(setting: Setting) -> Any:
    if isinstance(setting, LogNormal):
        return setting.median
    return setting.value if isinstance(setting, Fixed) else setting


def plain(values: ArrayLike, name: str) -> Any:
    """A float or a tuple of floats: immutable, comparable, and ready for JSON."""
    array = as_floats(values, name)
    if array.ndim > 1 or array.size == 0 or np.isnan(array).any():
        raise ValueError(f"{name} must be a number, or a list with one for each input; got {values!r}.")
    return tuple(array.tolist()) if array.ndim else float(array)


def checked(setting: Setting, name: str, role: Role) -> Setting:
    """`setting` in plain form, or an error if it cannot play `role`."""
    if setting is None:
        return None
    value = plain(_value_of(setting), name)
    if np.ndim(value) and role not in PER_INPUT:
        raise ValueError(f"{name} must be a single number; got {value}.")
    may_be_zero = (role in (*SCALES, Role.NOISE) or name in ("bias", "growth")) and not isinstance(setting, LogNormal)
    if np.min(value) < 0 or (np.min(value) == 0 and not may_be_zero):
        raise ValueError(f"{name} must be positive; got {value}.")
    if np.isinf(value).any() and not (role is Role.REACH and isinstance(setting, Fixed)):
        raise ValueError(f"{name} must be finite; got {value}.")
    if isinstance(setting, LogNormal):
        return replace(setting, median=value)
    return Fixed(value) if isinstance(setting, Fixed) else value


def given_values(parameters: Iterable[Parameter]) -> Values:
    """The values exactly as given. Unset ones are refused, since any default would be in the wrong units."""
    values = {parameter.name: parameter.given for parameter in parameters}
    if unset := [name for name, value in values.items() if value is None]:
        raise ValueError(f"No value for {', '.join(unset)}. Give one, or use fit() to learn it from data.")
    return values  # type: ignore[return-value]
