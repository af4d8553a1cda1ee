import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpnb
from gpnb.analyses.drift.channels import Drifts
from gpnb.analyses.drift.simulator import START, simulate_drift
from gpnb.analyses.scan.detector import Detector
from gpnb.verdicts import Verdict, warning

TOY = simulate_drift(rng=1)
HOURS = (TOY.time - START) / 3600


@pytest.fixture(scope="module")
def real(reference_data):
    return lambda name: pd.read_csv(reference_data / f"drift/{name}.csv")


@pytest.fixture(scope="module")
def clean():
    return gpnb.fit_drift(TOY.time, TOY.peak, TOY.peak_err)


def said(drift):
    return " ".join(drift.verdict.messages)


def pulls(drift, true_peak):
    band = drift.correction(TOY.true_time)
    return (band.mean - drift.reference / true_peak) / band.std


@pytest.mark.parametrize("with_errors", [True, False])
def test_failed_fits_of_pmt_13(real, with_errors):
    raw = real("perkeo3_sn_peaks")
    errors, good = raw["err_13"] if with_errors else None, raw["peak_13"] < 2500
    drift = gpnb.fit_drift(raw["time_unix_s"], raw["peak_13"], errors)
    without = gpnb.fit_drift(raw["time_unix_s"], raw["peak_13"].where(good), errors)
    assert (drift.outliers["peak"] > 2500).sum() == 22
    assert drift.reference == pytest.approx(without.reference, rel=1e-3)
    ours, theirs = (fit.correction(raw["time_unix_s"]) for fit in (drift, without))
    assert np.all(np.abs(ours.mean - theirs.mean) < 0.5 * theirs.std)
    assert not drift.verdict.ok


def test_a_row_that_several_channels_flag_is_named(real):
    table = real("perkeo3_sn_one_position")
    drifts = gpnb.fit_drifts(table["time_unix_s"], table.filter(like="peak"), table.filter(like="err"))
    assert {"peak_1", "peak_2", "peak_5", "peak_7"} <= set(drifts.outliers.query("row == 46")["channel"])
    assert "2020-01-17 20:19:27" in drifts.verdict.warnings[0]
    assert drifts.table()["channel"].nunique() == len(drifts.summary()) == 8


def test_the_step_in_the_pedestals(real):
    table = real("perkeo3_pedestals_beam")
    drift = gpnb.fit_drift(table["time_unix_s"], table["ped_3"], table["ped_err_3"], kind="offset")
    (step,) = drift.steps.itertuples()
    assert (f"{step.earliest:%d %H:%M}", f"{step.latest.round('min'):%d %H:%M}") == ("19 17:03", "19 17:32")
    assert np.std(drift.apply(table["ped_3"], table["time_unix_s"])) < 0.3
    assert drift.correction(step.earliest + (step.latest - step.earliest) / 2).std[0] == pytest.approx(
        91.5 / 2, rel=0.02
    )


def test_two_positions_with_and_without_labels(real):
    table, raw = real("perkeo3_sn_two_positions"), real("perkeo3_sn_peaks")
    drift = gpnb.fit_drift(table["time_unix_s"], table["peak_0"], table["err_0"], group=table["position"])
    assert drift.references == {"A": pytest.approx(440.7, abs=1), "B": pytest.approx(516.6, abs=1)}
    assert "two levels" not in said(drift)
    assert "two levels" in " ".join(gpnb.fit_drift(raw["time_unix_s"], raw["peak_0"], raw["err_0"]).verdict.warnings)


def test_repeated_timestamps_are_named_and_do_not_collapse_the_time_scale(real):
    rows = real("perkeo3_sn_peaks").query("peak_0 < 460")
    drift = gpnb.fit_drift(rows["time_unix_s"], rows["peak_5"], rows["err_5"])
    assert "repeat an earlier timestamp" in drift.verdict.warnings[0]
    assert drift.time_scale > 1
    twice = np.random.default_rng(0).normal(np.tile(np.interp(TOY.time, TOY.true_time, TOY.true_peak), 2), 5)
    assert gpnb.fit_drift(np.tile(TOY.time, 2), twice, 5).merged == 0


