"""Finding the PMT gain factors that make a scan's map flat and symmetric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.analyses.scan.events import Scan
from gpnb.analyses.scan.loss import Grid, MapLoss
from gpnb.analyses.scan.tuned import Tuned
from gpnb.arrays import FloatArray, Seed
from gpnb.bo.history import Evaluation, History, Method, Proposal
from gpnb.bo.loop import run_search
from gpnb.bo.residual_search import ResidualSearch, model_of
from gpnb.results import Estimate
from gpnb.verdicts import Verdict

#: For peaks without errors, the default method stops when its next step promises less than this share of the loss.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class OwnScan:
    """A scan whose peaks come from your own code, for `gpnb.tune_gains`.

    Parameters
    ----------
    peaks
        A function from an array of gain factors, one per PMT, to the map of peak positions: one row per y, and one
        column per x. Return a `gpnb.Estimate` of the map and its errors, or the gains will have none.
    x, y
        The source's positions, each ascending.
    pmts
        Their number, or their names.
    centre
        The (x, y) of the reference peak and the mirror axes. The default is the middle of the scanned area.
    name
        Tells this scan from others. A journal needs it.

    Examples
    --------
    >>> light = np.array([[700, 315], [500, 525], [300, 735]])  # the right PMT is 5 % too high
    >>> own = gpnb.OwnScan(lambda factors: light @ factors, x=[-1, 0, 1], y=[0], pmts=["left", "right"])
    >>> left, right = gpnb.tune_gains(own, rng=0).gains
    >>> print(f"{left / right:.2f}")
    1.05
    """

    peaks: Callable[[FloatArray], Any]
    x: Sequence[float]
    y: Sequence[float]
    pmts: int | Sequence[str]
    centre: tuple[float, float] | None = None
    name: str = ""

    @property
    def grid(self) -> Grid:
        """The positions `x` and `y`, and the `centre`."""
        if not all(np.all(np.diff(axis) > 0) for axis in (self.x, self.y)):
            raise ValueError("x and y must each ascend, in the order of the map's columns and rows.")
        return Grid.of(self.x, self.y, self.centre)

    def measure(self, gains: FloatArray) -> Estimate:
        """Internal: the checked result of `peaks`, with errors of 0 if it gave none."""
        result = self.peaks(gains)
        shape = (len(self.y), len(self.x))
        peaks, errors = (result.value, result.error) if isinstance(result, Estimate) else (result, 0.0)
        if np.shape(peaks) not in (shape, (shape[0] * shape[1],)):
            raise ValueError(f"peaks(c) must return a map of the shape {shape}, one row per y; got {np.shape(peaks)}.")
        return Estimate(peaks, errors)


def _membership(groups: int | Sequence[Sequence[int]] | None, count: int) -> FloatArray:
    """(PMTs, factors): 1 where a PMT takes a factor."""
    if isinstance(groups, int | np.integer):
        if groups < 1 or count % groups:
            raise ValueError(f"{count} PMTs cannot be shared out into {groups} equal groups.")
        return np.repeat(np.eye(groups), count // groups, axis=0)
    if groups is None:
        return np.eye(count)
    if sorted(pmt for group in groups for pmt in group) != list(range(count)) or not all(map(len, groups)):
        raise ValueError(f"The groups must hold each PMT from 0 to {count - 1} once; got {groups!r}.")
    return np.array([[pmt in group for group in groups] for pmt in range(count)], dtype=np.float64)


def _until_settled(search: Method) -> Method:
    """Calls a gain of zero what the peaks' statistical errors make meaningless."""

    def propose(history: History, rng: np.random.Generator) -> Proposal:
        proposal = search(history, rng)
        if not history.succeeded:
            return proposal
        errors = history.errors[history.losses.argmin()]
        # About what the loss changes by when the factors move by their errors.
        one_sigma = len(history.bounds) * np.mean(errors**2) / len(errors)
        negligible = (0.1 * one_sigma or TOLERANCE * history.losses.min()) + 1e-12 * history.losses[0]
        # Peaks that are measured anew each time always promise a little more. One step that small is the last.
        settled = proposal.gain < negligible or 0 < (history.evaluations[-1].promised or 0) < 20 * one_sigma
        return replace(proposal, gain=0.0) if settled else proposal

    return propose


