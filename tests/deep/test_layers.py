import gpytorch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gpnb
from gpnb.deep.inputs import feature_scaling
from gpnb.deep.layers import Layer
from gpnb.deep.stack import curvature_term

X = torch.tensor(np.random.default_rng(0).normal(size=(30, 2)))


def test_a_layer_agrees_with_gpytorchs_own_strategy():
    layer = Layer(X[:8], 3, lengthscale=0.8, amplitude=1.3, jitter=1e-8).requires_grad_(False)
    mean = X[:24, 0].view(3, 8)
    root = 0.5 * torch.eye(8) + 0.2 * X[:8, 1] * X[8:16, :1]
    layer.set_q(mean, root)

    class Peer(gpytorch.models.ApproximateGP):
        def forward(self, x):
            covariance = 1.3**2 * torch.exp(-(torch.cdist(x, x) ** 2) / 2 / 0.8**2)
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)).double(), covariance)

    q = gpytorch.variational.CholeskyVariationalDistribution(8, torch.Size([3])).double()
    q.variational_mean.data = mean
    q.chol_variational_covar.data[:] = torch.linalg.cholesky(root.T @ root)
    peer = Peer(None)
    peer.variational_strategy = gpytorch.variational.VariationalStrategy(peer, X[:8], q, jitter_val=1e-8)
    peer.variational_strategy.variational_params_initialized.fill_(1)
    with torch.no_grad():
        found, expected = layer(X[8:]), peer(X[8:])
        assert_allclose(found.mean.T, expected.mean, atol=1e-4)
        assert_allclose(found.variance.T, expected.variance, atol=1e-4)


def test_one_natural_step_with_the_curvature_gives_the_exact_posterior_of_gaussian_data():
    layer = Layer(X, 1, lengthscale=0.8, amplitude=1.3, jitter=1e-8)
    y = X[:, :1].sin()
    f = layer(X)
    log_probs = -(y - f.mean).square().sum(1) / 0.02 + curvature_term(f.variance, torch.full_like(y, 100))
    (layer.variational_strategy.kl_divergence().sum() - log_probs.sum()).backward()
    gpytorch.optim.NGD(layer.q.parameters(), num_data=1, lr=1).step()
    exact = gpnb.GP(gpnb.RBF(0.8, 1.3), mean=0.0, noise=0.1).condition(X.numpy(), y.numpy()).predict(X.numpy() + 0.3)
    f = layer.requires_grad_(False)(X + 0.3)
    assert_allclose(torch.cat([f.mean, f.variance], 1).T, [exact.mean, exact.std**2], atol=1e-4)


@pytest.mark.parametrize("markers", [[-999], [9999], [-999, 999], [-999, -99], [-1e30]])
@pytest.mark.parametrize("values", [[0, 1], [0, 1, 2], range(8), [0, 0.5, 4], np.linspace(-3, 3, 100) ** 3 / 9])
def test_markers_do_not_set_a_scale(values, markers):
    column = np.repeat(values, 5)
    marked = np.append(column, np.repeat(markers, len(column)))
    (centre,), (width,) = feature_scaling(marked[:, None])
    assert column.min() < centre < column.max()
    assert 0.03 < width / np.ptp(column) < 0.5
