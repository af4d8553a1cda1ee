import re
import tracemalloc
from dataclasses import replace

import gpytorch
import numpy as np
import pytest
import torch
from linear_operator import to_linear_operator
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import gpnb
from gpnb.gp.checks import check_held_out
from gpnb.gp.sparse import stream, training


def truth(x):
    return np.sin(3 * x[:, 0]) * np.cos(2 * x[:, -1]) + 1 / (1 + 10 * np.square(x - 0.4).sum(axis=1))


def surface(size, inputs=2, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    x = 2 * rng.random((size, inputs))
    return x, truth(x) + noise * rng.normal(size=size)


def pulls(post, inputs=2, scale=1.0):
    x = surface(2000, inputs, seed=99)[0]
    band = post.predict(x)
    return (band.mean - scale * truth(x)) / band.std


@pytest.mark.parametrize(
    ("kernel", "size", "inputs"), [(gpnb.RBF(), 2000, 2), (gpnb.Matern(1.5), 2000, 1), (gpnb.Matern(2.5), 500, 3)]
)
def test_matches_the_exact_gp(kernel, size, inputs):
    (x, y), new = surface(size, inputs), surface(300, inputs, seed=1)[0] * 1.5 - 0.5
    yerr = np.linspace(0.05, 0.15, size)
    sparse = gpnb.SVGP(kernel).fit(x, y, yerr, rng=0)
    values = {name: parameter.value for name, parameter in sparse.params.items()}
    noise = np.sqrt(sparse.solver.noise_variance(x))
    fitted = replace(kernel, lengthscale=values["lengthscale"], amplitude=values["amplitude"])
    exact = gpnb.GP(fitted).condition(x, y, np.hypot(yerr, noise))
    assert exact.log_likelihood > gpnb.GP(kernel).fit(x, y, yerr).log_likelihood - 1
    theirs, ours = exact.predict(new), sparse.predict(new)
    assert np.all(np.abs(ours.mean - theirs.mean) < 0.1 * theirs.std)
    assert_allclose(ours.std, theirs.std, rtol=0.05)
    assert_allclose(np.diagonal(sparse.covariance(new)), ours.std**2, rtol=1e-5)
    assert exact.log_likelihood - 0.1 < sparse.log_likelihood < exact.log_likelihood + 1e-6
    integrals = [post.integrate([0] * inputs, [1] * inputs) for post in (exact, sparse)]
    assert integrals[1].error == pytest.approx(integrals[0].error, rel=0.05)
    assert sparse.verdict.ok


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_elbo_and_mean_agree_with_gpytorch(likelihood):
    x, y = surface(400)
    if likelihood == "gaussian":
        prior, theirs = (
            gpnb.SVGP(gpnb.RBF(0.7, 1.0), 0.0, 0.3, inducing=12),
            gpytorch.likelihoods.GaussianLikelihood().double(),
        )
        theirs.noise = torch.tensor(0.3**2, dtype=torch.float64)
    else:
        y, prior = 1.0 * (y > 0.2), gpnb.SVGP(gpnb.RBF(0.7, 1.0), 0.0, inducing=12, likelihood=gpnb.Bernoulli())
        theirs = type(
            "Logit",
            (gpytorch.likelihoods._OneDimensionalLikelihood,),
            {"forward": lambda _, f: torch.distributions.Bernoulli(logits=f)},
        )()
    post = prior.condition(x, y, rng=0)

    class Peer(gpytorch.models.ApproximateGP):
        def __init__(self):
            q = gpytorch.variational.NaturalVariationalDistribution(12)
            points = torch.tensor(post.inducing_points)
            super().__init__(gpytorch.variational.VariationalStrategy(self, points, q, False, jitter_val=1e-11))

        def forward(self, x):
            covariance = to_linear_operator(torch.exp(-(torch.cdist(x, x) ** 2) / 2 / 0.7**2))
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], covariance)

    peer = Peer().double()
    elbo, step = (
        gpytorch.mlls.VariationalELBO(theirs, peer, 400),
        gpytorch.optim.NGD(peer.variational_parameters(), 400, 0.5),
    )
    for _ in range(60):
        step.zero_grad()
        (loss := -elbo(peer(torch.tensor(x)), torch.tensor(y))).backward()
        step.step()
    assert post.log_likelihood == pytest.approx(-400 * loss.item(), abs=0.1)
    assert_allclose(post.predict(x).mean, peer(torch.tensor(x)).mean.detach(), atol=0.05)


