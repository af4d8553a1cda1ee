"""What all of the models promise."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gpnb
from gpnb import saved
from gpnb.analyses.examples.events import simulate_patterns

X = np.random.default_rng(0).normal(size=(200, 2))
PROBLEMS = {
    "svgp": (gpnb.Classifier, {"inducing": 16}, (X, X[:, 0] > 0)),
    "sv-dkl": (gpnb.Classifier, {"deep": True}, (X, X[:, 0] * X[:, 1] > 0)),
    "deep kernel": (gpnb.DeepKernel, {}, (X[:60, 0], np.sin(X[:60, 0]) + 0.1 * X[:60, 1])),
    "deep gp": (gpnb.DeepGP, {}, (X[:60, 0], np.sin(X[:60, 0]) + 0.1 * X[:60, 1])),
    "latent": (gpnb.GPLVM, {"dimensions": 2}, (simulate_patterns(60, rng=0)[1],)),
}


def fit(name, **settings):
    model, usual, data = PROBLEMS[name]
    return model(**usual, **settings).fit(*data, rng=0)


@pytest.mark.parametrize("name", PROBLEMS)
def test_too_few_steps_get_a_warning_and_the_default_does_not(name):
    assert "not_converged" in fit(name, steps=1).verdict.codes
    assert fit(name).verdict.ok


def test_an_elbo_that_still_rises_gets_a_warning():
    x = np.random.default_rng(0).normal(size=(2000, 4))
    assert "not_converged" in gpnb.Classifier(deep=True, steps=45).fit(x, x[:, 0] * x[:, 1] > 0, rng=0).verdict.codes


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_file_holds_only_our_own_names_and_keeps_the_verdict(name, tmp_path):
    state = torch.get_rng_state()
    fitted = fit(name, steps=2)
    fitted.save(tmp_path / "m.npz")
    file = saved.read(tmp_path / "m.npz")
    assert file.format == 2
    assert not [key for key in file.arrays if "raw_" in key or "variational" in key or "natural" in key]
    assert gpnb.load(tmp_path / "m.npz").verdict.codes == fitted.verdict.codes
    assert repr(pickle.loads(pickle.dumps(copy.deepcopy(fitted)))) == repr(fitted)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", PROBLEMS)
def test_any_device_but_the_processor_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match='only device="cpu"'):
        fit(name, device="cuda")
    fit(name, steps=1, device="cpu").save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match='only device="cpu"'):
        gpnb.load(tmp_path / "m.npz", device="cuda")


@pytest.mark.slow
def test_more_inducing_points_than_gpytorch_solves_exactly_give_no_random_answers():
    x = np.random.default_rng(0).normal(size=(900, 3))
    fitted = gpnb.Classifier(inducing=850, steps=1).fit(x, x[:, 0] > 0, rng=0)
    assert_array_equal(fitted.probabilities(x), fitted.probabilities(x))
    assert fitted.score(x, x[:, 0] > 0).auc > 0.99
