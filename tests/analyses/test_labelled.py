import numpy as np
import pandas as pd
import pytest

import gpnb
from gpnb.analyses.labelled import check_features, labelled_events, signal_among


@pytest.mark.parametrize(
    ("labels", "signal"),
    [
        (["Signal", "background"], "Signal"),
        (["Higgs", "bkg"], "Higgs"),
        (["sig", "ttbar"], "sig"),
        (["0", "1"], "1"),
        (["-1", "1"], "1"),
        (["2", "10"], "10"),
        (["True", "False"], "True"),
    ],
)
def test_the_signal_is_the_label_that_says_so(labels, signal):
    assert signal_among(labels) == signal_among(labels[::-1]) == signal


def test_a_chosen_signal_must_exist():
    assert signal_among(["Signal", "background"], "BACKGROUND") == "background"
    with pytest.raises(ValueError, match="one of the labels background, Signal"):
        signal_among(["Signal", "background"], "higgs")


def test_what_only_a_simulation_knows_is_no_feature_and_a_giveaway_is_reported(tmp_path):
    rng = np.random.default_rng(0)
    is_signal = rng.random(400) < 0.5
    columns = {"m_W": rng.normal(is_signal), "mcWeight": 1 + is_signal, "eventNumber": np.arange(400)}
    table = pd.DataFrame(columns | {"sample": 7 * is_signal, "label": np.where(is_signal, "Signal", "background")})
    table.to_csv(tmp_path / "events.csv", index=False)
    events = labelled_events(gpnb.read_table(tmp_path / "events.csv"), "label")
    verdict = check_features(events, "Signal")
    assert [warning.split()[0] for warning in verdict.warnings] == ["sample"]
    assert "the features are m_W, sample" in verdict.notes[0]
    assert "mcWeight, eventNumber" in verdict.notes[1]
    assert check_features(events.drop(columns="sample"), "Signal").ok