def test_cms_gets_two_time_scales(real):
    table = real("cms_ecal_xtal54000_2016")
    drift = gpnb.fit_drift(table["laser_datetime"], table["calibration"])
    comparison = drift.compare_kernels()
    assert drift.kernel == comparison["log L"].idxmax() == comparison["held-out log density"].idxmax() == "two_scales"
    assert comparison.loc["two_scales", "held-out within 1σ"] == pytest.approx(0.68, abs=0.08)


def test_outliers_move_nothing_and_are_listed(clean):
    rows, peak = [0, 50, 51, 52, 120, 200], TOY.peak.copy()
    peak[rows] = [3e4, 100, 9e3, 2e4, -1, peak[200] + 45]
    drift = gpnb.fit_drift(TOY.time, peak, TOY.peak_err)
    without = gpnb.fit_drift(*(np.delete(column, rows) for column in (TOY.time, TOY.peak, TOY.peak_err)))
    assert drift.outliers.index.tolist() == rows
    assert_allclose(drift.correction(TOY.time).mean, without.correction(TOY.time).mean)
    assert "6 outlier(s)" in said(drift)


@pytest.mark.parametrize("declared", [True, False])
def test_a_step(declared):
    when = START + 200.5 * 3600
    peak, truth = TOY.peak * (1 + 0.01 * (TOY.time > when)), TOY.true_peak * (1 + 0.01 * (TOY.true_time > when))
    drift = gpnb.fit_drift(TOY.time, peak, TOY.peak_err, steps=[when] * declared)
    (step,) = drift.steps.itertuples()
    assert abs(step.size + 0.01) < 3 * step.error
    assert np.abs(pulls(drift, truth)).max() < 4
    # The mean over the hour of an unknown step is uniform over the step's size.
    hour = drift.average(when - 1800, when + 1800)
    assert hour.error < 3e-4 if declared else hour.error == pytest.approx(0.01 / np.sqrt(12), rel=0.1)


def test_groups_that_saw_different_parts_of_the_drift():
    second = np.random.default_rng(0).random(len(HOURS)) < np.where(HOURS > 200, 0.9, 0.1)
    drift = gpnb.fit_drift(
        TOY.time, TOY.peak * (1 + second), TOY.peak_err * (1 + second), group=np.where(second, "Bi", "Sn")
    )
    assert drift.references["Bi"] / drift.references["Sn"] == pytest.approx(2, abs=6e-4)
    assert np.std(pulls(drift, TOY.true_peak)) < 1.5


def test_a_covariate_bridges_a_gap_only_if_it_was_logged_there(tmp_path):
    temperature = 20 + gpnb.GP(gpnb.Matern(2.5, 10 * 3600, 1.0)).sample(TOY.true_time, rng=0)[0]
    truth, measured = 1e4 * (1 - 0.004 * (temperature - 20)), np.isin(TOY.true_time, TOY.time)
    peak, gap = np.random.default_rng(0).normal(truth[measured], 5), START + 138 * 3600
    logged = gpnb.fit_drift(TOY.time, peak, 5, covariate=(TOY.true_time, temperature))
    sampled = gpnb.fit_drift(TOY.time, peak, 5, covariate=temperature[measured])
    assert logged.posterior.solver.coefficient("covariate").value == pytest.approx(0.004, rel=0.05)
    assert logged.correction(gap).std < 0.1 * sampled.correction(gap).std
    assert max(np.abs(pulls(drift, truth)).max() for drift in (logged, sampled)) < 4
    logged.save(tmp_path / "drift")
    assert_array_equal(gpnb.load_drift(tmp_path / "drift").correction(gap).std, logged.correction(gap).std)


def test_far_outside_the_measurements_it_says_so(clean):
    with pytest.warns(UserWarning, match="outside the measurements"):
        clean.correction("2020-02-15")


def test_a_dead_channel_does_not_cost_the_others():
    drifts = gpnb.fit_drifts(TOY.time, {"good": TOY.peak, "dead": 0 * TOY.peak})
    assert list(drifts.channels) == ["good"]
    assert "dead could not be fitted" in drifts.verdict.warnings[0]


