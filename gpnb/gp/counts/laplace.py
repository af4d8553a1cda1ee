"""A GP seen through Poisson counts, by Laplace's approximation.

Symbols: the k counts n have the means ν = R μ + β, and the m true contents are μ = exposure · link(f). The function is
f = H b + a Φ w, with a flat prior for the trend's coefficients b, an amplitude a, a root Φ of the kernel matrix, and
standard normal weights w. θ = (b, a w). Near its mode the posterior is that of an exact GP on whitened pseudo-data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import xlogy

from gpnb.arrays import FloatArray

#: No mean is below this, so that empty regions cost no division by zero.
TINY = 1e-30
#: Where shapes with different trends compete, each coefficient is charged for a range of about this size.
TREND_SPREAD = 10.0


def deviances(counts: FloatArray, means: FloatArray) -> FloatArray:
    """−2 log of the Poisson likelihood ratio to a perfect fit, for each bin."""
    return np.asarray(2 * (means - counts + xlogy(counts, counts / np.maximum(means, TINY))))


@dataclass(frozen=True, eq=False)
class Counts:
    """`seen` picks the true bins that are counted, or is the matrix R."""

    values: FloatArray
    seen: np.ndarray
    background: FloatArray | float = 0.0

    def fold(self, contents: FloatArray) -> FloatArray:
        return self.seen @ contents if self.seen.ndim == 2 else contents[self.seen]


@dataclass(frozen=True, eq=False)
class Shape:
    """A prior, but for its amplitude: a `trend` H (m, p), a `root` Φ (m, r), and the link, exp(f) or f²."""

    exposure: FloatArray
    trend: FloatArray
    root: FloatArray
    #: The values that the amplitude may take, and the log of the prior probability of each with this shape.
    amplitudes: FloatArray
    log_prior: FloatArray
    lengthscale: float = np.inf
    squared: bool = False

    @cached_property
    def design(self) -> FloatArray:
        return np.hstack([self.trend, self.root])

    def contents(self, f: FloatArray) -> tuple[FloatArray, FloatArray]:
        """μ, and dμ/df."""
        if self.squared:
            return self.exposure * f**2, 2 * self.exposure * f
        return (contents := self.exposure * np.exp(np.minimum(f, 300))), contents

    def latent(self, contents: FloatArray) -> FloatArray:
        ratio = np.maximum(contents, TINY) / self.exposure
        return np.sqrt(ratio) if self.squared else np.log(ratio)

    def precisions(self, amplitude: float) -> FloatArray:
        """Of θ. The trend's are not quite 0, so that bins without any counts cannot send it to infinity."""
        return np.repeat([1e-6, amplitude**-2], [self.trend.shape[1], self.root.shape[1]])


def kernel_root(matrix: FloatArray) -> FloatArray:
    """Φ with Φ Φᵀ = K, by a pivoted Cholesky factorisation. A smooth kernel needs few columns."""
    factor, order, rank, _ = lapack.dpstrf(matrix, tol=1e-12 * matrix.diagonal().max(), lower=True)
    return np.asarray(np.tril(factor)[np.argsort(order), :rank])


def solve_positive(matrix: FloatArray, right: FloatArray) -> FloatArray:
    """Rounding can spoil a matrix that spans thirty decades. Then its diagonal is raised, as little as will do."""
    for jitter in 0, 1e-14, 1e-11, 1e-8, 1e-5:
        _, solution, failed = lapack.dposv(matrix + np.diag(jitter * matrix.diagonal()) if jitter else matrix, right)
        if not failed:
            return np.asarray(solution)
    raise np.linalg.LinAlgError("The counts do not fix the model.")


