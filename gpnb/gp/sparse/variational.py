"""The variational distribution q(v) of the features' weights, and natural-gradient passes (Eqs. 18 and 19)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.gp.matrices import strips
from gpnb.gp.sparse.inducing import Features, solve_lower
from gpnb.gp.sparse.likelihoods import Gaussian, Likelihood
from gpnb.gp.sparse.stream import Batch


@dataclass(frozen=True, eq=False)
class Variational:
    """A Gaussian q(v), by its natural parameters: its precision, and that times its mean."""

    precision: Tensor
    shift: Tensor

    @classmethod
    def from_gram(cls, features: Features, gram: Tensor) -> "Variational":
        """From a sum of `weighted_gram`s."""
        return cls(gram[:-1, :-1] + torch.diag(features.prior_precision), gram[-1, :-1])

    @cached_property
    def root(self) -> Tensor:
        return torch.linalg.cholesky(self.precision)

    @cached_property
    def mean(self) -> Tensor:
        return torch.cholesky_solve(self.shift[:, None], self.root)[:, 0]

    @cached_property
    def covariance(self) -> Tensor:
        return torch.cholesky_inverse(self.root)

    def spread(self, phi: Tensor) -> Tensor:
        """Columns whose products are the covariances of φ·v."""
        return solve_lower(self.root, phi)

    def towards(self, other: "Variational", share: float) -> "Variational":
        return Variational(self.precision.lerp(other.precision, share), self.shift.lerp(other.shift, share))

    def divergence(self, features: Features) -> float:
        """KL(q ‖ prior)."""
        second_moments = features.prior_precision @ (self.covariance.diagonal() + self.mean**2)
        flat = np.log(2 * np.pi) * features.unknown_mean
        return float(second_moments - len(self.shift) - flat) / 2 + float(self.root.diagonal().log().sum())


def _bands(size: int) -> Iterator[slice]:
    """Torch has no triangular or symmetric products. Bands of rows save most of the unneeded half."""
    return strips(size, 1, max(32, -(-size // 4)))


def lower_times(lower: Tensor, columns: Tensor) -> Tensor:
    product = columns.new_empty(columns.shape)
    for band in _bands(len(lower)):
        torch.mm(lower[band, : band.stop], columns[: band.stop], out=product[band])
    return product


def weighted_gram(phi: Tensor, values: Tensor, precisions: Tensor) -> Tensor:
    """The weighted products of the features and, in the last row, the values."""
    rows, roots = phi.new_empty(len(phi) + 1, len(values)), precisions.sqrt()
    torch.mul(phi, roots.to(phi.dtype), out=rows[:-1])
    rows[-1] = values * roots
    gram = rows.new_empty(len(rows), len(rows))
    for band in _bands(len(rows)):
        block = rows[band] @ rows[: band.stop].T
        gram[band, : band.stop], gram[: band.start, band] = block, block[:, : band.start].T
    gram = gram.double()
    gram.diagonal()[:-1] *= 1 + 30 * torch.finfo(phi.dtype).eps  # keeps it positive despite rounding
    return gram


def pieces(features: Features, batch: Batch) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """x, y, the variances and the offset, as tensors of a size that suits the device."""
    on_cpu, new = features.points.is_cpu, features.points.new_tensor
    for rows in strips(len(batch), 1, 2048 if on_cpu else 2**15):
        yield (
            new(batch.x[rows]),
            new(batch.y[rows]),
            new(batch.variances[rows]),
            new(batch.offset[rows]),
        )


@dataclass(frozen=True, eq=False)
class Pass:
    """The best q for the data's sites, and the ELBO: of that q for Gaussian data, and of the q before it otherwise."""

    q: Variational
    elbo: float
    rows: int
    dropped: int
    interrupted: bool = False
    converged: bool = True
    #: For Gaussian data: what the ELBO loses because the inducing points leave a remainder.
    remainder_cost: float = 0.0


