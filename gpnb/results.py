"""What every analysis returns: values with errors, predictions, a verdict, and their display."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.verdicts import Finding, Verdict, as_html, left_out

__all__ = ["Estimate", "Prediction", "Result", "Verdict", "left_out", "rounded"]


def rounded(value: float | FloatArray, error: float | FloatArray) -> str:
    """`value ± error`, with two figures of the error. An error of 0 or NaN is left out."""
    if np.ndim(value):
        return ", ".join(rounded(v, e) for v, e in np.broadcast(value, error))  # type: ignore[misc, arg-type]
    if not error > 0:
        return f"{value:.6g}"
    if math.isinf(error):
        return f"{value:.3g} (not constrained)"
    decimals = 1 - math.floor(math.log10(error))
    if not -4 <= decimals <= 7:
        exponent = math.floor(math.log10(max(abs(float(value)), float(error))))
        shown = decimals + exponent
        return f"({value / 10.0**exponent:.{shown}f} ± {error / 10.0**exponent:.{shown}f})e{exponent}"
    return " ± ".join(f"{round(float(number), decimals):.{max(decimals, 0)}f}" for number in (value, error))


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value with its error. A function that is being optimised may return one.

    Parameters
    ----------
    value, error
        The error is a standard deviation. Both may be arrays.

    Examples
    --------
    >>> gpnb.Estimate(0.997251, 0.00234)
    0.9973 ± 0.0023
    """

    value: Any
    error: Any

    def __repr__(self) -> str:
        return rounded(self.value, self.error)


@dataclass(frozen=True, eq=False)
class Prediction:
    """The mean at each point, the standard deviation of the function, and that of a new measurement.

    `std_observed` adds the model's `noise`. It cannot know the `yerr` of a future point: add that in quadrature.
    """

    mean: FloatArray
    std: FloatArray
    std_observed: FloatArray


class Result(ABC):
    """A result that shows itself as a small table above its verdict."""

    @abstractmethod
    def _findings(self) -> Iterable[Finding]: ...

    @cached_property
    def verdict(self) -> Verdict:
        """What the checks have found. Use the result as it is only if `verdict.ok`."""
        return Verdict(self._findings())

    @property
    def complete(self) -> bool:
        """False if an interrupt cut the work short."""
        return True

    @abstractmethod
    def _rows(self) -> Iterable[tuple[str, str]]: ...

    def __repr__(self) -> str:
        rows = list(self._rows())
        width = max(len(label) for label, _ in rows)
        return "\n".join([*(f"{label:<{width}}  {text}" for label, text in rows), repr(self.verdict)])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">{}</td>'.format
        rows = "".join(f"<tr>{cell(as_html(label))}{cell(as_html(text))}</tr>" for label, text in self._rows())
        return f'<table style="margin-left: 0">{rows}</table>{self.verdict._repr_html_()}'
