"""The layers that the models are stacked from. They see only scaled numbers, in float64."""

import math
from typing import Any

import torch
from gpytorch import constraints, kernels, models, variational
from gpytorch.distributions import MultivariateNormal
from scipy.stats import qmc
from torch import Tensor, nn
from torch.distributions import Normal


class _Marginals(variational.VariationalStrategy):
    """GPyTorch's whitened strategy, for marginals alone. Its lazy covariances make a step about twice as slow."""

    def forward(
        self, x: Tensor, points: Tensor, inducing_values: Tensor, variational_inducing_covar: Any, **_: Any
    ) -> Normal:
        # The amplitude comes last, so that the jitter is relative to it.
        kernel = self.model.kernel.forward
        unit = torch.eye(len(points), dtype=x.dtype)
        factor = torch.linalg.cholesky(kernel(points, points) + self.jitter_val * unit)
        features = torch.linalg.solve_triangular(factor, kernel(points, x), upper=False)
        variance = 1 + ((variational_inducing_covar.to_dense() - unit) @ features * features).sum(1)
        amplitude = self.model.log_amplitude.exp()
        return Normal(amplitude * (inducing_values @ features).T, amplitude * variance.clamp_min(1e-14).sqrt().T)


class Layer(models.ApproximateGP):
    """`outputs` sparse GPs that share an RBF kernel and the inducing `points`. A call gives q(f), (rows, outputs).

    q is whitened, and moves by natural gradients. That of a `hidden` layer is left to Adam, since nothing keeps its
    curvature positive. It starts narrow, so that it adds little noise.
    """

    def __init__(
        self, points: Tensor, outputs: int, lengthscale: float, amplitude: float, jitter: float, hidden: bool = False
    ) -> None:
        count, inputs = points.shape
        family = variational.CholeskyVariationalDistribution if hidden else variational.NaturalVariationalDistribution
        q = family(count, torch.Size([outputs]), mean_init_std=0)
        super().__init__(_Marginals(self, points, q, jitter_val=jitter))
        by_its_log = constraints.Positive(torch.exp, torch.log)
        self.kernel = kernels.RBFKernel(ard_num_dims=inputs, lengthscale_constraint=by_its_log)
        self.log_amplitude = nn.Parameter(torch.tensor(math.log(amplitude)))
        self.q = q
        # Second names for GPyTorch's parameters. These go into files.
        self.points = self.variational_strategy.inducing_points
        self.log_lengths = nn.init.constant_(self.kernel.raw_lengthscale, math.log(lengthscale))
        self.set_q(torch.zeros(count), torch.eye(count) * (0.05 if hidden else 1))
        self.variational_strategy.variational_params_initialized.fill_(1)
        self.double()

    def set_q(self, mean: Tensor, root: Tensor) -> None:
        """q = N(mean, rootᵀ root)."""
        self.q.initialize_variational_distribution(MultivariateNormal(mean, root.mT @ root))


def network(inputs: int, width: int, outputs: int) -> nn.Module:
    """A plain network with two hidden layers."""
    return nn.Sequential(
        nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
    )


def normal_nodes(dimensions: int) -> Tensor:
    """(32, 1, dimensions) evenly spread standard normal points, so that a prediction needs no random numbers."""
    return torch.special.ndtri(torch.tensor(qmc.Sobol(dimensions, scramble=False).random(32)) + 1 / 64)[:, None]
