import numpy as np
import pytest

import gpnb
from gpnb.analyses.examples.experiments import BEAM_LINE, beam_rate
from gpnb.ui import tuning_panel
from gpnb.ui.experiment import TuningPanel


def opened(journal, bounds=(800, 1200)):
    optimizer = gpnb.Optimizer({"hv": bounds}, rng=0, journal=journal)
    return TuningPanel(optimizer), optimizer


def record(panel, **texts):
    for name, text in texts.items():
        panel.fields[name].value = str(text)
    panel.controls["tell"].click()


def test_it_records_what_was_typed_and_survives_a_restart(tmp_path):
    panel, optimizer = opened(tmp_path / "j")
    record(panel)
    assert "value must be a number" in panel.status.value
    assert not optimizer.study.finished
    record(panel, hv=900, value=3.5, error=0.25)
    record(panel, value=350)
    panel.controls["undo"].click()
    panel.controls["failed"].click()

    again, optimizer = opened(tmp_path / "j")
    assert again.fields["hv"].value == panel.fields["hv"].value
    assert optimizer.study.history["status"].tolist() == ["ok", "failed"]
    assert optimizer.study.history.loc[1, ["hv", "value", "error"]].tolist() == [900, 3.5, 0.25]


def test_an_early_typo_costs_no_later_reading(tmp_path):
    panel, _ = opened(tmp_path / "j")
    for value in 350, 4.25, 5.25, 6.25:
        record(panel, value=value)
    panel.fields["value"].value = "7.5"
    panel.reading.value = 1
    assert panel.fields["value"].value == "350"
    record(panel, value=3.5)
    assert panel.fields["value"].value == "7.5", "it was typed, and not yet recorded"
    panel.reading.value = 2
    panel.controls["strike"].click()
    panel.controls["undo"].click()
    assert "reading 2 was struck" in panel.status.value
    panel.reading.value = 3
    panel.controls["strike"].click()

    again, optimizer = opened(tmp_path / "j")
    assert optimizer.study.history.query("status == 'ok'")["value"].tolist() == [3.5, 4.25, 6.25]
    assert all(f"<td>{text}</td>" in again.table.value for text in (3.5, 4.25, "struck", 6.25))


@pytest.mark.parametrize(("name", "statuses"), [("undo", ["ok"]), ("failed", ["ok", "ok", "failed"])])
def test_a_double_click_acts_once_and_a_later_click_again(tmp_path, monkeypatch, name, statuses):
    panel, optimizer = opened(tmp_path / "j")
    record(panel, value=1)
    record(panel, value=2)
    monkeypatch.setattr(tuning_panel, "DOUBLE_CLICK", 60)
    panel.controls[name].click()
    panel.controls[name].click()
    assert optimizer.study.history["status"].tolist() == statuses
    monkeypatch.setattr(tuning_panel, "DOUBLE_CLICK", 0)
    panel.controls[name].click()
    assert len(optimizer.study.history) != len(statuses)


@pytest.mark.parametrize(
    ("texts", "cause"), [({"hv": 1e-9, "value": 1}, "from 1e-06 to 1"), ({"value": 1, "error": "nan"}, "error must be")]
)
def test_what_cannot_be_right_is_refused(tmp_path, texts, cause):
    panel, optimizer = opened(tmp_path / "j", (1e-6, 1, "log"))
    record(panel, **texts)
    assert cause in panel.status.value
    assert not optimizer.study.finished


def test_a_slipped_decimal_point_asks_for_a_second_look():
    rng = np.random.default_rng(0)
    optimizer = gpnb.Optimizer(BEAM_LINE, maximize=True, rng=0)
    for _ in range(15):
        optimizer.tell(setting := optimizer.ask(), beam_rate(setting, rng))
    panel = TuningPanel(optimizer)
    for factor in 1, 10:
        record(panel, value=factor * beam_rate(optimizer.waiting(), rng).value)
        assert ("second look" in panel.status.value) == (factor == 10)
    assert len(optimizer.study.finished) == 17


@pytest.mark.slow
def test_the_second_look_catches_typos_and_spares_good_readings():
    flagged = []
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        optimizer = gpnb.Optimizer(BEAM_LINE, maximize=True, rng=seed)
        for count in range(30):
            reading = beam_rate(setting := optimizer.ask(), rng)
            typed = [gpnb.Estimate(factor * reading.value, reading.error) for factor in (1, 10, 0.1)]
            if count >= 10:
                study = optimizer.study
                flagged.append([abs(study.surprise(setting, one)) > tuning_panel.SURPRISE for one in typed])
            optimizer.tell(setting, reading)
    right, too_large, too_small = np.mean(flagged, axis=0)
    assert right < 0.03
    assert min(too_large, too_small) > 0.85
