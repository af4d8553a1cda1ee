"""Measuring what a sparse GP has missed, from its residuals.

The variational variance contains the remainder that the inducing points cannot describe, but only as the kernel predicts
it. With a million points that term can dominate the band, and be wrong by a large factor either way. Yet what the fit has
missed is shared by neighbouring points, and noise is not. So the products of neighbours' residuals measure it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gpnb.arrays import IntArray
from gpnb.gp.inducing import Features
from gpnb.gp.kernel import Pairs
from gpnb.gp.likelihoods import Likelihood
from gpnb.gp.stream import Batch
from gpnb.gp.variational import Belief, pieces

BLOCK, MAX_BLOCKS, GROUP = 96, 192, 16
#: The missed part is taken to be correlated like the kernel to a power: a shorter-ranged kernel, whatever its kind.
POWERS = 2 ** np.arange(1, 11)


@dataclass(frozen=True)
class Missed:
    """The `variance` and `power` of the missed part, and whether it was `seen` or only bounded.

    `remainder` and `statistical` are the data's mean variances from the kernel's remainder and from q. `unevenness` is
    the ratio of the scatter in the noisiest and the quietest tenth of the neighbourhoods, beyond chance.
    """

    variance: float
    power: int
    seen: bool
    remainder: float
    statistical: float
    unevenness: float


def correlations(features: Features, a: Tensor, b: Tensor) -> Tensor:
    scale_a, scale_b = (features.prior_variance(x).clamp_min(1e-300).rsqrt() for x in (a, b))
    return (features.kernel.evaluate(features.values, Pairs(a, b, nearby=True)) * scale_a[:, None] * scale_b).clamp(
        -1, 1
    )


def _neighbourhoods(features: Features, batch: Batch, rng: np.random.Generator) -> IntArray:
    """Rows as (blocks, cells, rows), close together as the kernel sees it: branches and leaves of a balanced tree.

    The rows of a cell count as one point. That brings in many more pairs, while cells are small against the spacing of
    the inducing points.
    """
    x, spreads = (
        features.points.new_tensor(batch.x[:: 1 + len(batch) // 50]),
        batch.x[:: 1 + len(batch) // 5000].std(axis=0),
    )
    nudged = [correlations(features, x, x + x.new_tensor(step)).diagonal().mean() for step in np.diag(0.05 * spreads)]
    weights = np.sqrt(1 - torch.stack(nudged).numpy(force=True)) / np.where(spreads > 0, spreads, 1)
    depth = max(int(np.log2(len(batch) / BLOCK)), 0)
    merged = 2 ** int(np.clip(np.log2(len(batch) / (100 * len(features.points))), 0, min(4, depth)))
    count, cells = 2**depth // merged, len(batch) // 2**depth
    rows = np.arange(count * cells * merged) * len(batch) // (count * cells * merged)
    tree = KDTree((batch.x[rows] - batch.x[0]) * weights, leafsize=merged if merged > 1 else cells, compact_nodes=False)
    return rows[tree.indices].reshape(count, cells, merged)[rng.permutation(count)[:MAX_BLOCKS]]


def measure_missed(
    features: Features, belief: Belief, likelihood: Likelihood, batch: Batch, rng: np.random.Generator
) -> Missed:
    blocks = _neighbourhoods(features, batch, rng)
    weights = torch.linalg.solve_triangular(features.factor.T, belief.mean[:, None], upper=True)[:, 0]
    # Variances cost m² a point, so they come from a few blocks, and from some points spread over all the data.
    spread_out = features.points.new_tensor(batch.x[:: 1 + len(batch) // 2000])
    phi = features(spread_out)
    remainder, statistical = (
        float(features.remainder(spread_out, phi).mean()),
        float(belief.spread(phi).square().sum(0).mean()),
    )

    x, y, scatter, offset = map(torch.cat, zip(*pieces(features, batch.take(blocks.ravel())), strict=True))
    quick = features.quickest(spread_out)
    fitted = torch.cat([weights.to((cross := quick.cross(part)).dtype) @ cross for part in x.split(1024)])
    _, slope, precision = likelihood.sites(y, scatter, fitted + offset, torch.full_like(y, statistical))
    scatters = (slope.square() / precision).view(len(blocks), -1).mean(1)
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
        shape = torch.stack([correlations(features, block, block).fill_diagonal_(0) for block in x[group]]).square_()
        if not first:  # q's covariance costs m² a point, so one group stands for all
            spreads = [
                belief.spread(features(block)) * scale for block, scale in zip(x[group], precision[group], strict=True)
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
    best = int(
        np.argmax(np.where(pairs >= min(1000, pairs[0]), variances / errors, -np.inf))
    )  # a few pairs prove nothing
    low, high = np.sqrt(np.quantile(scatters.numpy(force=True), [0.1, 0.9]))
    found, error = max(variances[best], 1e-300), errors[best]
    # What stands out of the noise counts, fading in from 2.5σ. Otherwise the kernel's remainder does, if it is possible.
    variance = max(found * (1 - min(2.5 * error / found, 1) ** 4), min(remainder, found + error))
    return Missed(
        float(variance),
        int(POWERS[best]),
        bool(found > 4 * error),
        remainder,
        statistical,
        float(high / max(low, 1e-300)),
    )
