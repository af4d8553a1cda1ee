import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import gpnb
from gpnb.bo.acquisition import log_expected_improvement
from gpnb.bo.bounds import Bounds

BOX = [(-2, 2), (-2, 2)]


def bowl(x):
    return float((x[0] - 0.7) ** 2 + 3 * (x[1] + 0.4) ** 2 + np.sin(2 * x[0] - 1.4) ** 2)


def valley(x):
    return [10 * (x[1] - x[0] ** 2), 1 - x[0]]


@pytest.mark.parametrize("z", [3.0, 0.0, -0.99, -1.01, -8.0, -30.0, -500.0])
def test_log_expected_improvement_against_its_integral(z):
    relative = integrate.quad(lambda t: t * np.exp(z * t - t**2 / 2), 0, 20 / max(1, -z))[0]
    expected = np.log(2 * relative) + stats.norm.logpdf(z)
    assert log_expected_improvement(np.array([-2 * z]), np.array([2.0]), 0.0)[0] == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_points_stay_in_bounds_and_survive_the_round_trip(unit):
    bounds = Bounds.of({"a": (-3, 1e-3), "b": (1e-9, 1e3, "log"), "c": (-2, 5, "int")})
    x = bounds.read(bounds.show(bounds.from_unit(np.array(unit))))
    assert_allclose(bounds.from_unit(bounds.to_unit(x)), x, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    ("method", "regret"), [("gp", 1e-5), ("cobyqa", 2), ("paper", 5), ("tpe", 100), ("annealing", 100), ("random", 100)]
)
def test_every_method_shares_the_history(method, regret):
    study = gpnb.minimize(lambda x: 100 * bowl(x), BOX, 35, method=method, rng=0)
    history = study.history
    assert study.fun == 100 * bowl(study.x) == history["best"].iloc[-1] < min(regret, history["value"].iloc[0] / 2)
    assert_allclose(history["value"], [100 * bowl(x) for x in history[["x0", "x1"]].to_numpy()])
    assert len(history) == 35 or study.ended == "converged"
    assert history.equals(gpnb.minimize(lambda x: 100 * bowl(x), BOX, 35, method=method, rng=0).history)


def test_names_log_scales_integers_maximising_and_a_start():
    def efficiency(x):
        assert isinstance(x["stages"], int)
        return 1e-9 * (5 - (np.log10(x["rate"]) + 3) ** 2 - 0.1 * (x["stages"] - 7) ** 2)

    bounds, start = {"rate": (1e-6, 1, "log"), "stages": (1, 20, "int")}, {"stages": 15, "rate": 0.3}
    study = gpnb.minimize(efficiency, bounds, 25, maximize=True, x0=start, rng=0)
    assert study.history.loc[1, ["stages", "rate"]].to_dict() == start
    assert study.x == {"rate": pytest.approx(1e-3, rel=0.02), "stages": 7}
    assert study.fun == study.history["best"].iloc[-1] == pytest.approx(5e-9, rel=1e-4)


def test_integers_are_not_repeated_and_a_constant_does_no_harm():
    history = gpnb.minimize(lambda x: abs(x[0] - 2) + abs(x[1] - 3), [(0, 5, "int")] * 2, 25, rng=0).history
    assert not history.duplicated(["x0", "x1"]).any()
    assert gpnb.minimize(lambda x: 1.0, BOX, 15, rng=0).fun == 1
    assert gpnb.least_squares(lambda x: [0.0, 0.0], BOX, 8, rng=0).fun == 0


def test_least_squares_needs_fewer_evaluations_than_scipy():
    calls = []
    optimize.least_squares(lambda x: calls.append(np.sum(np.square(valley(x)))) or valley(x), [-1.2, 1], bounds=(-2, 2))
    budget = np.argmax(np.array(calls) < 1e-6) // 2
    assert_allclose(gpnb.least_squares(valley, BOX, budget, x0=[-1.2, 1], rng=0).x, 1, atol=1e-3)


def test_least_squares_of_noisy_residuals():
    rng, t = np.random.default_rng(0), np.linspace(0, 3, 30)
    study = gpnb.least_squares(
        lambda x: x[0] * np.exp(-x[1] * t) - rng.normal(2 * np.exp(-t), 0.01), [(0, 5)] * 2, 30, rng=0
    )
    assert_allclose(study.x, [2, 1], atol=0.03)


