from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import gpnb
from gpnb.analyses.scan.comparison import compare_methods, summarise
from gpnb.analyses.scan.detector import Detector
from gpnb.analyses.scan.held_out import check_on_unused_events
from gpnb.analyses.scan.loss import MapLoss


@pytest.fixture(scope="module")
def scan():
    return Detector().scan(3000, rng=0)


@pytest.fixture(scope="module")
def tuned(scan):
    return gpnb.tune_gains(scan, rng=0)


def own(scan, peaks=None):
    return gpnb.OwnScan(peaks or scan.measure, scan.grid.x, scan.grid.y, len(scan.pmts), name="run 7")


def varied_scan(seed, events=3000):
    rng = np.random.default_rng(seed)
    shape = {"columns": int(rng.integers(3, 7)), "rows": int(rng.integers(5, 9))}
    light = {"attenuation": rng.uniform(0.8, 2), "reach": rng.uniform(0.35, 0.6)}
    return Detector(rng.uniform(0.92, 1.08, 8), **shape, **light).scan(events, rng)


def scipy_optimum(scan):
    loss = MapLoss.about(scan.grid, scan.reference)
    found = least_squares(lambda c: loss.residuals(scan.peaks(c)), np.ones(8), "3-point", (0.9, 1.1), diff_step=0.01)
    return found.x, 2 * found.cost


def test_the_default_reaches_scipys_optimum_at_once(scan, tuned):
    gains, lowest = scipy_optimum(scan)
    assert len(tuned.study.history) <= 3
    assert tuned.loss.total == scan.loss(tuned.gains).total < 1.002 * lowest
    assert np.all(np.abs(tuned.gains - gains) < 0.3 * tuned.gain_errors)
    assert tuned.verdict.ok
    assert "hardly constrains" in tuned.verdict.notes[0]


def test_own_code_with_and_without_an_earlier_result(scan, tuned):
    first = gpnb.tune_gains(own(scan), rng=0)
    assert len(first.study.history) <= 12
    assert_allclose(first.gain_errors, tuned.gain_errors, rtol=0.1)
    later = Detector(np.linspace(0.97, 1.03, 8)).scan(3000, rng=1)
    second = gpnb.tune_gains(own(later), earlier=first, rng=0)
    assert len(second.study.history) <= 4
    assert second.loss.total < 1.01 * scipy_optimum(later)[1]
    assert np.isnan(gpnb.tune_gains(own(scan, scan.peaks), rng=0).gain_errors).all()


def test_a_saturating_pmt():
    detector = Detector()

    def peaks(factors):
        charges = detector.mean_charges * factors
        charges[..., 2] = 2500 * np.tanh(charges[..., 2] / 2500) + 0.2 * charges[..., 2]
        return charges.sum(axis=-1)

    loss = MapLoss.about(detector.grid, peaks(np.ones(8))[3, 2])
    lowest = 2 * least_squares(lambda c: loss.residuals(peaks(c)), np.ones(8), bounds=(0.7, 1.3)).cost
    result = gpnb.tune_gains(gpnb.OwnScan(peaks, detector.grid.x, detector.grid.y, 8), bounds=(0.7, 1.3), rng=0)
    assert result.loss.total < 1.001 * lowest


def test_the_papers_method_by_corner(scan):
    result = gpnb.tune_gains(scan, method="paper", groups=4, budget=50, rng=0, progress=False)
    assert len(result.study.history) == 50
    assert_allclose(result.gains[::2], result.gains[1::2])
    assert result.loss.total < 1.1 * gpnb.tune_gains(scan, groups=[[0, 1], [2, 3], [4, 5], [6, 7]]).loss.total


def test_a_target_map_is_reached():
    detector, wanted = Detector(), np.linspace(0.97, 1.03, 8)
    source = gpnb.OwnScan(detector.peaks, detector.grid.x, detector.grid.y, 8)
    scale = detector.peaks()[3, 2] / detector.peaks(wanted)[3, 2]
    assert_allclose(gpnb.tune_gains(source, target=5 * detector.peaks(wanted), rng=0).gains, scale * wanted, atol=1e-4)


def test_the_verdict_names_bounds_short_searches_and_blind_spots(scan):
    bounded = gpnb.tune_gains(scan, bounds=(0.97, 1.1))
    assert "pmt6" in bounded.verdict.warnings[0]
    assert np.isnan(bounded.gain_errors[6])
    assert "stopped short" in " ".join(gpnb.tune_gains(scan, method="random", budget=20, rng=0).verdict.warnings)
    blind = gpnb.tune_gains(Detector(columns=2, rows=2).scan(2000, rng=0))
    assert "cannot fix 4 combination" in " ".join(blind.verdict.warnings)
    assert np.isnan(blind.gain_errors).all()


