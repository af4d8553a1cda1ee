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
    """The correction c(t) that brings a charge measured at time t to where the peak is `reference`.

    It comes from `gpnb.fit_drift`. Use it through `correction` and `apply`; `average`, `window`, `windows` and `runs`
    give the systematic error of a measurement. Times are datetimes, text or Unix seconds. One well outside the
    measurements gives a Python warning.

    Attributes
    ----------
    reference, references
        The error-weighted mean peak; and that of each group.
    time_scale, time_scale_profile
        The best-fit length scale in hours, and its profile likelihood.
    times
        Those of the measurements that were used, in Unix seconds.
    outliers, steps
        Tables of the measurements that were left out, and of the jumps.
    kernel, posterior
        The kernel's name, and the GP at the best-fit hyperparameters, over Unix seconds. The errors of the correction
        also allow for what the data leave open about those.
    verdict
        What to look at before you use the correction.
    """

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
        """The correction at any times. Multiply a charge by it, or for an offset add it.

        Parameters
        ----------
        time
            One or many: datetimes, text or Unix seconds.

        Returns
        -------
        Prediction
            Arrays of the correction, `mean`, and of its error, `std`. The errors at nearby times are correlated, so use
            `average` for that of a mean.

        Examples
        --------
        >>> correction = drift.correction("2020-01-18 12:00")
        >>> print(f"{correction.mean[0]:.3f} ± {correction.std[0]:.4f}")
        1.002 ± 0.0002
        """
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
        """Corrects charges: multiplies them by the correction, or for an offset adds it.

        Parameters
        ----------
        charges
            One value per event, or one row of several.
        time
            One per event, or one for all: datetimes, text or Unix seconds.

        Returns
        -------
        ndarray
            The corrected charges, in the same shape and unit.

        Examples
        --------
        >>> drift.apply([1000.0, 500.0], ["2020-01-18", "2020-01-19"]).round()
        array([1002.,  501.])
        """
        values = as_floats(charges, "charges")
        corrections = self.correction(time).mean
        if len(corrections) != 1 and values.shape[:1] != corrections.shape:
            raise ValueError(f"There are {len(corrections)} times for charges of the shape {values.shape}.")
        return (values.T * corrections if self.series.kind == "gain" else values.T + corrections).T

    def average(self, start: Any, stop: Any) -> Estimate:
        """The mean correction over a window of time.

        Parameters
        ----------
        start, stop
            Datetimes, text or Unix seconds.

        Returns
        -------
        Estimate
            Its error is the systematic error of data taken evenly within the window.

        Examples
        --------
        >>> mean = drift.average("2020-01-15", "2020-01-23")
        >>> print(f"{mean.value:.3f}", mean.error < 1e-4)
        1.000 True
        """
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
        """The errors of every window on a grid of times, to find the one with the lowest total.

        Parameters
        ----------
        statistical_error
            Of a measurement over the whole span: relative for a gain, and in the peaks' unit for an offset. That of a
            window is larger by √(span / window).
        steps
            The number of equal parts that the span is cut into.

        Returns
        -------
        Windows
            `.best` is the window with the lowest total error, and `.whole` the whole span.

        Examples
        --------
        >>> windows = drift.windows(statistical_error=4e-5)
        >>> windows.best.total < windows.whole.total
        True
        """
        edges = np.linspace(self.times[0], self.times[-1], steps + 1)
        return all_windows(self.curve, edges, statistical_error, relative=self.series.kind == "gain")

    def runs(self, start: Any, stop: Any, events: ArrayLike, event_error: float = 1.0) -> Runs:
        """The mean correction of each run in a list, with their covariance, and which runs to use.

        Parameters
        ----------
        start, stop
            Of up to 2,000 runs: datetimes, text or Unix seconds.
        events
            The number in each run. They are taken to be spread evenly over it.
        event_error
            N events give the statistical error `event_error` / √N, in the correction's units: a pure number for a gain.

        Returns
        -------
        Runs
            Its `combine` gives the errors of a measurement that uses some or all of them.

        Examples
        --------
        >>> runs = drift.runs(["2020-01-10", "2020-01-13"], ["2020-01-12", "2020-01-14"], events=[4e8, 1e8])
        >>> runs.correction.round(3)
        array([1.   , 0.998])
        """
        counts = np.atleast_1d(as_floats(events, "events"))
        return average_over_runs(self.curve, self._seconds(start), self._seconds(stop), counts, event_error)

    def compare_kernels(self) -> pd.DataFrame:
        """Fits each kernel, and tests it on blocks of measurements that it has not seen.

        Returns
        -------
        pandas.DataFrame
            One row per kernel. Higher is better for "log L" and "held-out log density". "held-out within 1σ" is a
            share, and should be near 0.68.

        Examples
        --------
        >>> drift.compare_kernels()["log L"].idxmin()  # too rough for this drift
        'matern12'
        """
        return compare_kernels(self.series)

    def table(self, time: Any = None) -> pd.DataFrame:
        """The correction as a table, to use outside gpnb.

        Parameters
        ----------
        time
            Datetimes, text or Unix seconds. The default covers the measurements, finely enough to interpolate linearly.

        Returns
        -------
        pandas.DataFrame
            The columns time (UTC), correction and error.

        Examples
        --------
        >>> drift.table(["2020-01-18", "2020-01-19"]).round({"correction": 3, "error": 4})
                               time  correction   error
        0 2020-01-18 00:00:00+00:00       1.002  0.0002
        1 2020-01-19 00:00:00+00:00       1.002  0.0002
        """
        seconds = self._grid(self.times[0], self.times[-1], 1000) if time is None else self._seconds(time)
        correction = self.curve.predict(seconds)
        return pd.DataFrame({"time": datetimes(seconds), "correction": correction.mean, "error": correction.std})

    def _findings(self) -> Iterator[Finding]:
        return check_drift(self)

    def summary(self) -> dict[str, Any]:
        """The numbers to quote. The hyperparameters are those of the best fit.

        Returns
        -------
        dict
            The kernel, its amplitude and the extra noise in the correction's units, the time scale with its 1σ
            interval, the reference, log L, and the numbers of points, missing rows, outliers and steps.

        Examples
        --------
        >>> numbers = drift.summary()
        >>> numbers["kernel"], numbers["points"], numbers["outliers"]
        ('matern32', 260, 0)
        """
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
        series = self.series
        covariate = series.covariate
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
        negligible = 1e-3 * np.median(self.posterior.data.variances) ** 0.5
        yield "extra scatter", f"{self.curve.noise:.2g}" if self.curve.noise > negligible else "none"
        if self.series.covariate:
            yield "per unit of the covariate", repr(self.posterior.solver.coefficient("covariate"))
