import numpy as np
import pytest
from hypothesis import given, strategies as st
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import gpnb
from gpnb.analyses.spectra.background import talk_gp
from gpnb.analyses.spectra.bump_fit import BumpFit
from gpnb.analyses.spectra.signals import gaussian, signals_for
from gpnb.analyses.spectra.simulator import DIJET_EDGES as EDGES, SQRT_S, dijet_background
from gpnb.ui.spectra import plot_search

TRUTH = dijet_background()
COUNTS = np.random.default_rng(0).poisson(TRUTH)


def width(mass):
    return 0.03 * mass


@pytest.mark.parametrize(
    ("name", "most", "function"), [("atlas_139fb_ee.dat", 116, 158), ("atlas_37fb_dijet.csv", 72, 72.6)]
)
def test_atlas_spectra_are_described_and_hold_no_signal(reference_data, name, most, function):
    path = reference_data / "spectra" / name
    fit = gpnb.fit_background(path)
    assert fit.deviance < most
    assert fit.verdict.ok
    assert gpnb.fit_background(path, model="function", sqrt_s=13000).deviance == pytest.approx(function, abs=0.3)
    resolution = np.loadtxt(path.with_name("atlas_139fb_ee_resolution.dat")).T if "ee" in name else width
    assert fit.search(resolution, rng=0, toys=100).global_z < 2


def test_the_higgs_boson_is_found(reference_data):
    found = gpnb.fit_background(reference_data / "spectra/atlas_2012_hgg_digitised.dat").search(1.66, toys=0)
    assert found.mass == pytest.approx(126.5, abs=1)
    assert 3.3 < found.local_z < 4.3


def test_cms_events_per_gev_become_counts(reference_data):
    histogram = gpnb.read_histogram(next((reference_data / "spectra").glob("HEPData*")))
    fit = gpnb.fit_background(histogram.between(200))
    assert fit.spectrum.contents[0] == round(histogram.between(200).values[0] * np.diff(fit.edges)[0])
    assert fit.verdict.ok
    assert "narrow structure" in gpnb.fit_background(histogram).verdict.warnings[0]  # the Z boson


def test_the_function_with_a_signal_agrees_with_minuit():
    edges, signal = np.linspace(1000, 4000, 31), gaussian(np.linspace(1000, 4000, 31), 2500, 100)

    def cumulative(edges, size, fall, power, events):
        fine = np.linspace(1000, 4000, 6001)
        area = integrate.cumulative_simpson((1 - fine / SQRT_S) ** fall * (fine / 1000) ** power, x=fine, initial=0)
        return np.interp(edges, fine, size * area) + events * stats.norm.cdf(edges, 2500, 100)

    counts = np.random.default_rng(0).poisson(np.diff(cumulative(edges, 20, 9, -4, 0)) + 25 * signal)
    minuit = Minuit(ExtendedBinnedNLL(counts, edges, cumulative), size=20, fall=9, power=-4, events=25).migrad().hesse()
    value, error, lowest = minuit.values["events"], minuit.errors["events"], minuit.fval
    z = np.sqrt(minuit.fixto("events", 0).migrad().fval - lowest)
    found = gpnb.fit_background(edges, counts, model="function", sqrt_s=SQRT_S).search(100, masses=[2500], toys=0)
    assert_allclose([found.yields[0], found.yield_errors[0], found.local_z], [value, error, z], rtol=0.03)


def test_limits_have_their_known_values():
    edges = np.linspace(0, 30, 61)
    fit = gpnb.fit_background(edges, np.random.default_rng(0).poisson(1e6 * np.exp(-edges[1:])))
    found = fit.search(0.3, masses=[4, 22], toys=0)
    value, error = found.yields[0], found.yield_errors[0]
    cls = value + error * stats.norm.isf(0.05 * stats.norm.cdf(value / error))
    assert_allclose(found.upper_limits, [cls, -np.log(0.05)], rtol=0.02)


def test_one_event_on_no_background_has_the_known_limit():
    edges = np.linspace(100, 1100, 101)
    counts = np.random.default_rng(0).poisson(-1e4 * np.diff(np.exp(-(edges - 100) / 25)))
    counts[70] = 1
    found = gpnb.fit_background(edges, counts).search(15, masses=[600, 700, 805, 900], toys=0)
    assert_allclose(found.upper_limits, stats.gamma.ppf(0.95, [1, 1, 2, 1]), rtol=0.08)
    assert found.significances.min() > -1


