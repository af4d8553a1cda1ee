import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpnb
from gpnb.analyses.examples.events import simulate_shared_drift


def fitted(series):
    return gpnb.MultiOutputGP().fit(series["hour"], series["gain"], series["error"], output=series["pmt"])


@pytest.fixture(scope="module")
def series():
    """Three PMTs, of which one runs against the others, in other units."""
    table = simulate_shared_drift(pmts=3, days=25, rng=1).iloc[::6]
    factor = np.where(table["pmt"] == 2, -500.0, 1.0)
    return table.assign(
        gain=table["gain"] * factor, error=table["error"] * abs(factor), pmt=table["pmt"].map("p{}".format)
    )


def test_it_is_the_textbook_posterior_and_survives_a_file(series, tmp_path):
    joint, hours = fitted(series), np.array([10.5, 70.0, 150.0])
    assert joint.correlations.loc["p0", "p2"] < -0.7 < 0.7 < joint.correlations.loc["p0", "p1"]

    values, (_, sizes, noises) = joint.solver.values, joint.scaling
    loadings, owner = values["loadings"].reshape(3, -1), np.append(pd.factorize(series["pmt"])[0], [2, 2, 2])
    coupling = (loadings @ loadings.T + np.diag(values["own"] ** 2)) * np.outer(sizes, sizes)
    prior = coupling[np.ix_(owner, owner)] * gpnb.Matern(1.5, values["lengthscale"], 1)(
        np.append(series["hour"], hours)
    )
    prior += np.diag(1e6 * sizes**2)[np.ix_(owner, owner)]  # the unknown means
    gain = np.linalg.solve(prior[:-3, :-3] + np.diag(series["error"] ** 2 + noises[owner[:-3]] ** 2), prior[:-3, -3:]).T
    means = series.groupby("pmt")["gain"].transform("mean").to_numpy()
    assert_allclose(joint.predict(hours, "p2").mean, means[-1] + gain @ (series["gain"] - means), atol=1e-4)
    assert_allclose(joint.covariance(hours, "p2"), prior[-3:, -3:] - gain @ prior[:-3, -3:], atol=1e-4)

    joint.save(tmp_path / "joint.npz")
    assert_array_equal(gpnb.load(tmp_path / "joint.npz").predict(hours, "p1").std, joint.predict(hours, "p1").std)


@pytest.mark.parametrize("unit", [1e-3, 100])
def test_a_shared_period_is_found_in_any_unit(unit):
    x = np.r_[0:20, 40:60, 0:60].astype(float)
    y = np.random.default_rng(0).normal(np.sin(x / 5) * np.repeat([1, -2], [40, 60]), 0.05)
    joint = gpnb.MultiOutputGP(gpnb.Periodic(period=31)).fit(
        x, unit * y, unit * 0.05, output=np.repeat([0, 1], [40, 60])
    )
    assert_allclose(joint.predict([25, 30, 35], 0).mean / unit, np.sin([5, 6, 7]), atol=0.06)


def test_bad_input_is_named(series):
    with pytest.raises(ValueError, match="'p2' has fewer than 5"):
        fitted(series.assign(gain=series["gain"].mask(series["pmt"] == "p2")))
    with pytest.raises(ValueError, match="2 to 64 outputs"):
        fitted(series.assign(pmt=0))


@pytest.mark.slow
def test_gaps_are_filled_with_honest_bands():
    misses, pulls = [], []
    for seed in range(8):
        table = simulate_shared_drift(rng=100 + seed)
        gaps = (table["hour"] - table["pmt"].map({0: 60, 3: 10, 6: 110})).between(0, 48)
        joint = fitted(table[~gaps])
        for pmt, gap in table[gaps].groupby("pmt"):
            own = table[~gaps & (table["pmt"] == pmt)]
            alone = gpnb.GP(gpnb.Matern(1.5)).fit(own["hour"], own["gain"], own["error"]).predict(gap["hour"])
            filled = joint.predict(gap["hour"], pmt)
            misses.append([np.mean((fit.mean - gap["truth"]) ** 2) for fit in (filled, alone)])
            pulls += list((filled.mean - gap["truth"]) / filled.std)
    assert np.sqrt(np.divide(*np.mean(misses, 0))) < 0.5
    assert 0.58 < np.mean(np.abs(pulls) < 1) < 0.8


@pytest.mark.slow
def test_the_real_pmts_0_and_2_run_against_each_other(reference_data):
    table = gpnb.read_table(reference_data / "drift/perkeo3_sn_one_position.csv")
    columns = [table.frame(f"{name}_*").to_numpy().T.ravel() for name in ("peak", "err")]
    joint = gpnb.MultiOutputGP().fit(
        np.tile(table.times("time_unix_s"), 8), *columns, output=np.repeat(range(8), len(table))
    )
    assert joint.correlations.loc[0, 2] < -0.5
    assert joint.solver.values["lengthscale"] < 10 * 3600, "a poorer optimum lies at several days"
