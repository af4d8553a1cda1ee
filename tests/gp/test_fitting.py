import warnings

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from iminuit import Minuit
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels as sk

import gpnb
from gpnb.gp.fitting import solve
from gpnb.gp.solver import central_differences


def toy(size=80, inputs=1, seed=0, kernel=None, noise=0.2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (size, inputs))
    truth = gpnb.GP(kernel or gpnb.Matern(2.5, 1.5 * inputs, 1.0)).sample(x, rng=rng)[0]
    return x, truth + noise * rng.normal(size=size)


def scikit_learn_optimum(x, y, shape, restarts):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kernel = 1.0 * shape + sk.WhiteKernel(0.1)
        peer = GaussianProcessRegressor(kernel, n_restarts_optimizer=restarts, random_state=0).fit(x, y)
    return peer.log_marginal_likelihood_value_


@pytest.mark.parametrize(("size", "inputs"), [(40, 1), (60, 3), (450, 1), (450, 2)])
def test_reaches_the_optimum_of_scikit_learn(size, inputs):
    x, y = toy(size, inputs)
    best = scikit_learn_optimum(x, y, sk.RBF(np.ones(inputs)), restarts=3 if size < 100 else 0)
    post = gpnb.GP(gpnb.RBF(), mean=0.0).fit(x, y)
    assert post.log_likelihood > best - 0.01
    assert np.shape(post.params["lengthscale"].value) == ((inputs,) if inputs > 1 else ())


@pytest.mark.parametrize("kind", ["fast", "faint"])
def test_finds_what_a_small_subset_would_miss(kind):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 1000)
    truth = {"fast": gpnb.RBF(0.003, 1.0), "faint": gpnb.RBF(0.03, 0.07)}[kind]
    y = gpnb.GP(truth).sample(x, rng=rng)[0] + 0.3 * rng.normal(size=1000)
    at_truth = gpnb.GP(truth, mean=0.0, noise=0.3).condition(x, y)
    assert gpnb.GP(gpnb.RBF(), mean=0.0).fit(x, y).log_likelihood > at_truth.log_likelihood


KERNELS = {
    "rbf": lambda origin: gpnb.RBF(),
    "matern": lambda origin: gpnb.Matern(1.5),
    "trend": lambda origin: gpnb.Matern(2.5) + gpnb.Linear(origin=origin),
    "network": lambda origin: gpnb.NeuralNetwork(origin=origin),
    "varying": lambda origin: gpnb.VaryingLengthscale(origin=origin),
    "mirror": lambda origin: gpnb.Mirror(gpnb.RBF(), origin),
    "periodic": lambda origin: gpnb.Periodic() * gpnb.RBF(),
    "foreign": lambda origin: gpnb.FromGPyTorch(gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel())),
}


@pytest.mark.parametrize("name", KERNELS)
def test_units_and_offsets_do_not_matter(name):
    (x, y), new, epoch = toy(50), np.linspace(0, 10, 9), 1.6e9
    in_hours = gpnb.GP(KERNELS[name](0.0)).fit(x, y, 0.1)
    in_seconds = gpnb.GP(KERNELS[name](epoch)).fit(epoch + 3600 * x, 1e4 * y + 1e9, 1e3)
    # The draws of the average follow its mode, which is found only to a small part of its error.
    for first, second, tolerance in (in_hours.best, in_seconds.best, 2e-3), (in_hours, in_seconds, 0.02):
        hours, seconds = first.predict(new), second.predict(epoch + 3600 * new)
        assert_allclose((seconds.mean - 1e9) / 1e4, hours.mean, atol=0.1 * tolerance)
        assert_allclose(seconds.std / 1e4, hours.std, rtol=tolerance)


@pytest.mark.parametrize("name", KERNELS)
def test_gradient_matches_differences(name):
    post = gpnb.GP(KERNELS[name](0.0)).fit(*toy(30), 0.1)
    problem, space = post.solver.problem, post.fit.space
    u = space.starts(3)[1]
    expected = central_differences(lambda v: solve(problem, space.values(v)).log_likelihood, u, 1e-5)
    assert_allclose(solve(problem, space.values(u)).gradient(space, u), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [gpnb.RBF, gpnb.Matern])
