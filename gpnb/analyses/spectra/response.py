"""A detector's response R[reco, truth]: the chance that an event of a true bin is counted in a measured one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpnb.analyses.spectra.spectrum import checked_edges
from gpnb.arrays import FloatArray, as_floats, read_only

MAX_BINS = 1000


@dataclass(frozen=True, eq=False)
class Response:
    """A detector's response, for `gpnb.unfold`.

    Attributes
    ----------
    matrix
        (measured bins, true bins): the counts that one event of a true bin gives in each measured one, on average.
    variances
        Those of its elements, from the size of the simulation.
    notes
        What was assumed in building it.
    fakes
        The share of the counts that has no true value; None unless the response was built from pairs.
    """

    matrix: FloatArray
    variances: FloatArray | float = 0.0
    notes: tuple[str, ...] = ()
    fakes: float | None = None


def response_from_pairs(
    true: ArrayLike,
    measured: ArrayLike,
    truth_edges: ArrayLike,
    reco_edges: ArrayLike,
    weights: ArrayLike | None = None,
) -> Response:
    """A detector's response from simulated events, for `gpnb.unfold`.

    Fakes, and events from outside the true range, are taken to be the same share of each measured bin as in the data.

    Parameters
    ----------
    true, measured
        One value each per event. `measured` is NaN where an event was lost, and `true` where it is a fake.
    truth_edges, reco_edges
        The edges of the true and of the measured bins, up to 1,000 each. Every true bin needs simulated events.
    weights
        One per event.

    Returns
    -------
    Response
        Its `matrix` is (measured bins, true bins). Its `variances` enter the errors of the unfolding.

    Examples
    --------
    >>> true = [0.5, 0.5, 0.5, 0.5, 1.5, 1.5]
    >>> measured = [0.4, 0.7, 1.2, np.nan, 1.4, 1.8]
    >>> gpnb.response_from_pairs(true, measured, [0, 1, 2], [0, 1, 2]).matrix
    array([[0.5 , 0.  ],
           [0.25, 1.  ]])
    """
    truth, reco = checked_edges(truth_edges, "truth_edges", MAX_BINS), checked_edges(reco_edges, "reco_edges", MAX_BINS)
    x, y = as_floats(true, "true"), as_floats(measured, "measured")
    w = np.ones_like(x) if weights is None else as_floats(weights, "weights")
    if x.ndim != 1 or not x.shape == y.shape == w.shape or not np.isfinite(w).all():
        raise ValueError(
            "true, measured and weights must each hold one number per event, and no weight may be missing."
        )
    generated = np.histogram(x, truth, weights=w)[0]
    both, squares = (np.histogram2d(y, x, (reco, truth), weights=w**power)[0] for power in (1, 2))
    if (empty := np.flatnonzero(generated <= 0)).size:
        raise ValueError(
            f"No event was simulated from {truth[empty[0]]:g} to {truth[empty[0] + 1]:g}. Merge true bins."
        )
    both = np.maximum(both, 0)
    counted = np.histogram(y, reco, weights=w)[0]
    inside = both.sum(1)
    gain = np.divide(counted, inside, out=np.ones_like(inside), where=inside > 0)[:, None]
    fakes = 1 - inside.sum() / counted.sum() if counted.sum() > 0 else 0
    unmatched = float(np.histogram(y, reco, weights=w * np.isnan(x))[0].sum() / (counted.sum() or 1))
    sentence = f"{fakes:.1%} of the simulated counts come from outside the true range. So do the data's, it is assumed."
    notes = (sentence,) if fakes > 1e-3 else ()
    return Response(read_only(gain * both / generated), gain**2 * squares / generated**2, notes, unmatched)


def checked_response(response: Response | ArrayLike, reco: int, truth: int, efficiency: ArrayLike | None) -> Response:
    """A response of the right shape, times the efficiency. One that looks transposed is refused."""
    given = response if isinstance(response, Response) else Response(as_floats(response, "response"))
    matrix = given.matrix
    transposed = "The response looks transposed: it must be response[reco, truth]"
    if matrix.shape != (reco, truth):
        raise ValueError(
            (transposed if matrix.shape == (truth, reco) else "The response does not fit the bins")
            + f", of shape {(reco, truth)}. Its shape is {matrix.shape}."
        )
    if not np.all((matrix > -1e-3) & np.isfinite(matrix)):
        raise ValueError("The response holds negative or missing values.")
    matrix = np.maximum(matrix, 0)  # events of negative weight leave tiny negative elements
    if given.fakes is None:
        columns, rows = matrix.sum(0), matrix.sum(1)
        rows_are_whole = np.abs(rows - 1).max() < min(1e-3, np.abs(columns - 1).max() / 3 - 1e-9)
        if reco == truth and columns.max() > 1 + 1e-6 and (rows_are_whole or columns.max() > 1.001 >= rows.max()):
            raise ValueError(f"{transposed}. Its columns should add up to the efficiency, and here its rows do.")
        if columns.max() > 1.02:
            raise ValueError(
                f"A column of the response adds up to {columns.max():.4g}, and so holds no probabilities. Divide each "
                "by the number of events simulated in its true bin, or use response_from_pairs."
            )
    factors = as_floats(1.0 if efficiency is None else efficiency, "efficiency")
    if factors.shape not in ((), (truth,)) or not np.all((factors > 0) & (factors <= 1)):
        raise ValueError(f"efficiency must be one number or {truth}, each above 0 and at most 1.")
    return Response(matrix * factors, given.variances * factors**2, given.notes, given.fakes)
