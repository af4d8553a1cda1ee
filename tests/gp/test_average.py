"""Priors, the average over hyperparameters, and scatter that changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import gpnb
from gpnb.gp.priors import Plateau
from gpnb.gp.solver import central_differences

NEW = np.array([0.4, 3.3, 6.1, 12.0])


def few_points(count=10, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, count)
    return x, rng.normal(np.sin(x), 0.2)


@pytest.mark.parametrize("prior", [gpnb.LogNormal([1.0, 30.0], 1.5, 3.0), Plateau(0.5, 4, power=2)])
def test_a_prior_knows_its_derivatives(prior):
    logs = np.array([0.3, 2.0])
    _, gradient, curvature = prior.expansion(logs)
    assert_allclose(gradient, central_differences(lambda at: prior.expansion(at)[0], logs, 1e-5), rtol=1e-6)
    assert_allclose(-curvature, central_differences(lambda at: prior.expansion(at)[1], logs, 1e-5), atol=1e-6)


@pytest.mark.parametrize("kind", [gpnb.RBF, gpnb.Matern])
def test_with_priors_the_fit_is_their_mode_and_the_band_a_plain_grid_sum(kind):
    x, y = few_points()
    lengths, noises = np.geomspace(0.15, 15, 31), np.geomspace(0.01, 4, 31)

    def at(length, noise):
        post = gpnb.GP(kind(lengthscale=length, amplitude=1.0), noise=noise).condition(x, y)
        return post.log_likelihood + stats.norm.logpdf(np.log([length / 1.5, noise / 0.2]), 0, np.log(2)).sum(), post

    kernel = kind(lengthscale=gpnb.LogNormal(1.5, 2), amplitude=gpnb.Fixed(1.0))
    post = gpnb.GP(kernel, noise=gpnb.LogNormal(0.2, 2)).fit(x, y)
    mode = np.exp(optimize.minimize(lambda logs: -at(*np.exp(logs))[0], [0.0, -1.0]).x)
    assert_allclose([post.params["lengthscale"].value, post.params["noise"].value], mode, rtol=2e-3)

    log_weights, members = zip(*(at(length, noise) for length in lengths for noise in noises), strict=True)
    weights, bands = special.softmax(log_weights), [member.predict(NEW) for member in members]
    mean = weights @ [band.mean for band in bands]
    std = np.sqrt(weights @ [band.std**2 + (band.mean - mean) ** 2 for band in bands])
    assert np.all(np.abs(post.predict(NEW).mean - mean) < 0.07 * std)
    assert_allclose(post.predict(NEW).std, std, rtol=0.05)


def test_bands_covariances_samples_and_the_saved_file_agree(tmp_path):
    post = gpnb.GP(gpnb.RBF(lengthscale=gpnb.LogNormal(1.5))).fit(*few_points())
    band, samples = post.predict(NEW[:3]), post.sample(NEW[:3], 20_000, rng=0)
    assert_allclose(np.diagonal(post.covariance(NEW[:3])), band.std**2, rtol=1e-8)
    assert_allclose(samples.std(axis=0), band.std, rtol=0.05)
    post.save(tmp_path / "model")
    again = gpnb.load(tmp_path / "model")
    assert_array_equal(again.predict(NEW).std_observed, post.predict(NEW).std_observed)
    assert_array_equal(again.best.predict(NEW).std, post.best.predict(NEW).std)
    assert again.prior == post.prior


def test_many_points_need_only_a_handful_of_solutions():
    post = gpnb.GP(gpnb.RBF()).fit(*few_points(600))
    assert len(post.mixture.members) <= 8
    assert_allclose(post.predict(NEW[:3]).std, post.best.predict(NEW[:3]).std, rtol=0.1)


@pytest.mark.parametrize(("median", "factor"), [(-1, 2), (0, 2), (1, 1), (1, np.nan)])
def test_an_impossible_prior_is_refused(median, factor):
    with pytest.raises(ValueError, match=r"positive|above 1"):
        gpnb.RBF(amplitude=gpnb.LogNormal(median, factor))


@pytest.mark.parametrize("inputs", [1, 2])
def test_scatter_that_changes_is_learnt(inputs, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, (500, inputs))
    noise = 0.05 + 0.4 * np.exp(-((x[:, -1] - 5) ** 2) / 8)
    post = gpnb.GP(gpnb.Matern(2.5)).fit(x, rng.normal(np.sin(x[:, 0]), noise))
    assert post.verdict.ok
    assert "scatter_changes" in post.verdict.codes
    post.save(tmp_path / "model")
    band = gpnb.load(tmp_path / "model").predict(x)
    assert np.std(np.log(np.sqrt(band.std_observed**2 - band.std**2) / noise)) < np.std(np.log(noise)) / 3


def test_even_scatter_and_a_lone_outlier_do_not_pass_for_changing_scatter():
    for seed in range(10):
        x, y = few_points(150, seed)
        y[0] += 3 * (seed % 2)
        codes = gpnb.GP(gpnb.Matern(2.5)).fit(x, y).verdict.codes
        assert "scatter_changes" not in codes
        assert ("outliers" in codes) == (seed % 2)


SHAPES = {
    "logarithm": lambda x, a: np.log(x[:, 0] + 0.05 + 0.3 * a) / 2,
    "beats": lambda x, a: np.sin(5 * x[:, 0] + 6 * a) * np.cos(8 * a * x[:, -1]),
    "parabola": lambda x, a: 3 * (x[:, 0] - a) ** 2 - x[:, -1],
    "bump": lambda x, a: np.exp(-np.square(x - a).sum(axis=1) / 0.08),
    "nothing": lambda x, a: 0 * x[:, 0],
}


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "inputs"), [(gpnb.Matern(2.5), 1), (gpnb.RBF(), 1), (gpnb.Matern(2.5), 2)])
def test_a_clean_verdict_can_be_trusted_on_random_problems(kernel, inputs):
    clean = []
    for seed in range(150):
        rng = np.random.default_rng([inputs, seed])
        shape, a = list(SHAPES.values())[seed % len(SHAPES)], rng.random()
        x, new = rng.random((int(10 * inputs * 15 ** rng.random()), inputs)), rng.uniform(0.05, 0.95, (40, inputs))
        noise = 0.03 * 10 ** rng.random() * np.exp(rng.choice([0, 1.5]) * (x[:, 0] - 0.5))
        post = gpnb.GP(kernel).fit(x, rng.normal(shape(x, a), noise))
        if post.verdict.ok:
            clean.append([np.abs((band := p.predict(new)).mean - shape(new, a)) / band.std for p in (post, post.best)])
    averaged, best = np.moveaxis(clean, 1, 0)
    for pulls in averaged, best:
        print(f"{len(clean)} clean: {np.mean(pulls < 1):.1%} within 1σ, {np.mean(pulls > 3):.1%} beyond 3σ")
    assert len(clean) > 130
    assert 0.63 < np.mean(averaged < 1) < 0.85
    assert np.mean(averaged > 3) < 0.01
    assert np.mean(averaged.max(axis=1) > 4.5) < 0.03