def test_an_interrupt_keeps_the_evaluations_and_the_journal_resumes(scan, tmp_path):
    calls = []

    def measure(factors):
        calls.append(factors)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return scan.measure(factors)

    stopped = gpnb.tune_gains(own(scan, measure), rng=0, journal=tmp_path / "j")
    assert (len(stopped.study.history), stopped.study.complete, stopped.verdict.ok) == (5, False, False)
    resumed = gpnb.tune_gains(own(scan, measure), rng=0, journal=tmp_path / "j")
    assert_allclose(resumed.gains, gpnb.tune_gains(own(scan), rng=0).gains, rtol=1e-12)
    assert len(calls) == len(resumed.study.history) + 1


def test_a_journal_of_another_scan_is_refused(scan, tmp_path):
    gpnb.tune_gains(scan, journal=tmp_path / "j")
    with pytest.raises(ValueError, match="another problem"):
        gpnb.tune_gains(scan.halves(rng=0)[0], journal=tmp_path / "j")


def test_a_comparison_is_the_same_on_an_executor(scan):
    arguments = scan, {4: 8}, ["random", "cobyqa", "residuals"], [0, 1]
    with ThreadPoolExecutor(2) as executor:
        runs = compare_methods(*arguments, executor)
    assert runs.equals(compare_methods(*arguments))
    table = summarise(runs).loc[4]
    assert (table.loc["residuals", "to 1%"], table.loc["random", "to 1%"]) == (2, np.inf)
    assert table.loc["residuals", "mean Ls"] == pytest.approx(gpnb.tune_gains(scan, groups=4).loss.symmetry)


@pytest.mark.slow
def test_gain_errors_cover_on_toys():
    # Without the tail and with many photoelectrons, the peak at infinite statistics is the noise-free one.
    detector = Detector(rows=5, columns=4, tail=0.0, photoelectrons=5000)
    best = gpnb.tune_gains(
        gpnb.OwnScan(detector.peaks, detector.grid.x, detector.grid.y, 8), bounds=(0.5, 1.5), rng=0
    ).gains
    toys = [gpnb.tune_gains(detector.scan(2000, rng=seed), bounds=(0.5, 1.5)) for seed in range(300)]
    pulls = np.array([(toy.gains - best) / toy.gain_errors for toy in toys])
    chi2 = [(toy.gains - best) @ np.linalg.solve(toy.covariance, toy.gains - best) for toy in toys]
    assert_allclose(np.sqrt(np.mean(pulls**2, axis=0)), 1, atol=0.15)
    assert np.mean(chi2) == pytest.approx(8, rel=0.15)


@pytest.mark.slow
def test_evaluations_needed_on_twenty_detectors():
    needed = []
    for seed in range(20):
        scan = varied_scan(seed)
        goal = 1.01 * scipy_optimum(scan)[1]
        runs = (gpnb.tune_gains(scan), gpnb.tune_gains(own(scan), rng=seed))
        runs += (gpnb.tune_gains(scan, method="gp", budget=75, rng=seed, progress=False),)
        needed.append([np.append(run.history.index[run.history["value"] < goal], 999)[0] for run in runs])
    assert np.all(np.max(needed, axis=0) <= [4, 12, 75])
    assert np.median(needed, axis=0)[2] <= 50


def test_peaks_that_are_measured_anew_each_time(tuned):
    detector, rng = Detector(), np.random.default_rng(0)
    grid = detector.grid
    source = gpnb.OwnScan(lambda c: gpnb.Estimate(rng.normal(detector.peaks(c), 5.5), 5.5), grid.x, grid.y, 8)
    results = [gpnb.tune_gains(source, earlier=tuned, rng=seed) for seed in range(5)]
    assert np.median([len(result.study.history) for result in results]) <= 5
    assert all(result.verdict.ok for result in results)
    with pytest.raises(ValueError, match="needs a name"):
        gpnb.tune_gains(source, journal="never written")


def test_editing_a_map_leaves_the_scan_alone(scan):
    loss = scan.loss()
    scan.peaks()[:] = 0
    assert scan.loss() == loss


def test_the_check_on_unused_events_scores_the_chosen_method(scan):
    default = check_on_unused_events(scan, rng=0)
    poor = check_on_unused_events(scan, method="random", budget=5, rng=0)
    assert default.lowest == poor.lowest < default.tuned < poor.tuned / 2


def test_a_check_that_cannot_be_made_is_only_a_note(scan, monkeypatch):
    monkeypatch.setattr(type(scan), "halves", lambda *_: float("too few events"))
    check = check_on_unused_events(scan)
    assert check.verdict.ok
    assert "too few events" in check.verdict.notes[0]
