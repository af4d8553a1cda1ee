"""The posterior of a sparse variational GP. It holds none of the training data."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.gp.export import ExportedKernel, ExportedSVGP, gaussian_likelihood
from gpnb.gp.kernel import Pairs
from gpnb.gp.matrices import strips
from gpnb.gp.parameters import Values
from gpnb.gp.posterior import Conditioned
from gpnb.gp.scatter import Scatter
from gpnb.gp.solver import Solution
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.likelihoods import Gaussian, Likelihood
from gpnb.gp.sparse.missed import Missed, correlations
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.variational import Variational
from gpnb.results import Prediction
from gpnb.saved import Saved
from gpnb.verdicts import Finding, Verdict


@dataclass(eq=False)
class VariationalSolver(Solution):
    """The covariance has three parts: that of q, the measured `missed` part, and the kernel's remainder.

    Among the data, the measurement takes the remainder's place. Away from them the remainder grows far beyond its usual
    size, and counts in full. `level` was taken off y, so that a large constant costs no digits.
    """

    features: Features
    q: Variational
    missed: Missed
    level: float
    values: Values
    log_likelihood: float
    likelihood: Likelihood
    scatter: Scatter | None

    def noise_variance(self, x: FloatArray) -> FloatArray:
        noise = self.values["noise"] * (self.scatter(x) if self.scatter else np.ones(len(x)))
        return noise**2 * self.likelihood.noise_variance

    def _parts(self, x: FloatArray) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor, Tensor]]:
        """Strip by strip: the features, q's variance, the missed one, the remainder, and its share that counts."""
        for rows in strips(len(x), len(self.features.points), 2**21):
            points = self.features.points.new_tensor(x[rows])
            phi = self.features(points)
            statistical, remainder = self.q.spread(phi).square().sum(0), self.features.remainder(points, phi)
            # A fit misses most at the edges, where it is least certain, and between the inducing points.
            shape = (statistical / self.missed.statistical + remainder / (self.missed.remainder + 1e-300)) / 2
            missed = self.missed.variance * shape.clamp_max(10)
            share = remainder / (remainder + 10 * self.missed.remainder + 1e-300)
            # Too few points favour a small amplitude. Far from them all, the band still opens to the function's size.
            prior = self.features.prior_variance(points) + 1e-300
            share = share.maximum((remainder / prior) ** 4 * self.missed.variation / prior)
            yield rows, phi, statistical, missed, remainder, share

    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = np.empty((2, len(x)))
        for rows, phi, statistical, missed, remainder, share in self._parts(x):
            mean[rows] = (self.q.mean @ phi).numpy(force=True)
            variance[rows] = (statistical + missed + share * remainder).numpy(force=True)
        return mean + self.level, variance

    def weighted_sums(self, x: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        features, new = self.features, self.features.points.new_tensor
        points, plain = new(x), new(np.eye(len(x)) if weights is None else weights.T)
        of_missed, of_remainder = plain.clone(), plain.clone()
        summed, explained = plain.new_zeros(2, len(self.q.mean), plain.shape[1])
        for rows, phi, _, missed, _, share in self._parts(x):
            of_missed[rows] *= missed.sqrt()[:, None]
            of_remainder[rows] *= share.sqrt()[:, None]
            summed += phi @ plain[rows]
            explained += phi * features.prior_precision[:, None] @ of_remainder[rows]
        spread = self.q.spread(summed)
        covariance = spread.T @ spread - explained.T @ explained
        for rows in strips(len(x), len(x), 2**21):
            prior = features.kernel.evaluate(features.values, Pairs(points[rows], points, nearby=True))
            shape = correlations(points[rows], points, self.missed.lengths)
            covariance += of_remainder[rows].T @ (prior @ of_remainder) + of_missed[rows].T @ (shape @ of_missed)
        mean = self.q.mean @ summed + self.level * plain.sum(0)
        return mean.numpy(force=True), ((covariance + covariance.T) / 2).numpy(force=True)


@dataclass(frozen=True, eq=False, repr=False)
class SparsePosterior(Conditioned):
    """The result of `SVGP.fit`, from `points` rows. `pulls` are those of a sample of them.

    With a Bernoulli or Poisson likelihood, all methods describe the latent function, except `response`.
    """

    prior: SparseModel
    solver: VariationalSolver
    points: int
    pulls: FloatArray
    errors: Values
    finished: bool
    checks: Verdict
    input_names: tuple[str, ...]

    @property
    def inducing_points(self) -> FloatArray:
        """One row for each."""
        return self.solver.features.points.numpy(force=True).copy()

    @property
    def support(self) -> FloatArray:
        return self.inducing_points

    def _findings(self) -> Iterator[Finding]:
        return iter(self.checks.findings)

    def _saved(self) -> Saved:
        solver, likelihood = self.solver, self.prior.likelihood
        sparse = {
            "inducing": self.prior.inducing,
            "likelihood": [type(likelihood).__name__, vars(likelihood)],
            "jitter": solver.features.jitter,
            "missed": asdict(solver.missed),
            "scatter": solver.scatter and vars(solver.scatter),
            "level": solver.level,
            "elbo": solver.log_likelihood,
            "points": self.points,
            "errors": self.errors,
            "complete": self.complete,
            "verdict": self.verdict.as_json(),
        }
        q = {name: getattr(solver.q, name).numpy(force=True) for name in ("precision", "shift")}
        return self._with_model("sparse", {"sparse": sparse}, q | {"pulls": self.pulls})

    @property
    def complete(self) -> bool:
        return self.finished

    def response(self, x: ArrayLike) -> Prediction:
        """The expected measurement: a probability, or a rate per unit of exposure. Otherwise the same as `predict`.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> efficiency = gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.Bernoulli()).fit(x, y > 0, rng=0)
        >>> efficiency.response([1.5]).mean.round()
        array([1.])
        """
        return self.prior.likelihood.response(self.predict(x))

    def to_gpytorch(self) -> tuple[Any, Any]:
        """The model with its inducing points and q, as modules of GPyTorch in float64. It must be a Gaussian one.

        Returns
        -------
        model, likelihood
            An `ApproximateGP` in evaluation mode, and a likelihood with the typical noise. The band is the textbook
            one, which differs from gpnb's where the inducing points are too few.

        Examples
        --------
        >>> model, likelihood = gpnb.SVGP(gpnb.RBF(), inducing=8).fit(x, y, rng=0).to_gpytorch()
        >>> len(model.variational_strategy.inducing_points)
        8
        """
        if not isinstance(self.prior.likelihood, Gaussian):
            raise ValueError("Only an SVGP with a Gaussian likelihood has a counterpart in GPyTorch.")
        features, q, count = self.solver.features, self.solver.q, len(self.support)
        # GPyTorch takes the mean as known. Its error goes into the weights whose features add up to a constant.
        constant = features.inverse_factor[:count, :count].sum(1, keepdim=True)
        merge = torch.hstack([torch.eye(count), constant.cpu()])[:, : len(q.mean)]
        jitter = features.jitter * float(features.prior_variance(features.points).mean())
        model = ExportedSVGP(features.points.cpu(), q.mean[:count].cpu(), merge @ q.covariance.cpu() @ merge.T, jitter)
        model.known_mean = self.prior.known_mean
        model.level = self.solver.level + float(q.mean[count:].sum())
        model.covar_module = ExportedKernel(self.prior.kernel, self.solver.values)
        return model.eval(), gaussian_likelihood(self.solver.values["noise"])

    def _error(self, name: str) -> FloatArray:
        return self.errors[name]

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "points", f"{self.points:,}"
        yield "inducing points", str(len(self.support))
        yield "ELBO", f"{self.log_likelihood:.2f}"
        shown = self.params.items()
        yield from ((name, repr(value)) for name, value in shown if name != "noise" or self.prior.likelihood.direct)
