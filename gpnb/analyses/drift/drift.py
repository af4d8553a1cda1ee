"""The correction for a drift, and its errors over windows and runs."""

import warnings
from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.drift.checks import check_drift, hours
from gpnb.analyses.drift.kernels import compare_kernels
from gpnb.analyses.drift.model import HOUR, DriftModel
from gpnb.analyses.drift.runs import Runs, average_over_runs
from gpnb.analyses.drift.series import COLUMNS
from gpnb.analyses.drift.windows import Window, Windows, all_windows
from gpnb.arrays import FloatArray, as_floats
from gpnb.io.times import datetimes, unix_seconds
from gpnb.results import Estimate, Prediction, Result
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding, Verdict, warning


class Drift(DriftModel, Result, Saveable):
    """The correction c(t) that brings a charge measured at time t to where the peak is `reference`."""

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
        for sentence in self.check_times(seconds).warnings:
            warnings.warn(sentence, stacklevel=3)
        return seconds

    def check_times(self, time: Any) -> Verdict:
        """Whether the measurements reach to these times, as a verdict to go with a result.

        Parameters
        ----------
        time
            Datetimes, text or Unix seconds.

        Returns
        -------
        Verdict

        Examples
        --------
        >>> drift.check_times(["2020-01-15", "2020-03-01"]).ok
        False
        """
        seconds = unix_seconds(time, self.timezone)
        first, last = self.times.min(), self.times.max()
        beyond = max(first - seconds.min(initial=first), seconds.max(initial=last) - last)
        if beyond <= max(min(self.time_scale * HOUR, (last - first) / 4), 2 * (last - first) / len(self.times)):
            return Verdict()
        sentence = (
            f"A time lies {beyond / HOUR:.3g} h outside the measurements. The correction there is a guess, and its "
            "error holds only if the detector went on as before."
        )
        return Verdict([warning("extrapolated", sentence, hours=beyond / HOUR)])

    def correction(self, time: Any) -> Prediction:
        """Multiply a charge taken at `time` by the mean, or for an offset add it. `std` is its error."""
        seconds = self._seconds(time)
        if len(seconds) < 50_000 or len(seconds) < 3 * len(grid := self._grid(seconds.min(), seconds.max())):
            return self.curve.predict(seconds)
        return Prediction(*(np.interp(seconds, grid, values) for values in vars(self.curve.predict(grid)).values()))

    def _grid(self, first: float, last: float, count: int = 20_000) -> FloatArray:
        """Times between which the curve is as good as straight."""
        edges = [time for step in self.series.steps for time in (step.earliest - 1e-3, step.earliest, step.latest)]
        knots = np.concatenate([self.curve.support[:, 0], edges])
        return np.union1d(np.linspace(first, last, count + 1), knots[(first < knots) & (knots < last)])

    def apply(self, charges: ArrayLike, time: Any) -> FloatArray:
        """Corrected charges. With one row per event, each row has its own time."""
        values, corrections = as_floats(charges, "charges"), self.correction(time).mean
        if len(corrections) != 1 and values.shape[:1] != corrections.shape:
            raise ValueError(f"There are {len(corrections)} times for charges of the shape {values.shape}.")
        return (values.T * corrections if self.series.kind == "gain" else values.T + corrections).T

    def average(self, start: Any, stop: Any) -> Estimate:
        """The mean correction over a window. Its error is the systematic error of data taken evenly within it."""
        low, high = self._seconds(start).item(), self._seconds(stop).item()
        if not high > low:
            raise ValueError(f"The window must end after it starts; got {start} to {stop}.")
        integral = self.curve.integrate(low, high)
        return Estimate(integral.value / (high - low), integral.error / (high - low))

    def window(self, start: Any, stop: Any, statistical_error: float) -> Window:
        """The errors of a measurement that takes its data evenly within one window.

        Parameters
        ----------
        start, stop
            Datetimes, text or Unix seconds.
        statistical_error
            Of a measurement over the whole span: relative for a gain, and in the peaks' unit for an offset.

        Returns
        -------
        Window
            Its errors are of the same sort.

        Examples
        --------
        >>> drift.window("2020-01-15", "2020-01-23", 4e-5).total < 1e-4
        True
        """
        average = self.average(start, stop)
        first, last = (unix_seconds(end, self.timezone).item() for end in (start, stop))
        relative = self.series.kind == "gain"
        statistical = float(statistical_error * np.sqrt(np.ptp(self.times) / (last - first)))
        systematic = float(average.error / (average.value if relative else 1))
        total = float(np.hypot(statistical, systematic))
        return Window(datetimes(first), datetimes(last), float(average.value), statistical, systematic, total, relative)

    def windows(self, statistical_error: float, steps: int = 60) -> Windows:
        """The errors of every window on a grid, if the whole span has this `statistical_error`."""
        edges = np.linspace(self.times[0], self.times[-1], steps + 1)
        return all_windows(self.curve, edges, statistical_error, relative=self.series.kind == "gain")

    def runs(self, start: Any, stop: Any, events: ArrayLike, event_error: float = 1.0) -> Runs:
        """For a run list. `event_error` / √N is the final statistical error, in the correction's units."""
        counts = np.atleast_1d(as_floats(events, "events"))
        return average_over_runs(self.curve, self._seconds(start), self._seconds(stop), counts, event_error)

    def compare_kernels(self) -> pd.DataFrame:
        return compare_kernels(self.series)

    def table(self, time: Any = None) -> pd.DataFrame:
        """Time, correction and error: by default often enough to interpolate."""
        seconds = self._grid(self.times[0], self.times[-1], 1000) if time is None else self._seconds(time)
        correction = self.curve.predict(seconds)
        return pd.DataFrame({"time": datetimes(seconds), "correction": correction.mean, "error": correction.std})

    def _findings(self) -> Iterator[Finding]:
        return check_drift(self)

    def summary(self) -> dict[str, Any]:
        """The numbers to quote. The hyperparameters are those of the best fit."""
        sizes = {name: p.value for name, p in self.posterior.params.items() if not name.endswith("lengthscale")}
        return sizes | {
            "kernel": self.kernel,
            "points": len(self.times),
            "missing": self.missing,
            "outliers": len(self.rejected),
            "steps": len(self.series.steps),
            "reference": self.reference,
            "log_likelihood": self.posterior.log_likelihood,
            "time_scale_hours": self.time_scale,
            "time_scale_interval_hours": self.time_scale_profile.interval(),
        }

    def _saved(self) -> Saved:
        """The series, what was found in it, and the hyperparameters, so that loading fits nothing."""
        series, covariate = self.series, self.series.covariate
        mixture = self.curve.averaged.mixture
        assert mixture is not None
        description = {name: getattr(self, name) for name in ("labels", "kernel", "timezone", "missing", "merged")} | {
            "kind": series.kind,
            "steps": [astuple(step) for step in series.steps],
            "shifts": list(series.shifts.items()),
            "posterior": self.posterior.describe_fit(),
            "working": self.working.describe_fit(),
            "members": mixture.members,
            "covariate_nu": covariate and getattr(covariate.prior.kernel, "nu", None),
            "covariate": covariate and covariate.describe_fit(),
        }
        parts = {"used": series, "rejected": self.rejected}
        arrays = {f"{part}_{name}": getattr(of, name) for part, of in parts.items() for name in COLUMNS}
        if covariate:
            arrays |= {"covariate_x": covariate.data.x, "covariate_y": covariate.data.y}
        return Saved("drift", description, arrays | {"weights": mixture.weights})

    def _rows(self) -> Iterator[tuple[str, str]]:
        first, last = datetimes(self.times[[0, -1]]).strftime("%Y-%m-%d %H:%M")
        yield "measurements", f"{len(self.times)}, from {first} to {last} UTC"
        yield from ((f"reference {label}".strip(), f"{value:.6g}") for label, value in self.references.items())
        yield "kernel", self.kernel
        yield "time scale", f"{self.time_scale:.3g} h (1σ: {hours(*self.time_scale_profile.interval())})"
        yield "size of the drift", repr(self.working.params[self._longest.replace("lengthscale", "amplitude")])
        yield (
            "extra scatter",
            f"{self.curve.noise:.2g}"
            if self.curve.noise > 1e-3 * np.median(self.posterior.data.variances) ** 0.5
            else "none",
        )
        if self.series.covariate:
            yield "per unit of the covariate", repr(self.posterior.solver.coefficient("covariate"))
