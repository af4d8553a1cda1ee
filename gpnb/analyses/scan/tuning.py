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
from gpnb.bo.loop import minimize
from gpnb.bo.residual_search import ResidualSearch, model_of
from gpnb.results import Estimate
from gpnb.verdicts import Verdict

#: For peaks without errors, the default method stops when its next step promises less than this share of the loss.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class OwnScan:
    """A scan whose peaks come from your own code.

    `peaks(c)` returns the map, with one row per y and one column per x, or a `gpnb.Estimate` of it with its errors.
    `x` and `y` ascend. `pmts` is their number, or their names. `name` tells this scan from others in a journal.
    """

    peaks: Callable[[FloatArray], Any]
    x: Sequence[float]
    y: Sequence[float]
    pmts: int | Sequence[str]
    centre: tuple[float, float] | None = None
    name: str = ""

    @property
    def grid(self) -> Grid:
        if not all(np.all(np.diff(axis) > 0) for axis in (self.x, self.y)):
            raise ValueError("x and y must each ascend, in the order of the map's columns and rows.")
        return Grid.of(self.x, self.y, self.centre)

    def measure(self, gains: FloatArray) -> Estimate:
        result, shape = self.peaks(gains), (len(self.y), len(self.x))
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
    """Minimises the loss of Eq. 12 over the gain factors.

    The default method models every peak, starts from the PMTs' mean charges or from an `earlier` result, and stops by
    itself. The others see only the loss: "paper", "gp", "cobyqa", "tpe", "annealing" and "random".
    `groups` is the number of factors, each shared by neighbouring PMTs, or a list of lists of PMT numbers.
    """
    if not isinstance(scan, Scan | OwnScan):
        raise TypeError("Expected a scan from gpnb.read_scan. Wrap a function of your own in gpnb.OwnScan.")
    if journal is not None and isinstance(scan, OwnScan) and not scan.name:
        raise ValueError("With a journal, an OwnScan needs a name, so that another scan's results are never reused.")
    if not 0 < bounds[0] <= 1 <= bounds[1]:
        raise ValueError(f"The bounds (in a notebook, 1 ± max_change) must be positive and include 1; got {bounds}.")
    pmts = tuple([f"pmt{i}" for i in range(scan.pmts)] if isinstance(scan.pmts, int | np.integer) else scan.pmts)
    members, grid, width = _membership(groups, len(pmts)), scan.grid, bounds[1] - bounds[0]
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
    study = minimize(
        lambda factors: scan.measure(members @ list(factors.values())),
        dict.fromkeys(names, bounds),
        budget or (3 * len(names) + 6 if by_residuals else 75 if len(names) <= 4 else 150),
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
    if not isinstance(scan, Scan):
        model = model_of(record, known)
        slopes = model.jacobian(model.centre) / width
    before = scan.peaks() if isinstance(scan, Scan) else record.succeeded[0].values.reshape(grid.shape)
    assert slopes is not None
    return Tuned(
        pmts,
        members,
        study,
        loss_for(record.succeeded),
        before,
        slopes,
        scan.verdict if isinstance(scan, Scan) else Verdict(),
        scan.pedestals if isinstance(scan, Scan) else np.zeros(len(pmts)),
    )