def test_the_elbo_rises_towards_the_exact_likelihood():
    x, y = surface(3000, 1)
    kernel = gpnb.Matern(2.5, 0.3, 1.0)
    elbos = [
        gpnb.SVGP(kernel, noise=0.2, inducing=count).condition(x, y, rng=0).log_likelihood for count in (5, 20, 200)
    ]
    exact = gpnb.GP(kernel, noise=0.2).condition(x, y).log_likelihood
    assert elbos[0] < elbos[1] < elbos[2] < exact < elbos[2] + 0.1


@pytest.mark.parametrize("layout", ["sorted", "clustered", "repeated"])
def test_awkward_inputs(layout):
    x, _ = surface(30_000)
    x = {
        "sorted": x[np.argsort(x[:, 0])],
        "clustered": np.vstack([1 + x[:27_000] / 100, x[27_000:]]),
        "repeated": x.round(1),
    }[layout]
    post = gpnb.SVGP(gpnb.RBF()).fit(x, truth(x) + 0.2 * np.random.default_rng(0).normal(size=len(x)), rng=0)
    assert 0.55 < np.mean(np.abs(pulls(post)) < 1) < 0.9
    assert post.predict(surface(99)[0]).std.mean() < 0.05


def test_units_and_offsets_do_not_matter():
    x, y = surface(6000)
    plain = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0).predict(x[:50])
    moved = gpnb.SVGP(gpnb.RBF()).fit(1.6e9 + x * [3600, 1], 1e-6 * y + 1, rng=0).predict(1.6e9 + x[:50] * [3600, 1])
    assert np.all(np.abs((moved.mean - 1) * 1e6 - plain.mean) < 0.3 * plain.std)
    assert_allclose(moved.std * 1e6, plain.std, rtol=0.1)


def test_too_few_points_are_moved_and_the_band_allows_for_them(monkeypatch):
    x, y = surface(200_000, noise=0.05)
    post = gpnb.SVGP(gpnb.RBF(), inducing=15).fit(x, y, rng=0)
    assert "too few" in " ".join(post.verdict.warnings)
    assert 0.55 < np.mean(np.abs(pulls(post)) < 1) < 0.9
    assert post.predict([[9.0, 9.0]]).std[0] > 0.7 * truth(x).std()
    monkeypatch.setattr(training, "move", lambda features, *_: features)
    unmoved = gpnb.SVGP(gpnb.RBF(), inducing=15).fit(x, y, rng=0)
    assert np.std(post.predict(x).mean - truth(x)) < 0.7 * np.std(unmoved.predict(x).mean - truth(x))


def scattered(name, x, rng):
    exposure = rng.uniform(0.2, 3, len(x))
    return {
        "bernoulli": (gpnb.Bernoulli(), rng.random(len(x)) < expit(2 * truth(x)), {}),
        "poisson": (gpnb.Poisson(), rng.poisson(exposure * np.exp(2 * truth(x))), {"exposure": exposure}),
        "student": (
            gpnb.StudentT(),
            2 * truth(x) + 0.2 * rng.standard_t(4, len(x)) + 50 * (rng.random(len(x)) < 0.01),
            {},
        ),
    }[name]


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "student"])
def test_other_likelihoods(name, tmp_path):
    x = surface(8000)[0]
    likelihood, y, options = scattered(name, x, np.random.default_rng(1))
    post = gpnb.SVGP(gpnb.RBF(), likelihood=likelihood).fit(x, y, rng=0, **options)
    assert 0.6 < np.std(pulls(post, scale=2)) < 1.6
    link = {"bernoulli": expit, "poisson": np.exp, "student": np.positive}[name]
    response = post.response(x[:500])
    assert 0.6 < np.std((response.mean - link(2 * truth(x[:500]))) / response.std) < 1.6
    assert post.verdict.ok
    post.save(tmp_path / "model")
    assert_array_equal(gpnb.load(tmp_path / "model").response(x[:500]).std, response.std)