class Mode:
    """A point θ, with a `signal` (k,) of a free `strength` ≥ 0 on top of the counts' background, if there is one."""

    def __init__(
        self,
        counts: Counts,
        shape: Shape,
        amplitude: float,
        theta: FloatArray,
        signal: FloatArray | None = None,
        strength: float = 0.0,
    ) -> None:
        self.counts, self.shape, self.amplitude = counts, shape, amplitude
        self.theta, self.signal, self.strength = theta, signal, strength
        self.contents, self.slopes = shape.contents(shape.design @ theta)
        means = counts.fold(self.contents) + counts.background
        self.means = np.maximum(means if signal is None else means + strength * signal, TINY)
        self.precisions = shape.precisions(amplitude)
        #: −2 log of likelihood times prior, but for a constant.
        self.cost = float(deviances(counts.values, self.means).sum() + self.precisions @ theta**2)

    @cached_property
    def jacobian(self) -> FloatArray:
        """dν/dθ, and then dν/d strength, in units of the Poisson errors."""
        columns = self.counts.fold(self.slopes[:, None] * self.shape.design)
        return (columns if self.signal is None else np.column_stack([columns, self.signal])) / np.sqrt(self.means)[
            :, None
        ]

    @cached_property
    def information(self) -> FloatArray:
        matrix = self.jacobian.T @ self.jacobian
        matrix.flat[: len(self.theta) * (len(matrix) + 1) : len(matrix) + 1] += self.precisions
        return matrix

    @cached_property
    def covariance(self) -> FloatArray:
        return solve_positive(self.information, np.eye(len(self.information)))

    @property
    def residuals(self) -> FloatArray:
        return (self.counts.values - self.means) / np.sqrt(self.means)

    def climbed(self, tolerance: float = 1e-4) -> "Mode":
        """The mode uphill from here, by Fisher scoring."""
        here, size = self, len(self.theta)
        for _ in range(200):
            slope = here.jacobian.T @ here.residuals
            slope[:size] -= here.precisions * here.theta
            step = solve_positive(here.information, slope)
            if self.signal is not None and here.strength + step[-1] < 0:  # go to the bound, and slide along it
                along_bound = slope[:size] + here.information[:size, -1] * here.strength
                step = np.append(solve_positive(here.information[:size, :size], along_bound), -here.strength)
            if slope @ step < tolerance:
                break
            for share in 0.5 ** np.arange(60):
                strength = 0.0 if self.signal is None else here.strength + share * step[-1]
                trial = Mode(
                    self.counts, self.shape, self.amplitude, here.theta + share * step[:size], self.signal, strength
                )
                if trial.cost < here.cost - 0.2 * share * (slope @ step):
                    break
            else:
                break
            here = trial
        return here

    @cached_property
    def linear(self) -> "Linearised":
        return Linearised(self)

    @cached_property
    def log_evidence(self) -> float:
        """With the prior of the shape and the amplitude, but for a constant."""
        place = np.searchsorted(self.shape.amplitudes, self.amplitude)
        narrowing = np.log1p(self.amplitude**2 * self.linear.powers).sum() + self.linear.trend_narrowing
        return float(self.shape.log_prior[place] - (self.cost + narrowing) / 2)

    def at(self, amplitude: float) -> "Mode":
        return self if amplitude == self.amplitude else Mode(self.counts, self.shape, amplitude, self.theta).climbed()


class Linearised:
    """The exact GP that matches a mode, for all amplitudes at once, in the eigenbasis of what the trend leaves."""

    def __init__(self, mode: Mode) -> None:
        shape, count = mode.shape, mode.shape.trend.shape[1]
        self._errors = np.sqrt(mode.means)
        self._trend, triangle = np.linalg.qr(mode.jacobian[:, :count])
        self.trend_narrowing = np.log1p((TREND_SPREAD * triangle.diagonal()) ** 2).sum()
        visible = self._beyond_trend(mode.jacobian[:, count:])
        self._axes, sizes, _ = np.linalg.svd(visible, full_matrices=False)
        self.powers = sizes**2
        self._data = self._beyond_trend(mode.residuals) + visible @ mode.theta[count:]
        self._along = self._data @ self._axes
        ratios = shape.amplitudes[:, None] ** 2 * self.powers
        #: For each amplitude and axis, the share of the data that the GP follows.
        self.followed = ratios / (1 + ratios)
        #: For each amplitude, but for a constant.
        self.log_evidences = shape.log_prior - ((1 / (1 + ratios)) @ self._along**2 + np.log1p(ratios).sum(1)) / 2

    def _beyond_trend(self, columns: FloatArray) -> FloatArray:
        return np.asarray(columns - self._trend @ (self._trend.T @ columns))

    def scores(self, signals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For each amplitude and each signal (k, j): the slope of log L in its strength at 0, and the information."""
        white = self._beyond_trend(signals / self._errors[:, None])
        along = self._axes.T @ white
        slopes = self._data @ white - (self.followed * self._along) @ along
        total = np.square(white).sum(0)
        return slopes, np.maximum(total - self.followed @ along**2, 1e-12 * total + TINY)


def fit_shape(counts: Counts, shape: Shape, guess: FloatArray, amplitude: float) -> Mode:
    """The mode at the most probable amplitude, from a guess of the true contents and of the amplitude."""
    amplitude = float(shape.amplitudes[np.abs(np.log(shape.amplitudes / amplitude)).argmin()])
    f = shape.latent(guess)
    weights = shape.contents(f)[1] ** 2 / np.maximum(guess, TINY)
    normal = shape.design.T * weights @ shape.design + np.diag(shape.precisions(amplitude))
    best = Mode(counts, shape, amplitude, solve_positive(normal, shape.design.T @ (weights * f))).climbed()
    for _ in range(8):
        trial = best.at(float(shape.amplitudes[best.linear.log_evidences.argmax()]))
        if trial.log_evidence <= best.log_evidence:
            break
        best = trial
    return best
