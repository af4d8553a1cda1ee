"""The verdict on an SVGP."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.checks import pull_warnings
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.missed import Missed
from gpnb.gp.sparse.variational import Pass
from gpnb.results import Verdict, left_out

if TYPE_CHECKING:
    from gpnb.gp.sparse.prior import SVGP


@dataclass(frozen=True, eq=False)
class Stage:
    """A whole model. `enough` says whether the inducing points suffice, as the kernel sees it."""

    features: Features
    enough: bool
    found: Pass
    converged: bool


def check_sparse(prior: "SVGP", stage: Stage, missed: Missed, pulls: FloatArray, rows: int) -> Verdict:
    found, count = stage.found, len(stage.features.points)
    warnings, notes = list(pull_warnings(pulls)) if len(pulls) else [], []
    if found.interrupted:
        warnings.insert(0, f"The fit was interrupted. This model rests on {found.rows:,} of {rows:,} rows.")
    if not stage.converged:
        warnings.append("The variational fit did not converge. Check for a class or a region without any counts.")
    if missed.spike:
        place = ", ".join(f"{value:.4g}" for value in missed.spike_place)
        warnings.append(
            f"Near x = ({place}) the data are {missed.spike:+.2g} off the fit, and the band does not cover that. "
            "It may be a narrow feature or bad rows: fit that region by itself."
        )
    if float(stage.features.prior_variance(stage.features.points).max()) < 0.1 * missed.statistical:
        warnings.append("The amplitude fell to zero: no variation is seen, and the band is only that of a constant.")
    widening = np.sqrt(1 + missed.variance / missed.statistical)
    if widening > 1.2 and not stage.enough:
        limit = "" if prior.inducing else ", the most that are chosen unasked,"
        warnings.append(
            f"{count} inducing points{limit} are too few: the fit is off by about {missed.variance**0.5:.2g}. "
            f"The band allows for that, and is {widening:.1f} times as wide. Raise inducing to narrow it."
        )
    elif widening > 1.2 and missed.seen:
        warnings.append(
            f"The residuals have structure of about {missed.variance**0.5:.2g} that the kernel cannot follow. "
            "The band allows for that. A rougher kernel, or a sum of kernels, may do better."
        )
    elif not stage.enough and not prior.inducing:
        notes.append(f"The number of inducing points is at its cap of {count}. The band allows for what they miss.")
    if prior.likelihood.direct and missed.unevenness > 1.7 and rows > 2500:
        warnings.append(
            f"The scatter varies by a factor of {missed.unevenness:.1f} from place to place, so the band is too narrow "
            "where it is large. Give each point's error: yerr, or in a notebook error_column."
        )
    return Verdict(tuple(warnings), (*notes, *left_out(found.dropped)))
