"""A smooth background under a spectrum: a GP on the log rate, around a parametric trend."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from gpnb.analyses.spectra.bumps import BackgroundFit, Search, search
from gpnb.analyses.spectra.signals import Width, signals_for
from gpnb.analyses.spectra.spectrum import Spectrum, as_spectrum, checked_edges
from gpnb.arrays import FloatArray, Seed, as_floats, centres_of, read_only
from gpnb.gp.counts.laplace import Counts, Shape
from gpnb.gp.counts.mixture import Mixture, fit_mixture
from gpnb.gp.counts.shapes import shapes_of
from gpnb.gp.exact import GP
from gpnb.gp.formulas import RBF, VaryingLengthscale
from gpnb.gp.kernel import Kernel
from gpnb.gp.parameters import Fixed
from gpnb.gp.quadrature import gauss_legendre
from gpnb.io.histogram import Histogram
from gpnb.io.histogram_files import read_histogram
from gpnb.results import Estimate, Result
from gpnb.threads import one_thread
from gpnb.verdicts import Finding, note, warning

MAX_BINS = 2000
#: A length scale under this share of the range could follow a signal.
SMOOTH = 0.1
#: In log L: such a length scale needs more evidence than a 7σ bump gives.
ROUGHNESS_COST = 25.0


@dataclass(frozen=True, eq=False, repr=False)
class Background(Result):
    """A smooth background, from `gpnb.fit_background`. Its `search` looks for a bump.

    Attributes
    ----------
    edges, centres
        Of the bins.
    expected, errors, covariance
        The background in each bin, and the fit's uncertainty of it. For a density too, they are per bin.
    significances, deviance
        How far the data lie from it: in each bin, and in all.
    model
        "gp" or "function".
    blind
        The range that was not looked at, widened to whole bins; or None.
    verdict
        What to look at before you use the fit.
    """

    edges: FloatArray
    spectrum: Spectrum
    mixture: Mixture
    model: str
    blind: tuple[float, float] | None
    #: The variable in which the length scale is measured: log(mass), or the mass itself.
    coordinate: Callable[[FloatArray], FloatArray]

    @property
    def centres(self) -> FloatArray:
        """The middle of each bin."""
        return centres_of(self.edges)

    @cached_property
    def expected(self) -> FloatArray:
        """The background in each bin, blinded ones included."""
        return read_only(self.mixture.contents * self.spectrum.scale)

    @cached_property
    def covariance(self) -> FloatArray:
        """That of `expected`, between all bins."""
        return read_only(self.mixture.covariance * np.outer(self.spectrum.scale, self.spectrum.scale))

    @property
    def errors(self) -> FloatArray:
        """The standard deviation of `expected`. It does not include the Poisson scatter of the data."""
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def deviance(self) -> float:
        """The Poisson analogue of χ², over the bins that were fitted."""
        return self.spectrum.deviance(self.expected)

    @property
    def significances(self) -> FloatArray:
        """Each bin's excess over `expected`, in σ of its Poisson scatter; NaN for a blinded bin."""
        return self.spectrum.significances(self.expected)

    def between(self, low: float, high: float) -> Estimate:
        """The background in a range. A bin that lies partly inside counts in proportion.

        Parameters
        ----------
        low, high
            In the unit of the edges, and within them.

        Returns
        -------
        Estimate
            Its error is that of the fit, with the bins' correlations, and without the Poisson scatter of the data.

        Examples
        --------
        >>> events = background.between(140, 150)
        >>> print(f"{round(events.value, -2):.0f} ± {events.error / events.value:.0%}")
        6300 ± 1%
        """
        if not self.edges[0] <= low < high <= self.edges[-1]:
            raise ValueError(f"The range must rise, and lie within {self.edges[0]:g} to {self.edges[-1]:g}.")
        shares = np.diff(np.clip(self.edges, low, high)) / np.diff(self.edges)
        return Estimate(float(shares @ self.expected), float(np.sqrt(shares @ self.covariance @ shares)))

    def search(
        self,
        width: Width | None = None,
        rng: Seed = None,
        *,
        template: Callable[[FloatArray, float], ArrayLike] | ArrayLike | None = None,
        masses: ArrayLike | None = None,
        toys: int = 1000,
        executor: Executor | None = None,
    ) -> Search:
        """Searches for a bump, by fitting signal and background together at each mass.

        Give either a `width` or a `template`.

        Parameters
        ----------
        width
            The standard deviation of a Gaussian signal, in the unit of the edges: a number, a function of the mass, or
            the pair of arrays (masses, widths).
        rng
            A seed or a NumPy `Generator`, for the toys.
        template
            A function `template(edges, mass)` that gives the signal's share of each bin. An array is one fixed signal.
        masses
            Those to try, up to 5,000. The default has steps of a third of the width, and keeps clear of both ends.
        toys
            The number of spectra without a signal that are searched likewise, for the global significance.
        executor
            Runs the toys in parallel; see `gpnb.workers`.

        Returns
        -------
        Search
            The yield, significance and upper limit at every mass, and at the largest excess.

        Examples
        --------
        >>> search = background.search(1.7, rng=0, toys=20)
        >>> round(search.mass), search.local_z > 5
        (125, True)
        """
        with one_thread():
            signals = partial(signals_for, self.edges, width, template)
            fit = BackgroundFit(self.spectrum, self.mixture, self.coordinate(self.centres), self.blind)
            return search(fit, signals, masses, toys, rng, executor)

    def table(self) -> pd.DataFrame:
        """The data and the background, with one row per bin.

        Returns
        -------
        pandas.DataFrame
            The columns low, high, observed, background, error (of the background) and significance.

        Examples
        --------
        >>> background.table().nlargest(1, "significance")[["low", "high"]]
              low   high
        12  124.0  126.0
        """
        columns = {"low": self.edges[:-1], "high": self.edges[1:], "observed": self.spectrum.contents}
        return pd.DataFrame(
            columns | {"background": self.expected, "error": self.errors, "significance": self.significances}
        )

    def summary(self) -> dict[str, Any]:
        """The numbers to quote.

        Returns
        -------
        dict
            The number of fitted "bins", the "deviance" and the "effective_parameters". With a blinded range, also the
            background in that "blind_window".

        Examples
        --------
        >>> background.summary()["bins"]
        30
        """
        window = {"blind_window": vars(self.between(*self.blind))} if self.blind else {}
        bins = len(self.mixture.best.counts.values)
        return {"bins": bins, "deviance": self.deviance, "effective_parameters": self.mixture.freedom} | window

    def _findings(self) -> Iterator[Finding]:
        advice = "Look at the significances: there may be a signal, a threshold to cut off, or unstated weights."
        yield from self.spectrum.misfit(self.expected, self.mixture.freedom, advice)
        if self.mixture.best.shape.log_prior.max() < -ROUGHNESS_COST / 2:
            yield warning(
                "narrow_feature",
                "The spectrum has a narrow structure, and the background follows it. If that is a known peak or a "
                "threshold, leave it out of the range. If it may be a signal, blind it, or search for it.",
            )
        yield from (note("input", sentence) for sentence in self.spectrum.notes)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "model", self.model
        yield "bins", f"{len(self.mixture.best.counts.values)}, from {self.edges[0]:g} to {self.edges[-1]:g}"
        yield "deviance", f"{self.deviance:.1f}, with {self.mixture.freedom:.1f} effective parameters"
        if self.blind:
            yield f"blinded {self.blind[0]:g} to {self.blind[1]:g}", repr(self.between(*self.blind))


