"""The verdict on a drift."""

from collections.abc import Iterator

import numpy as np

from gpnb.analyses.drift.faults import MAX_STEPS
from gpnb.analyses.drift.model import DriftModel
from gpnb.gp.checks import check_data, check_length_scales
from gpnb.results import rounded
from gpnb.verdicts import Finding, left_out, note, warning


def hours(low: float, high: float) -> str:
    if low == 0:
        return "anything" if high == np.inf else f"anything below {high:.3g} h"
    return f"anything above {low:.3g} h" if high == np.inf else f"{low:.3g} to {high:.3g} h"


def _what_was_done(drift: DriftModel) -> Iterator[Finding]:
    if count := len(drift.outliers):
        rows = ", ".join(map(str, drift.outliers.index[:6])) + ", ..." * (count > 6)
        yield note(
            "outliers_removed",
            f"{count} outlier(s) were left out: row(s) {rows}, counted from 0. They are marked in the plot.",
            count=count,
        )
    for step in drift.steps.query("earliest < latest").itertuples():
        yield note(
            "step",
            f"A step of {rounded(step.size, step.error)} was found between "
            f"{step.earliest:%Y-%m-%d %H:%M} and {step.latest:%Y-%m-%d %H:%M} UTC.",
            size=step.size,
        )
    yield from left_out(drift.missing)


def _two_levels(drift: DriftModel) -> bool:
    """Whether the residuals fall into two clumps. Splitting a Gaussian in two explains 64 % of its variance."""
    data = drift.posterior.data
    residuals = np.sort(drift.posterior.solver.scaled_residuals * (data.variances + drift.curve.noise**2))
    count, below = len(residuals), np.arange(1, len(residuals))
    explained = np.cumsum(residuals - residuals.mean())[:-1] ** 2 * count / (below * (count - below))
    return count >= 20 and bool(explained.max() > min(0.7 + 1.1 / count**0.5, 0.92) * count * residuals.var() > 0)


def _faults(drift: DriftModel) -> Iterator[Finding]:
    series, pulls = drift.series, drift.posterior.pulls
    if series.time[-1] < 3e8 and np.median(np.diff(np.unique(series.time))) <= 24:
        yield warning("time_unit", "The times look like hours or days, but were taken as Unix seconds. Convert them.")
    if drift.merged:
        yield warning(
            "repeated_times",
            f"{drift.merged} rows repeat an earlier timestamp with nearly the same value, so they are not independent. "
            "They would collapse the time scale, and were merged with it. Check how the file was made.",
            rows=drift.merged,
        )
    if _two_levels(drift):
        yield warning(
            "two_levels",
            "The peaks fall on two levels, as if two sources or positions were mixed. The correction is not valid: "
            "label them, and give the labels as group (in a notebook, group_column).",
        )
    elif 0 < 3 * (stated := float(np.median(drift.posterior.data.variances)) ** 0.5) < drift.curve.noise:
        yield warning(
            "excess_scatter",
            f"The peaks scatter {drift.curve.noise / stated:.0f} times as much "
            "as their errors say. The band allows for "
            "that if it is noise. If sources or positions are mixed, give their labels as group (in a notebook, "
            "group_column).",
        )
    if len(drift.outliers) > max(3, 0.05 * len(series)):
        yield warning(
            "many_outliers",
            f"{len(drift.outliers) / (len(series) + len(drift.outliers)):.0%} of the rows are "
            "outliers. So many may be real: look at the plot.",
        )
    if series.kind == "gain" and (drift.steps.query("earliest < latest")["size"].abs() > 0.2).any():
        yield warning(
            "large_step",
            "A step of over 20 % was found. If those are failed fits, set them to NaN: they move the reference.",
        )
    at_ends = max(
        np.count_nonzero(drift.rejected.time < series.time[0]), np.count_nonzero(drift.rejected.time > series.time[-1])
    )
    if at_ends > 1:
        yield warning(
            "outliers_at_end",
            f"{at_ends} rows at one end were left out as outliers. If a step sets them apart, give it in steps.",
            rows=at_ends,
        )
    if len(series.steps) >= MAX_STEPS:
        yield warning(
            "many_steps",
            f"There are {MAX_STEPS} steps or more, and the search for them "
            "stopped. Give them in steps, or fit periods separately.",
        )
    if len(pulls) >= 400:
        widths = np.array([np.sqrt(np.mean(part**2)) for part in np.array_split(pulls, min(len(pulls) // 100, 10))])
        if widths.max() > max(1.7 * widths.min(), 1.15):
            yield warning(
                "not_stationary",
                "The drift is not stationary: the pulls' width varies from "
                f"{widths.min():.2f} to {widths.max():.2f} over time, "
                "so the band is too narrow in the restless periods. Fit periods separately, or try another kernel.",
            )
    assert drift.posterior.fit is not None
    if not drift.posterior.fit.optima[0].converged:
        yield warning("not_converged", "The fit did not converge. Look for steps or failed measurements in the plot.")


def check_drift(drift: DriftModel) -> Iterator[Finding]:
    """All findings on a drift."""
    posterior = drift.posterior
    yield from _faults(drift)
    yield from _what_was_done(drift)
    yield from check_data(posterior.solver, posterior.pulls)
    low, high = drift.time_scale_profile.interval(sigmas=2)
    if low == 0 and high == np.inf:
        yield note("no_drift", "No drift is seen. The band shows how much the data still allow.")
    elif high > 10 * low:
        yield warning(
            "time_scale_open",
            f"The time scale is poorly constrained: {hours(low, high)} is within 2σ. "
            "The band allows for that, but do not quote the time scale as measured.",
        )
    else:
        yield from check_length_scales(posterior.solver, posterior.prior.parameters)
