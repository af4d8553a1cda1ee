"""Tuned gain factors, with their errors and what the scan leaves open."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import lsq_linear

from gpnb.analyses.scan.energy import Gains
from gpnb.analyses.scan.loss import Loss, MapLoss
from gpnb.arrays import FloatArray
from gpnb.bo.study import Study
from gpnb.results import Result, rounded
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding, Verdict, note, warning


def relative_rms(peaks: FloatArray) -> float:
    """The spread of a map once its overall scale is taken out."""
    return float(np.std(peaks) / np.mean(peaks))


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Result, Saveable):
    """Factors that flatten the map. They are not the PMTs' physical gains: they also make up for the light collection.

    `save` writes them for `gpnb.energies`.

    Attributes
    ----------
    pmts, gains, gain_errors, covariance
        For each PMT: its name, the factor on its charge, and the statistical errors of those.
    before, after
        The maps of peak positions, in channels, with one row per y.
    untuned_loss, loss
        Their losses, in channels².
    study, history
        The search, and a table of its evaluations.
    members
        (PMTs, factors): 1 where a PMT takes a factor.
    slopes
        The derivatives of the loss's residuals by the factors.
    verdict
        What to look at before you use the gains.
    """

    pmts: tuple[str, ...]
    members: FloatArray
    study: Study
    map_loss: MapLoss
    before: FloatArray
    slopes: FloatArray
    scan_verdict: Verdict
    pedestals: FloatArray

    @property
    def gains(self) -> FloatArray:
        """The factor on each PMT's charge, in the order of `pmts`."""
        return self.members @ self.study.best.x

    @property
    def after(self) -> FloatArray:
        """The map of peak positions with the tuned gains, in channels."""
        return self.study.best.values.reshape(self.before.shape).copy()

    @property
    def loss(self) -> Loss:
        """The loss with the tuned gains: `.total`, `.uniformity` and `.symmetry`, in channels²."""
        return self.map_loss(self.after)

    @property
    def untuned_loss(self) -> Loss:
        """The loss with all factors 1."""
        return self.map_loss(self.before)

    @property
    def history(self) -> pd.DataFrame:
        """The study's history, with the two parts of the loss."""
        table = self.study.history
        parts = [self.map_loss.split(row) for row in self.study.record.residuals]
        succeeded = table.index[table["status"] == "ok"]
        return table.join(pd.DataFrame(parts, index=succeeded))

    @cached_property
    def _free(self) -> FloatArray:
        return np.array([name not in self.study.at_bounds for name in self.study.record.bounds.names])

    @cached_property
    def _factor_covariance(self) -> FloatArray:
        """Of the factors that are not at a bound, by linear propagation of the peaks' errors.

        The loss is not a χ², so its curvature alone would give errors that are several times too large.
        """
        grid = self.map_loss.grid
        aim = self.map_loss.aim.ravel()
        # The reference comes from the same events as the centre peak, and moves with it.
        with_reference = np.eye(len(aim)) - np.outer(aim / (grid.centre_weights @ aim), grid.centre_weights)
        response = np.linalg.pinv(self.slopes[:, self._free], 1e-9) @ self.map_loss.matrix @ with_reference
        return response * self.study.best.errors**2 @ response.T

    @cached_property
    def _undetermined(self) -> FloatArray:
        """Combinations of the factors, one per row, that do not change the map."""
        _, sizes, directions = np.linalg.svd(self.slopes)
        return directions[np.count_nonzero(sizes > 1e-6 * sizes[0]) :]

    @property
    def covariance(self) -> FloatArray:
        """Of the gains. NaN for one at a bound, for one that the scan cannot fix, and if the peaks have no errors."""
        covariance = np.full((len(self._free),) * 2, np.nan)
        if self.study.best.errors.any():
            covariance[np.ix_(self._free, self._free)] = self._factor_covariance
        lost = np.abs(self._undetermined).max(axis=0, initial=0) > 1e-3
        covariance[lost] = covariance[:, lost] = np.nan
        factor = self.members.argmax(axis=1)
        return covariance[np.ix_(factor, factor)]

    @property
    def gain_errors(self) -> FloatArray:
        """The statistical standard deviation of each gain; NaN where `covariance` is."""
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def calibration(self) -> Gains:
        """What `gpnb.energies` needs."""
        centre = self.map_loss.grid.centre_weights
        size = self.before.size
        spots = np.array([centre, np.full(size, 1 / size)])
        untuned = centre @ self.before.ravel()
        scales = spots @ self.after.ravel() / untuned
        # The first residuals are the peaks over √size. PMTs that share a factor share its slope.
        slopes = spots @ self.slopes[:size] * np.sqrt(size) @ (self.members / self.members.sum(axis=0)).T / untuned
        # The centre peak has the same events before and after, so its error cancels there.
        errors = np.linalg.norm((spots - centre) * self.study.best.errors, axis=1) / untuned
        return Gains(self.pmts, self.gains, self.covariance, self.pedestals, scales, errors, slopes)

    def _saved(self) -> Saved:
        return self.calibration._saved()

    def table(self) -> pd.DataFrame:
        """The gains as a table.

        Returns
        -------
        pandas.DataFrame
            The columns pmt, gain and error.

        Examples
        --------
        >>> tuned.table().head(2).round(2)
            pmt  gain  error
        0  pmt0  1.00   0.01
        1  pmt1  0.99   0.01
        """
        return pd.DataFrame({"pmt": self.pmts, "gain": self.gains, "error": self.gain_errors})

    def summary(self) -> dict[str, Any]:
        """The numbers to quote.

        Returns
        -------
        dict
            The losses, each gain with its error, their covariance, the number of evaluations, and the map's rms about
            its aim, as a share of its mean.

        Examples
        --------
        >>> numbers = tuned.summary()
        >>> numbers["relative_rms"] < numbers["untuned_relative_rms"] < 0.01
        True
        """
        losses = {"loss": self.loss, "untuned_loss": self.untuned_loss}
        return {name: {"total": loss.total, **asdict(loss)} for name, loss in losses.items()} | {
            "evaluations": len(self.study.finished),
            "gain": {
                pmt: {"value": gain, "error": error}
                for pmt, gain, error in zip(self.pmts, self.gains, self.gain_errors, strict=True)
            },
            "covariance": self.covariance,
            "relative_rms": relative_rms(self.after / self.map_loss.aim),
            "untuned_relative_rms": relative_rms(self.before / self.map_loss.aim),
        }

    def _combination(self, weights: FloatArray, names: FloatArray) -> str:
        weights = weights * np.sign(weights[np.abs(weights).argmax()])
        return " ".join(
            f"{weight:+.2f}·{name}" for weight, name in zip(weights, names, strict=True) if abs(weight) > 0.2
        )

    def _shortfall(self) -> Iterator[Finding]:
        """A search that stopped short leaves the gains further from the optimum than their errors say."""
        if self.study.ended == "converged" and any(row.promised for row in self.study.finished):
            return
        residuals = self.map_loss.residuals(self.after)
        bounds = self.study.record.bounds
        limits = tuple(bounds.limits - self.study.best.x)
        step = lsq_linear(self.slopes, -residuals, limits, method="bvls").x
        left = self.loss.total - float(np.sum((residuals + self.slopes @ step) ** 2))
        statistical = np.trace(self.slopes[:, self._free] @ self._factor_covariance @ self.slopes[:, self._free].T)
        if (
            left > (statistical / 4 or 1e-3 * self.loss.total)
            and left > 1e-4 * self.loss.total + 1e-9 * self.untuned_loss.total
        ):
            yield warning(
                "stopped_short",
                f"The search stopped short: the loss could fall by about {left:.3g} more, with factors up to "
                f"{np.abs(step).max():.2g} away. The errors do not cover that. "
                "Use the default method, or a larger budget.",
                fall=left,
            )

    def _findings(self) -> Iterator[Finding]:
        yield from (self.scan_verdict + self.study.verdict).findings
        yield from self._shortfall()
        names = np.array(self.study.record.bounds.names)
        for direction in self._undetermined[:1]:
            yield warning(
                "undetermined",
                f"The scan cannot fix {len(self._undetermined)} combination(s) of the factors, such as "
                f"{self._combination(direction, names)}. Scan more positions, or tune the PMTs in groups.",
            )
        if self.study.at_bounds:
            yield note("bounds_parameter", "In a notebook, the bounds are 1 ± max_change.")
        if not self.study.best.errors.any():
            yield note(
                "no_errors",
                "The peaks came without errors, so the gains have none. Return a gpnb.Estimate to get them.",
            )
        elif self._free.sum() > 1:
            variances, directions = np.linalg.eigh(self._factor_covariance)
            variance = variances[-1]
            direction = directions[:, -1]
            if variance > 4 * np.median(variances) or variance > 0.03**2:
                combination = self._combination(direction, names[self._free])
                weak = f"The scan hardly constrains {combination}: ± {variance**0.5:.2g}."
                yield (warning if variance > 0.03**2 else note)("weak_combination", weak, error=variance**0.5)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "evaluations", str(len(self.study.finished))
        yield "before", repr(self.untuned_loss)
        yield "after", repr(self.loss)
        before = relative_rms(self.before / self.map_loss.aim)
        after = relative_rms(self.after / self.map_loss.aim)
        yield "rms of the map", f"{before:.2%} before, {after:.2%} after"
        yield from zip(self.pmts, map(rounded, self.gains, self.gain_errors), strict=True)
