"""Fitting the Gaussian core of a peak, in many histograms at once.

In a window scaled to −1 < u < 1, the expected counts are exp(a + b·u + c·u²). The Poisson likelihood is concave in
(a, b, c), so Newton's method reaches its one maximum in a few steps, for all histograms together.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from gpnb.arrays import FloatArray, IntArray, read_only
from gpnb.compiled import compiled

# Fine enough that events hopping between bins do not make the peak jitter as a gain changes.
BINS = 256
MIN_EVENTS = 30
#: The automatic window, in standard deviations from the peak. It is shorter on the side of the low-energy tail.
CORE = np.array([-1.8, 2.5])

# Newton's method squares the error at each step, so a step this small leaves a millionth.
_SETTLED = 1e-3
_USUAL_SHAPE = -np.mean(CORE) * np.ptp(CORE) / 2, -(np.ptp(CORE) ** 2) / 8
_U = (np.arange(BINS) + 0.5) / BINS * 2 - 1
_POWERS = _U ** np.arange(5)[:, None]
_PAIRS = np.add.outer(np.arange(3), np.arange(3))
#: Bin weights. The automatic window fades out, or events crossing its ends would make the loss rough.
SOFT_ENDS = np.minimum(1, (1 - np.abs(_U)) / 0.3)
HARD_ENDS = np.ones(BINS)


@partial(compiled, fastmath=True)
def histogram_sums(
    charges: NDArray[np.float32], weights: FloatArray, starts: IntArray, gains: FloatArray, windows: FloatArray
) -> FloatArray:
    """Sums of the weights and of their squares, per position and bin of Σ gains·charges (Eq. 2).

    `charges` is (PMTs, events), sorted by position; position k owns the events starts[k] to starts[k + 1].
    Empty `weights` mean 1.
    """
    sums = np.zeros((2, len(windows), BINS + 2))  # with a bin for underflow and one for overflow
    # Blocks that stay in the cache, and one simple loop per step, which the compiler can vectorise.
    place = np.empty(1024, np.float32)
    index = np.empty(1024, np.uint32)
    counts = np.empty(BINS + 2, np.uint32)
    for k in range(len(windows)):
        per_channel = BINS / (windows[k, 1] - windows[k, 0])
        counts[:] = 0
        for first in range(starts[k], starts[k + 1], len(place)):
            size = min(len(place), starts[k + 1] - first)
            place[:] = 1 - windows[k, 0] * per_channel
            for pmt in range(0, len(gains), 2):  # two at a time halves the traffic on `place`
                other = min(pmt + 1, len(gains) - 1)
                a = np.float32(gains[pmt] * per_channel)
                b = np.float32(gains[other] * per_channel if other > pmt else 0.0)
                block_a, block_b = charges[pmt, first : first + size], charges[other, first : first + size]
                for event in range(size):
                    place[event] += a * block_a[event] + b * block_b[event]
            for event in range(size):
                index[event] = np.int32(min(max(place[event], np.float32(0)), np.float32(BINS + 1)))
            if len(weights):
                for event in range(size):
                    sums[0, k, index[event]] += weights[first + event]
                    sums[1, k, index[event]] += weights[first + event] ** 2
            else:
                for event in range(size):
                    counts[index[event]] += 1
        sums[:, k] += counts
    return sums[:, :, 1:-1]


@dataclass(frozen=True, eq=False)
class PeakFits:
    """The Gaussian fits of a scan: one per position, in the order of the flattened map.

    Attributes
    ----------
    peak, error, width
        The peak's position, the statistical error of that, and the Gaussian's standard deviation, in channels.
    problems
        Why a fit failed, by the number of its position. Its peak is then NaN.
    windows
        (positions, 2): the ends of each fit range.
    counts, variances, expected
        (positions, 256): the histogram in that range, its variances, and the fitted contents.
    """

    windows: FloatArray
    counts: FloatArray
    variances: FloatArray
    expected: FloatArray
    peak: FloatArray
    error: FloatArray
    width: FloatArray
    problems: dict[int, str]

    def __post_init__(self) -> None:
        for array in self.windows, self.peak, self.error, self.width:
            read_only(array)

    def coarse(self, bins: int = 16) -> FloatArray:
        """Internal: the counts, their variances and the fitted counts, in fewer bins."""
        return np.reshape([self.counts, self.variances, self.expected], (3, len(self.peak), bins, -1)).sum(axis=-1)

    @property
    def misfit(self) -> FloatArray:
        """The rms difference between data and fit beyond statistics, as a share of the peak's height."""
        counts, variances, expected = self.coarse()
        excess = np.mean((counts - expected) ** 2 - 3 * variances, axis=1)
        return np.sqrt(np.maximum(excess, 0)) / expected.max(axis=1)


