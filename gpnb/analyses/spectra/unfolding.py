"""Unfolding: ν = Rμ + β, solved for μ with a GP as the regulariser."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.spectra.classical_unfolding import dagostini
from gpnb.analyses.spectra.response import MAX_BINS, Response, checked_response
from gpnb.analyses.spectra.spectrum import Spectrum, as_spectrum, checked_edges
from gpnb.arrays import FloatArray, as_floats, centres_of, read_only
from gpnb.gp.counts.laplace import Counts, Shape
from gpnb.gp.counts.mixture import Mixture, fit_mixture
from gpnb.gp.counts.shapes import shapes_of
from gpnb.gp.formulas import RBF, Matern
from gpnb.gp.kernel import Kernel
from gpnb.gp.parameters import Fixed
from gpnb.io.histogram import Histogram, same_edges
from gpnb.results import Estimate, Result
from gpnb.threads import one_thread
from gpnb.verdicts import Finding, note, warning

#: Where the data cannot tell the two scales apart, the root has the smaller error on simulated spectra.
ROOT_ODDS = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class Unfolded(Result):
    """The true spectrum, from `gpnb.unfold`.

    Attributes
    ----------
    edges
        Those of the true bins.
    values, errors, covariance
        The true events in each bin, and their uncertainty. Neighbouring bins are correlated.
    total
        Their sum, with its error.
    refolded, deviance
        What they would give in the detector, and how far the data lie from that.
    response, background
        As they were used: the response includes the efficiency.
    verdict
        What to look at before you use the result.
    """

    edges: FloatArray
    spectrum: Spectrum
    response: Response
    background: FloatArray
    mixture: Mixture

    @cached_property
    def values(self) -> FloatArray:
        """The number of true events in each true bin, corrected for the efficiency."""
        return read_only(self.mixture.contents)

    @cached_property
    def covariance(self) -> FloatArray:
        """That of `values`: from the counts, the size of the simulation, and what the prior leaves open."""
        return read_only(self.mixture.covariance)

    @property
    def errors(self) -> FloatArray:
        """The standard deviation of each value. For a sum or a fit over bins, use `covariance`."""
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def total(self) -> Estimate:
        """The number of true events in all bins, with its error."""
        return Estimate(float(self.values.sum()), float(np.sqrt(self.covariance.sum())))

    @property
    def refolded(self) -> FloatArray:
        """What `values` would give in each measured bin, with the background."""
        return np.asarray(self.response.matrix @ self.values + self.background)

    @property
    def deviance(self) -> float:
        """The Poisson analogue of χ², between the measured spectrum and `refolded`."""
        return self.spectrum.deviance(self.refolded)

    def table(self) -> pd.DataFrame:
        """The true spectrum, with one row per bin.

        Returns
        -------
        pandas.DataFrame
            The columns low, high, events and error.

        Examples
        --------
        >>> unfolded.table().nlargest(1, "events")[["low", "high"]]
             low   high
        0  100.0  102.0
        """
        return pd.DataFrame(
            {"low": self.edges[:-1], "high": self.edges[1:], "events": self.values, "error": self.errors}
        )

    def summary(self) -> dict[str, Any]:
        """The numbers to quote.

        Returns
        -------
        dict
            The "total" (a value and an error), the "deviance" and the "effective_parameters".

        Examples
        --------
        >>> round(unfolded.summary()["total"]["value"], -3)
        77000.0
        """
        return {"total": vars(self.total), "deviance": self.deviance, "effective_parameters": self.mixture.freedom}

    def _findings(self) -> Iterator[Finding]:
        advice = "Check the background, the response and whether it is transposed, or use finer true bins."
        yield from self.spectrum.misfit(self.refolded, self.mixture.freedom, advice)
        efficiencies = self.mixture.best.counts.seen.T @ self.spectrum.scale[~np.isnan(self.spectrum.contents)]
        if (blind := np.flatnonzero(efficiencies < 0.01 * efficiencies.max())).size:
            yield warning(
                "blind_bins", f"The detector hardly sees the true bin(s) {blind.tolist()}: they are extrapolated."
            )
        if self.background.any() and (self.response.fakes or 0) > 1e-3:
            yield warning(
                "fakes_twice",
                "The response already allows for its fakes. If the background holds them too, they count twice.",
            )
        yield from (note("input", sentence) for sentence in self.spectrum.notes + self.response.notes)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "bins", f"{len(self.refolded)} measured, {len(self.values)} true"
        yield "efficiency", "{:.3g} to {:.3g}".format(*np.sort(self.response.matrix.sum(0))[[0, -1]])
        yield "true events", repr(self.total)
        yield "smooth in", "the root of the density" if self.mixture.best.shape.squared else "the log of the density"
        yield "deviance", f"{self.deviance:.1f}, with {self.mixture.freedom:.1f} effective parameters"


def _shapes(edges: FloatArray, exposure: FloatArray, kernel: Kernel | None, clear: bool) -> Iterator[Shape]:
    """Peaks on an empty floor are smooth in their root, and falling spectra in their log. The evidence decides."""
    u = centres = centres_of(edges)
    if centres[0] > 0 and np.std(np.log(np.diff(np.log(centres)))) < np.std(np.log(np.diff(centres))):
        u = np.log(centres)  # the bins are more even in it
    trend = np.vander(2 * (u - u[0]) / np.ptp(u) - 1, 3)
    if kernel is not None:
        yield from shapes_of(kernel, centres, exposure, trend, flat=True)
        return
    shortest = np.clip(np.median(np.diff(u)), np.ptp(u) / 100, np.ptp(u) / 10)
    # Faint data would let the root fall to 0, where Laplace's approximation gives it no error.
    if clear:
        for length in np.geomspace(shortest, np.ptp(u), 12):
            for shape in shapes_of(RBF(Fixed(length)), u, exposure, trend[:, :0], squared=True):
                yield replace(shape, log_prior=shape.log_prior + np.log(ROOT_ODDS))
    for length in np.geomspace(shortest, np.ptp(u), 5):
        for family in RBF(Fixed(length)), Matern(1.5, Fixed(length)):
            yield from shapes_of(family, u, exposure, trend, flat=True)


def unfold(
    counts: Any,
    response: Response | ArrayLike,
    truth_edges: ArrayLike,
    *,
    background: Any = None,
    efficiency: ArrayLike | None = None,
    errors: ArrayLike | None = None,
    kernel: Kernel | None = None,
) -> Unfolded:
    """Finds the true spectrum behind a measured one, with a GP as the regulariser.

    Parameters
    ----------
    counts
        The measured spectrum: an array, or a histogram from `gpnb.read_histogram`. Bins with NaN are left out.
    response
        A matrix (measured bins, true bins) of the chances that a true event is counted in each measured bin. Or one
        from `gpnb.response_from_pairs` or `gpnb.read_response`.
    truth_edges
        The edges of 3 to 1,000 true bins.
    background
        The expected content of each measured bin from other processes: an array or a histogram, taken as exact.
    efficiency
        One number, or one per true bin, if the response does not include it. It multiplies the columns.
    errors
        The statistical errors of `counts` that are weighted or scaled. Plain counts need none.
    kernel
        In place of the default priors. It describes the log of the true density at the bins' centres. Hold its values
        with `gpnb.Fixed`.

    Returns
    -------
    Unfolded
        The true events per bin as `values`, with their `errors` and `covariance`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> edges = np.linspace(100, 160, 16)
    >>> true = rng.normal(130, 10, 100_000)
    >>> response = gpnb.response_from_pairs(true, rng.normal(true, 3), edges, edges)
    >>> measured, _ = np.histogram(rng.normal(128, np.hypot(9, 3), 10_000), edges)
    >>> unfolded = gpnb.unfold(measured, response, edges)
    >>> round(unfolded.total.value, -2), round(unfolded.total.error, -2)
    (10000.0, 100.0)
    """
    edges = checked_edges(truth_edges, "truth_edges", MAX_BINS)
    spectrum = as_spectrum(counts, errors)
    if len(edges) < 4 or len(spectrum.contents) > MAX_BINS:
        raise ValueError(f"Unfolding takes 3 to {MAX_BINS} true bins, and at most as many measured ones.")
    detector = checked_response(response, len(spectrum.contents), len(edges) - 1, efficiency)
    if isinstance(background, Histogram):
        if isinstance(counts, Histogram) and not same_edges(background.edges, counts.edges):
            raise ValueError("The background has other bins than the data.")
        background = background.per_bin()[0]
    extra = as_floats(0.0 if background is None else background, "background")
    if extra.shape not in ((), spectrum.contents.shape) or not np.all((extra >= 0) & np.isfinite(extra)):
        raise ValueError(f"background must hold {len(spectrum.contents)} numbers, none of them negative or missing.")
    extra = extra + np.zeros_like(spectrum.contents)
    reached = detector.matrix.sum(1) + extra > 0
    if (stray := np.flatnonzero(~reached & (spectrum.contents > 0))).size:
        raise ValueError(f"Measured bin {stray[0]} holds events, but neither the response nor a background reaches it.")
    seen = ~np.isnan(spectrum.contents)
    excess = (spectrum.contents - extra)[seen]
    variances = (np.maximum(spectrum.contents, extra) * spectrum.scale)[seen]
    # The best that a sum over the first bins, or the last ones, shows.
    sigmas = max(np.max(excess[::way].cumsum() / np.sqrt(variances[::way].cumsum() + 1e-300)) for way in (1, -1))
    if sigmas < 4:
        raise ValueError(f"The counts exceed the background by only {sigmas:.1f}σ: too little to unfold a shape from.")

    # A few iterations give a start, and the size of the errors that a finite simulation adds to the counts.
    above = np.maximum(spectrum.contents - extra, 0.3 * spectrum.scale)[seen]
    guess = dagostini(above, detector.matrix[seen], 4, np.diff(edges))
    noise = np.broadcast_to(detector.variances, detector.matrix.shape) @ guess**2
    spectrum = replace(spectrum, scale=spectrum.scale + noise / np.maximum(detector.matrix @ guess + extra, 1e-300))
    data = Counts(
        spectrum.counts[seen], (detector.matrix / spectrum.scale[:, None])[seen], (extra / spectrum.scale)[seen]
    )
    exposure = guess.sum() * np.diff(edges) / np.ptp(edges)
    with one_thread():
        mixture = fit_mixture(data, list(_shapes(edges, exposure, kernel, clear=bool(sigmas > 15))), guess)
    return Unfolded(edges, spectrum, detector, extra, mixture)
