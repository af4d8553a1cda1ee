"""Measuring what a sparse GP has missed, from its residuals.

The variational variance contains the remainder that the inducing points cannot describe, but only as the kernel
predicts it. With a million points that term can dominate the band, and be wrong by a large factor either way. Yet what
the fit has missed is shared by neighbouring points, and noise is not. So the products of their residuals measure it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.formulas import RBF
from gpnb.gp.kernel import Pairs
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.likelihoods import Likelihood
from gpnb.gp.sparse.rough import spreads_of
from gpnb.gp.sparse.stream import Batch
from gpnb.gp.sparse.variational import Variational, pieces

BLOCK, MAX_BLOCKS, GROUP = 96, 192, 16
#: Powers of the correlation, and so ever shorter lengths, at which to look.
POWERS = 2 ** np.arange(1, 11)


@dataclass(frozen=True)
class Missed:
    """The `variance` and correlation `lengths` of the missed part, and whether it was `seen` or only bounded.

    `remainder` and `statistical` are the data's mean variances from the kernel's remainder and from q.
    """

    variance: float
    lengths: Sequence[float]
    seen: bool
    remainder: float
    statistical: float
    #: The largest mean residual of a cell that neither noise nor `variance` explains (else 0), and its place.
    spike: float = 0.0
    spike_place: Sequence[float] = ()
    #: The variance of the fitted function over the data.
    variation: float = 0.0


def correlations(a: Tensor, b: Tensor, lengths: Sequence[float] | FloatArray) -> Tensor:
    """The shape that the missed part is taken to have: a Gaussian of these lengths."""
    return RBF().formula(Pairs(a, b, nearby=True), a.new_tensor(lengths))


def _kernel_lengths(features: Features, batch: Batch) -> FloatArray:
    """Per input, the distance over which the kernel's correlation fades.

    It is at most the input's range: what a kernel has missed often lies along an input that it takes for idle.
    """
    x = features.points.new_tensor(batch.x[:: 1 + len(batch) // 50])
    spans = 3.5 * spreads_of(batch.x)
    lost = []
    for step in np.diag(0.01 * spans):
        moved = x + x.new_tensor(step)
        shared = features.kernel.evaluate(features.values, Pairs(x, moved, diagonal=True))
        lost.append(
            float(1 - (shared / (features.prior_variance(x) * features.prior_variance(moved) + 1e-300).sqrt()).mean())
        )
    return np.asarray(spans * 0.01 / np.sqrt(2 * np.maximum(lost, 0.01**2 / 2)))


def _neighbourhoods(features: Features, batch: Batch, lengths: FloatArray, rng: np.random.Generator) -> IntArray:
    """Rows as (blocks, cells, rows), close together: branches and leaves of a balanced tree.

    The rows of a cell count as one point. That brings in many more pairs, while cells are small against the spacing of
    the inducing points.
    """
    depth = max(int(np.log2(len(batch) / BLOCK)), 0)
    merged = 2 ** int(np.clip(np.log2(len(batch) / (100 * len(features.points))), 0, min(4, depth)))
    count, cells = 2**depth // merged, len(batch) // 2**depth
    rows = np.arange(count * cells * merged) * len(batch) // (count * cells * merged)
    tree = KDTree((batch.x[rows] - batch.x[0]) / lengths, leafsize=merged if merged > 1 else cells, compact_nodes=False)
    return rows[tree.indices].reshape(count, cells, merged)[rng.permutation(count)[:MAX_BLOCKS]]


def _scaled_residuals(
    features: Features, q: Variational, likelihood: Likelihood, batch: Batch, variance: float
) -> tuple[Tensor, Tensor, Tensor]:
    """x, each residual times its precision, and that precision, for any likelihood."""
    x, y, scatter, offset = map(torch.cat, zip(*pieces(features, batch), strict=True))
    weights = torch.linalg.solve_triangular(features.factor.T, q.mean[:, None], upper=True)[:, 0]
    quick = features.quickest(x[:: 1 + len(x) // 500])
    fitted = torch.cat([weights.to((cross := quick.cross(part)).dtype) @ cross for part in x.split(1024)])
    parts = zip(
        *(column.split(2**15) for column in (y, scatter, fitted + offset, torch.full_like(y, variance))), strict=True
    )
    _, slope, precision = map(torch.cat, zip(*(likelihood.sites(*part) for part in parts), strict=True))
    return x, slope, precision


def measure_missed(
    features: Features, q: Variational, likelihood: Likelihood, batch: Batch, enough: bool, rng: np.random.Generator
) -> Missed:
    lengths = _kernel_lengths(features, batch)
    blocks = _neighbourhoods(features, batch, lengths, rng)
    # Variances cost m² a point, so they come from a few blocks, and from some points spread over all the data.
    spread_out = features.points.new_tensor(batch.x[:: 1 + len(batch) // 2000])
    phi = features(spread_out)
    remainder = float(features.remainder(spread_out, phi).mean())
    statistical = float(q.spread(phi).square().sum(0).mean())

    x, slope, precision = _scaled_residuals(features, q, likelihood, batch.take(blocks.ravel()), statistical)
    x, slope, precision = (
        x.view(*blocks.shape, -1).mean(2),
        slope.view(blocks.shape).sum(2),
        precision.view(blocks.shape).sum(2),
    )

    # Sums over pairs of neighbours, weighted by each power of their correlation. Under the model, the products of
    # their scaled residuals average to (variance · correlation − q's covariance) · both precisions.
    products, norms, absorbed, pairs = np.zeros((4, len(POWERS)))
    for first in range(0, len(blocks), GROUP):
        group = slice(first, first + GROUP)
        shape = torch.stack([correlations(block, block, lengths).fill_diagonal_(0) for block in x[group]]).square_()
        if not first:  # q's covariance costs m² a point, so one group stands for all
            spreads = [
                q.spread(features(block)) * scale for block, scale in zip(x[group], precision[group], strict=True)
            ]
            shared = torch.stack([spread.T @ spread for spread in spreads])
        for i in range(len(POWERS)):
            products[i] += float(torch.einsum("bi,bij,bj->", slope[group], shape, slope[group]))
            taken = 0.0 if first else float((shape * shared).sum())
            shape.square_().clamp_min_(1e-100)  # subnormal numbers are slow
            norm = float(torch.einsum("bi,bij,bj->", precision[group], shape, precision[group]))
            pairs[i] += float(shape.sum())
            norms[i], absorbed[i] = norms[i] + norm, absorbed[i] + taken / (norm + 1e-300)

    variances, errors = products / (norms + 1e-300) + absorbed.clip(0, statistical), np.sqrt(2 / (norms + 1e-300))
    significance = np.where(pairs >= min(1000, pairs[0]), variances / errors, -np.inf)  # a few pairs prove nothing
    best = int(np.argmax(significance))
    # What a kernel misses despite `enough` points is often fine along one input only, which that length dilutes.
    best += enough and best + 1 < len(POWERS) and bool(significance[best + 1] > 4)
    found, error = max(variances[best], 1e-300), errors[best]
    # What stands out of the noise counts, from 2.5σ on. Otherwise the kernel's remainder does, if it is possible.
    variance = max(found * (1 - (2.5 * error / max(found, 2.5 * error)) ** 4), min(remainder, found + error))
    residuals, weights = (column.flatten().numpy(force=True) for column in (slope / precision, precision))
    # A few rows, or a few counts, are too far from Gaussian for this test.
    testable = (blocks.shape[2] >= 4) & (likelihood.direct | (weights > 20))
    pulls = testable * np.abs(residuals) / np.sqrt(1 / weights + 4 * variance)
    return Missed(
        float(variance),
        tuple((lengths / POWERS[best] ** 0.5).tolist()),
        bool(found > 4 * error),
        remainder,
        statistical,
        float(residuals[pulls.argmax()] * (pulls.max() > 7)),
        tuple(x.flatten(0, 1)[int(pulls.argmax())].tolist()),
        float((q.mean @ phi).var()),
    )
