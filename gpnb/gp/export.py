"""Fitted models as GPyTorch modules, to be used or trained further there. All are in float64."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch import settings, variational
from torch import Tensor, nn

from gpnb.arrays import FloatArray
from gpnb.gp.kernel import Kernel, Pairs
from gpnb.gp.model import Model
from gpnb.gp.parameters import Role, Values
from gpnb.gp.solver import ExactSolver

#: In place of a flat prior, an unknown mean gets one that is this many times as wide as its error.
BROAD = 300.0


@contextmanager
def _exactly() -> Iterator[None]:
    """GPyTorch would solve at random above 800 points, and its absolute floors would widen a band of small numbers."""
    with settings.fast_computations(False, False, False), settings.min_variance(double_value=1e-300):
        yield


class ExportedKernel(gpytorch.kernels.Kernel):
    """One of gpnb's kernels, plus a constant `variance`. Its parameters are the logarithms of the hyperparameters."""

    def __init__(self, kernel: Kernel, values: Values, variance: float = 0.0) -> None:
        super().__init__()
        self.kernel, self.variance = kernel, variance
        self.raw = nn.ParameterList()
        for parameter in kernel.parameters:
            value = torch.tensor(values[parameter.name])
            self.raw.append(nn.Parameter(value if parameter.role is Role.REAL else value.log(), not parameter.fixed))

    def forward(self, a: Tensor, b: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if a.ndim > 2:  # a batch
            return torch.stack(
                [self.forward(*pair, diag) for pair in zip(a, b.expand(len(a), *b.shape[1:]), strict=True)]
            )
        pairs = zip(self.kernel.parameters, self.raw, strict=True)
        values = {parameter.name: raw if parameter.role is Role.REAL else raw.exp() for parameter, raw in pairs}
        return self.kernel.evaluate(values, Pairs(a, b, diagonal=diag)) + self.variance


class _Prior:
    """What the exact and the variational module share."""

    known_mean: Callable[[FloatArray], FloatArray]
    level: float
    covar_module: ExportedKernel

    def forward(self, x: Tensor) -> Any:
        mean = x.new_tensor(self.known_mean(x.flatten(0, -2).numpy(force=True)) + self.level)
        return gpytorch.distributions.MultivariateNormal(mean.view(x.shape[:-1]), self.covar_module(x))

    def __call__(self, *inputs: Tensor, **options: Any) -> Any:
        with _exactly():
            return super().__call__(*inputs, **options)  # type: ignore[misc]


class ExportedExactGP(_Prior, gpytorch.models.ExactGP):
    """What `Posterior.to_gpytorch` gives."""


class ExportedSVGP(_Prior, gpytorch.models.ApproximateGP):
    """What `SparsePosterior.to_gpytorch` gives. `mean` and `covariance` are those of q, whitened."""

    def __init__(self, points: Tensor, mean: Tensor, covariance: Tensor, jitter: float) -> None:
        q = variational.CholeskyVariationalDistribution(len(points)).double()
        q.variational_mean.data = mean
        q.chol_variational_covar.data = torch.linalg.cholesky(covariance)
        super().__init__(variational.VariationalStrategy(self, points, q, jitter_val=jitter))
        self.variational_strategy.variational_params_initialized.fill_(1)


def gaussian_likelihood(noise: FloatArray) -> Any:
    """With this standard deviation, and no floor under it."""
    positive = gpytorch.constraints.Positive(torch.exp, torch.log)
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive).double()
    likelihood.raw_noise.data.fill_(2 * float(np.log(max(float(noise), 1e-150))))
    return likelihood.eval()


def exact_module(model: Model, solver: ExactSolver, y: FloatArray) -> tuple[Any, Any]:
    """The model and the likelihood of a solution."""
    problem, data = solver.problem, solver.problem.data
    if problem.terms or data.nuisance or data.covariance is not None:
        raise ValueError("GPyTorch has no counterpart of a model with ycov, steps, groups or a covariate.")
    likelihood = gaussian_likelihood(solver.values["noise"])
    if problem.scatter or data.variances.any():
        with settings.min_fixed_noise(double_value=1e-300):
            variances = torch.tensor(data.variances + solver.noise_variance(data.x))
            likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(variances).eval()
    module = ExportedExactGP(torch.tensor(data.x), torch.tensor(y), likelihood)
    module.known_mean, module.level, variance = model.known_mean, problem.offset, 0.0
    if problem.unknown_mean:
        module.level += solver.coefficient("mean").value
        variance = (BROAD * solver.coefficient("mean").error) ** 2
    module.covar_module = ExportedKernel(model.kernel, solver.values, variance)
    return module.eval(), likelihood
