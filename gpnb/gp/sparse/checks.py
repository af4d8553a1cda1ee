"""The verdict on an SVGP."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.checks import check_pulls
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.missed import Missed
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.variational import Pass
from gpnb.verdicts import Finding, left_out, note, warning


@dataclass(frozen=True, eq=False)
class Stage:
    """A whole model. `enough` says whether the inducing points suffice, as the kernel sees it."""

    features: Features
    enough: bool
    found: Pass
    converged: bool


def check_sparse(prior: SparseModel, stage: Stage, missed: Missed, pulls: FloatArray, rows: int) -> Iterator[Finding]:
    found, count = stage.found, len(stage.features.points)
    if found.interrupted:
        yield warning(
            "interrupted",
            f"The fit was interrupted. This model rests on {found.rows:,} of {rows:,} rows.",
            rows=found.rows,
        )
    if len(pulls):
        yield from check_pulls(pulls)
    if not stage.converged:
        yield warning(
            "not_converged", "The variational fit did not converge. Check for a class or a region without any counts."
        )
    if missed.spike:
        place = ", ".join(f"{value:.4g}" for value in missed.spike_place)
        yield warning(
            "narrow_feature",
            f"Near x = ({place}) the data are {missed.spike:+.2g} off the fit, and the band does not cover that. "
            "It may be a narrow feature or bad rows: fit that region by itself.",
            size=missed.spike,
        )
    if float(stage.features.prior_variance(stage.features.points).max()) < 0.1 * missed.statistical:
        yield warning(
            "amplitude_vanished",
            "The amplitude fell to zero: no variation is seen, and the band is only that of a constant.",
        )
    widening = np.sqrt(1 + missed.variance / missed.statistical)
    if widening > 1.2 and not stage.enough:
        limit = "" if prior.inducing else ", the most that are chosen unasked,"
        yield warning(
            "too_few_inducing",
            f"{count} inducing points{limit} are too few: the fit is off by about {missed.variance**0.5:.2g}. "
            f"The band allows for that, and is {widening:.1f} times as wide. Raise inducing to narrow it.",
        )
    elif widening > 1.2 and missed.seen:
        yield warning(
            "structure_missed",
            f"The residuals have structure of about {missed.variance**0.5:.2g} that the kernel cannot follow. "
            "The band allows for that. A rougher kernel, or a sum of kernels, may do better.",
        )
    elif not stage.enough and not prior.inducing:
        yield note(
            "inducing_at_cap",
            f"The number of inducing points is at its cap of {count}. The band allows for what they miss.",
        )
    if prior.likelihood.direct and missed.unevenness > 1.7 and rows > 2500:
        yield warning(
            "uneven_scatter",
            f"The scatter varies by a factor of {missed.unevenness:.1f} from place to place, so the band is too narrow "
            "where it is large. Give each point's error: yerr, or in a notebook error_column.",
        )
    yield from left_out(found.dropped)
