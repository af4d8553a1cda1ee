import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.special import erf
from sklearn.gaussian_process import GaussianProcessRegressor, kernels as sk

import gpnb
from gpnb.gp.dense import DenseSolver
from gpnb.gp.state_space import StateSpaceSolver

BOTH_SOLVERS = pytest.mark.parametrize("kernel", [gpnb.RBF(1.0, 1.0), gpnb.Matern(1.5, 1.0, 1.0)])


def curve(size, inputs=1, seed=0):
    rng = np.random.default_rng(seed)
    x, yerr = rng.uniform(0, 10, (size, inputs)), rng.uniform(0.05, 0.2, size)
    return x, np.sin(x.sum(axis=1)) + yerr * rng.normal(size=size), yerr


@pytest.mark.parametrize("size", [30, 800, 801])
@pytest.mark.parametrize(
    ("ours", "theirs", "inputs"),
    [
        (gpnb.RBF(1.3, 2.0), 4 * sk.RBF(1.3), 1),
        (gpnb.RBF([1.3, 2, 4], 2.0), 4 * sk.RBF([1.3, 2, 4]), 3),
        *[(gpnb.Matern(nu, 1.3, 2.0), 4 * sk.Matern(1.3, nu=nu), d) for nu in (0.5, 1.5, 2.5) for d in (1, 2)],
        (gpnb.Periodic(6.0, 0.8, 1.0) + gpnb.Linear(1.0), sk.ExpSineSquared(0.8, 6.0) + sk.DotProduct(0), 1),
    ],
)
def test_agrees_with_scikit_learn(ours, theirs, inputs, size):
    x, y, yerr = curve(size, inputs)
    new = curve(40, inputs, seed=1)[0] * 1.2
    with np.errstate(divide="ignore"):
        peer = GaussianProcessRegressor(theirs, alpha=yerr**2, optimizer=None).fit(x, y)
    mean, covariance = peer.predict(new, return_cov=True)
    post = gpnb.GP(ours, mean=0.0).condition(x, y, yerr)
    assert post.log_likelihood == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-8)
    assert_allclose(post.predict(new).mean, mean, atol=1e-8)
    assert_allclose(post.predict(new).std, np.sqrt(np.diag(covariance)), atol=1e-8)
    assert_allclose(post.covariance(new), covariance, atol=1e-8)


materns = st.builds(gpnb.Matern, st.sampled_from([0.5, 1.5, 2.5]), st.floats(0.05, 30), st.floats(0.1, 3))


@given(materns | st.builds(lambda a: a + gpnb.Matern(0.5, 0.3, 0.2), materns), st.booleans(), st.integers(2, 60))
def test_state_space_equals_dense_for_unsorted_and_repeated_times(kernel, unknown_mean, size):
    x, y, yerr = curve(size, seed=size)
    post = gpnb.GP(kernel, mean=None if unknown_mean else 0.3, noise=0.05).condition(x.round(1), y, yerr)
    fast, dense = post.solver, DenseSolver(post.solver.problem, post.solver.values)
    new = np.array([[12.0], [-1], [x[0, 0].round(1)], [3.33], [3.33]])
    weights = np.random.default_rng(0).normal(size=(2, 5))
    assert isinstance(fast, StateSpaceSolver)
    assert fast.log_likelihood == pytest.approx(dense.log_likelihood, abs=1e-8)
    assert_allclose(fast.pulls(), dense.pulls(), atol=1e-8)
    assert_allclose(fast.predict(new), dense.predict(new), atol=1e-8)
    for ours, expected in zip(fast.weighted_sums(new, weights), dense.weighted_sums(new, weights), strict=True):
        assert_allclose(ours, expected, atol=1e-8)


@BOTH_SOLVERS
def test_one_point(kernel):
    post = gpnb.GP(kernel, mean=0.0).condition([0.0], [1.0], 0.01)
    assert post.predict(0.0).std[0] == pytest.approx(0.0099995, abs=1e-9)


@BOTH_SOLVERS
def test_one_x_measured_twice(kernel):
    prediction = gpnb.GP(kernel).condition([2, 2], [1, 3], [1, 2]).predict(2)
    assert_allclose([prediction.mean[0], prediction.std[0]], [1.4, np.sqrt(0.8)])


