"""Bin contents as Poisson counts, and whether a model describes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from gpnb.arrays import FloatArray, IntArray, as_floats, read_only
from gpnb.gp.checks import FALSE_ALARMS
from gpnb.gp.counts.laplace import deviances
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern
from gpnb.gp.parameters import Fixed
from gpnb.io.histogram import Histogram, symmetric
from gpnb.verdicts import Finding, warning


@dataclass(frozen=True, eq=False)
class Spectrum:
    """`contents` are `scale` times Poisson counts (Bohm & Zech, 2014): the scale is 1 unless events have weights.

    Bins with NaN take no part.
    """

    contents: FloatArray
    scale: FloatArray
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> FloatArray:
        """The effective number of events in each bin."""
        return self.contents / self.scale

    def deviance(self, expected: FloatArray) -> float:
        """The Poisson analogue of χ², between the contents and `expected`."""
        return float(np.nansum(deviances(self.counts, expected / self.scale)))

    def significances(self, expected: FloatArray) -> FloatArray:
        """Each bin's Poisson mid-p value, in standard deviations."""
        counts = self.counts
        means = expected / self.scale
        fewer = (special.gammaincc(counts + 1, means) + special.gammaincc(counts, means)) / 2
        more = (special.gammainc(counts + 1, means) + special.gammainc(counts, means)) / 2
        exact = np.where(fewer < more, special.ndtri(fewer), -special.ndtri(more))
        # Beyond 37σ, the p value underflows.
        return np.where(np.isinf(exact), np.sign(counts - means) * np.sqrt(np.abs(deviances(counts, means))), exact)

    def misfit(self, expected: FloatArray, freedom: float, advice: str) -> Iterator[Finding]:
        """Bins that expect less than two events would make the deviance too small for a χ²."""
        means = expected / self.scale
        filled = ~np.isnan(self.contents) & (means > 2)
        deviance = deviances(self.counts, means)[filled].sum()
        degrees = filled.sum() - freedom
        chance = stats.chi2.sf(deviance, max(degrees, 1))
        z = np.abs(self.significances(expected))
        sigmas = np.nanmax(z)
        found = f"The deviance is {deviance:.1f} for {degrees:.0f} degrees of freedom"
        if chance < FALSE_ALARMS:
            yield warning("misfit", f"{found}: the model does not describe the data. {advice}", deviance=deviance)
        elif degrees > 5 and 1 - chance < FALSE_ALARMS / 10:
            yield warning(
                "too_smooth",
                f"{found}: the data scatter less than counts do. If they were scaled or smoothed, give their errors.",
                deviance=deviance,
            )
        elif sigmas > stats.norm.isf(FALSE_ALARMS / len(z) / 2):
            yield warning(
                "outliers",
                f"Bin {np.nanargmax(z)} (counted from 0) lies {sigmas:.1f}σ from the model. {advice}",
                sigmas=sigmas,
            )


def checked_edges(edges: ArrayLike, name: str, most: int) -> FloatArray:
    """Finite, rising edges of at most `most` bins."""
    array = as_floats(edges, name)
    if array.ndim != 1 or len(array) < 2 or not (np.isfinite(array).all() and np.all(np.diff(array) > 0)):
        raise ValueError(f"{name} must be finite and rising. Cut off any bin that is open at one end.")
    if len(array) > most + 1:
        raise ValueError(f"There are {len(array) - 1:,} bins, and the limit is {most:,}. Merge some.")
    return read_only(array)


def as_spectrum(contents: Any, errors: ArrayLike | None = None, hidden: ArrayLike = False) -> Spectrum:
    """Whole numbers are counts. Anything else needs its statistical errors. `hidden` bins are never looked at."""
    notes: tuple[str, ...] = ()
    if isinstance(contents, Histogram):
        contents, errors, notes = _unpacked(contents, errors)
    values = as_floats(contents, "counts")
    if values.ndim != 1:
        raise ValueError(f"counts must hold one number per bin; its shape is {values.shape}.")
    values[np.broadcast_to(hidden, values.shape)] = np.nan
    if (bad := np.flatnonzero((values < 0) | np.isinf(values))).size:
        raise ValueError(f"Bin {bad[0]} holds {values[bad[0]]:g}. Merge negative bins, and subtract no background.")
    if not (filled := values > 0).any():
        raise ValueError("The spectrum holds no events.")
    whole = not np.any(values[filled] % 1)
    if errors is None and not whole:
        raise ValueError(
            f"The contents are not whole numbers ({values[filled & (values % 1 > 0)][0]:g}), and so are no counts. "
            "Give the errors of a weighted or scaled spectrum (in a notebook, error_column), or set density."
        )
    sigmas = np.sqrt(values) if errors is None else as_floats(errors, "errors")
    if sigmas.shape != values.shape or not np.all(sigmas[filled] > 0):
        raise ValueError(f"errors must hold {len(values)} numbers, positive wherever a bin is not empty.")
    # Counts are often published with Poisson intervals, which exceed √n by up to about 1.
    excess = (sigmas - np.sqrt(values))[filled]
    if whole and np.all((excess > -0.06 - 0.03 * sigmas[filled]) & (excess < 1.3 + 0.03 * sigmas[filled])):
        return Spectrum(read_only(values), np.ones(len(values)), notes)
    scale = _smooth_scale(np.flatnonzero(filled), values[filled], sigmas[filled], len(values))
    return Spectrum(
        read_only(values), scale, (*notes, "The contents were taken for weighted counts, with their errors.")
    )


def _smooth_scale(bins: IntArray, values: FloatArray, sigmas: FloatArray, count: int) -> FloatArray:
    """A bin's own Σw² / Σw rises with its fluctuation. Used as it is, it would bias every fit low."""
    own = np.log(sigmas**2 / values)
    if np.ptp(own) < 0.01 or len(bins) < 4:
        return np.exp(np.interp(np.arange(count), bins, own))
    posterior = GP(Matern(1.5, Fixed(count / 3))).fit(bins, own, sigmas / values)
    smooth = posterior.predict(np.arange(count).clip(bins[0], bins[-1])).mean
    weights = np.minimum(values / np.exp(smooth[bins]), 100)
    return np.exp(smooth) * np.average(np.exp(own - smooth[bins]), weights=weights)


def _unpacked(histogram: Histogram, errors: ArrayLike | None) -> tuple[FloatArray, FloatArray | None, tuple[str, ...]]:
    notes = histogram.notes
    if errors is not None:
        histogram = replace(histogram, errors=symmetric(as_floats(errors, "errors")))
    statistical = {label: shifts for label, shifts in histogram.errors.items() if "stat" in label.lower()}
    if statistical and len(statistical) < len(histogram.errors):
        histogram = replace(histogram, errors=statistical)
        notes = (*notes, "Only the statistical errors were used.")
    contents, error = histogram.per_bin()
    if histogram.per is not None:
        notes = (*notes, f"The contents are a density, per {histogram.per:g}, and were multiplied by the bin widths.")
        # A published density has about four figures. A large cross section would also pass for whole numbers.
        is_events = re.search("(?i)event|entries|count|candidates", histogram.name) or np.nanmin(contents) < 100
        if is_events and np.allclose(contents, np.round(contents), rtol=1e-3, atol=0, equal_nan=True):
            contents = np.round(contents)
    return contents, error, notes
