"""Finding what real calibration series suffer from: repeated rows, failed fits and steps."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import label, maximum_filter1d, median_filter
from scipy.stats import binom, chi2, norm

from gpnb.analyses.drift.series import Series, Step
from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.fitting import solve
from gpnb.gp.kernel import Kernel
from gpnb.gp.posterior import Posterior
from gpnb.gp.solver import ExactSolver

MAX_STEPS = 8
#: A step is clear if it is this many times its own error, and half as many times the scatter of a point.
CLEAR_STEP = 6.0
#: Fewer points than this on one side cannot be told from outliers.
STEP_SIDE = 4


def merge_dependent_repeats(series: Series) -> Series:
    """Averages rows of one time and group, if they agree far too well to be independent. The error then stays."""
    ordered = series.take(np.lexsort([series.group, series.time]))
    repeats = (np.diff(ordered.time) == 0) & (np.diff(ordered.group) == 0)
    if not repeats.any():
        return series
    differences = np.abs(np.diff(ordered.value))
    errors = ordered.error[1:] if ordered.error.all() else 1.05 * np.median(differences[~repeats])
    squares = (differences / np.maximum(errors, 1e-300)) ** 2 / 2
    # If they were independent, half of them would lie below the median of a χ².
    close = np.count_nonzero(squares[repeats] < chi2.median(1))
    if binom.sf(close - 1, repeats.sum(), 0.5) > 1e-3 and differences[repeats].any():
        return series
    repeats &= squares < 9  # one of a pair may be a failed fit
    firsts = np.flatnonzero(np.append(True, ~repeats))
    counts = np.diff(np.append(firsts, len(ordered)))
    value, error = (np.add.reduceat(column, firsts) / counts for column in (ordered.value, ordered.error))
    return replace(ordered.take(firsts), value=value, error=error)


def _segments(series: Series) -> IntArray:
    """A label for each stretch of one group between two steps."""
    between_steps = np.searchsorted(sorted(step.latest for step in series.steps), series.time, side="right")
    return between_steps * (series.group.max() + 1) + series.group


def _gross(series: Series) -> IntArray:
    """Far from the running median, which neither they nor a step can pull. They would wreck a first fit."""
    suspects, segments = np.zeros(len(series), dtype=bool), _segments(series)
    for segment in np.unique(segments):
        value, error = series.value[rows := segments == segment], series.error[rows]
        if len(value) < 3:
            continue
        # The longer window is for failures that come in a row.
        widths = (min(widest, len(value) // 4 * 2 + 3) for widest in (11, 41))
        medians = [median_filter(value, width, mode="mirror") for width in widths]
        off = np.abs(value - medians).max(axis=0)
        usual = max(1.05 * np.median(np.abs(np.diff(value))), np.median(error))
        far = off > max(6 * usual, 3 * np.quantile(off, 0.75))
        absurd = np.abs(np.log(value / np.median(value))) > np.log(3) if series.kind == "gain" else np.False_
        # Several in a row that agree with each other are a new level, for the search for steps to judge.
        runs, _ = label(far[1:] & far[:-1] & (np.abs(np.diff(value)) < 5 * usual))
        level = (runs > 0) & (np.bincount(runs)[runs] >= STEP_SIDE - 1)
        far &= ~(np.append(level, False) | np.append(False, level))
        suspects[rows] = far | (absurd & (np.mean(absurd) < 0.25))
    return np.flatnonzero(suspects)


def _limit(count: int) -> float:
    return max(4.0, float(norm.isf(0.01 / count)))


def _isolated_outliers(pulls: FloatArray) -> IntArray:
    """The worst in each neighbourhood: an outlier also spoils its neighbours' pulls."""
    size = np.abs(pulls)
    return np.flatnonzero((size > _limit(len(pulls))) & (size == maximum_filter1d(size, 7)))


def _step_candidate(series: Series, posterior: Posterior) -> Step | None:
    """The gap between two measurements where a jump would help most, if it would help at all."""
    # The running sum of α is the slope of log L for a step at each place. Its largest peaks are tested exactly.
    slope = np.abs(np.cumsum(posterior.solver.scaled_residuals))[:-1] * (np.diff(series.time) > 0)
    edges = np.searchsorted(series.time, [series.time[0], *(step.latest for step in series.steps), np.inf])
    for edge in edges:
        slope[max(edge - STEP_SIDE, 0) : edge + STEP_SIDE - 1] = 0
    peaks = np.flatnonzero((slope == maximum_filter1d(slope, 3)) & (slope > 0))
    if not len(peaks := peaks[np.argsort(-slope[peaks])[:12]]):
        return None
    significances = np.abs(posterior.solver.significances((np.arange(len(series))[:, None] > peaks).astype(float)))
    place = peaks[significances.argmax()]
    # A fit without the step has bent to follow it, which hides much of its significance.
    return Step(float(series.time[place]), float(series.time[place + 1])) if significances.max() > 3.5 else None


