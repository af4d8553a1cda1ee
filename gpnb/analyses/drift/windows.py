"""Choosing the time window of a measurement: more data lower one error, and may raise the other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpnb.arrays import FloatArray
from gpnb.gp.posterior import Predictive
from gpnb.gp.quadrature import gauss_legendre
from gpnb.io.times import datetimes


@dataclass(frozen=True)
class Window:
    """A window of time, and the errors of a measurement that takes its data evenly within it.

    Attributes
    ----------
    start, stop
        In UTC.
    correction
        The mean correction.
    statistical, systematic, total
        The errors from the amount of data, from the drift, and from both in quadrature.
    relative
        True for a gain, whose errors are relative. For an offset, they are in the unit of the peaks.
    """

    start: pd.Timestamp
    stop: pd.Timestamp
    correction: float
    statistical: float
    systematic: float
    total: float
    relative: bool = True

    def summary(self) -> dict[str, Any]:
        """The numbers to quote.

        Returns
        -------
        dict
            The attributes, with the correction as "value", and its absolute "error".

        Examples
        --------
        >>> numbers = drift.window("2020-01-15", "2020-01-23", 4e-5).summary()
        >>> print(f"{numbers['value']:.3f}", numbers["error"] < 1e-4)
        1.000 True
        """
        error = self.systematic * (self.correction if self.relative else 1)
        numbers = {name: value for name, value in vars(self).items() if name != "correction"}
        return {"value": self.correction, "error": error} | numbers


@dataclass(frozen=True, eq=False)
class Windows:
    """The errors of all windows on a grid of times, from `Drift.windows`.

    Attributes
    ----------
    best, whole
        The `Window` with the lowest total error, and that of the whole span.
    edges
        The times of the grid, in Unix seconds.
    correction, statistical, systematic, total
        Matrices, whose entry [i, j] belongs to the window from `edges[i]` to `edges[j]`. It is NaN unless j > i.
    relative
        True for a gain, whose errors are relative. For an offset, they are in the unit of the peaks.
    """

    edges: FloatArray
    correction: FloatArray
    statistical: FloatArray
    systematic: FloatArray
    relative: bool

    @property
    def total(self) -> FloatArray:
        """The statistical and the systematic error of each window, in quadrature."""
        return np.hypot(self.statistical, self.systematic)

    def between(self, first: int, last: int) -> Window:
        """One window of the grid.

        Parameters
        ----------
        first, last
            The places in `edges` at which it starts and stops.

        Returns
        -------
        Window

        Examples
        --------
        >>> quarter = drift.windows(statistical_error=4e-5, steps=60).between(45, 60)
        >>> print(f"{quarter.statistical:.1e}")
        8.0e-05
        """
        columns = self.correction, self.statistical, self.systematic, self.total
        start, stop = datetimes(self.edges[[first, last]].round())
        correction, statistical, systematic, total = (float(column[first, last]) for column in columns)
        return Window(start, stop, correction, statistical, systematic, total, self.relative)

    @property
    def best_edges(self) -> tuple[int, int]:
        """The places in `edges` at which the `best` window starts and stops."""
        first, last = np.unravel_index(np.nanargmin(self.total), self.total.shape)
        return int(first), int(last)

    @property
    def best(self) -> Window:
        """The window with the lowest total error."""
        return self.between(*self.best_edges)

    @property
    def whole(self) -> Window:
        """The window from the first measurement to the last."""
        return self.between(0, len(self.edges) - 1)


def all_windows(correction: Predictive, edges: FloatArray, statistical_error: float, relative: bool) -> Windows:
    """One covariance, of the integrals over the cells between even `edges`, gives every window by running sums."""
    if not statistical_error >= 0:
        raise ValueError(f"The statistical error must be 0 or more; got {statistical_error}.")
    cells = len(edges) - 1
    panels = int(np.clip(len(correction.support) / cells / 2, 2, 50))
    nodes, weights = gauss_legendre(np.linspace(edges[0], edges[-1], cells * panels + 1), 6)
    per_cell = weights[:panels].ravel() / weights[:panels].sum()
    mean, covariance = correction.weighted_sums(nodes.ravel(), np.kron(np.eye(cells), per_cell))

    running_mean = np.pad(mean.cumsum(), (1, 0))
    running = np.pad(covariance.cumsum(0).cumsum(1), (1, 0))
    length = np.arange(cells + 1.0) - np.arange(cells + 1.0)[:, None]
    length[length <= 0] = np.nan
    average = (running_mean - running_mean[:, None]) / length
    variance = np.maximum(np.diagonal(running) + np.diagonal(running)[:, None] - 2 * running, 0)
    return Windows(
        edges,
        average,
        statistical_error / np.sqrt(length / cells),
        np.sqrt(variance) / length / (average if relative else 1),
        relative,
    )
