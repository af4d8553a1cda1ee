"""The verdict on a GP: each check says what happened and what to try."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import chi2, norm

from gpnb.arrays import FloatArray
from gpnb.gp.fitting import Fit
from gpnb.gp.parameters import SCALES, Parameter, Role
from gpnb.gp.scatter import Scatter
from gpnb.gp.solver import ExactSolver
from gpnb.results import rounded
from gpnb.verdicts import Finding, Verdict, left_out, note, warning

#: How often a statistical check may object to a correct model.
FALSE_ALARMS = 1e-3


def check_data(solver: ExactSolver, pulls: FloatArray) -> Iterator[Finding]:
    """Whether the model describes the data."""
    yield from check_pulls(pulls)
    yield from _far_origin(solver)
    yield from check_scatter(solver.problem.scatter, solver.problem.data.x, float(solver.values["noise"]))
    yield from left_out(solver.problem.data.dropped)
    if size := solver.jitter**0.5:
        sentence = f"The covariance was singular, so noise of {size:.0e} times the amplitude was added."
        yield note("jitter", sentence, size=size)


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
        return Verdict([note("not_checked", "Too few rows were held out to check the errors.")])
    squares = pulls**2
    width = float(np.sqrt(squares.mean()))
    # Heavy tails make the width of a sample scatter more than that of Gaussian pulls, so it counts as a smaller one.
    count = len(pulls) * min(1.0, 2 * width**4 / (squares.var() or np.inf)) or len(pulls)
    found = f"The {len(pulls):,} held-out pulls have a width of {rounded(width, (2 * count) ** -0.5)}"
    chance = min(chi2.sf(width**2 * count, count), chi2.cdf(width**2 * count, count))
    if chance < FALSE_ALARMS / 2 and abs(width - 1) > 0.1:
        code, cause = ("pulls_too_wide", "small") if width > 1 else ("pulls_too_narrow", "large")
        return Verdict([warning(code, f"{found}, not 1: the errors are too {cause}.", width=width)])
    return Verdict([note("held_out", f"{found}.", width=width)])


def check_fit(fit: Fit, variances: FloatArray, is_averaged: bool) -> Iterator[Finding]:
    """Whether the hyperparameters were found. What the data leave open about them is no fault in an averaged band."""
    space, best, points = fit.space, fit.optima[0], len(variances)
    if not best.converged:
        yield warning(
            "not_converged", "The fit did not converge. Give starting values, or hold a parameter with Fixed."
        )
    if points < (2 if is_averaged else 3) * len(space):
        sentence = (
            f"{points} points cannot fix {len(space)} hyperparameters. Hold some with Fixed, or give a LogNormal."
        )
        yield warning("too_few_points", sentence, points=points)
    doubt, outcome = (note, "The band allows for that.") if is_averaged else (warning, "The band may be too narrow.")
    sides, values = space.at_bounds(best.u), space.values(best.u)
    invisible = 0.1 * np.sqrt((variances.min() + values["noise"] ** 2) / points)
    for parameter in space.free:
        name, side = parameter.name, np.atleast_1d(sides[space.places[parameter.name]])
        if parameter.role is Role.AMPLITUDE and not parameter.relative and values[name] < invisible:
            side = -np.ones(1)  # the likelihood is flat from there down to the bound
        if not side.any():
            continue
        if parameter.role is Role.NOISE and side[0] < 0:
            yield note("no_extra_noise", "No noise is needed beyond the given errors.")
        elif parameter.role is Role.LENGTH and side.min() >= 0 and not side.all():
            idle = np.flatnonzero(side).tolist()
            yield note(
                "idle_inputs", f"The data do not depend on input(s) {idle}: {name} is at its bound.", inputs=idle
            )
        elif parameter.role in SCALES and side.max() <= 0:
            yield doubt("amplitude_vanished", f"{name} fell to zero, but a small one is possible. {outcome}")
        else:
            yield doubt("at_bound", f"{name} is at a bound of the search ({_text(values[name])}). {outcome}")
    for rival in fit.optima[1:2]:
        moved = np.abs(rival.u - best.u)
        if (drop := best.log_posterior - rival.log_posterior) < 2 and moved.max() > 0.5:
            name = max(space.names, key=lambda name: np.max(moved[space.places[name]]))
            yield doubt(
                "second_optimum",
                f"{name} is poorly constrained: a second optimum at {_text(space.values(rival.u)[name])} is only "
                f"{drop:.1f} lower in log L. {outcome}",
                drop=drop,
            )


def check_scatter(scatter: Scatter | None, x: FloatArray, noise: float) -> Iterator[Finding]:
    """Says so if the noise changes."""
    if scatter:
        low, high = noise * np.quantile(scatter(x), [0, 1])
        sentence = f"The noise changes with x, from {low:.2g} to {high:.2g}. The band allows for that."
        yield note("scatter_changes", sentence, low=low, high=high)


def _text(value: FloatArray) -> str:
    return ", ".join(f"{number:.3g}" for number in np.ravel(value))


def check_pulls(pulls: FloatArray, name: str = "leave-one-out pulls") -> Iterator[Finding]:
    """Whether the pulls of the fitted points are standard normal."""
    count, width = len(pulls), float(np.sqrt(np.mean(pulls**2)))
    # Neighbouring leave-one-out pulls are correlated: counting half of them keeps false alarms rare.
    chance = chi2.sf(width**2 * count / 2, count / 2)
    if width > 1.15 and chance < FALSE_ALARMS:
        yield warning(
            "pulls_too_wide",
            f"The {name} are too wide ({width:.2f}, not 1): the band is too narrow. "
            "Check the errors, let the noise be fitted, or try a rougher kernel.",
            width=width,
        )
    elif width < 0.7 and 1 - chance < FALSE_ALARMS:
        yield warning(
            "pulls_too_narrow",
            f"The {name} are too narrow ({width:.2f}, not 1): the errors are overstated or correlated, "
            "or the kernel is too rough.",
            width=width,
        )
    if outliers := np.count_nonzero(np.abs(pulls) > max(4.0, norm.isf(FALSE_ALARMS / count / 2))):
        yield warning(
            "outliers",
            f"{outliers} point(s) lie far from what the others predict, by up to {np.abs(pulls).max():.1f}σ. "
            "Look at them in the pulls: they may be failed measurements, or a step.",
            count=outliers,
        )


def check_length_scales(solver: ExactSolver, parameters: Sequence[Parameter]) -> Iterator[Finding]:
    """Whether a length scale is so short that the GP only repeats the points."""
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
            yield warning(
                "collapsed",
                f"{parameter.name} has collapsed: neighbouring points are {gap:.2g} length scales apart, so the GP "
                "learns little between them. Try a rougher kernel (Matern), or allow for noise.",
                gap=gap,
            )


def _far_origin(solver: ExactSolver) -> Iterator[Finding]:
    for leaf in solver.problem.kernel.leaves():
        if (origin := getattr(leaf, "origin", None)) is not None:
            columns = leaf.parameters[0].columns(solver.problem.data.x)
            span = np.ptp(columns, axis=0)
            if np.any((span > 0) & (np.abs(columns.mean(axis=0) - origin) > 20 * span)):
                yield warning(
                    "far_origin",
                    f"The origin of {type(leaf).__name__} lies far outside the data. Set origin= near them.",
                )
