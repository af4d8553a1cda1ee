"""The correction for gain drift, from repeated measurements of a source peak (Lamparth et al., Eq. 1 and Fig. 3)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.windows import Windows, all_windows
from gpnb.arrays import FloatArray, as_floats
from gpnb.gp.averaging import Averaged, average_over_hyperparameters
from gpnb.gp.checks import check_data, check_length_scales
from gpnb.gp.data import checked_data
from gpnb.gp.formulas import Matern
from gpnb.gp.posterior import Posterior
from gpnb.gp.prior import GP
from gpnb.gp.uncertainty import Profile
from gpnb.io.times import datetimes, unix_seconds
from gpnb.results import Estimate, Prediction, Result, Verdict

HOUR = 3600.0
MIN_POINTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """The correction c(t) that brings a charge measured at time t to the gain at which the peak is `reference`.

    `posterior` is the GP at the best-fit hyperparameters, over Unix seconds. All corrections and errors come from
    `averaged`, which allows for what the data leave open about them and about the reference.
    Times without a zone are in `timezone`.
    """

    reference: float
    posterior: Posterior
    averaged: Averaged
    timezone: str | None

    @property
    def times(self) -> FloatArray:
        """The times of the measurements that were used, in Unix seconds."""
        return self.posterior.data.x[:, 0]

    def _seconds(self, time: Any) -> FloatArray:
        seconds = unix_seconds(time, self.timezone)
        if np.isnan(seconds).any():
            raise ValueError(f"The time at position {np.argmax(np.isnan(seconds))} is missing.")
        first, last = self.times.min(), self.times.max()
        # So far out, the cause is nearly always another unit or epoch, and the answer would be a bare 1.
        if len(far := seconds[np.abs(seconds - (first + last) / 2) > 10 * (last - first) + 365 * 24 * HOUR]):
            raise ValueError(
                f"The time {far[0]:.12g} is far from the measurements, which run from {first:.12g} to {last:.12g}. "
                "Times must be datetimes or Unix seconds."
            )
        return seconds

    def correction(self, time: Any) -> Prediction:
        """Multiply a charge taken at `time` by the mean; `std` is the error of that factor."""
        return self.averaged.predict(self._seconds(time))

    def apply(self, charges: ArrayLike, time: Any) -> FloatArray:
        """Corrected charges. With one row per event, each row has its own time."""
        values, factors = as_floats(charges, "charges"), self.correction(time).mean
        if len(factors) != 1 and values.shape[:1] != factors.shape:
            raise ValueError(f"There are {len(factors)} times for charges of the shape {values.shape}.")
        return (values.T * factors).T

    def average(self, start: Any, stop: Any) -> Estimate:
        """The mean correction over a window. Its error is the systematic error of data taken evenly within it."""
        low, high = self._seconds(start).item(), self._seconds(stop).item()
        if not high > low:
            raise ValueError(f"The window must end after it starts; got {start} to {stop}.")
        integral = self.averaged.integrate(low, high)
        return Estimate(integral.value / (high - low), integral.error / (high - low))

    def windows(self, statistical_error: float, steps: int = 60) -> Windows:
        """The errors of every window on a grid, if the whole span has this relative `statistical_error`."""
        edges = np.linspace(self.times.min(), self.times.max(), steps + 1)
        return all_windows(self.averaged, edges, statistical_error)

    def table(self, time: Any = None) -> pd.DataFrame:
        """Time, correction and error: by default at the measurements, and often enough between them to interpolate."""
        if time is None:
            measured = np.unique(self.times)
            even = np.arange(measured[0], measured[-1], np.ptp(measured) / 1000).round()
            time = np.union1d(measured, even[even > measured[0]])
        seconds = self._seconds(time)
        correction = self.averaged.predict(seconds)
        return pd.DataFrame({"time": datetimes(seconds), "correction": correction.mean, "error": correction.std})

    @property
    def time_scale(self) -> float:
        """The best-fit length scale, in hours."""
        return self.posterior.params["lengthscale"].value / HOUR

    @cached_property
    def time_scale_profile(self) -> Profile:
        """The profile likelihood of the time scale, in hours. `.interval()` is its 1σ range."""
        profile = self.posterior.profile("lengthscale")
        return Profile(profile.values / HOUR, profile.log_likelihood)

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        verdict = check_data(self.posterior.solver, self.posterior.pulls)
        low, high = self.time_scale_profile.interval(sigmas=2)
        assert self.posterior.fit is not None
        if not self.posterior.fit.optima[0].converged:
            verdict += Verdict(("The fit did not converge. Look for steps or failed measurements in the plot.",))
        if low == 0 and high == np.inf:
            return verdict + Verdict(notes=("No drift is seen. The band shows how much the data still allow.",))
        if high > 10 * low:
            warning = (
                f"The time scale is poorly constrained: {_hours(low, high)} is within 2σ. "
                "The band allows for that, but do not quote the time scale as measured."
            )
            return verdict + Verdict((warning,))
        return verdict + check_length_scales(self.posterior.solver, self.posterior.prior.parameters)

    def summary(self) -> dict[str, Any]:
        """The numbers to quote. The hyperparameters are those of the best fit."""
        params = self.posterior.params
        return {
            "points": len(self.times),
            "points_left_out": self.posterior.data.dropped,
            "reference": self.reference,
            "log_likelihood": self.posterior.log_likelihood,
            "time_scale_hours": self.time_scale,
            "time_scale_interval_hours": self.time_scale_profile.interval(),
            "amplitude": params["amplitude"].value,
            "noise": params["noise"].value,
        }

    def _rows(self) -> Iterator[tuple[str, str]]:
        first, last = datetimes([self.times.min(), self.times.max()]).strftime("%Y-%m-%d %H:%M")
        params = self.posterior.params
        yield "measurements", f"{len(self.times)}, from {first} to {last} UTC"
        yield "reference peak", f"{self.reference:.6g}"
        yield "time scale", f"{self.time_scale:.3g} h (1σ: {_hours(*self.time_scale_profile.interval())})"
        yield "size of the drift", repr(params["amplitude"])
        yield "extra scatter", "none" if np.isnan(params["noise"].error) else repr(params["noise"])


def _hours(low: float, high: float) -> str:
    if low == 0:
        return "anything" if high == np.inf else f"anything below {high:.3g} h"
    return f"anything above {low:.3g} h" if high == np.inf else f"{low:.3g} to {high:.3g} h"


def fit_drift(time: Any, peak: ArrayLike, peak_err: ArrayLike | None = None, *, timezone: str | None = None) -> Drift:
    """Fits a Matérn 3/2 GP of mean 1 to the pointwise corrections reference / peak.

    `time` holds datetimes or Unix seconds. The reference is the error-weighted mean peak. Rows with a missing value
    are left out, and counted in the verdict.
    """
    seconds, peaks = unix_seconds(time, timezone), as_floats(peak, "peak").ravel()
    errors = np.zeros(1) if peak_err is None else as_floats(peak_err, "peak_err").ravel()
    if len(seconds) != len(peaks) or len(errors) not in (1, len(peaks)):
        counts = f"{len(seconds)} times, {len(peaks)} peaks" + ("" if peak_err is None else f", {len(errors)} errors")
        raise ValueError(f"There must be as many of each; got {counts}.")
    for name, values in {"peak": peaks, "peak_err": np.ones(1) if peak_err is None else errors}.items():
        if (values <= 0).any():
            row = int(np.argmax(values <= 0))
            raise ValueError(f"{name} must be positive, but is {values[row]:g} in row {row}. Use NaN for a failed fit.")
    used = checked_data(seconds, peaks, errors)
    if (distinct := len(np.unique(used.x))) < MIN_POINTS:
        raise ValueError(f"A drift needs measurements at {MIN_POINTS} or more different times; there are {distinct}.")
    if used.x.max() > 1e11:
        raise ValueError(f"{used.x.max():.4g} is too large for Unix seconds. Are the times in ms or ns?")

    reference = float(np.average(used.y, weights=None if peak_err is None else 1 / used.variances))
    pointwise = reference / peaks
    posterior = GP(Matern(nu=1.5), mean=1.0).fit(seconds, pointwise, pointwise * errors / peaks)
    # The corrections average to 1 only because the reference was fitted to them. Taking that 1 as known would leave
    # the reference's own error out of the band, which matters most for a stable detector.
    averaged = average_over_hyperparameters(posterior).with_unknown_mean()
    return Drift(reference, posterior, averaged, timezone)
