"""The correction for drift, from repeated measurements of a source peak (Lamparth et al., Eq. 1 and Fig. 3)."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.drift import faults
from gpnb.analyses.drift.checks import check_drift, hours
from gpnb.analyses.drift.curve import Curve, curve_of, working_fit
from gpnb.analyses.drift.kernels import KERNELS, compare_kernels, covariate_prior, suitable_kernel
from gpnb.analyses.drift.runs import Runs, average_over_runs
from gpnb.analyses.drift.series import Series, Step
from gpnb.analyses.drift.windows import Window, Windows, all_windows
from gpnb.arrays import FloatArray, as_floats
from gpnb.gp.averaging import MAX_POINTS, average_over_hyperparameters
from gpnb.gp.parameters import Role
from gpnb.gp.posterior import Posterior
from gpnb.gp.uncertainty import Profile
from gpnb.io.times import datetimes, unix_seconds
from gpnb.results import Estimate, Prediction, Result, Verdict, rounded

HOUR = 3600.0
MIN_POINTS = 8
MAX_GROUPS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """The correction c(t) that brings a charge measured at time t to where the peak is `reference`.

    `posterior` is the GP at the best-fit hyperparameters, over Unix seconds. All corrections and errors come from
    `curve`, which allows for what the data leave open about those, the reference and the steps.
    `series` holds the measurements that were used and `rejected` the outliers; `missing` and `merged` count other rows.
    """

    series: Series
    rejected: Series
    labels: tuple[str, ...]
    kernel: str
    posterior: Posterior
    working: Posterior
    curve: Curve
    timezone: str | None
    missing: int
    merged: int

    @property
    def times(self) -> FloatArray:
        """The times of the measurements that were used, in Unix seconds, ascending."""
        return self.series.time

    @property
    def references(self) -> dict[str, float]:
        """By group."""
        return {self.labels[group]: reference for group, reference in self.series.references.items()}

    @property
    def reference(self) -> float:
        """The error-weighted mean peak; with groups, that of the first."""
        return next(iter(self.references.values()))

    @property
    def outliers(self) -> pd.DataFrame:
        """The measurements that were left out, by their row in the input."""
        columns = {"time": datetimes(self.rejected.time), "peak": self.rejected.value, "error": self.rejected.error}
        return pd.DataFrame(columns, index=pd.Index(self.rejected.rows, name="row")).sort_index()

    @property
    def steps(self) -> pd.DataFrame:
        """When each step came, and by how much the correction jumps."""
        steps, solver = self.series.steps, self.posterior.solver
        times = {name: datetimes([getattr(step, name) for step in steps]) for name in ("earliest", "latest")}
        sizes = {
            "size": solver.coefficients[: len(steps)],
            "error": np.linalg.norm(solver.spread[: len(steps)], axis=1),
        }
        return pd.DataFrame(times | sizes).sort_values("latest", ignore_index=True)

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
        for warning in self.check_times(seconds).warnings:
            warnings.warn(warning, stacklevel=3)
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
        warning = (
            f"A time lies {beyond / HOUR:.3g} h outside the measurements. The correction there is a guess, and its "
            "error holds only if the detector went on as before."
        )
        return Verdict((warning,))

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

    @property
    def _longest(self) -> str:
        lengths = [parameter.name for parameter in self.posterior.prior.parameters if parameter.role is Role.LENGTH]
        return max(lengths, key=lambda name: float(self.working.solver.values[name]))

    @property
    def time_scale(self) -> float:
        """The best-fit length scale, in hours; of two, the longer."""
        return float(self.working.params[self._longest].value / HOUR)

    @cached_property
    def time_scale_profile(self) -> Profile:
        """The profile likelihood of the time scale, in hours. `.interval()` is its 1σ range."""
        if len(self.working.data) > MAX_POINTS:  # it is then a parabola
            best, sigmas = self.working.params[self._longest], np.linspace(-3, 3, 25)
            values = best.value * np.exp(sigmas * np.nan_to_num(best.error / best.value, nan=1, posinf=1))
            return Profile(values / HOUR, self.working.log_likelihood - sigmas**2 / 2)
        profile = self.working.profile(self._longest)
        return Profile(profile.values / HOUR, profile.log_likelihood)

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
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

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the drift, for `gpnb.load_drift`."""
        from gpnb.analyses.drift.files import save_drift  # it builds drifts, so it imports this module

        save_drift(self, path)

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
            solver, place = self.posterior.solver, len(self.series.steps)
            yield (
                "per unit of the covariate",
                rounded(solver.coefficients[place], float(np.linalg.norm(solver.spread[place]))),
            )


def _covariate_model(covariate: Any, seconds: FloatArray, timezone: str | None) -> Posterior:
    own_times = isinstance(covariate, tuple) and len(covariate) == 2
    times, values = (unix_seconds(covariate[0], timezone), covariate[1]) if own_times else (seconds, covariate)
    values = as_floats(values, "covariate").ravel()
    if not np.nanstd(values) > 0:
        raise ValueError("The covariate does not vary.")
    low, high = np.nanquantile(values, [0.05, 0.95])
    if high > low and (wild := np.abs(values - (low + high) / 2) > 4 * (high - low)).any():
        raise ValueError(
            f"The covariate is {values[wild][0]:g} in row {wild.argmax()}, far from the rest. Use NaN to skip it."
        )
    smooth = covariate_prior().fit(times, values)
    # One that jumps from reading to reading would be smoothed away, so its values are taken as they are.
    if smooth.params["noise"].value < 0.3 * np.nanstd(values):
        return smooth
    return covariate_prior(0.01 * float(np.nanstd(values))).fit(times, values)