def test_counts_over_seven_decades():
    x = np.linspace(0, 1, 3000)
    log_rate = 14 - 17 * x + 0.3 * np.sin(9 * x)
    post = gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.Poisson()).fit(
        x, np.random.default_rng(0).poisson(np.exp(log_rate)), rng=0
    )
    assert np.abs((post.predict(x).mean - log_rate) / post.predict(x).std).max() < 4
    assert post.verdict.ok


def test_a_memory_map_is_never_copied_and_the_saved_model_is_small(tmp_path, monkeypatch):
    monkeypatch.setattr("gpnb.gp.sparse.fit.NEIGHBOUR_SAMPLE", 2**15)
    for name, array in zip("xy", surface(1_000_000, 1), strict=True):
        np.save(tmp_path / name, array.astype(np.float32))
    x, y = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "xy")
    prior = gpnb.SVGP(gpnb.RBF(0.3, 1.0), noise=0.2, inducing=20)
    prior.condition(x[:999], y[:999])
    tracemalloc.start()
    post = prior.condition(x, y, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (post.points, peak < 7e6) == (1_000_000, True)
    post.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50_000
    assert repr(gpnb.load(tmp_path / "model")) == repr(post)


@pytest.mark.parametrize("stage", ["chunks", "sample"])
def test_an_interrupt_returns_the_model_so_far(monkeypatch, stage):
    x, y = surface(100_000)
    original, calls = getattr(stream.Stream, stage), []

    def interrupted_chunks(self):
        yield next(original(self))
        raise KeyboardInterrupt

    def interrupted_sample(self, *arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return original(self, *arguments)

    monkeypatch.setattr(stream.Stream, stage, interrupted_chunks if stage == "chunks" else interrupted_sample)
    post = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0)
    assert not post.complete
    assert "interrupted" in post.verdict.warnings[0]
    assert post.points < 40_000
    assert np.std(pulls(post)) < 2


def test_scatter_that_changes_is_learnt_and_saved(tmp_path):
    x, y = surface(20_000, noise=0.0)
    yerr = 0.05 + 0.2 * x[:, 0]
    y = np.random.default_rng(0).normal(y, yerr)
    y[:40] = np.nan
    assert gpnb.SVGP(gpnb.RBF()).fit(x, y, yerr, rng=0).verdict.codes == ["missing_rows"]
    post = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0)
    assert post.verdict.codes == ["scatter_changes", "missing_rows"]
    post.save(tmp_path / "model")
    assert_allclose(gpnb.load(tmp_path / "model").predict(x[:500]).std_observed, yerr[:500], rtol=0.15)
    assert 0.7 < np.std(pulls(post)) < 1.3


def test_the_elbo_stays_below_the_likelihood_of_many_points_on_a_long_range():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 400, 100_001)
    y = rng.normal(np.sin(x), 0.1)
    kernel = gpnb.Matern(2.5, 5.0, 1.0)
    exact = gpnb.GP(kernel, noise=0.1).condition(x, y).log_likelihood
    prior = gpnb.SVGP(kernel, noise=0.1, inducing=300)
    assert prior.condition(x, y, rng=0).log_likelihood < exact


def test_a_few_points_are_sent_to_the_exact_gp():
    assert "too_few_points" in gpnb.SVGP(gpnb.RBF()).fit(*surface(10), rng=0).verdict.codes


def test_an_input_that_is_nearly_always_the_same_does_no_harm():
    x, y = surface(12_000)
    x = np.column_stack([x, np.where(np.arange(len(x)) == 1, 5.0, 0.1)])
    assert np.isfinite(gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0).predict(x[:9]).std).all()