def _solved(series: Series, kernel: Kernel, like: Posterior) -> ExactSolver:
    return solve(series.prior(kernel).problem(series.data()), like.solver.values)


def _with_clear_step(
    series: Series, posterior: Posterior, kernel: Kernel, look_ahead: bool = True
) -> tuple[Series, Posterior] | None:
    if len(series.steps) >= MAX_STEPS or (step := _step_candidate(series, posterior)) is None:
        return None
    fit = (trial := replace(series, steps=(*series.steps, step))).fit(kernel)
    # The first fit was bent by the step, and may have missed its place by a point or two.
    place = int(np.searchsorted(series.time, step.latest))
    times = series.time[max(place - 3, 0) : place + 3].tolist()
    gaps = [Step(before, after) for before, after in pairwise(times) if before < after]
    nearby = [replace(series, steps=(*series.steps, step)) for step in gaps if step.name not in posterior.prior.terms]
    best = max(nearby, key=lambda other: _solved(other, kernel, fit).log_likelihood)
    if best.steps != trial.steps:
        trial, fit = best, best.fit(kernel)
    solver = fit.solver
    scatter = np.sqrt(np.median(fit.data.variances) + solver.values["noise"] ** 2)
    size = solver.coefficient(name := trial.steps[-1].name)
    if solver.fixes_all_coefficients and abs(size.value) > CLEAR_STEP * max(size.error, scatter / 2):
        return trial, fit
    # The other end of a short plateau keeps the fit rough, and one step alone then looks unclear.
    if look_ahead and (both := _with_clear_step(trial, fit, kernel, look_ahead=False)):
        size = both[1].solver.coefficient(name)
        if abs(size.value) > CLEAR_STEP * size.error:
            return both
    return None


def clean(whole: Series, kernel: Kernel, find_steps: bool, find_outliers: bool) -> tuple[Series, Posterior]:
    """The series without its outliers and with its steps, and its fit."""
    suspects = _gross(whole) if find_outliers else np.empty(0, dtype=np.int64)
    kept = ~np.isin(np.arange(len(whole)), suspects)
    series = whole.take(np.flatnonzero(kept))
    posterior = series.fit(kernel)
    for _ in range(2):
        while find_steps and (found := _with_clear_step(series, posterior, kernel)):
            series, posterior = found
        # Twice only: refitting after each removal would eat into the tails, point by point.
        whole, before = replace(whole, steps=series.steps), kept
        if not find_outliers or np.array_equal(kept := _judge(whole, kept, posterior, kernel), before):
            break
        series = whole.take(np.flatnonzero(kept))
        posterior = series.fit(kernel)
    # Outliers may have gone from beside a step that was found, which leaves it more room.
    ends = [(step, np.searchsorted(series.time, (step.earliest + step.latest) / 2)) for step in series.steps]
    widened = tuple(
        step if step.earliest == step.latest else Step(*series.time[i - 1 : i + 1].tolist()) for step, i in ends
    )
    if widened != series.steps:
        posterior = (series := replace(series, steps=widened)).fit(kernel)
    for _ in range(2 * (len(series.references) > 1)):
        series = series.levelled(posterior)
        posterior = series.fit(kernel)
    return series, posterior


def fits_in(others: Series, series: Series, posterior: Posterior) -> np.ndarray:
    """Which of some `others` agree with the fit of `series`."""
    (correction, error), band = series.pointwise(others), posterior.predict(others.time)
    # A failed fit's own error is no excuse: it is as unreliable as the value.
    allowed = np.hypot(band.std_observed, np.fmin(error, 2 * np.sqrt(np.median(posterior.data.variances))))
    return np.asarray(np.abs(correction - band.mean) < _limit(len(series)) * allowed)


def _judge(whole: Series, kept: np.ndarray, posterior: Posterior, kernel: Kernel) -> np.ndarray:
    """Takes back the suspects that the fit explains, and then removes those points that the others contradict."""
    kept = kept.copy()
    if len(suspects := np.flatnonzero(~kept)):
        kept[suspects] = fits_in(whole.take(suspects), whole.take(np.flatnonzero(kept)), posterior)
    for _ in range(5):
        series = whole.take(rows := np.flatnonzero(kept))
        if not len(outliers := _isolated_outliers(_solved(series, kernel, posterior).pulls())):
            break
        kept[rows[outliers]] = False
    # Of two points that contradict each other, nothing tells the bad one. A level needs at least one.
    segments = _segments(whole)
    return kept | ~np.isin(segments, segments[kept])