@pytest.mark.parametrize("events", [3e3, 3e4, 1e6])
def test_a_huge_signal_is_found_whole(events):
    edges = np.linspace(100, 1100, 101)
    expected = -1e5 * np.diff(np.exp(-(edges - 100) / 200)) + events * gaussian(edges, 500, 15)
    found = gpnb.fit_background(edges, np.random.default_rng(2).poisson(expected)).search(15, toys=0)
    assert found.mass == pytest.approx(500, abs=1.5)
    assert abs(found.signal_yield.value - events) < 3 * found.signal_yield.error < 6 * (events + 3000) ** 0.5
    assert found.local_z > 25


def test_the_flank_of_the_z_boson_is_no_discovery(reference_data):
    histogram = gpnb.read_histogram(reference_data / "events/cms_zmumu_2011.csv", "M", bins=np.linspace(60, 120, 61))
    found = gpnb.fit_background(histogram).search(2.5, toys=0)
    assert found.significances[np.abs(found.masses - 91) > 4].max() < 3.5
    assert not found.verdict.ok


def test_widely_spread_weights_cause_no_bias():
    edges, rng, pulls = np.linspace(100, 1100, 101), np.random.default_rng(0), []
    for _ in range(15):
        masses, weights = 100 + rng.exponential(200, 20_000), rng.lognormal(0, 1, 20_000)
        sums, squares = (np.histogram(masses, edges, weights=weights**power)[0] for power in (1, 2))
        found = gpnb.fit_background(edges, sums, errors=np.sqrt(squares)).between(600, 1100)
        pulls.append((found.value - 20_000 * np.exp(0.5) * (np.exp(-2.5) - np.exp(-5))) / found.error)
    assert abs(np.mean(pulls)) < 0.8
    assert np.std(pulls) < 1.6


def test_a_blinded_window_is_never_looked_at():
    spoilt = np.where((EDGES[1:] > 2800) & (EDGES[:-1] < 3200), -0.5, COUNTS)
    fits = [gpnb.fit_background(EDGES, counts, blind=(2800, 3200)) for counts in (COUNTS, spoilt)]
    assert_array_equal(fits[0].expected, fits[1].expected)
    assert fits[0].table()["observed"].isna().sum() == np.sum(spoilt < 0)
    assert not np.any(np.abs(fits[0].search(width, toys=0).masses - 3000) < 200)


def test_densities_and_weights_are_not_taken_for_counts():
    plain = gpnb.fit_background(EDGES, COUNTS)
    assert_allclose(gpnb.fit_background(EDGES, COUNTS / np.diff(EDGES), density=True).expected, plain.expected)
    scaled = gpnb.fit_background(EDGES, 4 * COUNTS, errors=4 * np.sqrt(COUNTS))
    assert_allclose([scaled.expected, scaled.errors], [4 * plain.expected, 4 * plain.errors], rtol=1e-3)
    assert_allclose(
        *(fit.search(width, masses=[2000], toys=0).yields / k for fit, k in ((scaled, 4), (plain, 1))), rtol=1e-2
    )
    assert not gpnb.fit_background(EDGES, np.round(COUNTS / 10)).verdict.ok
    with pytest.raises(ValueError, match="not whole numbers"):
        gpnb.fit_background(EDGES, COUNTS / np.diff(EDGES))


def test_bins_that_jump_in_width_leave_no_mark():
    edges = np.concatenate([np.arange(0, 10, 0.25), np.arange(10, 41, 2)])
    expected = -1e9 * np.diff(np.exp(-edges / 3))
    assert gpnb.fit_background(edges, expected, errors=np.sqrt(expected)).deviance < 0.01


def test_the_function_fails_where_both_gps_hold():
    counts = np.random.default_rng(0).poisson(dijet_background(1e8))
    function, gp = (
        gpnb.fit_background(EDGES, counts, model="function", sqrt_s=SQRT_S),
        gpnb.fit_background(EDGES, counts),
    )
    assert function.deviance > 300
    assert max(gp.deviance, gp.spectrum.deviance(talk_gp(function))) < 100
    assert (function.verdict.ok, gp.verdict.ok) == (False, True)