def test_every_tensor_is_made_on_the_chosen_device():
    x, y = surface(3000)
    with torch.device("meta"):  # a tensor made without naming its device lands here, and cannot be computed with
        post = gpnb.SVGP(gpnb.RBF(), inducing=8, likelihood=gpnb.StudentT(), device="cpu").fit(x, y, rng=0)
        assert post.sample(x[:5], 3, rng=0).shape == (3, 5)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"inducing": 0}, {}, "inducing must be"),
        ({"likelihood": gpnb.Bernoulli()}, {}, "0 or 1"),
        ({"likelihood": gpnb.Poisson()}, {"y": [0.5, 1, 2]}, "counts"),
        ({"likelihood": gpnb.Poisson()}, {"yerr": 1}, "takes no yerr"),
        ({}, {"exposure": 1}, "Poisson"),
        ({}, {"y": [1, np.inf, 2]}, "Row 1 holds an infinite"),
        ({}, {"y": [1, 2]}, "one row for each"),
    ],
)
def test_mistakes_are_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        gpnb.SVGP(gpnb.RBF(), **settings).fit(**{"x": [1, 2, 3], "y": [1, 2, 3]} | arguments)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [2, 3])
def test_coverage_on_ten_data_sets(inputs):
    posts = [gpnb.SVGP(gpnb.RBF()).fit(*surface(100_000, inputs, seed), rng=seed) for seed in range(10)]
    assert 0.6 < np.mean([np.abs(pulls(post, inputs)) < 1 for post in posts]) < 0.8


def test_an_effect_too_faint_for_a_small_sample_is_found():
    rng = np.random.default_rng(0)
    x = rng.random((200_000, 2))
    post = gpnb.SVGP(gpnb.RBF()).fit(x, rng.normal(np.sin(3 * x[:, 0]) + 0.03 * np.cos(6 * x[:, 1]), 0.5), rng=0)
    middle, edge = post.predict([[0.5, np.pi / 6], [0.5, 0.0]]).mean
    assert edge - middle == pytest.approx(0.06, abs=0.025)


def test_student_t_keeps_a_real_peak():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    post = gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.StudentT()).fit(
        x, 100 * np.exp(-20 * x) + 0.1 * rng.standard_t(4, 3000), rng=0
    )
    assert post.predict(0.01).mean[0] == pytest.approx(100 * np.exp(-0.2), abs=0.2)
    assert post.predict(0.5).std_observed[0] == pytest.approx(0.1 * np.sqrt(2), rel=0.15)


@pytest.mark.parametrize("likelihood", [gpnb.Bernoulli(), gpnb.Poisson()])
def test_rare_events(likelihood):
    rng, grid = np.random.default_rng(1), np.linspace(0, 1, 50)
    x, prior = rng.random(100_000), gpnb.SVGP(gpnb.RBF(), likelihood=likelihood)
    band = prior.fit(x, rng.random(len(x)) < expit(-6.5 + 1.5 * np.sin(6 * x)), rng=0).predict(grid)
    assert np.abs((band.mean + 6.5 - 1.5 * np.sin(6 * grid)) / band.std).max() < 3.5
    assert np.median(band.std) < 0.3
    with pytest.raises(ValueError, match="only 8 event"):
        prior.fit(x, np.arange(len(x)) < 8)


def test_a_narrow_line_that_was_missed_is_located():
    rng = np.random.default_rng(0)
    x = rng.random(100_000)
    post = gpnb.SVGP(gpnb.RBF()).fit(x, rng.normal(x + np.exp(-(((x - 0.5) / 0.001) ** 2) / 2), 0.3), rng=0)
    assert re.search(r"Near x = \(0.(499|500|5\))", " ".join(post.verdict.warnings))


@pytest.mark.parametrize("count", [10, 100, 3000])
def test_the_check_of_held_out_pulls_allows_for_their_number(count):
    pulls = np.random.default_rng(count).normal(size=(300, count))
    assert sum(not check_held_out(sample).ok for sample in pulls) <= 2
    too_wide = 1.1 + 8 / np.sqrt(count)
    assert np.mean([check_held_out(too_wide * sample).ok for sample in pulls]) < 0.1
