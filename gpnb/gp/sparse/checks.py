"""The verdict on an SVGP."""

from collections.abc import Iterator

import numpy as np

from gpnb.arrays import FloatArray
from gpnb.gp.checks import check_pulls, check_scatter
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.posterior import VariationalSolver
from gpnb.gp.sparse.variational import Pass
from gpnb.verdicts import Finding, left_out, note, warning


def check_sparse(
    prior: SparseModel, solver: VariationalSolver, found: Pass, is_enough: bool, pulls: FloatArray, x: FloatArray
) -> Iterator[Finding]:
    """`is_enough` says whether the inducing points suffice, as the kernel sees it. x is a sample of the data."""
    features, missed = solver.features, solver.missed
    count = len(features.points)
    if found.interrupted:
        yield warning("interrupted", f"The fit was interrupted. It rests on {found.rows:,} rows.", rows=found.rows)
    if len(pulls):
        yield from check_pulls(pulls)
    if not found.converged:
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
    if float(features.prior_variance(features.points).max()) < 0.1 * missed.statistical:
        yield warning(
            "amplitude_vanished",
            "The amplitude fell to zero: no variation is seen, and the band is only that of a constant.",
        )
    widening = np.sqrt(1 + missed.variance / missed.statistical)
    if widening > 1.2 and not is_enough:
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
    elif not is_enough and not prior.inducing:
        yield note(
            "inducing_at_cap",
            f"The number of inducing points is at its cap of {count}. The band allows for what they miss.",
        )
    if solver.scatter and solver.scatter.probability > 0.5:
        yield from check_scatter(solver.scatter, x, float(solver.values["noise"]))
    yield from left_out(found.dropped)
