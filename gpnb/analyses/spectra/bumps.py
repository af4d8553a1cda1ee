"""The search for a bump, and its result."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from gpnb import parallel
from gpnb.analyses.spectra.bump_fit import BumpFit, Toy
from gpnb.analyses.spectra.search_priors import Priors, priors_for
from gpnb.analyses.spectra.spectrum import Spectrum
from gpnb.arrays import FloatArray, Seed
from gpnb.gp.counts.mixture import Mixture
from gpnb.results import Estimate, Result
from gpnb.verdicts import Finding, Verdict, note, warning

MAX_TOYS = 10**7


@dataclass(frozen=True, eq=False)
class BackgroundFit:
    """What a search starts from. `coordinates` are the bins' centres, in the variable of the length scale."""

    spectrum: Spectrum
    mixture: Mixture
    coordinates: FloatArray
    blind: tuple[float, float] | None


@dataclass(frozen=True, eq=False, repr=False)
class Search(Result):
    """The result of `Background.search`.

    Attributes
    ----------
    mass, signal_yield, upper_limit, local_z
        Of the most significant excess.
    global_z, global_p, global_is_bound
        Its significance, given that it could have appeared at any of the masses.
    masses, yields, yield_errors, significances, upper_limits
        Arrays over all masses. Yields are in events, local significances are signed, and limits are at 95 %.
    background, signal
        The contents of each bin in the fit at that excess.
    toy_z
        The largest local significance of each toy.
    verdict
        What to look at before you quote the result.
    """

    masses: FloatArray
    yields: FloatArray
    yield_errors: FloatArray
    significances: FloatArray
    upper_limits: FloatArray
    background: FloatArray
    signal: FloatArray
    toy_z: FloatArray
    _verdict: Verdict
    #: The window that was not looked at, and so has no limit.
    blind: tuple[float, float] | None = None

    @property
    def _peak(self) -> int:
        return int(self.significances.argmax())

    @property
    def mass(self) -> float:
        """That of the most significant excess, in the unit of the edges."""
        return float(self.masses[self._peak])

    @property
    def signal_yield(self) -> Estimate:
        """The number of signal events at `mass`, with its error, which includes that of the background."""
        return Estimate(float(self.yields[self._peak]), float(self.yield_errors[self._peak]))

    @property
    def upper_limit(self) -> float:
        """On the yield at `mass`, at 95 %: from the profile likelihood, with a flat prior on yields from 0."""
        return float(self.upper_limits[self._peak])

    @property
    def local_z(self) -> float:
        """The significance at `mass`, in σ, as if no other mass had been tried."""
        return float(self.significances[self._peak])

    @property
    def global_is_bound(self) -> bool:
        """No toy exceeds the data. Then `global_p` is an upper bound, and `global_z` a lower one, at 95 %."""
        return bool(len(self.toy_z)) and not np.any(self.toy_z >= self.local_z)

    @property
    def global_p(self) -> float:
        """The share of the toys with an excess of at least `local_z` at any mass; NaN without toys."""
        if self.global_is_bound:
            return float(1 - 0.05 ** (1 / len(self.toy_z)))
        return float(np.mean(self.toy_z >= self.local_z)) if len(self.toy_z) else np.nan

    @property
    def global_z(self) -> float:
        """`global_p` in σ, one-sided. It is 0 if most toys have a larger excess."""
        return float(norm.isf(min(self.global_p, 0.5)))

    def table(self) -> pd.DataFrame:
        """The scan, with one row per mass.

        Returns
        -------
        pandas.DataFrame
            The columns mass, yield, error, local_z and upper_limit.

        Examples
        --------
        >>> excess = search.table().query("local_z > 3")
        >>> print(excess["mass"].between(120, 130).all())
        True
        """
        columns = {"mass": self.masses, "yield": self.yields, "error": self.yield_errors}
        return pd.DataFrame(columns | {"local_z": self.significances, "upper_limit": self.upper_limits})

    def summary(self) -> dict[str, Any]:
        """The numbers to quote for the most significant excess.

        Returns
        -------
        dict
            Its yield (a value and an error), mass, upper_limit, local_z, global_z, global_p and global_is_bound.

        Examples
        --------
        >>> round(search.summary()["mass"])
        125
        """
        names = "mass", "upper_limit", "local_z", "global_z", "global_p", "global_is_bound"
        return {"yield": vars(self.signal_yield)} | {name: getattr(self, name) for name in names}

    def _findings(self) -> Iterator[Finding]:
        return iter(self._verdict.findings)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "largest excess at", f"{self.mass:.5g}, in a scan from {self.masses[0]:.5g} to {self.masses[-1]:.5g}"
        yield "yield", f"{self.signal_yield}, under {self.upper_limit:.3g} at 95 %"
        yield "local significance", f"{self.local_z:.2f}σ"
        if toys := len(self.toy_z):
            bound = "above " if self.global_is_bound else ""
            larger = np.count_nonzero(self.toy_z >= self.local_z)
            yield "global significance", f"{bound}{self.global_z:.2f}σ ({larger} of {toys} toys have more)"