def tune_gains(
    scan: Scan | OwnScan,
    *,
    method: str = "residuals",
    budget: int | None = None,
    groups: int | Sequence[Sequence[int]] | None = None,
    bounds: tuple[float, float] = (0.9, 1.1),
    target: ArrayLike | None = None,
    symmetry_weight: float = 1.0,
    earlier: Tuned | None = None,
    rng: Seed = None,
    journal: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Tuned:
    """Finds the PMT gain factors that make a scan's map of peaks flat and symmetric.

    It minimises the loss L = Lu + Ls of Lamparth et al., Eq. 12. The factors multiply the charges.

    Parameters
    ----------
    scan
        From `gpnb.read_scan` or `gpnb.scan_from_events`, or a `gpnb.OwnScan`.
    method
        "residuals" models every peak, and stops by itself. The others see only the loss: "paper", "gp", "cobyqa",
        "tpe", "annealing" and "random".
    budget
        The most evaluations of the map. For "residuals", the default is 3 per factor, plus 6. For the others it is 75,
        or 150 with more than four factors.
    groups
        The number of factors, each shared by neighbouring PMTs; or lists of PMTs, numbered from 0, that share one.
        By default, each PMT has its own.
    bounds
        The range of every factor. It must include 1.
    target
        A map to aim for in place of a flat one. Only its shape counts, not its scale.
    symmetry_weight
        A factor on Ls.
    earlier
        For an `OwnScan` only: a result on the same grid and groups, whose slopes save the first evaluations.
    rng
        A seed or a NumPy `Generator`.
    journal
        A file that records each evaluation, and from which the same call resumes.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Tuned
        The `gains`, their statistical `gain_errors`, and the maps `before` and `after`.

    Examples
    --------
    >>> tuned = gpnb.tune_gains(scan, groups=4, rng=0)
    >>> tuned.gains.round(2)
    array([1.  , 1.  , 0.99, 0.99, 1.  , 1.  , 0.98, 0.98])
    >>> tuned.loss.symmetry < tuned.untuned_loss.symmetry / 3
    True
    """
    if not isinstance(scan, Scan | OwnScan):
        raise TypeError("Expected a scan from gpnb.read_scan. Wrap a function of your own in gpnb.OwnScan.")
    if journal is not None and isinstance(scan, OwnScan) and not scan.name:
        raise ValueError("With a journal, an OwnScan needs a name, so that another scan's results are never reused.")
    if not 0 < bounds[0] <= 1 <= bounds[1]:
        raise ValueError(f"The bounds (in a notebook, 1 ± max_change) must be positive and include 1; got {bounds}.")
    pmts = tuple([f"pmt{i}" for i in range(scan.pmts)] if isinstance(scan.pmts, int | np.integer) else scan.pmts)
    members = _membership(groups, len(pmts))
    grid = scan.grid
    width = bounds[1] - bounds[0]
    names = ["+".join(np.compress(column, pmts)) for column in members.T]
    loss_about = cache(lambda reference: MapLoss.about(grid, reference, target, symmetry_weight))
    matrix = loss_about(1.0).matrix

    def loss_for(evaluations: list[Evaluation]) -> MapLoss:
        if isinstance(scan, Scan):
            return loss_about(scan.reference)
        if np.any(evaluations[0].x != 1):
            raise ValueError("The map at factors of 1 could not be measured, and the loss needs its centre peak.")
        return loss_about(float(grid.centre_weights @ evaluations[0].values))

    def to_residuals(evaluations: list[Evaluation]) -> FloatArray:
        return (np.array([entry.values for entry in evaluations]) - loss_for(evaluations).aim.ravel()) @ matrix.T

    slopes = None
    if isinstance(scan, Scan):
        slopes = matrix @ (scan.shares * scan.peaks().reshape(-1, 1)) @ members
    elif earlier is not None:
        slopes = earlier.slopes
        if slopes.shape != (len(matrix), len(names)):
            raise ValueError("The earlier result has another grid, or other groups of PMTs.")
    by_residuals = method == "residuals"
    known = None if slopes is None else slopes * width
    if not budget:
        budget = 3 * len(names) + 6 if by_residuals else (75 if len(names) <= 4 else 150)
    study = run_search(
        lambda factors: scan.measure(members @ list(factors.values())),
        dict.fromkeys(names, bounds),
        budget,
        method=_until_settled(ResidualSearch(known)) if by_residuals else method,
        residuals=to_residuals,
        # The paper's two methods begin with random points.
        x0=None if isinstance(scan, Scan) and method in ("paper", "random") else np.ones(len(names)),
        tolerance=0.0 if by_residuals else None,
        rng=rng,
        journal=journal,
        problem=scan.fingerprint if isinstance(scan, Scan) else repr([scan.name, grid.x.tolist(), grid.y.tolist()]),
        progress=progress,
    )
    record = study.record
    if not record.succeeded:
        if not study.complete:
            raise KeyboardInterrupt
        raise ValueError(f"No evaluation succeeded. {study.verdict.warnings[0]}")
    if isinstance(scan, Scan):
        before = scan.peaks()
        verdict = scan.verdict
        pedestals = scan.pedestals
    else:
        model = model_of(record, known)
        slopes = model.jacobian(model.centre) / width
        before = record.succeeded[0].values.reshape(grid.shape)
        verdict = Verdict()
        pedestals = np.zeros(len(pmts))
    assert slopes is not None
    return Tuned(pmts, members, study, loss_for(record.succeeded), before, slopes, verdict, pedestals)
