"""Checking tuned gains on events that the tuning has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpnb.analyses.scan.events import Scan
from gpnb.analyses.scan.tuning import tune_gains
from gpnb.arrays import Seed
from gpnb.results import Result
from gpnb.verdicts import Finding, note


@dataclass(frozen=True, repr=False)
class HeldOut(Result):
    """Losses on one half of the events: `untuned`, `tuned` on the other half, and the `lowest` that they allow.

    All are NaN if the check could not be made, and `failure` then says why.
    """

    untuned: float = np.nan
    tuned: float = np.nan
    lowest: float = np.nan
    failure: str = ""

    def _findings(self) -> Iterator[Finding]:
        """Only notes: the check is about half of the events, and the gains come from all of them."""
        if self.failure:
            yield note("not_checked", f"The check on unused events could not be made: {self.failure}")
        elif self.tuned > self.untuned:
            yield note(
                "no_gain_held_out",
                f"Gains tuned on half of the events raise the loss of the other half, from {self.untuned:.3g} to "
                f"{self.tuned:.3g}. Either the search stopped short, or factors of 1 are right within the errors.",
            )

    def _rows(self) -> Iterator[tuple[str, str]]:
        losses = f"untuned {self.untuned:.3g}, tuned {self.tuned:.3g}, lowest possible {self.lowest:.3g}"
        yield "loss on unused events", "unknown" if self.failure else losses


def check_on_unused_events(
    scan: Scan, *, method: str = "residuals", budget: int | None = None, rng: Seed = None, **options: Any
) -> HeldOut:
    """Tunes on half of a scan's events, and scores those gains on the other half.

    Parameters
    ----------
    scan
        It is split at random.
    method, budget, rng, **options
        As for `tune_gains`. The lowest possible loss comes from the default method, whichever is checked.

    Returns
    -------
    HeldOut

    Examples
    --------
    >>> check = check_on_unused_events(scan, groups=4, rng=0)
    >>> check.lowest < check.tuned < check.untuned
    True
    """
    try:
        first, second = scan.halves(rng)
        tuned = tune_gains(first, method=method, budget=budget, rng=rng, **options)
        best = tune_gains(second, rng=rng, **options)
        if not (tuned.study.complete and best.study.complete):
            return HeldOut(failure="It was interrupted.")
        return HeldOut(best.untuned_loss.total, best.map_loss(second.peaks(tuned.gains)).total, best.loss.total)
    except ValueError as error:  # half of the events may be too few for a peak
        return HeldOut(failure=str(error))
