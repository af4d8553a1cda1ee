"""A source scan: events at a grid of positions, and the map of their peaks for any PMT gain factors."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpnb.analyses.scan import peak_fit
from gpnb.analyses.scan.loss import Grid, Loss, MapLoss
from gpnb.analyses.scan.peak_fit import PeakFits
from gpnb.arrays import FloatArray, IntArray, Seed, as_floats
from gpnb.results import Estimate, Result
from gpnb.verdicts import Finding, Verdict, left_out, note, warning

MAX_POSITIONS = 2500


class PeakFitError(ValueError):
    """The peak could not be fitted at some positions."""


@dataclass(frozen=True, eq=False)
class Events:
    """Charges (PMTs, events), sorted by position: position k owns the events starts[k] to starts[k + 1].

    `weights` is empty if all are 1. float32 holds any ADC value, and halves the time of a pass.
    """

    charges: NDArray[np.float32]
    weights: FloatArray
    starts: IntArray

    def at(self, position: int) -> tuple[NDArray[np.float32], FloatArray | None]:
        """The charges and the weights of one position's events."""
        rows = slice(self.starts[position], self.starts[position + 1])
        return self.charges[:, rows], self.weights[rows] if len(self.weights) else None

    def fit(self, gains: FloatArray, windows: FloatArray, ends: FloatArray) -> PeakFits:
        """Fits the peak of Σ gains·charges at each position, within its window."""
        counts, variances = peak_fit.histogram_sums(self.charges, self.weights, self.starts, gains, windows)
        return peak_fit.fit_peaks(counts, variances, windows, ends)


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Result):
    """A source scan, from `gpnb.read_scan` or `gpnb.scan_from_events`.

    `peaks`, `measure` and `loss` evaluate it for any gain factors. A map has one row per y and one column per x, both
    ascending.

    Attributes
    ----------
    grid
        The positions `x` and `y`, and the `centre`.
    pmts, pedestals
        The PMTs' names, and what was subtracted from their charges.
    reference
        The peak at the centre with all factors 1, in channels.
    untuned
        The peak fits with all factors 1.
    shares
        (positions, PMTs): each PMT's part of the charge in the peak.
    dropped
        The number of events that were left out for a missing value.
    verdict
        What to look at before you tune on it.
    """

    grid: Grid
    pmts: tuple[str, ...]
    events: Events
    untuned: PeakFits
    shares: FloatArray
    ends: FloatArray
    pedestals: FloatArray
    dropped: int = 0
    #: Of the drift that the charges were corrected for, at their times.
    drift_verdict: Verdict = field(default_factory=Verdict)

    def _gains(self, gains: ArrayLike) -> FloatArray:
        factors = as_floats(gains, "gains")
        if factors.shape not in ((), (len(self.pmts),)) or not (np.all(factors >= 0) and 0 < factors.sum() < np.inf):
            raise ValueError(f"Expected {len(self.pmts)} gain factors, none of them negative; got {gains!r}.")
        return np.broadcast_to(factors, len(self.pmts)).copy()

    def fits(self, gains: ArrayLike = 1.0) -> PeakFits:
        """The peak fits in full, including those that failed. Each fit range moves along with its peak.

        Parameters
        ----------
        gains
            The factors on the charges: one per PMT, or one for all.

        Returns
        -------
        PeakFits
            Flat arrays over the positions, row by row of the map.

        Examples
        --------
        >>> fits = scan.fits()
        >>> print(f"resolution {np.mean(fits.width / fits.peak):.0%}, {len(fits.problems)} failed")
        resolution 5%, 0 failed
        """
        factors = self._gains(gains)
        if np.all(factors == 1):
            return self.untuned
        fits = self.events.fit(factors, self.untuned.windows * (self.shares @ factors)[:, None], self.ends)
        return replace(fits, problems=fits.problems | self.untuned.problems)

    def _checked(self, fits: PeakFits) -> PeakFits:
        if fits.problems:
            raise PeakFitError(self._describe(fits.problems))
        return fits

    def measure(self, gains: ArrayLike = 1.0) -> Estimate:
        """The map of peak positions with their statistical errors, in channels.

        Parameters
        ----------
        gains
            The factors on the charges: one per PMT, or one for all.

        Returns
        -------
        Estimate
            Its `value` and `error` are maps. A failed fit raises `PeakFitError`, which names the position.

        Examples
        --------
        >>> measured = scan.measure()
        >>> gpnb.Estimate(measured.value[3, 2], measured.error[3, 2])  # the centre
        10661 ± 17
        """
        fits = self._checked(self.fits(gains))
        return Estimate(fits.peak.reshape(self.grid.shape).copy(), fits.error.reshape(self.grid.shape).copy())

    def _describe(self, problems: dict[int, str]) -> str:
        named = [f"at {self.grid.label(position)}, {cause}" for position, cause in sorted(problems.items())[:4]]
        return f"The peak fit failed at {len(problems)} position(s): {'; '.join(named)}."

    def peaks(self, gains: ArrayLike = 1.0) -> FloatArray:
        """The map of peak positions of the summed charge, in channels.

        Parameters
        ----------
        gains
            The factors on the charges: one per PMT, or one for all.

        Returns
        -------
        ndarray
            One row per y, and one column per x. A failed fit raises `PeakFitError`, which names the position.

        Examples
        --------
        >>> (scan.peaks()[3] / scan.reference).round(2)  # the middle row
        array([1.02, 1.  , 1.  , 1.01, 1.02])
        """
        return self.measure(gains).value

    @cached_property
    def reference(self) -> float:
        """μc: the peak at the centre with all factors 1. It stays fixed while tuning (Eq. 13)."""
        return float(self.grid.centre_weights @ self._checked(self.untuned).peak)

    def loss(self, gains: ArrayLike = 1.0, *, symmetry_weight: float = 1.0, target: ArrayLike | None = None) -> Loss:
        """How far the map is from flat and symmetric (Lamparth et al., Eqs. 12–14).

        Parameters
        ----------
        gains
            The factors on the charges: one per PMT, or one for all.
        symmetry_weight
            A factor on Ls.
        target
            A map to aim for in place of a flat one. Only its shape counts, not its scale.

        Returns
        -------
        Loss
            `.uniformity`, `.symmetry` and their `.total`, in channels².

        Examples
        --------
        >>> scan.loss(tuned.gains).total < scan.loss().total / 2
        True
        """
        return MapLoss.about(self.grid, self.reference, target, symmetry_weight)(self.peaks(gains))

    def halves(self, rng: Seed = None) -> tuple["Scan", "Scan"]:
        """Shares out the events at random: one half to tune on, and one to check the result.

        Parameters
        ----------
        rng
            A seed or a NumPy `Generator`.

        Returns
        -------
        first, second : Scan

        Examples
        --------
        >>> first, second = scan.halves(rng=0)
        >>> gains = gpnb.tune_gains(first, rng=0).gains
        >>> second.loss(gains).total < second.loss().total
        True
        """
        events = self.events
        in_first = np.random.default_rng(rng).random(events.starts[-1]) < 0.5

        def part(rows: IntArray) -> Scan:
            weights = events.weights[rows] if len(events.weights) else events.weights
            half = Events(events.charges.take(rows, axis=1), weights, np.searchsorted(rows, events.starts))
            untuned = half.fit(np.ones(len(self.pmts)), self.untuned.windows, self.ends)
            return replace(self, events=half, untuned=untuned, shares=_shares(half, untuned.windows))

        return part(np.flatnonzero(in_first)), part(np.flatnonzero(~in_first))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the data and fit ranges, by which a journal recognises its scan."""
        digest = hashlib.sha256()
        for array in self.grid.x, self.grid.y, self.events.charges, self.events.weights, self.events.starts:
            digest.update(array.data)
        digest.update(repr([self.grid.centre, [f"{end:.3g}" for end in self.untuned.windows.mean(axis=0)]]).encode())
        return digest.hexdigest()

    def _findings(self) -> Iterator[Finding]:
        yield from left_out(self.dropped)
        yield from self.drift_verdict.findings
        x, y = self.grid.centre
        if not (np.isclose(self.grid.x, x).any() and np.isclose(self.grid.y, y).any()):
            yield note(
                "no_centre",
                "No position lies at the centre, so the reference is interpolated. If a row is missing, set centre.",
            )
        if self.untuned.problems:
            yield warning("peak_fit_failed", self._describe(self.untuned.problems))
            return
        misfit = self.untuned.misfit
        if misfit.max() > 0.08:
            yield warning(
                "peak_not_gaussian",
                f"The peak is not Gaussian in its fit range, most of all at {self.grid.label(int(misfit.argmax()))}. "
                "Look at that fit, and narrow fit_range.",
            )
        if silent := [pmt for pmt, shares in zip(self.pmts, self.shares.T, strict=True) if shares.max() < 1e-3]:
            yield warning(
                "dark_pmts", f"{', '.join(silent)} see(s) no light. Leave such columns out of charge_columns."
            )

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "positions", f"{len(self.grid.x)} in x × {len(self.grid.y)} in y"
        yield "centre", "x = {:g}, y = {:g}".format(*self.grid.centre)
        yield "PMTs", ", ".join(self.pmts)
        yield "events", f"{self.events.starts[-1]:,}"
        if not self.untuned.problems:
            yield "centre peak", f"{self.reference:.6g}"
            yield "typical error of a peak", f"{np.median(self.untuned.error):.2g}"


def scan_from_events(
    x: ArrayLike,
    y: ArrayLike,
    charges: ArrayLike,
    *,
    pmts: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    pedestals: ArrayLike = 0.0,
    corrections: ArrayLike = 1.0,
    centre: ArrayLike | None = None,
    fit_range: tuple[float, float] | None = None,
    guess: float | None = None,
) -> Scan:
    """A source scan from arrays of events. It fits the peak of the summed charge at each position.

    Events with a missing value are left out, and counted in the verdict.

    Parameters
    ----------
    x, y
        The source's nominal position for each event. They must fill a rectangular grid, of up to 2,500 points.
    charges
        (events, PMTs), in channels.
    pmts
        The PMTs' names. The default is pmt0, pmt1, ...
    weights
        One per event. Use negative ones for a background run, scaled to the same live time.
    pedestals
        In channels: one per PMT, or one for all. They are subtracted from the charges.
    corrections
        A factor for each event, such as that of a drift. It is applied after the pedestals.
    centre
        The (x, y) of the reference peak and the mirror axes. The default is the middle of the scanned area.
    fit_range
        The (low, high) channels of the summed charge to fit, after the pedestals and at gain factors of 1. The default
        is the core of each peak.
    guess
        Roughly where the peak lies, in those same channels. It is needed if the spectrum has several.

    Returns
    -------
    Scan
        For `gpnb.tune_gains`. Its verdict names the positions at which the fit failed.

    Examples
    --------
    >>> x = np.repeat([-1, 0, 1], 5000)
    >>> charges = np.random.default_rng(0).normal(np.column_stack([500 - 100 * x, 500 + 150 * x]), 20)
    >>> gpnb.scan_from_events(x, np.zeros(len(x)), charges).peaks().round(-1)
    array([[ 950., 1000., 1050.]])
    """
    xs = as_floats(x, "x")
    ys = as_floats(y, "y")
    amounts = as_floats(charges, "charges")
    weighted = np.ones(len(xs)) if weights is None else as_floats(weights, "weights")
    if amounts.ndim != 2 or not xs.shape == ys.shape == weighted.shape == amounts.shape[:1]:
        raise ValueError(f"x, y and weights need one entry per row of charges, whose shape is {amounts.shape}.")
    names = tuple([f"pmt{i}" for i in range(amounts.shape[1])] if pmts is None else pmts)
    if len(set(names)) != amounts.shape[1] or len(names) != amounts.shape[1]:
        raise ValueError(f"Expected {amounts.shape[1]} different names of PMTs; got {', '.join(names)}.")
    offsets = as_floats(pedestals, "pedestals")
    if offsets.shape not in ((), (len(names),)) or not np.isfinite(offsets).all():
        raise ValueError(f"Expected one pedestal for each of the {len(names)} PMTs; got {pedestals!r}.")
    amounts -= offsets
    amounts *= as_floats(corrections, "corrections").reshape(-1, 1)
    rows = np.flatnonzero(np.isfinite(xs + ys + weighted + amounts.sum(axis=1)))
    if not len(rows):
        raise ValueError("There is no event without a missing value.")

    if np.median(amounts[rows[:: 1 + len(rows) // 10_000]].sum(axis=1)) < 0:
        raise ValueError("Most summed charges are negative. Flip their sign, or check the pedestals.")

    grid = Grid.of(xs[rows], ys[rows], centre)
    order, starts = _by_position(grid, xs[rows], ys[rows])
    rows = rows[order]
    events = Events(
        amounts.T.astype(np.float32).take(rows, axis=1),
        np.empty(0) if weights is None else weighted[rows],
        starts,
    )
    ends = peak_fit.SOFT_ENDS if fit_range is None else peak_fit.HARD_ENDS
    untuned = _find_lines(events, guess) if fit_range is None else _fit_in_range(events, fit_range)
    shares = _shares(events, untuned.windows)
    return Scan(grid, names, events, untuned, shares, ends, np.resize(offsets, len(names)), len(xs) - len(rows))


def _by_position(grid: Grid, x: FloatArray, y: FloatArray) -> tuple[IntArray, IntArray]:
    rows, columns = grid.shape
    if rows * columns > MAX_POSITIONS:
        raise ValueError(
            f"x has {columns} different values and y has {rows}: more than {MAX_POSITIONS} positions. "
            "They must be the source's nominal positions, not measured ones."
        )
    position = np.searchsorted(grid.y, y) * columns + np.searchsorted(grid.x, x)
    counts = np.bincount(position, minlength=rows * columns)
    if len(empty := np.flatnonzero(counts == 0)):
        named = "; ".join(grid.label(int(k)) for k in empty[:4])
        raise ValueError(f"The {columns} × {rows} grid has no events at {len(empty)} position(s): {named}.")
    return np.argsort(position, kind="stable"), np.concatenate([[0], counts.cumsum()])


def _fit_in_range(events: Events, fit_range: tuple[float, float]) -> PeakFits:
    window = as_floats(fit_range, "fit_range")
    if window.shape != (2,) or not -np.inf < window[0] < window[1] < np.inf:
        raise ValueError(f"fit_range must be (low, high) in channels; got {fit_range!r}.")
    return events.fit(np.ones(len(events.charges)), np.tile(window, (len(events.starts) - 1, 1)), peak_fit.HARD_ENDS)


def _find_lines(events: Events, guess: float | None) -> PeakFits:
    """Finds each position's line, then lets the fit range settle on its core."""
    summed = replace(events, charges=events.charges.sum(axis=0, keepdims=True))
    lines = np.ones((len(events.starts) - 1, 2))
    problems = {}
    for position in range(len(lines)):
        charges, weights = summed.at(position)
        try:
            lines[position] = peak_fit.rough_peak(charges[0].astype(np.float64), weights, guess)
        except ValueError as error:
            problems[position] = str(error)
    for _ in range(4):
        windows = lines[:, :1] + lines[:, 1:] * peak_fit.CORE
        fits = summed.fit(np.ones(1), windows, peak_fit.SOFT_ENDS)
        fitted = np.column_stack([fits.peak, np.clip(fits.width, lines[:, 1] / 2, 1.5 * lines[:, 1])])
        lines = np.where(np.isnan(fitted), lines * [1, 1.3], fitted)
    typical = np.median(np.delete(lines[:, 0], list(problems))) if len(problems) < len(lines) else np.nan
    for position in np.flatnonzero(~(np.abs(lines[:, 0] / typical - 1) < 0.5)).tolist():
        problems.setdefault(position, f"the peak at {lines[position, 0]:.4g} is far from the others' {typical:.4g}")
    failed = np.isin(np.arange(len(lines)), list(problems))
    return replace(fits, peak=np.where(failed, np.nan, fits.peak), problems=fits.problems | problems)


def _shares(events: Events, windows: FloatArray) -> FloatArray:
    shares = np.full((len(windows), len(events.charges)), 1 / len(events.charges))
    for position, (low, high) in enumerate(windows):
        charges, weights = events.at(position)
        totals = charges.sum(axis=0)
        sums = charges @ np.where((low < totals) & (totals < high), 1.0 if weights is None else weights, 0.0)
        if sums.sum() > 0:
            shares[position] = sums / sums.sum()
    return shares