def _default_shapes(u: FloatArray, exposure: FloatArray, trend: FloatArray) -> Iterator[Shape]:
    span = float(np.ptp(u))
    for length in span * SMOOTH * 1.5 ** np.arange(5, -6, -1):
        if length < 1.5 * np.median(np.diff(u)) and length < span / 2:
            return
        (shape,) = shapes_of(RBF(Fixed(length)), u, exposure, trend, flat=True)
        if length < 0.99 * SMOOTH * span:
            shape = replace(shape, log_prior=shape.log_prior - ROUGHNESS_COST)
        yield shape


def _in_bins(edges: FloatArray, log_density: FloatArray, coordinate: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Each bin's integral of the density, over the density at its centre."""
    nodes, weights = gauss_legendre(edges, 6)
    curve = CubicSpline(coordinate(centres_of(edges)), log_density)
    return np.sum(weights * np.exp(np.clip(curve(coordinate(nodes)) - log_density[:, None], -20, 20)), axis=1)


def _histogram(edges: Any, counts: ArrayLike | None, density: bool) -> Histogram:
    if counts is None:
        histogram = read_histogram(edges)
    else:
        histogram = Histogram((as_floats(edges, "edges"),), as_floats(counts, "counts"), name="events")
    return replace(histogram, per=histogram.per or 1.0) if density else histogram


def fit_background(
    edges: Any,
    counts: ArrayLike | None = None,
    *,
    errors: ArrayLike | None = None,
    density: bool = False,
    blind: Sequence[float] | None = None,
    model: str = "gp",
    sqrt_s: float | None = None,
    kernel: Kernel | None = None,
) -> Background:
    """Fits a smooth background to a spectrum: a GP on the log rate, with Poisson errors.

    Parameters
    ----------
    edges
        Those of up to 2,000 bins. Without `counts`: a histogram, or anything that `gpnb.read_histogram` takes.
    counts
        The contents of the bins. Those with NaN are left out.
    errors
        The statistical errors of contents that are weighted or scaled. Plain counts need none.
    density
        Whether the contents, and their errors, are per unit of mass.
    blind
        A (low, high) range. Bins that reach into it are never looked at, and their background is predicted.
    model
        "gp", or "function" to fit θ0 (1 − x)^θ1 x^θ2 alone, with x = mass / `sqrt_s`.
    sqrt_s
        The collision energy, in the unit of the edges. The function needs it; for the GP, it adds (1 − x) to the trend.
    kernel
        For the GP, in place of the default. It acts on log(mass), or on the mass if the edges are not all positive.

    Returns
    -------
    Background

    Examples
    --------
    >>> edges = np.linspace(100, 160, 31)
    >>> counts = np.random.default_rng(0).poisson(4000 * np.exp(-(edges[1:] - 100) / 40))
    >>> predicted = gpnb.fit_background(edges, counts, blind=(120, 130)).between(120, 130)
    >>> abs(predicted.value - 10467) < 2 * predicted.error < 300  # the truth is 10467
    True
    """
    histogram = _histogram(edges, counts, density)
    edges = checked_edges(histogram.edges, "edges", MAX_BINS)
    window, hidden = _blinded(edges, blind)
    spectrum = as_spectrum(histogram, errors, hidden)
    seen = np.flatnonzero(~np.isnan(spectrum.contents))
    centres = centres_of(edges)
    if np.count_nonzero(spectrum.contents[seen]) < 6:
        raise ValueError("A background needs at least 6 bins with events in them.")
    coordinate: Any = np.log if edges[0] > 0 else np.positive
    u = coordinate(centres)
    exposure = np.diff(edges) / spectrum.scale
    trend = _trend(edges, u, model, sqrt_s)
    if model == "function":
        shapes = [Shape(exposure, trend, np.empty((len(u), 0)), np.ones(1), np.zeros(1))]
    elif kernel:
        shapes = list(shapes_of(kernel, u, exposure, trend, flat=True))
    else:
        shapes = list(_default_shapes(u, exposure, trend))

    data = Counts(spectrum.counts[seen], seen)
    guess = exposure * np.exp(np.interp(u, u[seen], np.log((data.values + 0.3) / exposure[seen])))
    with one_thread():
        # The model gives the density at the centres. Each fit tells the next how a bin's mean differs from that.
        # The first is stiff, so that it cannot follow the marks that a change of bin width leaves.
        for tried in shapes[:1], shapes, shapes:
            mixture = fit_mixture(data, [replace(shape, exposure=exposure) for shape in tried], guess)
            exposure = _in_bins(edges, mixture.best.shape.design @ mixture.best.theta, coordinate) / spectrum.scale
    return Background(edges, spectrum, mixture, model, window, coordinate)


def _blinded(edges: FloatArray, blind: Sequence[float] | None) -> tuple[tuple[float, float] | None, Any]:
    """The window, widened to whole bins, and those bins."""
    if blind is None or not len(blind):
        return None, False
    if (
        len(blind) != 2
        or not blind[0] < blind[1]
        or not (hidden := (edges[1:] > blind[0]) & (edges[:-1] < blind[1])).any()
    ):
        raise ValueError(
            f"blind must be a low and a high mass that overlap {edges[0]:g} to {edges[-1]:g}; got {blind}."
        )
    return (float(edges[:-1][hidden][0]), float(edges[1:][hidden][-1])), hidden


def _trend(edges: FloatArray, u: FloatArray, model: str, sqrt_s: float | None) -> FloatArray:
    """Orthonormal columns, since powers of log(mass) are nearly parallel."""
    centres = centres_of(edges)
    if model not in ("gp", "function"):
        raise ValueError(f"model must be 'gp' or 'function'; got {model!r}.")
    if (model == "function" or sqrt_s) and not 0 < edges[0] < edges[-1] <= (sqrt_s or 0):
        raise ValueError(f"The function needs positive masses, and sqrt_s in their unit: at least {edges[-1]:g}.")
    scaled = (u - u.mean()) / np.ptp(u)
    columns = [np.ones_like(u), scaled]
    if sqrt_s:
        columns.append(np.log1p(-centres / sqrt_s))
    if model == "gp":
        columns.append(scaled**2)
    return np.linalg.qr(np.column_stack(columns))[0] * np.sqrt(len(u))


def talk_gp(function: Background) -> FloatArray:
    """The talk's model: a GP on the events per unit of mass, with Gaussian errors, around the fitted function.

    With the mass, its amplitude falls and its length scale grows. The expected contents can be negative.
    """
    widths = np.diff(function.edges)
    centres = function.centres
    prior = GP(VaryingLengthscale(origin=function.edges[0]), mean=0.0, noise=Fixed(0.0))
    errors = np.sqrt(function.spectrum.scale * np.maximum(function.expected, function.spectrum.scale))
    posterior = prior.fit(centres, (function.spectrum.contents - function.expected) / widths, errors / widths)
    return np.asarray(function.expected + posterior.predict(centres).mean * widths)
