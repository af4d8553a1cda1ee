"""Rough Gaussian stand-ins for data of other likelihoods, from which their fits start."""

from dataclasses import replace

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.sparse.likelihoods import Bernoulli, Likelihood, Poisson, StudentT
from gpnb.gp.sparse.stream import Batch

MIN_EVENTS = 20
#: Below this many events per row, a fit starts from pooled rows.
RARE = 0.15


def spreads_of(x: FloatArray) -> FloatArray:
    """The standard deviation of each input, or 1 for a constant one, where rounding would leave a tiny number."""
    return np.where((x != x[0]).any(axis=0), (x - x[0]).std(axis=0), 1)


def _standardised(x: FloatArray) -> FloatArray:
    return (x - x[0]) / spreads_of(x)


def _in_cells(x: FloatArray, cells: int) -> IntArray:
    """Rows as (cells, size), each cell compact. `cells` is a power of two."""
    size = len(x) // cells
    rows = np.arange(cells * size) * len(x) // (cells * size)
    return rows[KDTree(_standardised(x[rows]), leafsize=size, compact_nodes=False).indices].reshape(cells, size)


def rows_per_event(likelihood: Likelihood, y: FloatArray) -> float:
    """How many times as many rows a sample needs, because counts or one of the classes are rare."""
    return 1.0 if likelihood.direct else max(1.0, RARE / (_event_share(likelihood, y) or 1e-6))


def first_stand_in(likelihood: Likelihood, batch: Batch, rng: np.random.Generator) -> Batch:
    """In random order."""
    is_rare = rows_per_event(likelihood, batch.y) > 1
    rows = _pooled(likelihood, batch) if is_rare else _row_by_row(likelihood, batch)
    return rows.take(rng.permutation(len(rows)))


def _event_share(likelihood: Likelihood, y: FloatArray) -> float:
    """Counts per row, or the share of the rarer class."""
    return float(min(y.mean(), 1 - y.mean()) if isinstance(likelihood, Bernoulli) else y.mean())


def _row_by_row(likelihood: Likelihood, batch: Batch) -> Batch:
    y = batch.y
    if isinstance(likelihood, StudentT):
        # Clipped to the neighbours' range, and not to that of all data, which would cut off a real peak.
        points = _standardised(batch.x)
        near = y[KDTree(points).query(points, k=min(9, len(y)), eps=1)[1]]
        middle = np.median(near, axis=1)
        reach = 5 * (np.median(np.abs(near - middle[:, None]), axis=1) + np.median(np.abs(y - middle)))
        return replace(batch, y=np.clip(y, middle - reach, middle + reach))
    if isinstance(likelihood, Bernoulli):
        rate = (y.sum() + 0.5) / (len(y) + 1)
        variance = 1 / (rate * (1 - rate))
        return replace(batch, y=special.logit(rate) + variance * (y - rate), variances=np.full(len(y), variance))
    if isinstance(likelihood, Poisson):
        return replace(batch, y=np.log(y + 0.5), variances=1 / (y + min(1, y.mean() + 1e-9)))
    return batch


def _pooled(likelihood: Likelihood, batch: Batch) -> Batch:
    """For rare events, of which a single row says next to nothing: cells with about eight each."""
    if (events := _event_share(likelihood, batch.y) * len(batch)) < MIN_EVENTS:
        raise ValueError(f"{len(batch):,} rows hold only {events:.0f} event(s): too few to learn a function from.")
    cells = _in_cells(batch.x, 2 ** int(np.clip(np.log2(events / 8), 2, 8)))
    counts, x, offsets = batch.y[cells].sum(axis=1) + 0.5, batch.x[cells].mean(axis=1), batch.offset[cells]
    if isinstance(likelihood, Bernoulli):
        others = cells.shape[1] + 1 - counts
        return Batch(x, np.log(counts / others), 1 / counts + 1 / others, offset=offsets.mean(axis=1))
    return Batch(x, np.log(counts), 1 / counts, offset=special.logsumexp(offsets, axis=1))