def test_templates_and_the_bound_on_the_global_significance():
    fit = gpnb.fit_background(EDGES, COUNTS + np.round(700 * gaussian(EDGES, 3000, 90)))
    by_width = fit.search(90, rng=0, masses=[3000], toys=20)
    for found in (
        fit.search(template=7 * gaussian(EDGES, 3000, 90), toys=0),
        fit.search(template=lambda edges, mass: gaussian(edges, mass, 90), masses=[3000], toys=0),
    ):
        assert_allclose(found.yields, by_width.yields, rtol=1e-6)
    assert by_width.global_is_bound
    assert by_width.global_p == pytest.approx(stats.beta.ppf(0.95, 1, 20))
    assert "above" in repr(by_width)
    assert np.median(fit.search(width, rng=0, toys=30).toy_z) < 2.7, "the toys must not inherit the bump"


@given(st.integers(0, 10**6), st.floats(2.5, 8))
def test_the_quick_scan_of_a_toy_finds_what_the_full_one_does(seed, decades):
    fit = gpnb.fit_background(EDGES, np.random.default_rng(seed).poisson(dijet_background(10**decades)))
    bumps = BumpFit(fit.mixture, signals_for(EDGES, width, None, None)[1])
    assert bumps.highest()[0] == pytest.approx(
        max(bumps.excess(i)[0] for i in np.flatnonzero(bumps.linear_z > 0)), abs=0.02
    )
    assert np.all(fit.expected > 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": COUNTS[1:]}, "one edge more"),
        ({"counts": -COUNTS}, "negative"),
        ({"counts": 0 * COUNTS}, "no events"),
        ({"edges": EDGES[::-1]}, "must rise"),
        ({"blind": (1, 2)}, "overlap"),
        ({"model": "function"}, "sqrt_s"),
        ({"edges": np.arange(3002), "counts": np.ones(3001)}, "limit"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gpnb.fit_background(**{"edges": EDGES, "counts": COUNTS} | arguments)


@pytest.mark.slow
def test_signals_are_not_eaten_or_invented_and_blinded_windows_are_covered():
    masses, rng = np.array([1400, 2500, 4000, 5500]), np.random.default_rng(0)
    shares, hidden = gaussian(EDGES, masses, width(masses)), slice(30, 37)

    def search(expected, masses):
        return gpnb.fit_background(EDGES, rng.poisson(expected)).search(width, masses=masses, toys=0)

    empty = [search(TRUTH, masses) for _ in range(200)]
    assert np.abs(np.mean([found.significances for found in empty], 0)).max() < 0.3
    for mass, signal, size in zip(
        masses, shares.T, 5 * np.mean([found.yield_errors for found in empty], 0), strict=True
    ):
        found = [search(TRUTH + size * signal, [mass]) for _ in range(100)]
        assert np.mean([one.yields for one in found]) == pytest.approx(size, rel=0.1)
        assert np.mean([one.upper_limit > size for one in found]) > 0.85
    window = EDGES[[hidden.start, hidden.stop]]
    estimates = [gpnb.fit_background(EDGES, rng.poisson(TRUTH), blind=window).between(*window) for _ in range(200)]
    assert 0.6 < np.mean([abs(e.value - TRUTH[hidden].sum()) < e.error for e in estimates]) < 0.8


@pytest.mark.slow
def test_global_p_values_are_uniform():
    edges, rng = np.linspace(100, 160, 31), np.random.default_rng(0)
    truth = 4000 * np.exp(-(edges[1:] - 100) / 30) + 300
    searches = [gpnb.fit_background(edges, rng.poisson(truth)).search(2.0, rng, toys=30) for _ in range(120)]
    ranks = [(np.sum(found.toy_z >= found.local_z) + rng.random()) / 31 for found in searches]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_no_limit_is_drawn_across_a_blinded_window():
    fit = gpnb.fit_background(EDGES, np.round(dijet_background()), blind=(2800, 3200))
    search = fit.search(lambda mass: 0.03 * mass, toys=0)
    masses, limits = plot_search(search, fit.edges, "", "mass").figure.axes[-1].lines[0].get_data()
    drawn = np.isfinite(limits[:-1] + limits[1:])
    assert drawn.sum() > 20
    assert not (drawn & (masses[:-1] < 3200) & (masses[1:] > 2800)).any()
