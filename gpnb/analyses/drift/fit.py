"""The correction for drift, from repeated measurements of a source peak (Lamparth et al., Eq. 1 and Fig. 3)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.drift import faults
from gpnb.analyses.drift.curve import curve_of, working_fit
from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.kernels import KERNELS, covariate_prior, suitable_kernel
from gpnb.analyses.drift.series import Series, Step
from gpnb.arrays import FloatArray, as_floats
from gpnb.gp.average import average
from gpnb.gp.data import checked_data
from gpnb.gp.posterior import Posterior
from gpnb.io.times import unix_seconds

MIN_POINTS = 8
MAX_GROUPS = 50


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
    smooth = covariate_prior().best_fit(log := checked_data(times, values))
    # One that jumps from reading to reading would be smoothed away, so its values are taken as they are.
    if smooth.params["noise"].value < 0.3 * np.nanstd(values):
        return smooth
    return covariate_prior(0.01 * float(np.nanstd(values))).best_fit(log)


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
    """Fits the correction for a detector's drift to repeated measurements of a source's peak.

    A GP is fitted to the pointwise corrections reference / peak, where the reference is the error-weighted mean peak.
    A detector that reads low gets a correction above 1.

    Parameters
    ----------
    time
        Of each measurement: datetimes, text or Unix seconds. At least 8 must differ.
    peak
        The peak's position, in any unit. Rows with a missing value are left out.
    peak_err
        Its standard deviation: one per measurement, or one for all. Any scatter beyond it is fitted.
    kind
        "gain", or "offset" for pedestals: the correction is then reference − peak, and is added.
    group
        A label per measurement, for up to 50 sources or positions that share the drift but not the level.
    steps
        The times of known jumps.
    covariate
        A quantity that the drift follows linearly, such as a temperature: one value per measurement, or a log of its
        own as the tuple (times, values).
    kernel
        "matern12", "matern32", "matern52" or "two_scales". "auto" is the Matérn 3/2 of Lamparth et al., unless the
        data clearly ask for a rougher one.
    find_steps, find_outliers
        Whether to search for jumps, and for measurements to leave out. See `.steps` and `.outliers` of the result.
    timezone
        Of times that state no zone, such as "Europe/Paris"; also of those that you give the result. The default is UTC.

    Returns
    -------
    Drift
        Its `correction`, `apply` and `average` give the correction with its error.

    Examples
    --------
    >>> table = gpnb.read_table("peaks.csv")
    >>> drift = gpnb.fit_drift(table.times("time"), table.numbers("peak"), table.numbers("error"))
    >>> drift.correction("2020-01-18 12:00").mean.round(3)
    array([1.002])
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
    if not posterior.solver.fixes_all_coefficients:
        raise ValueError(
            "A step cannot be told from a change of group: one group must be measured on both sides of it."
        )
    # A fit that gave no error is left out either way, but a wild one belongs in the list.
    if len(doubtful := np.flatnonzero(np.isnan(given.error) & (peaks > 0) & (given.group >= 0) & ~np.isnan(seconds))):
        present[doubtful[~faults.fits_in(given.take(doubtful), series, posterior)]] = True
    rejected = given.take(np.union1d(np.setdiff1d(whole.rows, series.rows), np.flatnonzero(present & ~possible)))
    working = working_fit(series, posterior)
    assert working.fit is not None
    curve = curve_of(series, posterior, working, average(working.solver.problem, working.fit))
    counts = int(np.count_nonzero(~present)), len(usable) - len(whole)
    return Drift(series, rejected, tuple(map(str, labels)), kernel, posterior, working, curve, timezone, *counts)
