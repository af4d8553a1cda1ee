"""A response from a file: simulated pairs, a histogram of two variables, or a bare matrix."""

import numpy as np
from numpy.typing import ArrayLike

from gpnb.analyses.spectra.response import Response, response_from_pairs
from gpnb.arrays import FloatArray, as_floats
from gpnb.io.histogram import same_edges
from gpnb.io.histogram_files import read_histogram
from gpnb.io.source import Location, locate
from gpnb.io.table import is_hepdata, read_table


def read_response(
    location: Location,
    reco_edges: ArrayLike,
    truth_edges: ArrayLike | None = None,
    *,
    true_column: str = "true",
    measured_column: str = "measured",
    generated: Location | None = None,
    transpose: bool = False,
) -> tuple[Response, FloatArray]:
    """Reads a detector's response from a file, for `gpnb.unfold`.

    Parameters
    ----------
    location
        A path, or "file.root:name". It holds simulated events, with an optional column "weight"; or a histogram with
        the measured variable on x; or a bare matrix with one row per measured bin.
    reco_edges
        The edges of the measured bins.
    truth_edges
        Those of the true bins. The default is a histogram's own, or else the measured ones.
    true_column, measured_column
        For events. An empty measured value is a lost event, and an empty true one a fake.
    generated
        For a histogram or matrix that holds counts and not probabilities: the file with the histogram of all
        simulated events, in the true bins.
    transpose
        Whether a histogram or matrix has the true variable first.

    Returns
    -------
    response : Response
    truth_edges : ndarray

    Examples
    --------
    >>> np.savetxt("response.txt", [[0.8, 0.1], [0.1, 0.7]])
    >>> response, truth_edges = gpnb.read_response("response.txt", [0, 5, 10])
    >>> response.matrix.sum(axis=0)  # the efficiency of each true bin
    array([0.9, 0.8])
    """
    if not location:
        raise ValueError("Unfolding needs a response: give response_file.")
    source = locate(location)
    reco = as_floats(reco_edges, "reco_edges")
    truth = reco if truth_edges is None else as_floats(truth_edges, "truth_edges")
    table = None
    if not is_hepdata(source):
        try:
            table = read_table(source)
        except ValueError:
            if source.suffix not in (".root", ".npz"):  # these may hold a histogram instead
                raise
    if table and true_column in table:
        weights = table.numbers("weight") if "weight" in table else None
        response = response_from_pairs(table.numbers(true_column), table.numbers(measured_column), truth, reco, weights)
        return response, truth
    if table:
        if {len(table), len(table.names)} != {len(reco) - 1, len(truth) - 1}:
            raise ValueError(
                f"{source.name} is neither a matrix of {len(reco) - 1} × {len(truth) - 1} numbers, nor has it a column "
                f"{true_column!r}. It is {table!r}."
            )
        matrix = np.column_stack([table.numbers(name) for name in table.names])
        variances = matrix
    else:
        histogram = read_histogram(source)
        if len(histogram.axes) != 2:
            raise ValueError(f"{source.name} has one variable, and a response needs two.")
        measured, own = reversed(histogram.axes) if transpose else histogram.axes
        if not same_edges(measured, reco):
            cause = "looks transposed" if same_edges(own, reco) else "has other measured bins than the data"
            raise ValueError(f"{source.name} {cause}: its first axis must be the measured variable.")
        if truth_edges is not None and not same_edges(own, truth):
            raise ValueError(f"{source.name} has its own true bins, and they differ from truth_edges.")
        truth = own
        matrix = np.nan_to_num(histogram.values)
        variances = matrix if histogram.error is None else np.nan_to_num(histogram.error**2)
    if transpose:
        matrix, variances = matrix.T, variances.T
    if not generated:
        return Response(matrix), truth
    simulated = read_histogram(generated)
    if not same_edges(simulated.edges, truth) or not np.all((totals := simulated.per_bin()[0]) > 0):
        raise ValueError("The generated events need the true bins of the response, and none of them may be empty.")
    return Response(matrix / totals, np.abs(variances) / totals**2), truth
