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
    """What `gpnb.energies` needs to apply tuned gains.

    Attributes
    ----------
    pmts, gains, covariance, pedestals
        For each PMT: its name, the factor on its charge, their covariance, and its pedestal in channels.
    scales, scale_errors
        The tuned peak over the untuned one at the centre, and its statistical error: first for events at the centre,
        then for events spread evenly over the scan.
    scale_slopes
        (2, PMTs): the derivatives of `scales` by the gains.
    """

    pmts: tuple[str, ...]
    gains: FloatArray
    covariance: FloatArray
    pedestals: FloatArray
    scales: FloatArray
    scale_errors: FloatArray
    scale_slopes: FloatArray

    def _saved(self) -> Saved:
        arrays = {entry.name: getattr(self, entry.name) for entry in fields(self)[1:]}
        return Saved("gains", {"pmts": self.pmts}, arrays)


def restore_gains(file: Saved) -> Gains:
    """The gains in a file."""
    return Gains(tuple(file.description["pmts"]), **file.arrays)


def load_gains(path: str | PathLike[str]) -> Gains:
    """Opens the gains that `tuned.save` wrote.

    Parameters
    ----------
    path
        Of the .npz file.

    Returns
    -------
    Gains
        The `pmts`, their `gains`, `covariance` and `pedestals`. Pass it to `gpnb.energies`.

    Examples
    --------
    >>> tuned.save("gains.npz")
    >>> np.array_equal(gpnb.load_gains("gains.npz").gains, tuned.gains)
    True
    """
    return restore_gains(read(path, "gains"))


@dataclass(frozen=True, eq=False)
class Energies:
    """The result of `gpnb.energies`.

    Attributes
    ----------
    values
        Each event's energy, in the unit of `source_energy`. NaN if its time or a charge is missing.
    drift_error, gain_error
        The relative errors of the events' common energy scale, from the drift and from the tuned gains.
    systematic
        Both in quadrature.
    """

    values: FloatArray
    drift_error: float
    gain_error: float

    @property
    def systematic(self) -> float:
        """The relative error of the common energy scale: `drift_error` and `gain_error` in quadrature."""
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
    """The energies of events, corrected for the drift and with tuned gains.

    E = g · c(t) · Σ cᵢ (Aᵢ − pedestalᵢ). The gain factors cᵢ also rescale the source's peak, and g takes this out
    again, so that the scale counts once.

    Parameters
    ----------
    events
        A DataFrame or a file, with a time and the raw charge of each PMT, in columns named as in the scan.
    drift
        From `gpnb.fit_drift`, or its file. It must be the drift of the plain sum of the PMTs less their pedestals,
        measured with the source at the centre.
    gains
        From `gpnb.tune_gains` or `gpnb.load_gains`, or their file.
    source_energy
        That of the source's peak. It sets the unit of the result.
    spot
        Where the events hit: at the "centre", or "even"ly over the scanned area.
    time_column
        The name of the column of times. Those without a zone are in the drift's `timezone`.

    Returns
    -------
    Energies
        The `values`, and the relative `systematic` error of their common scale.

    Examples
    --------
    >>> from gpnb.analyses.scan.detector import Detector
    >>> events = Detector().events(200, rng=1).assign(time="2020-01-18 12:00")  # simulated
    >>> result = gpnb.energies(events, drift, tuned, source_energy=364.0, spot="even")
    >>> print(np.median(result.values).round(-1), result.systematic < 0.005)
    360.0 True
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
        time = unix_seconds(events[time_column], drift.timezone)
        charges = as_floats(events[list(gains.pmts)], "A charge")
    else:
        table = read_table(events)
        time = table.times(time_column, drift.timezone)
        charges = np.column_stack([table.numbers(pmt) for pmt in gains.pmts])
    charges -= gains.pedestals
    if not (usable := np.isfinite(time + charges.sum(axis=1))).any():
        raise ValueError("There is no event without a missing value.")

    place = SPOTS.index(spot)
    values = np.full(len(time), np.nan)
    scale = gains.scales[place]
    gain = source_energy / (drift.reference * scale)
    values[usable] = gain * drift.apply(charges[usable] @ gains.gains, time[usable])
    # Evenly spaced quantiles of the times stand for all events.
    when = np.quantile(time[usable], (np.arange(2000) + 0.5) / 2000, method="nearest")
    mean, variance = drift.curve.weighted_sums(when, np.full((1, len(when)), 1 / len(when)))
    # A gain that is off changes these events and the calibration alike, unless they share their light differently.
    totals = charges[usable].sum(axis=0)
    leverage = totals / (totals @ gains.gains) - gains.scale_slopes[place] / scale
    from_gains = leverage @ np.nan_to_num(gains.covariance) @ leverage + (gains.scale_errors[place] / scale) ** 2
    return Energies(values, float(np.sqrt(variance.item()) / mean.item()), float(np.sqrt(from_gains)))
