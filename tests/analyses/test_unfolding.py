import numpy as np
import pandas as pd
import pytest
import uproot
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import gpnb
from gpnb.analyses.spectra.classical_unfolding import dagostini, inversion, tikhonov
from gpnb.analyses.spectra.simulator import falling, two_peaks
from gpnb.analyses.spectra.studies import compare_unfolding

PEAKS = two_peaks()
COUNTS = PEAKS.measure(np.random.default_rng(0))


def test_closure_with_the_cms_response(reference_data):
    spectrum = gpnb.read_histogram(reference_data / "unfolding/phistar_mass_76-106_t21.csv")
    response, edges = gpnb.read_response(next((reference_data / "unfolding").glob("*.yaml")), spectrum.edges)
    response, truth = response.matrix, 1e4 * spectrum.per_bin()[0]
    unfolded = gpnb.unfold(counts := np.random.default_rng(0).poisson(response @ truth), response, edges)
    miss = unfolded.values - truth
    assert 6 < miss @ np.linalg.solve(unfolded.covariance, miss) < 36
    inverse = np.linalg.inv(response)  # so nearly diagonal that the plain inverse is about as good
    assert_allclose(unfolded.errors, np.sqrt(np.diagonal(inverse * counts @ inverse.T)), rtol=0.6)
    with pytest.raises(ValueError, match="transposed"):
        gpnb.unfold(counts, response.T, edges)


def test_more_true_bins_than_measured_with_efficiency_and_background():
    merged, efficiency, background = (
        PEAKS.response.reshape(10, 2, 20).sum(1),
        np.linspace(0.3, 0.9, 20),
        np.arange(10) * 50,
    )
    counts = np.random.default_rng(0).poisson(merged * efficiency @ PEAKS.truth + background)
    unfolded = gpnb.unfold(counts, merged, PEAKS.edges, efficiency=efficiency, background=background)
    assert np.abs((unfolded.values - PEAKS.truth) / unfolded.errors).max() < 3
    assert np.abs((unfolded.refolded - counts) / np.sqrt(counts)).max() < 3
    assert abs(unfolded.total.value - 20_000) < 3 * unfolded.total.error < 1000


def test_simulated_pairs_with_losses_fakes_and_weights(tmp_path):
    rng, edges = np.random.default_rng(0), np.array([1, 1.5, 2, 3, 4, 6])

    def simulate(count):
        true = rng.exponential(2, count)
        return true, np.where(rng.random(count) < 0.7, rng.normal(true, 0.3), np.nan)

    true, measured = simulate(400_000)
    pd.DataFrame({"True": true, "Measured": measured, "weight": 0.25}).to_parquet(tmp_path / "mc.parquet")
    response, _ = gpnb.read_response(tmp_path / "mc.parquet", reco := np.linspace(1, 6, 11), edges)
    unfolded = gpnb.unfold(np.histogram(simulate(100_000)[1], reco)[0], response, edges)
    assert np.abs((unfolded.values + 1e5 * np.diff(np.exp(-edges / 2))) / unfolded.errors).max() < 3
    assert "outside the true range" in unfolded.verdict.notes[0]
    exact = gpnb.unfold(unfolded.spectrum.contents, type(response)(response.matrix), edges)
    assert 1.05 < unfolded.total.error / exact.total.error < 1.25  # √(1 + ¼), from the simulation's size


def test_a_response_in_any_file(tmp_path):
    np.savetxt(tmp_path / "r.txt", PEAKS.response)
    with uproot.recreate(tmp_path / "r.root") as file:
        file["migration"] = ((PEAKS.response * PEAKS.truth).T, PEAKS.edges, PEAKS.edges)
        file["generated"] = (PEAKS.truth, PEAKS.edges)
    counted = {"generated": f"{tmp_path}/r.root:generated", "transpose": True}
    for name, options in ("r.txt", {}), ("r.root:migration", counted):
        assert_allclose(
            gpnb.read_response(tmp_path / name, PEAKS.edges, **options)[0].matrix, PEAKS.response, atol=1e-12
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": COUNTS[:10], "response": PEAKS.response[:10].T}, "transposed"),
        ({"response": falling().response.T}, "transposed|no probabilities"),
        ({"response": 100 * PEAKS.response}, "no probabilities"),
        ({"counts": COUNTS + 0.5}, "not whole numbers"),
        ({"background": [1, 2]}, "background must hold 20"),
        ({"response": PEAKS.response * (np.arange(20) > 0)[:, None]}, "bin 0 holds events"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gpnb.unfold(**{"counts": COUNTS, "response": PEAKS.response, "truth_edges": PEAKS.edges} | arguments)


@pytest.mark.parametrize("events", [5e3, 1.5e4])
def test_a_faint_spectrum_on_a_large_background_keeps_its_errors(events):
    problem, rng = two_peaks(0.05, events), np.random.default_rng(0)
    fits = [
        gpnb.unfold(
            rng.poisson(problem.response @ problem.truth + 3e4), problem.response, problem.edges, background=3e4
        )
        for _ in range(15)
    ]
    assert np.std([(fit.total.value - events) / fit.total.error for fit in fits]) < 1.5
    assert np.mean([np.abs(fit.values - problem.truth) < fit.errors for fit in fits]) > 0.55
    with pytest.raises(ValueError, match="too little"):
        gpnb.unfold(rng.poisson(np.full(20, 1e3)), problem.response, problem.edges, background=1e3)


def test_a_true_range_that_is_wider_than_the_measured_one():
    response = two_peaks(0.03).response[5:15]
    unfolded = gpnb.unfold(np.round(response @ PEAKS.truth), response, PEAKS.edges)
    assert np.abs(unfolded.values - PEAKS.truth)[6:14].max() < 100
    assert "extrapolated" in unfolded.verdict.warnings[-1]


def test_a_wrong_response_or_kernel_is_noticed():
    assert gpnb.unfold(COUNTS, PEAKS.response, PEAKS.edges, kernel=gpnb.Matern()).verdict.ok
    assert not gpnb.unfold(COUNTS, two_peaks(smearing=0.2).response, PEAKS.edges).verdict.ok
    stiff = gpnb.RBF(gpnb.Fixed(3.0), gpnb.Fixed(0.1))
    assert not gpnb.unfold(COUNTS, PEAKS.response, PEAKS.edges, kernel=stiff).verdict.ok


@given(st.integers(0, 10**6), st.floats(1.5, 9))
def test_a_falling_spectrum_stays_positive_with_a_valid_covariance(seed, decades):
    problem = falling(10**decades)
    unfolded = gpnb.unfold(problem.measure(np.random.default_rng(seed)), problem.response, problem.edges)
    assert np.all(unfolded.values > 0)
    assert np.linalg.eigvalsh(unfolded.covariance / np.outer(unfolded.errors, unfolded.errors)).min() > -1e-8
    assert abs(unfolded.total.value - 10**decades) < 5 * unfolded.total.error


def test_without_regularisation_the_rivals_invert():
    problem = two_peaks(smearing=0.02)
    counts = problem.response @ problem.truth
    for values in (
        inversion(counts, problem.response),
        tikhonov(counts, problem.response, 0),
        dagostini(counts, problem.response, 300),
    ):
        assert_allclose(values, problem.truth, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("problem", "relative", "allowed"), [(PEAKS, False, 1.1), (falling(), True, 1.0)])
def test_against_rivals_that_know_the_truth(problem, relative, allowed):
    table = compare_unfolding(problem, 400, rng=0, relative=relative)
    errors = table["mean squared error"]
    assert errors["GP"] < allowed * errors.drop("GP").min()
    assert table["coverage"]["GP"] > 0.65
