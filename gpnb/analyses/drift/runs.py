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
    """The event-weighted mean correction of some runs, and the errors of a measurement that uses them."""

    runs: int
    correction: float
    statistical: float
    systematic: float
    total: float


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Result):
    """Each run's mean correction, and their covariance. N events give the statistical error `event_error` / √N."""

    start: FloatArray
    stop: FloatArray
    events: FloatArray
    correction: FloatArray
    covariance: FloatArray
    event_error: float

    def combine(self, chosen: ArrayLike = True) -> Combination:
        """For a mask of runs; by default, all."""
        mask = np.asarray(chosen)
        if mask.dtype != bool or mask.shape not in ((), self.events.shape) or not (events := self.events * mask).any():
            raise ValueError(
                f"Expected True or False for each of the {len(self.events)} runs, with some events chosen."
            )
        statistical = self.event_error / np.sqrt(events.sum())
        systematic = np.sqrt(max(events @ self.covariance @ events, 0)) / events.sum()
        errors = float(statistical), float(systematic), float(np.hypot(statistical, systematic))
        return Combination(int(np.count_nonzero(events)), float(events @ self.correction / events.sum()), *errors)

    def _after_each_switch(self, chosen: np.ndarray) -> FloatArray:
        """The squared total error if each run in turn were dropped or added."""
        events, change = self.events * chosen, np.where(chosen, -self.events, self.events)
        shared, count = self.covariance @ events, np.maximum(events.sum() + change, 1e-100)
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
                best, lowest = chosen, totals.min()
        while (totals := self._after_each_switch(best)).min() < (1 - 1e-9) * lowest:
            best, lowest = best ^ (np.arange(len(best)) == totals.argmin()), totals.min()
        return best

    def table(self) -> pd.DataFrame:
        columns = {"start": datetimes(self.start), "stop": datetimes(self.stop), "events": self.events}
        errors = np.sqrt(np.maximum(np.diagonal(self.covariance), 0))
        return pd.DataFrame(columns | {"correction": self.correction, "error": errors, "chosen": self.chosen})

    def _findings(self) -> Iterator[Finding]:
        order = np.argsort(self.start)
        if count := np.count_nonzero(self.start[order][1:] < self.stop[order][:-1] - 1):
            sentence = f"{count} run(s) start before the last has stopped. Are some listed twice?"
            yield warning("runs_overlap", sentence, count=count)

    def _rows(self) -> Iterator[tuple[str, str]]:
        for name, c in ("all", self.combine()), ("the best", self.combine(self.chosen)):
            yield (
                f"{name} {c.runs} runs",
                f"statistical {c.statistical:.2e}, systematic {c.systematic:.2e}, total {c.total:.2e}",
            )


def average_over_runs(
    curve: Predictive, start: FloatArray, stop: FloatArray, events: FloatArray, event_error: float
) -> Runs:
    """Events are taken to be spread evenly over each run."""
    if not start.shape == stop.shape == events.shape or not 1 <= len(start) <= MAX_RUNS:
        raise ValueError(
            f"Each of 1 to {MAX_RUNS} runs needs a start, a stop and its events; got "
            f"{len(start)}, {len(stop)} and {len(events)}."
        )
    if len(bad := np.flatnonzero(~((stop > start) & (events >= 0)))) or not events.any():
        raise ValueError(
            f"Run {bad[0]} must stop after it starts, and have 0 or more events."
            if len(bad)
            else "No run has any events."
        )
    # One panel for each measurement in a run, as far as the size of the weights allows.
    measured = np.diff(np.searchsorted(np.sort(curve.support[:, 0]), [start, stop]), axis=0)[0]
    panels = np.clip(
        np.maximum(measured, 100 * (stop - start) / np.ptp(curve.support)), 1, max(2000 // len(start), 1)
    ).astype(int)
    rules = [gauss_legendre(np.linspace(a, b, count + 1), 4) for a, b, count in zip(start, stop, panels, strict=True)]
    nodes, weights = (np.concatenate([rule[part].ravel() for rule in rules]) for part in (0, 1))
    owner = np.repeat(np.arange(len(start)), 4 * panels)
    mean, covariance = curve.weighted_sums(
        nodes, (owner == np.arange(len(start))[:, None]) * weights / (stop - start)[:, None]
    )
    return Runs(start, stop, events, mean, covariance, event_error)
