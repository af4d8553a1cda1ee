import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.stats import norm

import gpnb
from gpnb.analyses.examples.events import simulate_patterns, simulate_threshold, threshold_response
from gpnb.gp.data import checked_data

WARPED = [gpnb.DeepKernel(), gpnb.DeepGP()]


def gain_over_stationary(prior, x, y, new_x, new_y):
    """Over the best plain GP with even scatter."""
    plain = [gpnb.GP(kernel).best_fit(checked_data(x, y)).predict(new_x) for kernel in (gpnb.RBF(), gpnb.Matern(1.5))]
    best = max(norm.logpdf(new_y, p.mean, p.std_observed).mean() for p in plain)
    return (fitted := prior.fit(x, y, rng=0)).log_density(new_x, new_y).mean() - best, fitted


@pytest.mark.parametrize("prior", WARPED)
def test_a_prediction_has_the_moments_of_its_density_in_the_users_units(tmp_path, prior):
    x, y = simulate_threshold(100, rng=0)
    fitted = prior.fit(1.6e9 + 3600 * x, 1e-6 * y, 2e-8, rng=0)
    place, values = 1.6e9 + 3600 * 4.05, np.linspace(-3e-6, 4e-6, 4000)
    density = np.exp(fitted.log_density(np.full(4000, place), values)) * (values[1] - values[0])
    mean, predicted = density @ values, fitted.predict(place)
    moments = density.sum(), mean, np.sqrt(density @ (values - mean) ** 2)
    assert_allclose(moments, [1, predicted.mean[0], predicted.std_observed[0]], rtol=0.01)
    hours = np.linspace(5, 10, 20)
    assert np.std(fitted.predict(1.6e9 + 3600 * hours).mean - 1e-6 * threshold_response(hours)) < 3e-8
    fitted.save(tmp_path / "m.npz")
    assert_array_equal(gpnb.load(tmp_path / "m.npz").predict(place).std, predicted.std)


@pytest.mark.slow
@pytest.mark.parametrize("prior", WARPED)
def test_a_threshold_is_described_better_and_covered(prior):
    gains, held = [], []
    for seed in range(10, 18):
        x, y = simulate_threshold(1200, seed)
        gain, fitted = gain_over_stationary(prior, x[:200], y[:200], x[200:], y[200:])
        gains.append(gain)
        held.append(np.abs((p := fitted.predict(x)).mean - threshold_response(x)) < p.std)
    assert np.mean(gains) > 2 * np.std(gains) / 8**0.5
    assert 0.6 < np.mean(held) < 0.85


@pytest.mark.slow
@pytest.mark.parametrize("prior", WARPED)
def test_the_motorcycle_is_described_better(reference_data, prior):
    x, y = pd.read_csv(reference_data / "ml/mcycle.csv").to_numpy().T[-2:]
    for aside in np.arange(len(x)) % 5 == np.arange(5)[:, None]:
        assert gain_over_stationary(prior, x[~aside], y[~aside], x[aside], y[aside])[0] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("prior", WARPED)
def test_fine_structure_is_not_silently_taken_for_scatter(prior):
    x, rng = np.linspace(0, 10, 200), np.random.default_rng(0)
    waves = prior.fit(x, rng.normal(np.sin(6 * x), 0.1), 0.1, rng=0)
    assert np.std(waves.predict(x).mean - np.sin(6 * x)) < 0.07
    assert waves.verdict.ok
    line = prior.fit(x, rng.normal(2 * np.exp(-((x - 4) ** 2) / 0.02) - x / 2, 0.1), 0.1, rng=0)
    assert abs(line.predict(4).mean[0]) < 3 * line.predict(4).std[0] or "narrow peak" in repr(line.verdict)


@pytest.mark.parametrize("prior", WARPED)
def test_a_marker_does_not_hide_an_input(prior):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100)
    marked = np.where(np.arange(100) < 3, -999, x)
    fitted = prior.fit(marked, rng.normal(np.sin(marked), 0.05), rng=0)
    assert np.std(fitted.predict(x).mean - np.sin(x)) < 0.04


@pytest.mark.slow
def test_an_embedding_that_holds_nothing_says_so():
    noise = np.random.default_rng(0).normal(size=(40, 3))
    assert "collapsed" in gpnb.GPLVM().fit(noise, rng=0).verdict.codes


def test_hits_are_recovered_from_their_patterns(tmp_path):
    hits, patterns = simulate_patterns(400, rng=1)
    patterns[0, 3] = np.nan
    gpnb.GPLVM(2, steps=400).fit(patterns[:250], rng=0).save(tmp_path / "e.npz")
    embedding = gpnb.load(tmp_path / "e.npz")
    assert np.isnan(embedding.positions[0]).all()
    known, new = (
        np.column_stack([p, np.ones(len(p))]) for p in (embedding.positions[1:], embedding.embed(patterns[250:]))
    )
    assert np.std(new @ np.linalg.lstsq(known, hits[1:250])[0] - hits[250:]) < 0.06
    again = embedding.predict(new[:, :2])
    assert np.std((again.mean - patterns[250:]) / again.std_observed) == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_the_phases_of_the_oil_flow_separate(reference_data):
    flow, labels = (np.loadtxt(reference_data / f"ml/oil_flow{name}.txt") for name in ("", "_labels"))

    def errors(points):
        return np.sum(labels[KDTree(points).query(points, 2)[1][:, 1]].argmax(1) != labels.argmax(1))

    components = np.linalg.svd(flow - flow.mean(0), full_matrices=False)[2][:2]
    assert 5 * errors(gpnb.GPLVM().fit(flow, rng=0).positions[:, :2]) <= errors(flow @ components.T)


def test_format_1_of_each_model_opens(repository):
    """Each was fitted to a sine wave, or to its sign."""
    x = np.linspace(1, 5, 5)
    stored = {path.stem[:-9]: gpnb.load(path) for path in (repository / "tests/stored/models").glob("*_format_1.npz")}
    for name in "deep_kernel", "deep_gp":
        assert_allclose(stored[name].predict(x).mean, np.sin(x), atol=0.1)
    assert_allclose(stored["outputs"].predict(x, "b").mean, -np.sin(x), atol=0.1)
    for name in "svgp_classifier", "deep_classifier":
        assert_array_equal(stored[name].probabilities([1, 2, 4, 5]).argmax(1), [1, 1, 0, 0])
    patterns = np.column_stack([np.sin(x), np.cos(x), x])
    assert_allclose(stored["latent"].predict(stored["latent"].embed(patterns)).mean, patterns, atol=0.15)
