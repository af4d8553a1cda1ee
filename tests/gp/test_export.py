"""GPyTorch's own algebra, on an exported model, gives gpnb's band."""

import gpytorch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gpnb


def toy(count, inputs=1, size=1.0):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (count, inputs))
    return x, size * (5 + rng.normal(np.sin(x[:, 0]), 0.2))


def assert_same_band(post, model, x, tolerance):
    ours, theirs = post.predict(x), model(torch.tensor(x))
    assert np.all(np.abs(theirs.mean.detach().numpy() - ours.mean) < tolerance * ours.std)
    assert_allclose(theirs.covariance_matrix.diagonal().detach().sqrt(), ours.std, rtol=tolerance)


@pytest.mark.parametrize(
    ("prior", "count", "inputs", "size", "yerr"),
    [
        (gpnb.GP(gpnb.Matern(1.5)), 900, 1, 1.0, None),
        (gpnb.GP(gpnb.RBF(), mean=5e-6), 60, 2, 1e-6, 1e-7),
        (gpnb.GP(gpnb.Periodic() + gpnb.Linear(origin=5), mean=np.cos), 60, 1, 1.0, 0.1),
    ],
)
def test_an_exact_gp(prior, count, inputs, size, yerr):
    post = prior.fit(*toy(count, inputs, size), yerr)
    assert_same_band(post.best, post.to_gpytorch()[0], toy(20, inputs)[0] * 1.2, 1e-3)


def test_the_likelihood_and_further_training():
    x, y = toy(80)
    post = gpnb.GP(gpnb.RBF(), mean=5.0).fit(x, y)
    model, likelihood = post.to_gpytorch()
    assert_allclose(likelihood(model(torch.tensor(x[:5]))).stddev.detach(), post.best.predict(x[:5]).std_observed)
    assert model(torch.rand(3, 4, 1, dtype=torch.float64)).mean.shape == (3, 4)
    evidence = len(x) * gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model.train())(
        model(*model.train_inputs), model.train_targets
    )
    assert evidence.item() == pytest.approx(post.log_likelihood, abs=1e-6)
    evidence.backward()
    assert all(parameter.grad.abs().max() < 0.05 for parameter in model.parameters()), "it is at the optimum"


def test_an_svgp():
    post = gpnb.SVGP(gpnb.RBF()).fit(*toy(2500), rng=0)
    assert_same_band(post, post.to_gpytorch()[0], toy(20)[0], 0.03)
