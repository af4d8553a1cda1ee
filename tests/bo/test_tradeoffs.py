import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import gpnb
from gpnb.bo.tradeoffs import front_rows, hypervolume, log_expected_hypervolume

SQUARE = [(0, 1)] * 2


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=12))
def test_front_and_hypervolume_by_counting_cells(points):
    losses = np.array(points, dtype=float)
    assert hypervolume(losses, np.array([10.0, 9.0])) == sum(
        any(a <= i and b <= j for a, b in points) for i in range(10) for j in range(9)
    )
    unbeaten = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert [points[row] for row in front_rows(losses)] == sorted(unbeaten)


def test_expected_hypervolume_by_monte_carlo():
    losses, reference = np.array([[1.0, 4], [2, 2.5], [3, 3], [4, 1], [7, 0]]), np.array([5.0, 5.0])
    for mean, std in ((2, 2), (1, 0.5)), ((4, 3), (0.7, 1.5)):
        draws = np.random.default_rng(0).normal(mean, std, (6000, 2))
        gains = [hypervolume(np.vstack([losses, draw]), reference) - hypervolume(losses, reference) for draw in draws]
        exact = np.exp(log_expected_hypervolume(np.array([mean, std], dtype=float).T[:, :, None], losses, reference))
        assert abs(exact[0] - np.mean(gains)) < 3 * np.std(gains) / 6000**0.5


def test_a_known_front_is_mapped_with_either_sense():
    study = gpnb.pareto(lambda x: (x[0], np.sqrt(x[0]) - x[1]), SQUARE, 25, maximize=(False, True), rng=0)
    assert study.hypervolume((1, 0)) > 0.94 * 2 / 3
    assert_allclose(study.front["second"], np.sqrt(study.front["value"]), atol=0.05)
    assert "on the front" in repr(study)
    with pytest.raises(ValueError, match="front"):
        _ = study.x


def test_a_small_allowed_region_is_found_and_its_edge_reached():
    study = gpnb.minimize(lambda x: (x.sum(), np.sum((x - 0.8) ** 2) - 0.1**2), SQUARE, 25, constraints=1, rng=0)
    assert study.fun == pytest.approx(1.6 - 0.1 * 2**0.5, abs=0.005)
    assert study.history["value"].min() < study.fun == study.history["best"].iloc[-1]


def test_a_constraint_that_cannot_be_met_gives_no_best_point():
    study = gpnb.minimize(lambda x: (x[0], 1 + x[1]), SQUARE, 8, constraints=1, rng=0)
    assert "No evaluation has met" in repr(study)
    for name in "x", "estimate":
        with pytest.raises(ValueError, match="the constraints"):
            getattr(study, name)


def test_the_estimate_keeps_inside_a_noisy_constraint():
    rng = np.random.default_rng(0)

    def measure(x):
        return gpnb.Estimate(rng.normal(x[0], 0.02), 0.02), gpnb.Estimate(rng.normal(0.5 - x[0], 0.05), 0.05)

    found = [gpnb.minimize(measure, [(0, 1)], 15, constraints=1, rng=rng).estimate.x[0] for _ in range(8)]
    assert np.sum(np.array(found) > 0.5) >= 6
    assert max(found) < 0.6


def test_the_estimate_avoids_failures_and_steep_constraints():
    rng = np.random.default_rng(0)
    for seed in range(3):
        study = gpnb.minimize(lambda p: rng.normal(p.sum(), 0.02) if p[0] > 0.4 else np.nan, SQUARE, 20, rng=seed)
        assert study.estimate.x[0] > 0.37
    steep = gpnb.minimize(lambda p: (p[0], 1e6 * np.exp(-p[0]) - 10), [(0, 20), (0, 1)], 25, constraints=1, rng=0)
    assert steep.estimate.x[0] >= np.log(1e5) - 1e-3


def test_batches_journals_and_refusals(tmp_path):
    options = {"maximize": (False, False), "constraints": 1, "journal": tmp_path / "j", "rng": 0}
    with gpnb.Optimizer(SQUARE, **options) as optimizer:
        for x in optimizer.ask(8):
            optimizer.tell(x, [x[0], 1 - x[0] + x[1], x[0] - 0.9])
        batch = optimizer.ask(3)
        assert min(np.abs(a - b).max() for a, b in zip(batch, batch[1:] + batch[:1], strict=True)) > 0.02
        with pytest.raises(ValueError, match="Expected 3"):
            optimizer.tell(batch[0], 1.0)
    with gpnb.Optimizer(SQUARE, **options) as again:
        assert_allclose(again.ask(3), batch)
    with pytest.raises(ValueError, match="another problem"):
        gpnb.Optimizer(SQUARE, **options | {"constraints": 0})
    for method in "tpe", "cobyqa":
        with pytest.raises(ValueError, match="knows no constraints"):
            gpnb.minimize(sum, SQUARE, constraints=1, method=method)


def test_importances_and_predictions_of_a_known_function():
    study = gpnb.minimize(lambda x: 2 * x["a"] + x["b"], dict.fromkeys("abc", (0, 1)), 12, maximize=True, rng=0)
    assert_allclose(study.importances, [0.8, 0.2, 0], atol=0.02)
    assert study.predict([0.25, 0.5, 0.1]).mean[0] == pytest.approx(1, abs=0.02)