@pytest.mark.parametrize("search", [gpnb.minimize, gpnb.least_squares])
def test_failures_are_recorded_and_avoided(search):
    def fragile(x):
        if x[0] < -0.5:
            raise RuntimeError("tripped")
        return np.nan if x[1] > 0.3 else bowl(x) if search is gpnb.minimize else x - [0.7, -0.4]

    study = search(fragile, BOX, 40, x0=[-1, 0], rng=1)
    failed = study.history.query("status == 'failed'")
    assert 0 < len(failed) < 20
    assert "RuntimeError: tripped" in study.verdict.warnings[0]
    assert study.fun < 1e-3


def test_a_function_that_always_raises_stops_at_the_third_call():
    calls = []
    with pytest.raises(ZeroDivisionError):
        gpnb.minimize(lambda x: calls.append(x) or 1 / 0, BOX, rng=0)
    assert len(calls) == 3


@pytest.mark.parametrize(("search", "function"), [(gpnb.minimize, bowl), (gpnb.least_squares, valley)])
def test_batches_differ_and_do_not_depend_on_which_finishes_first(search, function):
    def slow(x):
        time.sleep(0.02 * (x[0] % 1))
        return function(x)

    with ThreadPoolExecutor(4) as executor:
        study = search(slow, BOX, 42, batch=4, executor=executor, rng=0)
    assert study.history.equals(search(function, BOX, 42, batch=4, rng=0).history)
    assert not study.history.duplicated(["x0", "x1"]).any()
    assert study.fun < 1e-2


@pytest.mark.parametrize("error_given", [False, True])
def test_a_noisy_function_gets_an_estimate_that_is_not_luck(error_given):
    pulls = []
    for seed in range(4):
        rng = np.random.default_rng(seed)

        def noisy(x, rng=rng):
            value = rng.normal(bowl(x), 0.3)
            return gpnb.Estimate(value, 0.3) if error_given else value

        study = gpnb.minimize(noisy, BOX, 45, rng=seed)
        pulls.append((study.estimate.value - bowl(study.estimate.x)) / study.estimate.error)
        assert study.fun < study.estimate.value
        assert "estimate" in repr(study)
    assert np.abs(pulls).max() < 3.5
    assert "estimate" not in repr(gpnb.minimize(bowl, BOX, 30, rng=0))


def test_ask_and_tell_takes_rounded_and_own_points():
    optimizer = gpnb.Optimizer(BOX, rng=0)
    optimizer.tell([1, 1], bowl([1, 1]))
    for _ in range(25):
        x = optimizer.ask().round(2)
        optimizer.tell(x, bowl(x))
    assert (len(optimizer.study.history), optimizer.pending) == (26, [])
    assert optimizer.study.fun < 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(1, 0)]}, "low below high"),
        ({"bounds": (0, 1)}, r"must be \(low, high\)"),
        ({"bounds": {"a": (0, 1, "log")}}, "a must be positive"),
        ({"bounds": {"value": (0, 1)}}, "Rename"),
        ({"method": "pg"}, "Choose from"),
        ({"x0": [0, 3]}, "x1 must be a number from -2 to 2"),
        ({"budget": 0}, "budget"),
        ({"function": valley}, "Expected 1 value"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gpnb.minimize(**{"function": bowl, "bounds": BOX} | arguments)


@pytest.mark.parametrize("penalty", [1e4, 1e10, 1e300])
def test_a_penalty_value_does_no_harm(penalty):
    assert gpnb.minimize(lambda x: penalty if x.sum() > 1 else bowl(x), BOX, 35, rng=0).fun < 1e-3


def test_a_search_that_ran_out_of_budget_says_so():
    assert "under way" in gpnb.least_squares(lambda x: x - 0.2, [(0, 1)] * 20, 15, rng=0).verdict.warnings[0]
    assert "under way" in gpnb.least_squares(valley, BOX, 6, x0=[-1.2, 1], rng=0).verdict.warnings[0]
    finished = gpnb.least_squares(lambda x: x - 0.2, [(0, 1)] * 6, rng=0)
    assert finished.verdict.ok
    assert finished.fun < 1e-12


def test_tell_reads_labels_and_estimates():
    optimizer = gpnb.Optimizer({"a": (0, 1), "b": (0, 1)})
    optimizer.tell(pd.Series({"b": 0.9, "a": 0.1}), gpnb.Estimate(1.0, 0.2))
    optimizer.tell({"a": 0.5, "b": 0.5}, gpnb.Estimate(np.nan, np.nan))
    assert optimizer.study.x == {"a": 0.1, "b": 0.9}
    assert optimizer.study.history["status"].tolist() == ["ok", "failed"]
