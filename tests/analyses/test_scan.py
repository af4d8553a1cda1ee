import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL
from numpy.testing import assert_allclose
from scipy.stats import norm

import gpnb
from gpnb.analyses.scan.detector import CENTRE_PEAK, Detector, published_maps
from gpnb.analyses.scan.events import PeakFitError
from gpnb.analyses.scan.loss import Grid, MapLoss

SMALL = Detector((1.0, 1.03, 0.97, 1.01), columns=3, rows=3)


@pytest.fixture(scope="module")
def events():
    return SMALL.events(1500, rng=0)


@pytest.fixture
def read(tmp_path):
    def read(table, **options):
        table.to_csv(tmp_path / "scan.csv", index=False)
        return gpnb.read_scan(tmp_path / "scan.csv", **options)

    return read


def one_position(charges, **options):
    return gpnb.scan_from_events(0 * charges, 0 * charges, charges[:, None], **options)


def test_loss_of_the_published_maps():
    grid, before, after = published_maps()
    loss = MapLoss.about(grid, CENTRE_PEAK)
    untuned, tuned = loss(CENTRE_PEAK * before), loss(0.987 * CENTRE_PEAK * after)
    assert_allclose(
        [untuned.uniformity, untuned.symmetry, tuned.uniformity, tuned.symmetry], [22690, 5797, 6385, 528], atol=1.5
    )
    assert MapLoss.about(grid, CENTRE_PEAK, symmetry_weight=2)(CENTRE_PEAK * before).symmetry == pytest.approx(
        11593, abs=1
    )