def _checks(spectrum: Spectrum, fitted: FloatArray, signal: FloatArray, priors: Priors) -> Iterator[Finding]:
    advice = "Even with the best signal added, so do not trust the significances. Narrow the range, or check the width."
    yield from spectrum.misfit(fitted + signal, priors.under.freedom + 2, advice)
    if priors.is_narrow:
        yield warning(
            "narrow_feature",
            "Beside any signal, the spectrum has narrow structure. The background may follow it, which costs "
            "sensitivity at every mass. Leave a known peak or edge out of the range, or check the signal's shape.",
        )
    if signal.any() and (under := np.sum((fitted / spectrum.scale)[signal > 0.3 * signal.max()])) < 3:
        yield note(
            "few_events",
            f"Only {under:.2g} background events lie under the excess, so the local significance is rough.",
            events=under,
        )


def _prepared(
    background: BackgroundFit, tried: FloatArray, shares: FloatArray
) -> tuple[FloatArray, FloatArray, Priors]:
    """The masses and shares that lie mostly in bins with data, and the priors for them."""
    seen = background.mixture.best.counts.seen
    u = background.coordinates[:, None]
    if not (visible := shares[seen].sum(0) > 0.5 * shares.sum(0)).any():
        raise ValueError("No signal lies mostly in bins with data. Is it blinded?")
    tried = tried[visible]
    shares = shares[:, visible]
    weights = shares / shares.sum(0)
    width = np.median(np.sqrt(np.sum(weights * (u - np.sum(weights * u, 0)) ** 2, 0)))
    return tried, shares, priors_for(background.mixture, (shares / background.spectrum.scale[:, None])[seen], width)


def search(
    background: BackgroundFit,
    signals_at: Callable[[ArrayLike | None], tuple[FloatArray, FloatArray]],
    masses: ArrayLike | None,
    toys: int,
    rng: Seed,
    executor: Executor | None,
) -> Search:
    """Scans the data for a signal, and then the toys. See `Background.search`."""
    if not 0 <= toys <= MAX_TOYS:
        raise ValueError(f"toys must be from 0 to {MAX_TOYS:,}; got {toys}.")
    tried, shares, priors = _prepared(background, *signals_at(masses))
    if masses is None and len(tried) > 1 and (priors.is_clear or priors.is_narrow):
        # A large signal fixes its mass to far better than a step of the grid.
        around = np.linspace(tried[max(priors.peak - 1, 0)], tried[min(priors.peak + 1, len(tried) - 1)], 42)[1:-1]
        tried, shares, priors = _prepared(background, *signals_at([*tried, *around]))
    seen = background.mixture.best.counts.seen
    scale = background.spectrum.scale
    signals = (shares / scale[:, None])[seen]

    fit = BumpFit(priors.scan, signals)
    yields, errors, z, limits = np.transpose([fit.at(mass) for mass in range(len(tried))])
    peak = int(z.argmax())
    _, best = fit.excess(peak)
    fitted = best.contents * scale
    signal = best.strength * shares[:, peak]
    # A background that had swallowed the excess would put a bump into every toy.
    toy = Toy(priors.under.contents, seen, [mode.shape for mode in priors.alone.modes], signals)
    toy_z = np.array(parallel.toys(toy, toys, rng, executor))
    verdict = Verdict(_checks(background.spectrum, fitted, signal, priors))
    return Search(tried, yields, errors, z, limits, fitted, signal, toy_z, verdict, background.blind)
