"""Each model gives on a GPU what it gives on the processor. `make gpu` runs these, and fails if there is no GPU."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpnb

#: Without a GPU, "cpu:0" at least keeps these tests in working order.
DEVICE = os.environ.get("GPNB_DEVICE", "cpu:0")
RNG = np.random.default_rng(0)
X = RNG.random((3000, 2))
Y = RNG.normal(np.sin(4 * X[:, 0]) * X[:, 1], 0.1)
MODELS = {
    "exact": lambda device: gpnb.GP(gpnb.RBF(), device=device).fit(X[:400], Y[:400]),
    "sparse": lambda device: gpnb.SVGP(gpnb.Matern(2.5), device=device).fit(X, Y, rng=0),
    "moved": lambda device: gpnb.SVGP(gpnb.RBF(), inducing=4, device=device).fit(X, Y, rng=0),
    "counts": lambda device: gpnb.SVGP(gpnb.RBF(), likelihood=gpnb.Poisson(), device=device).fit(
        X, np.round(20 * np.exp(Y)), rng=0
    ),
    "outputs": lambda device: gpnb.MultiOutputGP(device=device).fit(X[:200], Y[:200], output=["a", "b"] * 100),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_device_changes_no_result(name, tmp_path):
    def band(post):
        return post.predict(X[-50:], *["a"] if name == "outputs" else [])

    expected = band(MODELS[name]("cpu"))
    (post := MODELS[name](DEVICE)).save(tmp_path / "model")
    for found in map(band, [post, *(gpnb.load(tmp_path / "model", device=device) for device in ("cpu", DEVICE))]):
        assert np.all(np.abs(found.mean - expected.mean) < 0.5 * expected.std)
        assert_allclose(found.std, expected.std, rtol=0.2)