@given(st.integers(2, 8), st.integers(2, 6), st.integers(0, 100))
def test_loss_is_eqs_13_and_14_on_any_grid(rows, columns, seed):
    peaks = np.random.default_rng(seed).normal(100, 3, (rows, columns))
    loss, outer = MapLoss.about(Grid.of(range(columns), range(rows)), 101.0)(peaks), peaks[:, [0, -1]]
    sideways, upright = np.sum(np.diff(outer) ** 2), np.sum((outer - outer[::-1])[: rows // 2] ** 2)
    assert loss.uniformity == pytest.approx(np.mean((peaks - 101) ** 2))
    assert loss.symmetry == pytest.approx(0.5 * sideways / rows + 0.5 * upright / (rows - 1))


def test_positions_are_mirrored_by_place_and_not_by_index():
    grid = Grid.of([-2, -1, 1, 2, 3], [-3, -1, 0, 1, 2], centre=(0, 0))
    x, y = np.meshgrid(grid.x, grid.y)
    assert MapLoss.about(grid, 100.0)(100 + x**2 + 3 * y**2).symmetry == pytest.approx(0)
    assert MapLoss.about(grid, 100.0)(100 + y).symmetry == pytest.approx(2 * 2**2 * 0.5 / 4)
    assert grid.centre_weights @ (100 + x + y).ravel() == pytest.approx(100)


def test_tuning_the_default_detector_gives_the_papers_tuned_map():
    """The simulator is built on the untuned map alone."""
    detector, (_, before, after) = Detector(), published_maps()
    tuned = gpnb.tune_gains(gpnb.OwnScan(detector.peaks, detector.grid.x, detector.grid.y, 8), rng=0)
    assert np.std(tuned.after / tuned.after[3, 2] - after) < 0.25 * np.std(before - after)


def test_peaks_of_events_follow_the_factors_as_the_mean_charges_do():
    detector = Detector()
    scan = detector.scan(rng=0)
    factors = np.linspace(0.9, 1.1, 8)
    assert_allclose(scan.peaks(factors) / scan.peaks(), detector.peaks(factors) / detector.peaks(), rtol=3e-4)


def test_z_peak_agrees_with_iminuit(reference_data):
    mass = gpnb.read_table(reference_data / "events/cms_zmumu_2011.csv").numbers("M")
    cost = ExtendedBinnedNLL(
        *np.histogram(mass, 60, (88, 94)), lambda edges, n, mu, sigma: n * norm.cdf(edges, mu, sigma)
    )
    minuit = Minuit(cost, n=8000, mu=91, sigma=2).migrad().hesse()
    fit = one_position(mass, fit_range=(88, 94)).fits()
    assert fit.peak[0] == pytest.approx(minuit.values["mu"], abs=0.1 * minuit.errors["mu"])
    assert_allclose([fit.error[0], fit.width[0]], [minuit.errors["mu"], minuit.values["sigma"]], rtol=0.03)
    assert one_position(mass).peaks().item() == pytest.approx(minuit.values["mu"], abs=0.15)


@pytest.mark.parametrize("background", [0, 3000])
def test_peak_errors_cover_also_with_a_subtracted_background(background):
    rng, toys = np.random.default_rng(0), 400
    line, slope = rng.normal(1000, 50, (toys, 2000)), rng.triangular(700, 700, 1300, (toys, 2 * background))
    charges, weights = np.hstack([line, slope]), np.tile(np.repeat([1, 1, -1], [2000, background, background]), toys)
    x = np.repeat(np.arange(toys), charges.shape[1])
    fits = gpnb.scan_from_events(x, 0 * x, charges.reshape(-1, 1), weights=weights, guess=1050).fits()
    pulls = (fits.peak - 1000) / fits.error
    assert (np.mean(pulls), np.std(pulls)) == (pytest.approx(0, abs=0.15), pytest.approx(1, abs=0.1))


def test_several_lines_need_a_guess_and_no_line_is_no_number():
    rng = np.random.default_rng(0)
    two = np.concatenate([rng.normal(300, 30, 20_000), rng.normal(1000, 50, 3000)])
    with pytest.raises(PeakFitError, match="choose one with guess"):
        one_position(two).peaks()
    assert one_position(two, guess=900).peaks().item() == pytest.approx(1000, abs=4)
    for charges, options in (
        (rng.uniform(0, 1, 5000), {}),
        (rng.exponential(1, 5000), {}),
        (two, {"fit_range": (1050, 1200)}),
    ):
        with pytest.raises(PeakFitError):
            one_position(charges, **options).peaks()


def test_a_failed_or_missing_position_is_named(events, read):
    here = (events["x"] == 170) & (events["y"] == 8776)
    with pytest.raises(ValueError, match=r"no events at 1 position\(s\): x = 170, y = 8776"):
        read(events[~here])
    scan = read(events[~here | (events.index % 300 == 0)])
    assert "x = 170, y = 8776" in scan.verdict.warnings[0]
    with pytest.raises(PeakFitError, match="x = 170, y = 8776"):
        scan.loss(1.01)
    with pytest.raises(ValueError, match="nominal positions"):
        read(events.assign(x=events["x"] + np.arange(len(events)) * 1e-5))


def test_columns_are_found_in_numeric_order_and_bookkeeping_is_never_summed(events, read):
    names = {"pmt0": "Q 1", "pmt1": "Q 2", "pmt2": "Q 10", "pmt3": "Q 11", "x": "X (mm)"}
    messy = (
        events.rename(columns=names)
        .assign(run=7, time1=1e9, time2=1e9, index=events.index)
        .sample(frac=1, random_state=0)
    )
    scan = read(messy[sorted(messy)])
    assert scan.pmts == ("Q 1", "Q 2", "Q 10", "Q 11")
    assert_allclose(scan.peaks([1, 1.1, 1, 0.9]), read(events).peaks([1, 1.1, 1, 0.9]), rtol=1e-6)
    with pytest.raises(ValueError, match="2 numbered families"):
        read(events.assign(raw0=1, raw1=2))


def test_pedestals_and_missing_values(events, read):
    shifted = events + np.array([0, 0, 100, -50, 20, 0])
    shifted.loc[len(shifted)] = [20, 2764, np.nan, 1, 1, 1]
    scan = read(shifted, pedestals=[100, -50, 20, 0])
    assert_allclose(scan.peaks([1.1, 1, 1, 1]), read(events).peaks([1.1, 1, 1, 1]), rtol=1e-6)
    assert "1 row(s) with a missing value" in scan.verdict.notes[0]


def test_a_manifest_with_a_background_run(events, read, tmp_path):
    rows, noise = [], SMALL.events(400, rng=1).iloc[:400, 2:] * 0.93
    noise.to_csv(tmp_path / "background.csv", index=False)
    for (x, y), part in events.groupby(["x", "y"]):
        pd.concat([part.iloc[:, 2:], noise]).to_csv(tmp_path / f"{x}_{y}.csv", index=False)
        rows += [(x, y, f"{x}_{y}.csv", 1), (x, y, "background.csv", -1)]
    same = {"fit_range": (9800, 12000)}
    assert_allclose(
        read(pd.DataFrame(rows, columns=["x", "y", "File", "weight"]), **same).peaks(), read(events, **same).peaks()
    )


def test_bracketed_numbers_and_mistakes_in_the_charges(events, read):
    assert read(events.rename(columns=lambda name: re.sub(r"pmt(.)", r"adc[\1]", name))).pmts[3] == "adc[3]"
    assert read(events, charge_columns=events.columns[2:4]).pmts == ("pmt0", "pmt1")
    with pytest.raises(ValueError, match="different names"):
        read(events, charge_columns=["pmt0", "pmt0"])
    with pytest.raises(ValueError, match="Flip their sign"):
        read(events * [1, 1, -1, -1, -1, -1])