def one_pass(features: Features, likelihood: Likelihood, batches: Iterable[Batch], before: Variational | None) -> Pass:
    """A natural-gradient step of length 1, which for Gaussian data is the closed form. An interrupt ends it early."""
    gaussian, size = isinstance(likelihood, Gaussian), len(features.factor)
    # Features that an earlier q has decorrelated give sums that float32 can hold. That costs no further solve.
    turn = before.root if gaussian and before else None
    inverse = features.inverse_factor if turn is None else solve_lower(turn, features.inverse_factor).contiguous()
    inverse = inverse.to(features.dtype)
    totals = features.points.new_zeros(size + 1, size + 1), 0.0, 0.0, 0, 0
    interrupted = False
    try:
        for batch in batches:
            gram, log_likelihood, prior_trace = totals[0].clone(), *totals[1:3]
            for x, y, noise, offset in pieces(features, batch):
                phi = lower_times(inverse, features.cross(x).to(features.dtype))
                if gaussian:
                    target, precision = y - offset, 1 / noise
                    log_likelihood -= float(torch.log(2 * np.pi * noise).sum()) / 2
                    prior_trace += float(features.prior_variance(x) @ precision)
                else:
                    assert before is not None
                    mean, variance = before.mean @ phi, before.spread(phi).square().sum(0) + features.remainder(x, phi)
                    expected, slope, precision = likelihood.sites(y, noise, mean + offset, variance)
                    target, log_likelihood = mean + slope / precision, log_likelihood + float(expected.sum())
                gram += weighted_gram(phi, target, precision)
            totals = gram, log_likelihood, prior_trace, totals[3] + len(batch), totals[4] + batch.dropped
    except KeyboardInterrupt:
        if not totals[3]:
            raise
        interrupted = True
    gram, log_likelihood, prior_trace, count, dropped = totals
    if turn is not None:
        back = torch.block_diag(turn, turn.new_ones(1, 1))
        gram = back @ gram @ back.T
    q = Variational.from_gram(features, gram)
    if not gaussian:
        assert before is not None
        return Pass(q, log_likelihood - before.divergence(features), count, dropped, interrupted)
    # Titsias's collapsed bound.
    chi2 = float(gram[-1, -1] - q.shift @ q.mean)
    cost = (prior_trace - float(gram.diagonal()[: len(features.points)].sum())) / 2
    volume = float(q.root.diagonal().log().sum()) - np.log(2 * np.pi) / 2 * features.unknown_mean
    return Pass(q, log_likelihood - chi2 / 2 - volume - cost, count, dropped, interrupted, remainder_cost=cost)


def settle(
    features: Features, likelihood: Likelihood, batches: Callable[[], Iterable[Batch]], start: Variational | None
) -> Pass:
    """Passes until q stops moving."""
    found = one_pass(features, likelihood, batches(), start)
    if isinstance(likelihood, Gaussian):
        return found
    assert start is not None
    share = 1.0
    for _ in range(60):
        step = found.q.mean - start.mean
        # The step in units of q's own errors, summed over its directions, and the change of those errors.
        widening = float((found.q.root.diagonal() / start.root.diagonal()).log().abs().max())
        if found.interrupted or (float(step @ found.q.precision @ step) < 0.1 and widening < 0.1):
            return found
        trial = start.towards(found.q, share)
        try:
            tried = one_pass(features, likelihood, batches(), trial)
        except torch.linalg.LinAlgError:  # the step overflowed
            share /= 4
            continue
        if tried.elbo > found.elbo - 1e-3 or tried.interrupted:
            start, found, share = trial, tried, min(1.0, 2 * share)
        else:
            share /= 4
        if share < 1e-3:
            break
    converged = float(step @ found.q.precision @ step) < 0.05 * len(step)
    return Pass(start, found.elbo, found.rows, found.dropped, converged=converged)


def sites(features: Features, q: Variational, likelihood: Likelihood, batch: Batch) -> FloatArray:
    """Rows of q's mean and variance at each point, and of the slope and the precision of `Likelihood.sites`."""
    parts = []
    for x, y, noise, offset in pieces(features, batch):
        phi = lower_times(features.inverse_factor, features.cross(x))
        mean, variance = q.mean @ phi + offset, q.spread(phi).square().sum(0)
        parts.append(torch.stack([mean, variance, *likelihood.sites(y, noise, mean, variance)[1:]]))
    return torch.cat(parts, dim=1).numpy(force=True)
