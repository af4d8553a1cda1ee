"""The verdict on a GP: each check says what happened and what to try."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import chi2, norm

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import Fit
from gpnb.gp.parameters import SCALES, Parameter, Role
from gpnb.gp.solver import ExactSolver
from gpnb.results import Verdict, left_out, rounded

#: How often a statistical check may object to a correct model.
FALSE_ALARMS = 1e-3


def check_data(solver: ExactSolver, pulls: FloatArray) -> Verdict:
    """Whether the model describes the data."""
    warnings = [*pull_warnings(pulls), *_far_origin(solver)]
    notes = list(left_out(solver.problem.data.dropped))
    if solver.jitter:
        notes.append(
            f"The covariance was singular, so noise of {solver.jitter**0.5:.0e} times the amplitude was added."
        )
    return Verdict(tuple(warnings), tuple(notes))


def check_held_out(pulls: FloatArray) -> Verdict:
    """Whether the pulls of points that a fit has not seen are as wide as they should be, given how many there are.

    Parameters
    ----------
    pulls
        Each point's miss over its error.

    Returns
    -------
    Verdict
        A warning if their width is off by more than chance explains, and by more than a tenth. Else it is a note.
    """
    if len(pulls) < 2:
        return Verdict(notes=("Too few rows were held out to check the errors.",))
    squares = pulls**2
    width = float(np.sqrt(squares.mean()))
    # Heavy tails make the width of a sample scatter more than that of Gaussian pulls, so it counts as a smaller one.
    count = len(pulls) * min(1.0, 2 * width**4 / (squares.var() or np.inf)) or len(pulls)
    found = f"The {len(pulls):,} held-out pulls have a width of {rounded(width, (2 * count) ** -0.5)}"
    chance = min(chi2.sf(width**2 * count, count), chi2.cdf(width**2 * count, count))
    if chance < FALSE_ALARMS / 2 and abs(width - 1) > 0.1:
        return Verdict((f"{found}, not 1: the errors are too {'small' if width > 1 else 'large'}.",))
    return Verdict(notes=(f"{found}.",))


def check_length_scales(solver: ExactSolver, parameters: Sequence[Parameter]) -> Verdict:
    return Verdict(tuple(_collapse(solver, parameters)))


def check_fit(fit: Fit, variances: FloatArray) -> Verdict:
    """Whether the best-fit hyperparameters can be taken as known."""
    space, best, points = fit.space, fit.optima[0], len(variances)
    warnings, notes = [], []
    if not best.converged:
        warnings.append("The fit did not converge. Give starting values, or hold a parameter with Fixed.")
    if points < 3 * len(space):
        warnings.append(f"{points} points cannot fix {len(space)} hyperparameters. Hold some with Fixed.")
    sides, values = space.at_bounds(best.u), space.values(best.u)
    invisible = 0.1 * np.sqrt((variances.min() + values["noise"] ** 2) / points)
    for parameter in space.free:
        name, side = parameter.name, np.atleast_1d(sides[space.places[parameter.name]])
        if parameter.role is Role.AMPLITUDE and not parameter.relative and values[name] < invisible:
            side = -np.ones(1)  # the likelihood is flat from there down to the bound
        if not side.any():
            continue
        if parameter.role is Role.NOISE and side[0] < 0:
            notes.append("No noise is needed beyond the given errors.")
        elif parameter.role is Role.LENGTH and side.min() >= 0 and not side.all():
            notes.append(f"The data do not depend on input(s) {np.flatnonzero(side).tolist()}: {name} is at its bound.")
        elif parameter.role in SCALES and side.max() <= 0:
            warnings.append(f"{name} fell to zero: the data do not show this term, and the band leaves it out.")
        else:
            warnings.append(
                f"{name} is at a bound of the search ({_text(values[name])}). Fix it, or change the kernel."
            )
    for rival in fit.optima[1:2]:
        moved = np.abs(rival.u - best.u)
        if (drop := best.log_likelihood - rival.log_likelihood) < 2 and moved.max() > 0.5:
            name = max(space.names, key=lambda name: np.max(moved[space.places[name]]))
            warnings.append(
                f"{name} is poorly constrained: a second optimum at {_text(space.values(rival.u)[name])} is only "
                f"{drop:.1f} lower in log L. A band at the best fit alone may be too narrow."
            )
    return Verdict(tuple(warnings), tuple(notes))


def _text(value: FloatArray) -> str:
    return ", ".join(f"{number:.3g}" for number in np.ravel(value))


def pull_warnings(pulls: FloatArray) -> Iterator[str]:
    count, width = len(pulls), float(np.sqrt(np.mean(pulls**2)))
    # Neighbouring leave-one-out pulls are correlated: counting half of them keeps false alarms rare.
    chance = chi2.sf(width**2 * count / 2, count / 2)
    if width > 1.15 and chance < FALSE_ALARMS:
        yield (
            f"The leave-one-out pulls are too wide ({width:.2f}, not 1): the band is too narrow. "
            "Check the errors, let the noise be fitted, or try a rougher kernel."
        )
    elif width < 0.7 and 1 - chance < FALSE_ALARMS:
        yield (
            f"The leave-one-out pulls are too narrow ({width:.2f}, not 1): the errors are overstated or correlated, "
            "or the kernel is too rough."
        )
    if outliers := np.count_nonzero(np.abs(pulls) > max(4.0, norm.isf(FALSE_ALARMS / count / 2))):
        yield (
            f"{outliers} point(s) lie far from what the others predict, by up to {np.abs(pulls).max():.1f}σ. "
            "Look at them in the pulls: they may be failed measurements, or a step."
        )


def _collapse(solver: ExactSolver, parameters: Sequence[Parameter]) -> Iterator[str]:
    for parameter in parameters:
        if parameter.role is not Role.LENGTH:
            continue
        columns = parameter.columns(solver.problem.data.x)
        scaled = (columns - columns[0]) / solver.values[parameter.name]
        if scaled.shape[1] == 1:
            gaps = np.diff(np.unique(scaled))
        else:
            distinct = np.unique(scaled, axis=0)
            gaps = KDTree(distinct).query(distinct[:: 1 + len(distinct) // 1000], k=2)[0][:, 1]
        if len(gaps) >= 10 and (gap := float(np.median(gaps))) > 2 / 3 * np.sqrt(scaled.shape[1]):
            yield (
                f"{parameter.name} has collapsed: neighbouring points are {gap:.2g} length scales apart, so the GP "
                "learns little between them. Try a rougher kernel (Matern), or allow for noise."
            )


def _far_origin(solver: ExactSolver) -> Iterator[str]:
    for leaf in solver.problem.kernel.leaves():
        if (origin := getattr(leaf, "origin", None)) is not None:
            columns = leaf.parameters[0].columns(solver.problem.data.x)
            span = np.ptp(columns, axis=0)
            if np.any((span > 0) & (np.abs(columns.mean(axis=0) - origin) > 20 * span)):
                yield f"The origin of {type(leaf).__name__} lies far outside the data. Set origin= near them."