@BOTH_SOLVERS
def test_errors_that_alternate_over_three_decades(kernel):
    x, y, _ = curve(900)
    yerr = np.resize([0.001, 1], 900)
    matrix = kernel(x)
    expected = np.diag(matrix - matrix @ np.linalg.solve(matrix + np.diag(yerr**2), matrix))
    variance = gpnb.GP(kernel, mean=0.0).condition(x, y, yerr).predict(x).std ** 2
    assert variance.min() > 0
    assert_allclose(variance, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [gpnb.RBF, gpnb.Matern])
@pytest.mark.parametrize("error", [2e-4, 7e-7])
def test_small_errors_meet_no_floor(kind, error):
    post = gpnb.GP(kind(lengthscale=1.0, amplitude=100 * error), mean=1.0).condition([0, 50], [1, 1], error)
    assert post.predict(0).std[0] == pytest.approx(error, rel=1e-4)


def test_errors_over_seven_decades():
    x = np.linspace(0, 16, 40)
    counts = 1e7 * np.exp(-x)
    kernel = gpnb.VaryingLengthscale(2.0, 0.0, 0.5, 1e7)
    prediction = gpnb.GP(kernel, mean=0.0).condition(x, counts, np.sqrt(counts)).predict(x)
    assert np.all(prediction.std <= np.sqrt(counts))
    assert np.all(np.abs(prediction.mean - counts) < np.sqrt(counts))


@BOTH_SOLVERS
def test_nan_rows_are_as_if_deleted_and_counted(kernel):
    x, y, yerr = curve(200)
    x[:10], y[10:30], yerr[30:40] = np.nan, np.nan, np.nan
    post, clean = (gpnb.GP(kernel).condition(x[i:], y[i:], yerr[i:]) for i in (0, 40))
    assert_allclose(post.predict([1, 5]).std, clean.predict([1, 5]).std)
    assert post.log_likelihood == clean.log_likelihood
    assert any("40 row(s)" in message for message in post.verdict.messages)


@BOTH_SOLVERS
def test_observed_band_never_takes_the_training_errors(kernel):
    x, y, yerr = curve(200)
    prediction = gpnb.GP(kernel, noise=0.3).condition(x, y[:, None], yerr).predict(x + 0.1)
    assert prediction.mean.shape == (200,)
    assert_allclose(prediction.std_observed, np.hypot(prediction.std, 0.3))


@BOTH_SOLVERS
def test_unknown_mean_is_the_limit_of_a_broad_constant(kernel):
    x, y, yerr = curve(30)
    post = gpnb.GP(kernel).condition(x, y + 5, yerr)
    broad = gpnb.GP(kernel + gpnb.RBF(1e12, 1e3), mean=0.0).condition(x, y + 5, yerr)
    assert_allclose(post.predict([3, 40]).mean, broad.predict([3, 40]).mean, atol=1e-5)
    assert_allclose(post.covariance([3, 40]), broad.covariance([3, 40]), atol=1e-5)
    assert post.log_likelihood == pytest.approx(broad.log_likelihood + np.log(1e3 * np.sqrt(2 * np.pi)), abs=1e-4)


@BOTH_SOLVERS
@pytest.mark.parametrize("mean", [None, 0.4, np.cos])
def test_pulls_equal_refits_without_each_point(kernel, mean):
    x, y, yerr = curve(12)
    prior, expected = gpnb.GP(kernel, mean=mean, noise=0.1), []
    for i in range(12):
        others = prior.condition(*(np.delete(array, i, axis=0) for array in (x, y, yerr))).predict(x[i])
        expected.append((y[i] - others.mean[0]) / np.hypot(others.std_observed[0], yerr[i]))
    assert_allclose(prior.condition(x, y, yerr).pulls, expected, atol=1e-9)


@BOTH_SOLVERS
def test_full_error_covariance(kernel):
    x, y, yerr = curve(25)
    ycov = np.diag(yerr**2) + 0.3**2
    inverse = np.linalg.inv(kernel(x) + ycov)
    post = gpnb.GP(kernel, mean=0.0).condition(x, y, ycov=ycov)
    assert_allclose(post.predict(x).mean, kernel(x) @ inverse @ y, atol=1e-9)
    assert_allclose(post.covariance(x), kernel(x) - kernel(x) @ inverse @ kernel(x), atol=1e-9)


