import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpnb
from gpnb.analyses.drift.simulator import simulate_drift


@pytest.fixture(scope="module")
def perkeo(reference_data):
    table = gpnb.read_table(reference_data / "drift/perkeo3_sn_one_position.csv")
    return gpnb.fit_drift(table.times("time_unix_s"), table.numbers("peak_0"), table.numbers("err_0"))


@pytest.fixture(scope="module")
def toy():
    return simulate_drift(rng=1)


@pytest.fixture(scope="module")
def drift(toy):
    return gpnb.fit_drift(toy.time, toy.peak, toy.peak_err)


def test_perkeo_at_the_best_fit(perkeo):
    post = perkeo.posterior
    start, stop = (pd.Timestamp(text, tz="UTC").timestamp() for text in ("2020-01-18 00:00", "2020-01-22 12:00"))
    assert perkeo.reference == pytest.approx(440.682, abs=1e-3)
    assert post.log_likelihood == pytest.approx(556.035, abs=0.01)
    fitted = [perkeo.time_scale, post.params["amplitude"].value, post.params["noise"].value]
    assert_allclose(fitted, [27.2, 0.00638, 0.00816], rtol=0.02)
    point, integral = post.predict(start), post.integrate(start, stop)
    assert_allclose([point.mean[0], integral.value / (stop - start)], [0.99725, 1.00084], rtol=0, atol=2e-5)
    assert_allclose([point.std[0], integral.error / (stop - start)], [0.00234, 0.00111], rtol=0.02)


def test_perkeo_allows_for_its_second_optimum(perkeo):
    assert perkeo.posterior.fit.optima[1].log_posterior == pytest.approx(554.71, abs=0.01)
    assert "time scale is poorly constrained" in " ".join(perkeo.verdict.warnings)
    assert perkeo.correction("2020-01-18 00:00").std[0] == pytest.approx(0.003, rel=0.1)


@pytest.mark.parametrize("amplitude", [1e-7, 0.002])
def test_average_over_hyperparameters_matches_a_plain_grid(amplitude):
    toy = simulate_drift(amplitude, rng=2)
    drift = gpnb.fit_drift(toy.time[::4], toy.peak[::4], toy.peak_err[::4])
    data, when = drift.posterior.data, toy.true_time[[20, 140, 250]]
    shortest, longest = np.median(np.diff(drift.times)), np.ptp(drift.times)
    log_weights, moments = [], []
    for length in np.geomspace(shortest / 10, 10 * longest, 24):
        for size in np.geomspace(3e-6, 0.03, 24):
            for noise in np.linspace(4e-5, 7e-4, 9):
                post, free_level = (
                    gpnb.GP(gpnb.Matern(1.5, length, size), mean, noise).condition(data.x, data.y, data.variances**0.5)
                    for mean in (1.0, None)
                )
                prior = size / (1 + (shortest / length) ** 2) / (1 + (length / longest) ** 2)
                band = free_level.predict(when)
                log_weights.append(post.log_likelihood + np.log(prior))
                moments.append([band.mean - 1, (band.mean - 1) ** 2 + band.std**2])
    mean, square = np.average(moments, weights=np.exp(log_weights - np.max(log_weights)), axis=0)
    std = np.sqrt(square - mean**2)
    assert_allclose(drift.correction(when).std, std, rtol=0.08)
    assert np.all(np.abs(drift.correction(when).mean - 1 - mean) < 0.1 * std)


def test_a_stable_detector_gets_no_false_precision():
    toy = simulate_drift(amplitude=1e-9, rng=0)
    drift = gpnb.fit_drift(toy.time, toy.peak, toy.peak_err)
    assert drift.correction(toy.time).std.min() > 0.0005 / np.sqrt(len(toy.time))
    assert drift.verdict.ok
    assert "No drift" in drift.verdict.messages[0]


def test_a_detector_that_reads_low_is_corrected_upwards(toy, drift):
    lowest = np.argmin(toy.peak)
    assert drift.correction(toy.time[lowest]).mean[0] > 1
    assert np.std(drift.apply(toy.peak, toy.time)) == pytest.approx(toy.peak_err.mean(), rel=0.2)
    assert drift.apply(np.ones((len(toy.time), 8)), toy.time).shape == (len(toy.time), 8)
    assert drift.verdict.ok


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_datetimes_of_any_unit_zone_and_order(toy, drift, unit):
    local = pd.to_datetime(toy.time + 3600, unit="s").as_unit(unit)
    other = gpnb.fit_drift(local[::-1], toy.peak[::-1], toy.peak_err[::-1], timezone="Europe/Paris")
    assert_allclose(other.correction("2020-01-10 01:00").mean, drift.correction("2020-01-10T00:00Z").mean, rtol=1e-7)


def test_without_errors_the_scatter_is_fitted(toy):
    assert gpnb.fit_drift(toy.time, toy.peak).posterior.params["noise"].value == pytest.approx(0.0005, rel=0.15)


def test_windows_agree_with_single_averages(drift):
    windows = drift.windows(1e-4)
    for window in windows.best, windows.whole, windows.between(20, 21):
        average, share = drift.average(window.start, window.stop), (window.stop - window.start) / pd.Timedelta("15D")
        assert_allclose(
            [window.correction, window.systematic * window.correction], [average.value, average.error], 3e-3
        )
        assert window.statistical == pytest.approx(1e-4 / np.sqrt(share))
    assert drift.windows(3e-5).best.start >= pd.Timestamp("2020-01-14 12:00", tz="UTC")  # after the gap
    assert drift.windows(0.1).best == drift.windows(0.1).whole


def test_mistakes_are_named(toy, drift):
    with pytest.raises(ValueError, match="unless kind='offset'"):
        gpnb.fit_drift(toy.time, -toy.peak)
    with pytest.raises(ValueError, match="8 or more"):
        gpnb.fit_drift(toy.time[:5], toy.peak[:5])
    with pytest.raises(ValueError, match="ms or ns"):
        gpnb.fit_drift(toy.time * 1e3, toy.peak)
    with pytest.raises(ValueError, match="Unix seconds"):
        drift.correction(12.0)
    with pytest.raises(ValueError, match="end after"):
        drift.average("2020-01-12", "2020-01-10")


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.3, 4.0])
def test_coverage_on_toys(size):
    inside, pulls, lost, stepped = [], [], 0, 0
    for seed in range(300):
        toy = simulate_drift(amplitude=size * 0.0005, rng=seed)
        drift = gpnb.fit_drift(toy.time, toy.peak, toy.peak_err)
        truth, band = drift.reference / toy.true_peak, drift.correction(toy.true_time)
        inside.append(np.mean(np.abs(band.mean - truth) < band.std))
        lost, stepped = lost + len(drift.outliers) / len(toy.time), stepped + bool(len(drift.steps))
        first = seed % 280
        average = drift.average(*toy.true_time[[first, first + 72]])
        pulls.append((average.value - np.trapezoid(truth[first : first + 73]) / 72) / average.error)
    print(f"drift of {size} errors: coverage {np.mean(inside):.3f}, pull width {np.std(pulls):.3f}")
    print(f"points lost: {lost / 300:.3%}; toys with a step: {stepped}")
    assert lost / 300 < 1e-3
    assert stepped <= 300 / 50
    assert np.mean(inside) == pytest.approx(0.68, abs=0.05)
    assert np.std(pulls) == pytest.approx(1, abs=0.15)
