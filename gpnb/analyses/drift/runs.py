"""The drift's systematic error on a measurement that combines runs, and which runs to use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray
from gpnb.gp.posterior import Predictive
from gpnb.gp.quadrature import gauss_legendre
from gpnb.io.times import datetimes
from gpnb.results import Result
from gpnb.verdicts import Finding, warning

MAX_RUNS = 2000


@dataclass(frozen=True)
class Combination:
    """A measurement that uses some runs, from `Runs.combine`.

    Attributes
    ----------
    runs
        The number of chosen runs that have events.
    correction
        Their mean correction, weighted by events.
    statistical, systematic, total
        The errors from the number of events, from the drift, and from both in quadrature, in the correction's units.
    """

    runs: int
    correction: float
    statistical: float
    systematic: float
    total: float


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Result):
    """The drift's correction for a list of runs, from `Drift.runs`.

    Attributes
    ----------
    start, stop, events
        Of each run. The times are Unix seconds.
    correction, covariance
        Each run's mean correction, and their covariance.
    event_error
        N events give the statistical error `event_error` / √N.
    chosen
        For each run, whether to use it for the lowest total error.
    verdict
        It warns of runs that overlap.
    """

    start: FloatArray
    stop: FloatArray
    events: FloatArray
    correction: FloatArray
    covariance: FloatArray
    event_error: float

    def combine(self, chosen: ArrayLike = True) -> Combination:
        """The mean correction of some runs, and the errors of a measurement that uses them.

        Parameters
        ----------
        chosen
            True or False for each run, such as `runs.chosen`. The default is all runs.

        Returns
        -------
        Combination
            The `correction`, and the `statistical`, `systematic` and `total` error.

        Examples
        --------
        >>> print(f"{runs.combine([True, False]).statistical:.1e}")  # 1 / √4e8
        5.0e-05
        >>> runs.combine(runs.chosen).total <= runs.combine().total
        True
        """
        mask = np.asarray(chosen)
        if mask.dtype != bool or mask.shape not in ((), self.events.shape) or not self.events.any(where=mask):
            raise ValueError(
                f"Expected True or False for each of the {len(self.events)} runs, with some events chosen."
            )
        events = np.where(mask, self.events, 0)
        statistical = self.event_error / np.sqrt(events.sum())
        systematic = np.sqrt(np.maximum(events @ self.covariance @ events, 0)) / events.sum()
        errors = float(statistical), float(systematic), float(np.hypot(statistical, systematic))
        return Combination(int(np.count_nonzero(events)), float(events @ self.correction / events.sum()), *errors)

    def _after_each_switch(self, chosen: np.ndarray) -> FloatArray:
        """The squared total error if each run in turn were dropped or added."""
        events = np.where(chosen, self.events, 0)
        change = np.where(chosen, -self.events, self.events)
        shared = self.covariance @ events
        count = np.maximum(events.sum() + change, 1e-100)
        systematic = events @ shared + 2 * change * shared + change**2 * np.diagonal(self.covariance)
        return np.where(count > 1e-9 * self.events.max(), self.event_error**2 / count + systematic / count**2, np.inf)

    @cached_property
    def chosen(self) -> np.ndarray:
        """The runs with the lowest total error that dropping them one by one, and then single changes, can find."""
        chosen = best = np.ones(len(self.events), dtype=bool)
        lowest = self.combine().total ** 2
        while chosen.sum() > 1:
            totals = np.where(chosen, self._after_each_switch(chosen), np.inf)
            chosen = chosen ^ (np.arange(len(chosen)) == totals.argmin())
            if totals.min() < lowest:
                best = chosen
                lowest = totals.min()
        while (totals := self._after_each_switch(best)).min() < (1 - 1e-9) * lowest:
            best = best ^ (np.arange(len(best)) == totals.argmin())
            lowest = totals.min()
        return best

    def table(self) -> pd.DataFrame:
        """The runs as a table.

        Returns
        -------
        pandas.DataFrame
            The columns start, stop (UTC), events, correction, error and chosen.

        Examples
        --------
        >>> runs.table()[["events", "correction", "chosen"]].round(3)
                events  correction  chosen
        0  400000000.0       1.000    True
        1  100000000.0       0.998   False
        """
        columns = {"start": datetimes(self.start), "stop": datetimes(self.stop), "events": self.events}
        errors = np.sqrt(np.maximum(np.diagonal(self.covariance), 0))
        return pd.DataFrame(columns | {"correction": self.correction, "error": errors, "chosen": self.chosen})

    def _findings(self) -> Iterator[Finding]:
        order = np.argsort(self.start)
        if count := np.count_nonzero(self.start[order][1:] < self.stop[order][:-1] - 1):
            sentence = f"{count} run(s) start before the last has stopped. Are some listed twice?"
            yield warning("runs_overlap", sentence, count=count)

    def _rows(self) -> Iterator[tuple[str, str]]:
        for name, used in ("all", self.combine()), ("the best", self.combine(self.chosen)):
            errors = f"statistical {used.statistical:.2e}, systematic {used.systematic:.2e}, total {used.total:.2e}"
            yield f"{name} {used.runs} runs", errors


def average_over_runs(
    curve: Predictive, start: FloatArray, stop: FloatArray, events: FloatArray, event_error: float
) -> Runs:
    """Events are taken to be spread evenly over each run."""
    if not start.shape == stop.shape == events.shape or not 1 <= len(start) <= MAX_RUNS:
        raise ValueError(
            f"Each of 1 to {MAX_RUNS} runs needs a start, a stop and its events; got "
            f"{len(start)}, {len(stop)} and {len(events)}."
        )
    if len(bad := np.flatnonzero(~((stop > start) & (events >= 0)))):
        raise ValueError(f"Run {bad[0]} must stop after it starts, and have 0 or more events.")
    if not events.any():
        raise ValueError("No run has any events.")
    # One panel for each measurement in a run, as far as the size of the weights allows.
    measured = np.diff(np.searchsorted(np.sort(curve.support[:, 0]), [start, stop]), axis=0)[0]
    wanted = np.maximum(measured, 100 * (stop - start) / np.ptp(curve.support))
    panels = np.clip(wanted, 1, max(2000 // len(start), 1)).astype(int)
    rules = [gauss_legendre(np.linspace(a, b, count + 1), 4) for a, b, count in zip(start, stop, panels, strict=True)]
    nodes, weights = (np.concatenate([rule[part].ravel() for rule in rules]) for part in (0, 1))
    owner = np.repeat(np.arange(len(start)), 4 * panels)
    in_run = owner == np.arange(len(start))[:, None]
    mean, covariance = curve.weighted_sums(nodes, np.where(in_run, weights, 0) / (stop - start)[:, None])
    return Runs(start, stop, events, mean, covariance, event_error)