def _moments(bins: FloatArray, count: int) -> FloatArray:
    """Σ bins·uᵏ for k < count. Not through BLAS, whose threads made a fit twenty times slower on a busy machine."""
    return np.einsum("ij,kj->ik", bins, _POWERS[:count])


def fit_peaks(counts: FloatArray, variances: FloatArray, windows: FloatArray, ends: FloatArray) -> PeakFits:
    """Maximum-likelihood fits. The errors are sandwich estimates, which also hold for weighted events."""
    enough = np.maximum(counts.sum(axis=1), 0) ** 2 > MIN_EVENTS * variances.sum(axis=1)
    usable = np.where(enough[:, None], counts, np.exp(-(_U**2)))
    shape = np.tile([0.0, *_USUAL_SHAPE], (len(counts), 1))
    shape[:, 0] = np.log(usable.sum(axis=1) / np.exp(shape[0] @ _POWERS[:3]).sum())
    for _ in range(50):
        expected = np.exp(np.minimum(np.einsum("ik,kj->ij", shape, _POWERS[:3]), 200))
        inverse = np.linalg.inv(_moments(expected * ends, 5)[:, _PAIRS] + 1e-30 * np.eye(3))
        step = np.einsum("kij,kj->ki", inverse, _moments((usable - expected) * ends, 3))
        size = np.abs(step).max(axis=1)
        shape += step / np.maximum(size / 2, 1)[:, None]
        if size.max() < _SETTLED:
            break

    covariance = inverse @ _moments(variances * ends**2, 5)[:, _PAIRS] @ inverse
    _, slope, bend = shape.T
    with np.errstate(divide="ignore", invalid="ignore"):
        top = -slope / (2 * bend)
        width = np.sqrt(-0.5 / bend)
        sensitivity = np.column_stack([0 * top, -0.5 / bend, -top / bend])
        error = np.sqrt(np.einsum("ki,kij,kj->k", sensitivity, covariance, sensitivity))
        causes = {
            "the peak lies outside the fit range": ~(np.abs(top) < 1),
            "there is no clear peak in the fit range": ~(bend < -2 * np.sqrt(covariance[:, 2, 2])),
            "the fit did not converge": ~(size < _SETTLED),
            f"there are fewer than {MIN_EVENTS} events in the fit range": ~enough,
        }
    problems = {int(k): cause for cause, failed in causes.items() for k in np.flatnonzero(failed)}
    half = np.diff(windows)[:, 0] / 2
    half[list(problems)] = np.nan
    peak = windows.mean(axis=1) + half * top
    return PeakFits(windows, counts, variances, expected, peak, half * error, half * width, problems)


def rough_peak(totals: FloatArray, weights: FloatArray | None, guess: float | None) -> tuple[float, float]:
    """Position and standard deviation of the line in a spectrum: the one nearest to `guess`, or the only one."""
    low, high = np.quantile(totals, [0.002, 0.998]) if guess is None else (0.4 * guess, 1.6 * guess)
    if not high > low:
        raise ValueError("all events have the same charge")
    counts, edges = np.histogram(totals, BINS, (low, high), weights=weights)
    variances = counts if weights is None else np.histogram(totals, edges, weights=weights**2)[0]
    blur = 30 * len(totals) ** -0.2
    smooth = gaussian_filter1d(counts.astype(float), blur, mode="nearest")
    noise = np.sqrt(gaussian_filter1d(variances.astype(float), blur, mode="nearest") / (2 * np.sqrt(np.pi) * blur))
    bins, found = find_peaks(smooth, prominence=0, width=0)
    areas = found["prominences"] * found["widths"]
    real = (found["prominences"] > 3.5 * noise[bins]) & (areas > 0.03 * areas.max(initial=0))
    if not real.any():
        raise ValueError("the spectrum has no clear peak" + ("" if guess is None else f" near {guess:g}"))
    step = edges[1] - edges[0]
    places = low + (bins[real] + 0.5) * step
    areas = areas[real]
    widths = found["widths"][real] * step / 2.355
    chosen = np.argmax(areas) if guess is None else np.argmin(np.abs(places - guess))
    # A smaller bump below the line is its backscatter or noise. One above it may well be the line itself.
    if guess is None and np.any((places > places[chosen]) | ((places < places[chosen]) & (areas > areas[chosen] / 3))):
        raise ValueError(f"there are peaks near {' and '.join(f'{p:.4g}' for p in places)}; choose one with guess")
    return float(places[chosen]), float(np.sqrt(max(widths[chosen] ** 2 - (blur * step) ** 2, widths[chosen] ** 2 / 4)))
