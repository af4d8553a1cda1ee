"""Simulated calibration series, timed like the paper's Fig. 3."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpnb.arrays import FloatArray, Seed
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern

START = pd.Timestamp("2020-01-08", tz="UTC").timestamp()
PEAK = 10_671.0


@dataclass(frozen=True, eq=False)
class SimulatedDrift:
    """Measurements at `time` (Unix seconds), and the noise-free peak at every hour of the campaign."""

    time: FloatArray
    peak: FloatArray
    peak_err: FloatArray
    true_time: FloatArray
    true_peak: FloatArray


def simulate_drift(
    amplitude: float = 0.002, time_scale: float = 36.0, point_error: float = 0.0005, rng: Seed = None
) -> SimulatedDrift:
    """15 days of hourly peaks, with a sparse start and a gap of 2.5 days.

    Sizes are relative, and `time_scale` is in hours.
    """
    rng = np.random.default_rng(rng)
    hours = np.arange(15 * 24 + 1, dtype=np.float64)
    measured = np.where(hours < 48, hours % 8 == 0, (hours <= 108) | (hours >= 168))
    true_peak = PEAK / GP(Matern(1.5, time_scale, amplitude), mean=1.0).sample(hours, rng=rng)[0]
    errors = PEAK * point_error * rng.uniform(0.85, 1.15, measured.sum())
    time = START + 3600.0 * hours
    return SimulatedDrift(time[measured], rng.normal(true_peak[measured], errors), errors, time, true_peak)


def drifted(events: pd.DataFrame, drift: SimulatedDrift, time: FloatArray) -> pd.DataFrame:
    """A detector's simulated events, as if they had been taken at these times."""
    charges = events.filter(like="pmt").mul(np.interp(time, drift.true_time, drift.true_peak) / PEAK, axis=0)
    return events.assign(**charges, time=time)