@BOTH_SOLVERS
@pytest.mark.parametrize("mean", [None, np.cos])
def test_samples_have_the_stated_moments(kernel, mean):
    prior, new = gpnb.GP(kernel, mean=mean), np.array([11.0, 2.0, 2.5, 2.0, 30.0])
    post = prior.condition(*curve(8))
    samples = post.sample(new, size=40_000, rng=0)
    assert_allclose(samples.mean(axis=0), post.predict(new).mean, atol=0.02)
    assert_allclose(np.cov(samples.T), post.covariance(new), atol=0.03)
    assert_allclose(np.cov(prior.sample(new, size=40_000, rng=0).T), kernel(new), atol=0.03)
    assert_allclose(post.sample(new, 2, rng=3), post.sample(new, 2, rng=3))


def test_samples_deform_smoothly():
    x = np.linspace(0, 10, 200)
    before, after = (gpnb.GP(gpnb.RBF(length, 1.0)).sample(x, 3, rng=0) for length in (1.0, 1.01))
    assert 0 < np.abs(before - after).max() < 0.05


def test_integral_against_the_closed_form():
    x, y, yerr = curve(15)
    kernel, length = gpnb.RBF(1.0, 1.0), 6.0
    with_data = np.sqrt(np.pi / 2) * (erf((8 - x[:, 0]) / np.sqrt(2)) - erf((2 - x[:, 0]) / np.sqrt(2)))
    prior_variance = np.sqrt(2 * np.pi) * length * erf(length / np.sqrt(2)) + 2 * (np.exp(-(length**2) / 2) - 1)
    weights = np.linalg.solve(kernel(x) + np.diag(yerr**2), with_data)
    integral = gpnb.GP(kernel, mean=0.0).condition(x, y, yerr).integrate(2, 8)
    assert_allclose([integral.value, integral.error], [weights @ y, np.sqrt(prior_variance - weights @ with_data)])


def test_integral_of_a_rough_process_and_of_a_box():
    rough = gpnb.GP(gpnb.Matern(0.5, 1.0, 1.0), mean=2.0).condition([-100], [0], 1).integrate(0, 50)
    assert_allclose([rough.value, rough.error], [100, np.sqrt(2 * 49)], rtol=2e-3)
    x = curve(30, 2)[0]
    plane = gpnb.GP(gpnb.Linear(1.0)).condition(x, 1 + x @ [2, 3], 1e-4).integrate([0, 0], [1, 2])
    assert plane.value == pytest.approx(10, abs=5 * plane.error)
    assert plane.error < 1e-3


@BOTH_SOLVERS
def test_exact_data_are_interpolated(kernel):
    x = np.repeat(np.linspace(0, 3, 60), 2)
    post = gpnb.GP(kernel, mean=0.0).condition(x, np.sin(x))
    assert_allclose(post.predict(x).mean, np.sin(x), atol=1e-5)
    assert any("singular" in message for message in post.verdict.messages)


@BOTH_SOLVERS
def test_result_does_not_follow_later_changes_of_the_arrays(kernel):
    x, y, yerr = curve(10)
    post = gpnb.GP(kernel).condition(x, y, yerr)
    x += 1
    assert_allclose(post.predict(x).mean, gpnb.GP(kernel).condition(*curve(10)).predict(x).mean)
    assert post.predict([]).mean.shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, "x has 3 points but y has 2"),
        ({"y": [1, np.inf, 2]}, "y is infinite in row 1"),
        ({"y": [np.nan] * 3}, "every row holds a NaN"),
        ({"yerr": [1, -1, 1]}, "negative in row 1"),
        ({"yerr": np.eye(3)}, "ycov="),
        ({"ycov": 2 - np.eye(3)}, "negative eigenvalue"),
        ({"x": np.arange(3).astype("datetime64[s]")}, "dates"),
    ],
)
def test_bad_data_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpnb.GP(gpnb.RBF(1, 1)).condition(**{"x": [1, 2, 3], "y": [1, 2, 3]} | arguments)


def test_a_size_beyond_memory_points_to_svgp():
    with pytest.raises(MemoryError, match="SVGP"):
        gpnb.GP(gpnb.RBF()).fit(np.arange(1e6), np.ones(10**6))
