"""Both corrections together: E = g · c_T(t) · Σ cᵢ (Aᵢ − pedestalᵢ) (Lamparth et al., Eqs. 1 and 2)."""

from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd

from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.files import load_drift
from gpnb.arrays import FloatArray, as_floats
from gpnb.io.table import read_table
from gpnb.io.times import unix_seconds
from gpnb.saved import Saveable, Saved, read

SPOTS = ("centre", "even")


@dataclass(frozen=True, eq=False)
class Gains(Saveable):
    """What is needed to apply tuned gains.

    For each of `SPOTS`, `scales` is the tuned peak over the untuned one at the centre, `scale_errors` its statistical
    error, and a row of `scale_slopes` its derivatives by the gains.
    """

    pmts: tuple[str, ...]
    gains: FloatArray
    covariance: FloatArray
    pedestals: FloatArray
    scales: FloatArray
    scale_errors: FloatArray
    scale_slopes: FloatArray

    def _saved(self) -> Saved:
        return Saved(
            "gains", {"pmts": self.pmts}, {entry.name: getattr(self, entry.name) for entry in fields(self)[1:]}
        )


def restore_gains(file: Saved) -> Gains:
    """The gains in a file."""
    return Gains(tuple(file.description["pmts"]), **file.arrays)


def load_gains(path: str | PathLike[str]) -> Gains:
    """Gains written by `tuned.save`."""
    return restore_gains(read(path, "gains"))


@dataclass(frozen=True, eq=False)
class Energies:
    """Each event's energy (NaN if a value is missing), and the relative systematic errors of their common scale."""

    values: FloatArray
    drift_error: float
    gain_error: float

    @property
    def systematic(self) -> float:
        return float(np.hypot(self.drift_error, self.gain_error))


def energies(
    events: Any,
    drift: Drift | str | PathLike[str],
    gains: Any,
    source_energy: float,
    *,
    spot: Literal["centre", "even"] = "centre",
    time_column: str = "time",
) -> Energies:
    """From a table of events with a time and the charges, a drift, and tuned gains. Each may also be a file.

    The drift must be that of the plain sum of the PMTs less their pedestals, with a source of `source_energy` at the
    centre. The gain factors also rescale that peak, and g takes this out again, so that the scale counts once.
    `spot` is where the events hit: at the "centre", or "even"ly over the scanned area.
    """
    drift = drift if isinstance(drift, Drift) else load_drift(drift)
    gains = load_gains(gains) if isinstance(gains, str | PathLike) else getattr(gains, "calibration", gains)
    if drift.series.kind != "gain" or len(drift.references) > 1:
        raise ValueError("The drift must be that of a gain, from one source at the centre.")
    if spot not in SPOTS:
        raise ValueError(f"spot must be one of {', '.join(SPOTS)}; got {spot!r}.")
    if isinstance(events, pd.DataFrame):
        if missing := [name for name in (time_column, *gains.pmts) if name not in events]:
            raise ValueError(f"The events have no column {missing[0]!r}. Theirs are: {', '.join(map(str, events))}.")
        time, charges = (
            unix_seconds(events[time_column], drift.timezone),
            as_floats(events[list(gains.pmts)], "A charge"),
        )
    else:
        table = read_table(events)
        time, charges = (
            table.times(time_column, drift.timezone),
            np.column_stack([table.numbers(pmt) for pmt in gains.pmts]),
        )
    charges -= gains.pedestals
    if not (usable := np.isfinite(time + charges.sum(axis=1))).any():
        raise ValueError("There is no event without a missing value.")

    place, values = SPOTS.index(spot), np.full(len(time), np.nan)
    gain = source_energy / (drift.reference * gains.scales[place])
    values[usable] = gain * drift.apply(charges[usable] @ gains.gains, time[usable])
    # Evenly spaced quantiles of the times stand for all events.
    when = np.quantile(time[usable], (np.arange(2000) + 0.5) / 2000, method="nearest")
    mean, variance = drift.curve.weighted_sums(when, np.full((1, len(when)), 1 / len(when)))
    # A gain that is off changes these events and the calibration alike, unless they share their light differently.
    totals = charges[usable].sum(axis=0)
    leverage = totals / (totals @ gains.gains) - gains.scale_slopes[place] / gains.scales[place]
    from_gains = (
        leverage @ np.nan_to_num(gains.covariance) @ leverage + (gains.scale_errors[place] / gains.scales[place]) ** 2
    )
    return Energies(values, float(np.sqrt(variance.item()) / mean.item()), float(np.sqrt(from_gains)))
