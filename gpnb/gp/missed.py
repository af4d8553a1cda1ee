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

BLOCK, MAX_BLOCKS = 96, 768
#: The missed part is taken to be correlated like the kernel to a power: a shorter-ranged kernel, whatever its kind.
POWERS = 2 ** np.arange(1, 12)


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
    """Disjoint blocks of rows that lie close together as the kernel sees it: leaves of a balanced tree."""
    x, spreads = (
        features.points.new_tensor(batch.x[:: 1 + len(batch) // 50]),
        batch.x[:: 1 + len(batch) // 5000].std(axis=0),
    )
    nudged = [correlations(features, x, x + x.new_tensor(step)).diagonal().mean() for step in np.diag(0.05 * spreads)]
    weights = np.sqrt(1 - torch.stack(nudged).numpy(force=True)) / np.where(spreads > 0, spreads, 1)
    count = 2 ** max(int(np.log2(len(batch) / BLOCK)), 0)
    size = len(batch) // count
    rows = np.arange(size * count) * len(batch) // (size * count)
    order = KDTree((batch.x[rows] - batch.x[0]) * weights, leafsize=size, compact_nodes=False).indices
    return rows[order].reshape(count, size)[rng.permutation(count)[:MAX_BLOCKS]]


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

    sums, absorbed, scatters = [], [], []
    for number, rows in enumerate(blocks):
        x, y, scatter, offset = next(pieces(features, batch.take(rows)))
        cross = features.cross(x)
        _, slope, precision = likelihood.sites(y, scatter, weights @ cross + offset, torch.full_like(y, statistical))
        shapes = [correlations(features, x, x).fill_diagonal_(0).square()]
        for _ in POWERS[1:]:
            shapes.append(shapes[-1].square().masked_fill_(shapes[-1] < 1e-20, 0))
        shapes.append(shapes[-1].square())
        stacked = torch.stack(shapes)
        products, norms = (stacked[:-1] @ slope) @ slope, (stacked[1:] @ precision) @ precision
        sums.append(torch.stack([products, norms]))
        scatters.append((slope.square() / precision).mean())
        if number < 24:  # the fit has absorbed some of the noise, which lowers the products by q's covariance
            shared = belief.spread(features.whiten(cross)) * precision
            absorbed.append((stacked[:-1] * (shared.T @ shared)).sum((1, 2)))

    products, norms = torch.stack(sums).numpy(force=True).transpose(1, 0, 2)
    few = len(absorbed)
    products = products + norms * torch.stack(absorbed).sum(0).numpy(force=True) / (norms[:few].sum(axis=0) + 1e-300)
    total = norms.sum(axis=0) + 1e-300
    variances, errors = products.sum(axis=0) / total, np.sqrt(2 / total)
    best = int(np.argmax(variances / errors))
    low, high = np.sqrt(np.quantile(torch.stack(scatters).numpy(force=True), [0.1, 0.9]))
    seen = bool(variances[best] > 4 * errors[best])
    variance = variances[best] if seen else min(remainder, max(variances[best], 0) + errors[best])
    return Missed(float(variance), int(POWERS[best]), seen, remainder, statistical, float(high / max(low, 1e-300)))