def test_errors_and_profile_agree_with_minuit(kind):
    x, y = toy(120)

    def cost(lengthscale, amplitude, noise):
        prior = gpnb.GP(kind(lengthscale=lengthscale, amplitude=amplitude), noise=noise)
        return -2 * prior.condition(x, y, 0.1).log_likelihood

    minuit = Minuit(cost, 1.5, 1.0, 0.2)
    minuit.limits = [(1e-3, None)] * 3
    minuit.migrad().hesse().minos("lengthscale")
    post = gpnb.GP(kind()).fit(x, y, 0.1)
    for name, parameter in post.params.items():
        assert parameter.value == pytest.approx(minuit.values[name], rel=0.01)
        assert parameter.error == pytest.approx(minuit.errors[name], rel=0.03)
    minos = minuit.merrors["lengthscale"]
    expected = minuit.values["lengthscale"] + np.array([minos.lower, minos.upper])
    assert_allclose(post.profile("lengthscale").interval(), expected, rtol=0.01)


def test_small_scatter_is_fitted_as_small():
    x, y = toy(200, noise=0.0002)
    assert gpnb.GP(gpnb.Matern()).fit(x, y).params["noise"].value == pytest.approx(0.0002, rel=0.25)


def test_fixed_values_stay_and_poor_starts_do_no_harm():
    x, y = toy()
    post = gpnb.GP(gpnb.RBF(gpnb.Fixed(0.9)), noise=gpnb.Fixed(0.25)).fit(x, y)
    assert (post.params["lengthscale"].value, post.params["noise"].value, post.params["noise"].error) == (0.9, 0.25, 0)
    misled = gpnb.GP(gpnb.RBF(1e-7, 1e5), noise=0.0).fit(x, y)
    assert misled.log_likelihood == pytest.approx(gpnb.GP(gpnb.RBF()).fit(x, y).log_likelihood, abs=1e-3)


def test_finds_a_period_and_two_time_scales():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 300, 220))
    daily = gpnb.GP(gpnb.Periodic()).fit(t, np.sin(2 * np.pi * t / 24) ** 3 + 0.2 * rng.normal(size=220))
    assert daily.params["period"].value == pytest.approx(24, rel=0.01)
    t = np.linspace(0, 300, 1500)
    y = gpnb.GP(gpnb.Matern(1.5, 40, 2.0) + gpnb.Matern(1.5, 1, 0.5)).sample(t, rng=1)[0] + 0.1 * rng.normal(size=1500)
    params = gpnb.GP(gpnb.Matern(1.5, 100, name="slow") + gpnb.Matern(1.5, name="fast")).fit(t, y).params
    assert params["fast.lengthscale"].value == pytest.approx(1, rel=0.25)
    assert params["slow.lengthscale"].value > 15


def test_a_hundred_thousand_points_of_one_input():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1000, 100_000)
    truth = gpnb.GP(gpnb.Matern(1.5, 3.0, 1.0), mean=0.0).condition([-1e3], [0], 1).sample(t, rng=rng)[0]
    post = gpnb.GP(gpnb.Matern(1.5)).fit(t, truth + 0.3 * rng.normal(size=len(t)))
    for name, expected in {"lengthscale": 3.0, "amplitude": 1.0, "noise": 0.3}.items():
        assert abs(post.params[name].value - expected) < 3.5 * post.params[name].error < 0.2 * expected


def warnings_of(post):
    return " ".join(post.verdict.warnings)


