import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import metrics

import gpnb
from gpnb.deep import stack
from gpnb.deep.scores import scores

CENTRES = np.array([[0, 0], [2, 0], [1, 2]])


def blobs(count, classes, seed=0):
    """Events, their labels, and the true probabilities."""
    rng = np.random.default_rng(seed)
    x = rng.normal(CENTRES[labels := rng.integers(classes, size=count)])
    return x, labels, softmax(-np.sum((x[:, None] - CENTRES[:classes]) ** 2, -1) / 2, axis=1)


@pytest.mark.parametrize(("deep", "classes"), [(False, 2), (False, 3), (True, 2), (True, 3)])
def test_known_probabilities_come_back_in_any_units(tmp_path, deep, classes):
    (x, labels, _), (new, _, truth) = blobs(2500, classes), blobs(500, classes, seed=1)
    x, new = (pd.DataFrame(points * [1e-6, 1e4] + [0, 1.6e9], columns=["a", "b"]) for points in (x, new))
    state = torch.get_rng_state()
    fitted = gpnb.Classifier(deep=deep, inducing=24).fit(x, np.array(["e", "mu", "pi"])[labels], rng=0)
    assert np.abs(fitted.probabilities(new) - truth).mean() < 0.03
    assert fitted.verdict.ok
    fitted.save(tmp_path / "c.npz")
    assert_array_equal(gpnb.load(tmp_path / "c.npz").probabilities(new[["b", "a"]]), fitted.probabilities(new))
    assert torch.equal(state, torch.get_rng_state())


def test_weights_shift_the_odds_whatever_their_unit():
    x, labels, truth = blobs(3000, 2)
    fits = [gpnb.Classifier(inducing=16).fit(x, labels, unit * (1 + 3 * labels), rng=0) for unit in (1, 1e-7)]
    assert np.abs(fits[0].probabilities(x)[:, 1] - 4 * truth[:, 1] / (truth @ [1, 4])).mean() < 0.025
    assert_allclose(*(fit.probabilities(x) for fit in fits), atol=1e-3)


def test_markers_for_missing_values_and_tiny_weights_cost_no_separation():
    x, labels, _ = blobs(3000, 2)
    x[::4, 0] = -999
    fitted = gpnb.Classifier(inducing=24).fit(x, labels, np.where(labels, 1e-4, 1), rng=0)
    assert fitted.score(x, labels).auc > 0.84
    assert fitted.probabilities(x)[labels == 0, 1].mean() == pytest.approx(1e-4, rel=0.3)


@pytest.mark.parametrize("levels", [2, 4])
def test_a_marker_in_discrete_features_costs_no_separation(levels):
    x, labels, _ = blobs(4000, 2)
    x[:, 0] = np.digitize(x[:, 0], np.linspace(-1, 3, levels + 1)[1:-1])
    marked = x.copy()
    marked[::50, 0] = -999
    clean, found = (
        gpnb.Classifier(inducing=24).fit(points[:2000], labels[:2000], rng=0).score(points[2000:], labels[2000:]).auc
        for points in (x, marked)
    )
    assert found > clean - 0.015 > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("common", [8000, 40_000])
def test_the_probabilities_of_a_rare_class_add_up_to_its_events(deep, common):
    rng = np.random.default_rng(0)
    labels = np.arange(common + 40) < 40
    new_labels = labels.repeat(5)
    x, new = (rng.normal(np.outer(signal, [1.2, 1.2, 1.2, 0])) for signal in (labels, new_labels))
    fitted = gpnb.Classifier(deep=deep, inducing=32).fit(x, labels, rng=0)
    chances = fitted.probabilities(new)[:, 1]
    assert chances.sum() == pytest.approx(200, rel=0.16)
    assert fitted.score(new, new_labels).auc > 0.89
    assert fitted.verdict.ok


def test_as_many_events_as_classes_are_not_transposed():
    x, labels, _ = blobs(300, 3)
    fitted = gpnb.Classifier(inducing=8, steps=5).fit(x, labels, rng=0)
    assert_allclose(fitted.probabilities(x[:3]), fitted.probabilities(x)[:3])


@pytest.mark.parametrize("deep", [False, True])
def test_noise_is_not_learnt_by_heart(deep):
    rng = np.random.default_rng(0)
    fitted = gpnb.Classifier(deep=deep, inducing=32).fit(rng.normal(size=(400, 8)), rng.integers(2, size=400), rng=0)
    assert fitted.score(rng.normal(size=(2000, 8)), rng.integers(2, size=2000)).log_loss < np.log(2) + 0.05


@given(st.integers(0, 10**6))
def test_scores_agree_with_scikit_learn(seed):
    _, labels, truth = blobs(60, 2, seed)
    chances, weights = np.round(truth[:, 1], 1).clip(0.1, 0.9), np.random.default_rng(seed).random(60)
    found = scores(np.column_stack([1 - chances, chances]), labels, weights)
    expected = [score(labels, chances, sample_weight=weights) for score in (metrics.roc_auc_score, metrics.log_loss)]
    assert_allclose([found.auc, found.log_loss], expected)


def test_the_calibration_error_sees_false_confidence():
    _, labels, truth = blobs(50_000, 2)
    assert scores(truth, labels).calibration_error < 0.006
    assert scores(softmax(3 * np.log(truth), axis=1), labels).calibration_error > 0.08


def test_missing_rows_interrupts_and_bad_input(monkeypatch):
    x, labels, _ = blobs(300, 2)
    for arguments, message in (
        ((x, 0 * labels), "2 to 50"),
        ((x, x[:, 0]), "have 300"),
        ((x, labels, x[:, 0]), "negative"),
    ):
        with pytest.raises(ValueError, match=message):
            gpnb.Classifier().fit(*arguments)

    def interrupted(steps, *_, **__):
        yield from range(5)
        raise KeyboardInterrupt

    monkeypatch.setattr(stack, "progress_bar", interrupted)
    fitted = gpnb.Classifier(inducing=16).fit(np.vstack([x, [np.nan, 0], [0, 0]]), [*labels, 1, None], rng=0)
    assert not fitted.complete
    assert "2 row(s)" in fitted.verdict.notes[0]
    assert fitted.score(x, labels).auc > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(("deep", "auc", "log_loss"), [(False, 0.93, 0.31), (True, 0.936, 0.288)])
def test_the_magic_telescope(reference_data, deep, auc, log_loss):
    table = pd.read_csv(reference_data / "ml/magic04.data", header=None)
    labels, aside = table.pop(10), table.index % 5 == 0
    found = gpnb.Classifier(deep=deep).fit(table[~aside], labels[~aside], rng=0).score(table[aside], labels[aside])
    assert found.auc > auc
    assert found.log_loss < log_loss
    assert found.calibration_error < 0.02
