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
    """A window, its mean correction, and the errors of a measurement that uses it.

    They are `relative` for a gain. For an offset, all three are in the unit of the peaks.
    """

    start: pd.Timestamp
    stop: pd.Timestamp
    correction: float
    statistical: float
    systematic: float
    total: float
    relative: bool = True

    def summary(self) -> dict[str, Any]:
        """The numbers to quote. `error` is the absolute one of `value`, the correction."""
        error = self.systematic * (self.correction if self.relative else 1)
        numbers = {name: value for name, value in vars(self).items() if name != "correction"}
        return {"value": self.correction, "error": error} | numbers


@dataclass(frozen=True, eq=False)
class Windows:
    """Matrices over the windows from `edges[i]` to `edges[j]` (Unix seconds), with NaN unless j > i."""

    edges: FloatArray
    correction: FloatArray
    statistical: FloatArray
    systematic: FloatArray
    relative: bool

    @property
    def total(self) -> FloatArray:
        return np.hypot(self.statistical, self.systematic)

    def between(self, first: int, last: int) -> Window:
        columns = self.correction, self.statistical, self.systematic, self.total
        return Window(
            *datetimes(self.edges[[first, last]].round()), *(float(c[first, last]) for c in columns), self.relative
        )  # type: ignore[call-arg]

    @property
    def best_edges(self) -> tuple[int, int]:
        first, last = np.unravel_index(np.nanargmin(self.total), self.total.shape)
        return int(first), int(last)

    @property
    def best(self) -> Window:
        return self.between(*self.best_edges)

    @property
    def whole(self) -> Window:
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