def test_verdict_passes_a_right_model_and_names_wrong_ones():
    x, y = toy(150)
    right = gpnb.GP(gpnb.Matern(2.5))
    assert right.fit(x, y).verdict.ok
    assert "No noise is needed" in " ".join(right.fit(x, y, 0.23).verdict.notes)
    assert "too wide" in warnings_of(gpnb.GP(gpnb.Matern(2.5, 1.5, 1.0)).condition(x, y, 0.1))
    assert "too narrow" in warnings_of(right.fit(x, y, 0.6))
    assert "1 point(s) lie far" in warnings_of(right.fit(x, y + 3 * (np.arange(150) == 70)))
    assert "cannot fix" in warnings_of(right.fit(x[:4], y[:4]))
    assert "origin" in warnings_of(gpnb.GP(gpnb.NeuralNetwork()).fit(x + 1e4, y))
    assert not right.fit(x, np.ones(150)).verdict.ok


def test_verdict_names_a_collapsed_length_scale():
    x = np.linspace(0, 10, 60)
    rough = gpnb.GP(gpnb.Matern(0.5, 3.0, 1.0)).sample(x, rng=0)[0]
    assert "collapsed" in warnings_of(gpnb.GP(gpnb.RBF(), noise=gpnb.Fixed(0.01)).fit(x, rough))
    assert "collapsed" not in warnings_of(gpnb.GP(gpnb.Matern(0.5), noise=gpnb.Fixed(0.01)).fit(x, rough))


def test_names_stay_text_in_the_display():
    html = gpnb.GP(gpnb.RBF(name="<b>$x$")).fit(*toy(30))._repr_html_()
    assert "<b>" not in html
    assert "$x$" not in html


@pytest.mark.slow
def test_bands_and_integrals_cover_on_toys():
    grid, pulls, integral_pulls = np.linspace(0, 30, 301), [], []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        truth = 5 + gpnb.GP(gpnb.Matern(2.5, 2.0, 1.0)).sample(grid, rng=rng)[0]
        rows = rng.choice(301, 150, replace=False)
        post = gpnb.GP(gpnb.Matern(2.5)).fit(grid[rows], truth[rows] + 0.3 * rng.normal(size=150))
        band, integral = post.predict(grid), post.integrate(0, 30)
        pulls.append((band.mean - truth) / band.std)
        integral_pulls.append((integral.value - np.trapezoid(truth, grid)) / integral.error)
    assert np.mean(np.abs(pulls) < 1) == pytest.approx(0.68, abs=0.03)
    assert np.std(integral_pulls) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "x", [np.arange(1100.0), (np.random.default_rng(1).uniform(0, 100, (30, 1)) + np.arange(3) / 100).ravel()]
)
def test_finds_the_period_of_long_and_of_clustered_series(x):
    y = np.sin(2 * np.pi * x / 3.37) + 0.3 * np.random.default_rng(0).normal(size=len(x))
    period = gpnb.GP(gpnb.Periodic()).fit(x, y).params["period"].value
    assert period == pytest.approx(3.37, rel=0.01)


def test_verdict_names_an_amplitude_that_vanished():
    post = gpnb.GP(gpnb.RBF()).fit(np.linspace(0, 10, 60), np.random.default_rng(2).normal(size=60))
    assert "amplitude_vanished" in post.verdict.codes
    assert (post.verdict.ok, post.best.verdict.ok) == (True, False)
    assert post.predict([5]).std > 1.3 * post.best.predict([5]).std


def test_data_frames_are_matched_by_column_name():
    x, y = toy(40, 2)
    table = pd.DataFrame(x, columns=["a", "b"])
    post = gpnb.GP(gpnb.RBF()).fit(table, y)
    assert_allclose(post.predict(table[["b", "a"]]).mean, post.predict(x).mean)
    with pytest.raises(ValueError, match="no column 'b'"):
        post.predict(table.rename(columns={"b": "c"}))


def test_every_tensor_is_made_on_the_chosen_device():
    x, y = toy(300, 2)
    expected = gpnb.GP(gpnb.RBF()).fit(x, y).predict(x).std
    with torch.device("meta"):  # a tensor made without naming its device lands here, and cannot be computed with
        post = gpnb.GP(gpnb.RBF(), device="cpu").fit(x, y)
        assert_allclose(post.predict(x).std, expected)
        assert post.integrate([0, 0], [1, 1]).error > 0
    with pytest.raises(ValueError, match="device"):
        gpnb.GP(gpnb.RBF(), device="abacus")