def test_a_long_series_is_binned_without_loss(tmp_path):
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(TOY.true_time[0], TOY.true_time[-1], 40_000))
    truth = gpnb.GP(gpnb.Matern(1.5, 1e5, 0.002), mean=1.0).condition([0], [1], 1).sample(time, rng=rng)[0]
    drift = gpnb.fit_drift(time, rng.normal(1e3 / truth * (1 + 0.05 * (time > time[9000])), 2))
    assert len(drift.working.data) < 4000
    ours, exact = drift.correction(time[500::997]), drift.posterior.predict(time[500::997])
    assert np.all(np.abs(ours.mean - exact.mean) < 0.2 * exact.std)
    assert_allclose(ours.std, exact.std, rtol=0.05)
    many = drift.correction(np.tile(time[500::997], 5000))
    assert_allclose(many.mean[:40], ours.mean, atol=1e-6)
    drift.save(tmp_path / "drift")
    again = gpnb.load_drift(tmp_path / "drift")
    assert_array_equal(again.correction(time[::997]).mean, drift.correction(time[::997]).mean)
    assert repr(again) == repr(drift)


def test_runs_against_single_averages_and_every_possible_choice(clean):
    start, events = START + 3600 * np.arange(0, 360, 36), np.random.default_rng(0).uniform(1e7, 1e8, 10)
    runs = clean.runs(start, start + 36 * 3600, events)
    single, whole = clean.average(start[3], start[4]), clean.average(start[0], start[-1] + 36 * 3600)
    assert_allclose([runs.correction[3], runs.table()["error"][3]], [single.value, single.error], rtol=5e-3)
    assert clean.runs(start, start + 36 * 3600, np.ones(10)).combine().systematic == pytest.approx(
        whole.error, rel=5e-3
    )
    masks = list(itertools.product([False, True], repeat=10))[1:]
    assert tuple(runs.chosen) == min(masks, key=lambda mask: runs.combine(mask).total)
    assert not runs.chosen[3]


def test_both_corrections_put_a_line_in_its_place(tmp_path):
    detector, rng, pedestals = Detector(columns=5, rows=5, tail=0.0), np.random.default_rng(0), np.linspace(-50, 90, 8)
    toy = simulate_drift(amplitude=0.02, rng=3)

    def measured(per_position, times):
        events = detector.events(per_position, rng)
        events["time"] = times(events)
        gain = np.interp(events["time"], toy.true_time, toy.true_peak) / 10_671
        events.iloc[:, 2:10] = events.iloc[:, 2:10].mul(gain, axis=0) + pedestals
        return events

    drift = gpnb.fit_drift(toy.time, toy.peak * detector.peaks()[2, 2] / 10_671, toy.peak_err)
    measured(4000, lambda events: START + 3600 * (170 + 150 * events.index / len(events))).to_csv(
        tmp_path / "scan.csv", index=False
    )
    drift.save(tmp_path / "drift")
    scan = gpnb.read_scan(tmp_path / "scan.csv", pedestals=pedestals, drift=tmp_path / "drift")
    assert (
        np.std(scan.peaks() / detector.peaks())
        < 0.002
        < np.std(gpnb.read_scan(tmp_path / "scan.csv").peaks() / detector.peaks())
    )
    gpnb.tune_gains(scan).save(tmp_path / "gains")

    events = measured(20_000, lambda events: START + 3600 * rng.uniform(170, 360, len(events)))
    for spot, rows in {"even": events, "centre": events.query("x == 170 and y == 5770")}.items():
        result = gpnb.energies(rows, tmp_path / "drift", tmp_path / "gains", 364.0, spot=spot)
        error = np.hypot(result.systematic, 0.055 / np.sqrt(len(rows)))
        assert abs(result.values.mean() / 364 - 1) < 3 * error < 0.005


def test_format_1_of_drifts_and_gains_opens(repository):
    stored = repository / "tests/stored"
    expected = gpnb.fit_drift(TOY.time[::5], TOY.peak[::5], TOY.peak_err[::5]).correction(TOY.time)
    assert_allclose(gpnb.load_drift(stored / "drift_format_1.npz").correction(TOY.time).mean, expected.mean, atol=1e-4)
    assert gpnb.load_gains(stored / "gains_format_1.npz").gains[6] == pytest.approx(0.93, abs=0.03)


@pytest.mark.slow
def test_coverage_with_25_points_and_errors_as_large_as_the_drift():
    grid, inside = START + 3600 * np.arange(185.0), []
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        truth = 500 / gpnb.GP(gpnb.Matern(1.5, 27 * 3600, 0.005), mean=1.0).sample(grid, rng=rng)[0]
        rows = np.linspace(0, 184, 25).round().astype(int)
        drift = gpnb.fit_drift(grid[rows], rng.normal(truth[rows], 2.5), 2.5)
        band = drift.correction(grid[::4])
        inside.append(np.mean(np.abs(band.mean - drift.reference / truth[::4]) < band.std))
    print(f"25 points: coverage {np.mean(inside):.3f}")
    assert np.mean(inside) == pytest.approx(0.68, abs=0.05)