def fit_drift(
    time: Any,
    peak: ArrayLike,
    peak_err: ArrayLike | None = None,
    *,
    kind: Literal["gain", "offset"] = "gain",
    group: ArrayLike | None = None,
    steps: Sequence[Any] = (),
    covariate: Any = None,
    kernel: str = "auto",
    find_steps: bool = True,
    find_outliers: bool = True,
    timezone: str | None = None,
) -> Drift:
    """Fits a GP to the pointwise corrections: reference / peak, or for the `kind` "offset" reference − peak.

    `time` holds datetimes or Unix seconds. `group` labels sources or positions that share the drift but not the level.
    `steps` are times of known jumps. `covariate` is a quantity that the drift follows linearly, such as a temperature:
    one value per measurement, or a log of its own as the tuple (times, values). The `kernel` "auto" is the paper's
    Matérn 3/2, unless the data clearly ask for a rougher one.
    """
    if kind not in ("gain", "offset") or kernel not in ("auto", *KERNELS):
        raise ValueError(
            f"kind must be gain or offset, and kernel one of auto, {', '.join(KERNELS)}; got {kind!r} and {kernel!r}."
        )
    seconds, peaks = unix_seconds(time, timezone), as_floats(peak, "peak").ravel()
    errors = as_floats(0.0 if peak_err is None else peak_err, "peak_err").ravel()
    codes, labels = (np.zeros(1, dtype=int), [""]) if group is None else pd.factorize(pd.Series(group).to_numpy())
    if len(seconds) != len(peaks) or {len(errors), len(codes)} - {1, len(peaks)}:
        raise ValueError(f"There are {len(peaks)} peaks, so time, peak_err and group must each have as many values.")
    if len(labels) > MAX_GROUPS:
        raise ValueError(f"group (or group_column) has {len(labels)} different labels; the limit is {MAX_GROUPS}.")
    if np.nanmax(seconds, initial=0) > 1e11:
        raise ValueError(f"{np.nanmax(seconds):.4g} is too large for Unix seconds. Are the times in ms or ns?")
    given = Series(
        kind, np.arange(len(peaks)), seconds, peaks, np.resize(errors, len(peaks)), np.resize(codes, len(peaks))
    )

    present = ~np.isnan(seconds + peaks + given.error) & (given.group >= 0)
    # A fit that failed often leaves 0, −1 or infinity.
    possible = (
        np.isfinite(peaks + given.error) & ((peaks > 0) | (kind == "offset")) & ((given.error > 0) | (peak_err is None))
    )
    if np.count_nonzero(present & ~possible) > (find_outliers and present.sum() / 4):
        row = int(np.argmax(present & ~possible))
        raise ValueError(
            f"Row {row} has the peak {peaks[row]:g} ± {given.error[row]:g}. Errors must be "
            "positive, and so must peaks, unless kind='offset'."
        )
    order = np.argsort(seconds, kind="stable")
    usable = given.take(order[(present & possible)[order]])
    if np.isnan(errors).all():
        raise ValueError(
            "The errors are missing in every row. Leave out peak_err (or error_column) to fit the scatter."
        )
    if (distinct := len(np.unique(usable.time))) < MIN_POINTS:
        raise ValueError(f"A drift needs measurements at {MIN_POINTS} or more different times; there are {distinct}.")
    levels = np.unique(usable.value)
    if peak_err is None and 1 < len(levels) < min(
        len(usable) / 4, 10
    ):  # rounded so coarsely that most values are equal
        usable = replace(usable, error=np.full(len(usable), np.diff(levels).min() / np.sqrt(12)))

    declared = np.unique(unix_seconds(steps, timezone)) if np.size(steps) else np.empty(0)
    if not np.all(np.diff(np.searchsorted(usable.time, [-np.inf, *declared, np.inf])) > 0):
        raise ValueError("Each declared step needs measurements before and after it, and between it and the next.")
    whole = replace(
        faults.merge_dependent_repeats(usable),
        steps=tuple(Step(when, when) for when in declared.tolist()),
        covariate=None if covariate is None else _covariate_model(covariate, seconds, timezone),
    )
    series, posterior = faults.clean(
        whole, KERNELS["matern32" if kernel == "auto" else kernel], find_steps, find_outliers
    )
    if kernel == "auto" and (kernel := suitable_kernel(series, posterior)) != "matern32":
        series, posterior = faults.clean(whole, KERNELS[kernel], find_steps, find_outliers)
    if posterior.solver.spread.shape[1] < len(posterior.solver.coefficients):
        raise ValueError(
            "A step cannot be told from a change of group: one group must be measured on both sides of it."
        )
    # A fit that gave no error is left out either way, but a wild one belongs in the list.
    if len(doubtful := np.flatnonzero(np.isnan(given.error) & (peaks > 0) & (given.group >= 0) & ~np.isnan(seconds))):
        present[doubtful[~faults.fits_in(given.take(doubtful), series, posterior)]] = True
    rejected = given.take(np.union1d(np.setdiff1d(whole.rows, series.rows), np.flatnonzero(present & ~possible)))
    working = working_fit(series, posterior)
    curve = curve_of(series, posterior, average_over_hyperparameters(working))
    counts = int(np.count_nonzero(~present)), len(usable) - len(whole)
    return Drift(series, rejected, tuple(map(str, labels)), kernel, posterior, working, curve, timezone, *counts)
