import dataclasses

import gpytorch
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.special import erf, gamma, kv

import gpnb

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(7, 2)), RNG.normal(size=(5, 2))
X = np.linspace(0.1, 3, 6)


def distance(lengths):
    return np.linalg.norm((A[:, None] - B) / lengths, axis=-1)


@pytest.mark.parametrize("lengths", [0.7, [0.7, 3.0]])
def test_rbf(lengths):
    assert_allclose(gpnb.RBF(lengths, 2.0)(A, B), 4 * np.exp(-(distance(lengths) ** 2) / 2), rtol=1e-12)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_matern_against_the_bessel_form(nu):
    r = np.sqrt(2 * nu) * distance([0.7, 3.0])
    expected = 4 * 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)
    assert_allclose(gpnb.Matern(nu, [0.7, 3.0], 2.0)(A, B), expected, rtol=1e-10)


def test_periodic_divides_by_the_squared_length_scale():
    expected = np.exp(-2 * np.sin(np.abs(X[:, None] - X) / 2) ** 2 / 0.6**2)
    assert_allclose(gpnb.Periodic(2 * np.pi, 0.6, 1.0)(X), expected)


def test_linear():
    assert_allclose(gpnb.Linear([2.0, 3.0], origin=[1, -1])(A, B), (A - [1, -1]) * [4, 9] @ (B - [1, -1]).T)


def test_neural_network_is_the_average_over_random_units():
    u = np.random.default_rng(1).normal(size=(3, 400_000)) * [[0.8], [1 / 0.5], [1 / 2.0]]
    units = erf(u[0] + (A - 0.3) @ u[1:])
    assert_allclose(gpnb.NeuralNetwork([0.5, 2.0], 0.8, 1.0, origin=0.3)(A), units @ units.T / u.shape[1], atol=5e-3)


def test_varying_lengthscale_is_the_talks_formula():
    a, b, c, x, other = 1.7, 0.4, 0.3, X[:, None], X
    spread = (b * x + c) ** 2 + (b * other + c) ** 2
    expected = 4 * np.exp(-(x + other) / (2 * a)) * np.sqrt(2 * (b * x + c) * (b * other + c) / spread)
    assert_allclose(gpnb.VaryingLengthscale(c, b, a, 2.0)(X), expected * np.exp(-((x - other) ** 2) / spread))
    assert_allclose(gpnb.VaryingLengthscale(c, 0.0, gpnb.Fixed(np.inf), 2.0)(X), gpnb.RBF(c, 2.0)(X))


def test_mirror():
    kernel = gpnb.RBF(0.8, 1.5)
    assert_allclose(gpnb.Mirror(kernel)(A, B), kernel(A, B) + kernel(-A, B))
    assert_allclose(gpnb.Mirror(kernel, 1.0, inputs=[1])(A, B), kernel(A, B) + kernel(A * [1, -1] + [0, 2], B))


def test_sums_products_and_chosen_inputs():
    first, second = gpnb.RBF(0.8, 1.5, inputs=[0]), gpnb.Matern(0.5, 2.0, 3.0, inputs=[1])
    assert_allclose(first(A), gpnb.RBF(0.8, 1.5)(A[:, 0]))
    assert_allclose((first + second)(A), first(A) + second(A))
    assert_allclose((first * second + first)(A), first(A) * second(A) + first(A))
    assert_allclose((gpnb.RBF(2.0) * (first + second))(A), gpnb.RBF(2.0, 1.0)(A) * (first(A) + second(A)))


def free_names(kernel):
    return [parameter.name for parameter in kernel.parameters if not parameter.fixed]


def test_parts_are_named_and_a_product_has_one_amplitude():
    assert free_names(gpnb.RBF(name="slow") + gpnb.RBF() + gpnb.RBF())[::2] == [
        "slow.lengthscale",
        "rbf.lengthscale",
        "rbf2.lengthscale",
    ]
    assert free_names(gpnb.RBF() * gpnb.Matern()) == ["rbf.lengthscale", "rbf.amplitude", "matern.lengthscale"]
    assert free_names(gpnb.RBF() * gpnb.Linear()) == ["rbf.lengthscale", "linear.slope"]
    both = gpnb.RBF(amplitude=2) * gpnb.Matern(amplitude=3) * gpnb.Periodic()
    assert [name for name in free_names(both) if "amplitude" in name] == ["rbf.amplitude"]


def test_gpytorch_kernel_keeps_its_values():
    module = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel(ard_num_dims=2)).double()
    module.base_kernel.lengthscale, module.outputscale = torch.tensor([0.5, 2.0]), 3.0
    expected = module(torch.tensor(A), torch.tensor(B)).to_dense().detach()
    assert_allclose(gpnb.FromGPyTorch(module)(A, B), expected, rtol=1e-9)


def test_gpytorch_kernel_is_exact_over_millions_of_length_scales():
    x = np.array([0, 0.5, 3e6, 3e6 + 0.5])
    module = gpytorch.kernels.MaternKernel(1.5).double()
    native = gpnb.Matern(1.5, module.lengthscale.item(), 1.0)
    assert_allclose(gpnb.FromGPyTorch(module)(x), native(x), atol=1e-8)


lengths = st.floats(0.05, 20)
leaves = st.one_of(
    st.builds(gpnb.RBF, lengths, lengths),
    st.builds(gpnb.Matern, st.sampled_from([0.5, 1.5, 2.5]), lengths, lengths),
    st.builds(gpnb.Periodic, lengths, lengths, lengths),
    st.builds(gpnb.Linear, lengths, lengths),
    st.builds(gpnb.NeuralNetwork, lengths, lengths, lengths),
    st.builds(gpnb.VaryingLengthscale, lengths, lengths, lengths, lengths),
)
kernels = st.recursive(
    leaves,
    lambda inner: (
        st.builds(lambda a, b: a + b, inner, inner)
        | st.builds(lambda a, b: a * b, inner, inner)
        | st.builds(gpnb.Mirror, inner, lengths)
    ),
    max_leaves=4,
)


@given(kernels)
def test_every_combination_is_a_covariance(kernel):
    matrix = kernel(np.linspace(-4, 9, 25))
    assert_allclose(matrix, matrix.T, atol=1e-12 * matrix.max())
    assert np.linalg.eigvalsh(matrix).min() >= -1e-11 * matrix.max()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: gpnb.RBF(length_scale=7.0), "length_scale"),
        (lambda: gpnb.RBF(-1.0), "lengthscale must be positive"),
        (lambda: gpnb.RBF(amplitude=[1, 2]), "single number"),
        (lambda: gpnb.Matern(nu=2), "nu must be"),
        (lambda: gpnb.RBF()(X), "No value for lengthscale, amplitude"),
        (lambda: gpnb.RBF([1, 2, 3], 1)(A), "3 values for 2 input"),
        (lambda: gpnb.RBF(1, 1, inputs=[2])(A), "input 2"),
        (lambda: gpnb.VaryingLengthscale(1, 1, 1, 1)(A), "takes one input"),
        (lambda: gpnb.RBF(name="a") + gpnb.Matern(name="a"), "named 'a'"),
        (lambda: gpnb.GP(gpytorch.kernels.RBFKernel()), "FromGPyTorch"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action()


def test_kernels_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        gpnb.RBF().lengthscale = 2