@pytest.mark.parametrize(
    ("rows", "declared"),
    [(slice(197, 200), [196.5]), (slice(100, 108), [99.5, 107.5]), (slice(195, 200), []), (slice(100, 112), [])],
)
def test_short_levels_are_steps_and_not_outliers(rows, declared):
    time, truth = START + 3600 * np.arange(200.0), 1000 + 2 * np.sin(np.arange(200) / 15)
    truth[rows] += 30
    drift = gpnb.fit_drift(time, np.random.default_rng(0).normal(truth), 1, steps=START + 3600 * np.array(declared))
    band = drift.correction(time)
    assert (len(drift.outliers), len(drift.steps)) == (0, 1 + (rows.stop < 200))
    assert np.abs((band.mean - drift.reference / truth) / band.std).max() < 4


def test_stuck_and_rounded_values(clean):
    stuck = gpnb.fit_drift(TOY.time, np.where((HOURS > 200) & (HOURS <= 230), 2e5, TOY.peak), TOY.peak_err)
    assert (len(stuck.outliers), stuck.reference) == (30, pytest.approx(clean.reference, rel=1e-3))
    rounded = gpnb.fit_drift(TOY.time, np.random.default_rng(0).normal(1000, 0.3, len(HOURS)).round())
    assert rounded.correction(TOY.time).std.min() > 1e-5


def test_a_covariate_that_jumps_about(tmp_path):
    rate = np.random.default_rng(0).normal(20, 1, len(HOURS))
    drift = gpnb.fit_drift(TOY.time, TOY.peak * (1 + 0.005 * (rate - 20)), TOY.peak_err, covariate=rate)
    assert drift.posterior.solver.coefficient("covariate").value == pytest.approx(-0.005, rel=0.05)
    drift.save(tmp_path / "drift")
    assert gpnb.load_drift(tmp_path / "drift").correction(TOY.time).std.max() < 1e-3


def test_what_cannot_be_known_is_refused(clean):
    with pytest.raises(ValueError, match="-999 in row 7"):
        gpnb.fit_drift(TOY.time, TOY.peak, covariate=np.where(np.arange(len(HOURS)) == 7, -999, np.sin(HOURS)))
    with pytest.raises(ValueError, match="change of group"):
        gpnb.fit_drift(TOY.time, TOY.peak, group=HOURS > 200, steps=[START + 200.5 * 3600])
    with pytest.raises(ValueError, match="True or False"):
        clean.runs(TOY.time[:3], TOY.time[1:4], [1, 1, 1]).combine([0, 2, 1])


def test_each_channel_keeps_its_own_warning_and_note(clean):
    def saying(code, width, *notes):
        verdict = Verdict([warning(code, f"The pulls have a width of {width}.")], notes)
        return SimpleNamespace(verdict=verdict, outliers=clean.outliers)

    channels = {"a": saying("too_narrow", 0.5), "b": saying("too_wide", 2, "A step."), "c": saying("too_wide", 3)}
    assert Drifts(channels, {}).verdict.messages == [
        "a: The pulls have a width of 0.5.",
        "b: The pulls have a width of 2. Likewise in c, with other numbers.",
        "b: A step.",
    ]


def test_errors_go_with_the_channel_of_their_name():
    peaks = {"peak_left": TOY.peak, "peak_right": TOY.peak}
    drifts = gpnb.fit_drifts(TOY.time, peaks, {"err_right": TOY.peak_err / 100, "err_left": TOY.peak_err})
    assert drifts["peak_left"].verdict.ok
    assert not drifts["peak_right"].verdict.ok


def test_a_scan_far_outside_its_drift_says_so_in_its_gains(clean, tmp_path):
    Detector().events(500, rng=0).assign(time=TOY.time[-1] + 30 * 86400).to_csv(tmp_path / "scan.csv", index=False)
    with pytest.warns(UserWarning, match="outside the measurements"):
        scan = gpnb.read_scan(tmp_path / "scan.csv", drift=clean)
    assert "The drift: A time lies 720 h outside" in said(gpnb.tune_gains(scan, rng=0))
