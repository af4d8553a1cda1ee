"""The notebooks, as an analyst runs them. `make test` also compares their stored outputs, with nbval."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest

import gpnb
from gpnb.analyses.examples.events import simulate_pulses
from gpnb.analyses.scan.detector import Detector
from gpnb.io.outputs import sha256

NOTEBOOKS = {
    path.name[:2]: path for path in sorted((Path(__file__).parent.parent / "notebooks").glob("[0-9][0-9]_*.ipynb"))
}


def run(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=False
    )


def rerun(folder, number, *arguments):
    """Text that begins with -p stands for its words."""
    arguments = [word for text in map(str, arguments) for word in (text.split() if text[:3] == "-p " else [text])]
    done = run(folder, "papermill", NOTEBOOKS[number], "out.ipynb", *arguments)
    assert done.returncode == 0, done.stderr[-3000:]
    outputs = [out for cell in nbformat.read(folder / "out.ipynb", 4).cells for out in cell.get("outputs", [])]
    return " ".join(out.get("text", "") + out.get("data", {}).get("text/plain", "") for out in outputs)


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_contract(number):
    text, notebook = NOTEBOOKS[number].read_text(), nbformat.read(NOTEBOOKS[number], 4)
    tagged = {
        tag: [c for c in notebook.cells if tag in c.metadata.get("tags", [])]
        for tag in ("parameters", "nbval-check-output")
    }
    (parameters,) = tagged["parameters"]
    listed = papermill.inspect_notebook(str(NOTEBOOKS[number]))
    assert len(listed) == len(parameters.source.splitlines())
    assert all(entry["help"] and entry["inferred_type_name"] != "None" for entry in listed.values())
    assert tagged["nbval-check-output"]
    assert all(cell.outputs for cell in tagged["nbval-check-output"])
    assert not re.search(r'widget-view|widget-state|"stderr"|[\s"]/(home|tmp|root|Users)/', text)
    assert len(text) < 1_000_000
    for cell in notebook.cells:
        if cell.cell_type == "code" and re.search(r"(Explorer|Panel|Stepper)\(", cell.source):
            picture, hint = cell.outputs
            assert "image/png" in picture.data
            assert "Run the notebook up to this cell" in hint.data["text/html"]


@pytest.mark.slow
def test_intro_with_other_parameters(tmp_path):
    assert "same covariance: True" in rerun(
        tmp_path, "01", "-p", "kernel", "matern12", "-p", "noise", "0.3", "-p", "seed", "5"
    )


def test_drift_of_perkeo(tmp_path, reference_data):
    data = reference_data / "drift/perkeo3_sn_one_position.csv"
    columns = "-p time_column time_unix_s -p peak_column peak_0 -p error_column err_0"
    window = "-p window_start 2020-01-18 -p window_stop 2020-01-22T12:00"
    shown = rerun(tmp_path, "02", "-p", "data", data, *columns.split(), *window.split())
    (folder,) = (tmp_path / "results").glob("02_gain_drift-*")
    record = json.loads((folder / "result.json").read_text())
    assert record["inputs"] == [{"file": data.name, "sha256": sha256(data), "path": str(data)}]
    assert record["results"]["log_likelihood"] == pytest.approx(556.035, abs=0.01)
    assert record["results"]["window"]["value"] == pytest.approx(1.00084, abs=3e-4)
    assert not record["verdict"]["ok"]
    assert list(pd.read_csv(folder / "correction.csv")) == ["time", "correction", "error"]
    assert "simulated" not in shown


@pytest.mark.slow
def test_drift_of_a_spreadsheet_without_errors(tmp_path):
    times = pd.date_range("2021-03-10", periods=100, freq="2h")
    peaks = 500 + np.sin(np.arange(100) / 9) + np.random.default_rng(0).normal(0, 0.2, 100)
    table = pd.DataFrame({"Time": times.strftime("%d.%m.%Y_%H:%M"), "Peak": peaks}).assign(
        Peak=lambda t: t["Peak"].mask(t.index == 5)
    )
    table.to_csv(tmp_path / "my $run.csv", sep=";", decimal=",", index=False)
    window = "-p window_start 12.03.2021_00:00 -p window_stop 01.05.2021_00:00 -p time_format %d.%m.%Y_%H:%M"
    shown = rerun(tmp_path, "02", "-p", "data", "my $run.csv", "-p", "error_column", "", "-p output_dir here", window)
    record = json.loads((tmp_path / "here/result.json").read_text())
    assert record["results"]["window"]["stop"].startswith("2021-05-01")
    assert not record["verdict"]["ok"]
    assert record["verdict"]["messages"][0].startswith("The window: A time lies")
    written = pd.read_csv(tmp_path / "here/correction.csv", parse_dates=["time"])
    expected = gpnb.fit_drift(times, table["Peak"]).correction(written["time"])
    np.testing.assert_allclose(written[["correction", "error"]].T, [expected.mean, expected.std], rtol=1e-4)
    assert "1 row(s)" in shown


@pytest.mark.slow
def test_sixteen_channels_and_a_run_list(tmp_path, reference_data):
    (tmp_path / "runs.csv").write_text("start,stop,events\n2020-01-16,2020-01-17,1e6\n2020-01-18,2020-01-20,3e6\n")
    changed = (
        "-p time_column time_unix_s -p peak_column peak_* -p error_column err_* -p run_list runs.csv -p output_dir out"
    )
    shown = rerun(tmp_path, "02", "-p", "data", reference_data / "drift/perkeo3_sn_peaks.csv", *changed.split())
    assert pd.read_csv(tmp_path / "out/correction.csv")["channel"].unique().tolist() == [f"peak_{i}" for i in range(16)]
    assert len(pd.read_csv(tmp_path / "out/runs.csv")) == 2
    assert len(gpnb.load_drift(tmp_path / "out/drift_13.npz").outliers) >= 22
    assert "two levels" in shown


def test_tuning_of_a_users_scan(tmp_path):
    Detector((1, 1.04, 0.98, 1), columns=3, rows=4).events(1500, rng=0).to_csv(tmp_path / "scan.csv", index=False)
    changed = "-p data scan.csv -p method paper -p budget 20 -p groups 2 -p output_dir out"
    shown = rerun(tmp_path, "03", *changed.split())
    gains = pd.read_csv(tmp_path / "out/gains.csv")
    assert list(gains) == ["pmt", "gain", "error"]
    assert len(pd.read_csv(tmp_path / "out/history.csv")) == 20
    np.testing.assert_allclose(
        gains["gain"], gpnb.tune_gains(gpnb.read_scan(tmp_path / "scan.csv"), groups=2).gains, atol=0.003
    )
    assert not re.search("simulated|paper's", shown)


@pytest.mark.slow
def test_surrogate_of_a_users_table(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((4000, 2)), columns=["HV", "T"])
    table.assign(gain=rng.normal(np.sin(3 * table["HV"]) + table["T"], 0.1)).to_csv(tmp_path / "t.csv", index=False)
    shown = rerun(
        tmp_path,
        "04",
        "-p data t.csv -p input_columns HV,T -p target_column gain -p output_dir out",
    )
    prediction = gpnb.load(tmp_path / "out/surrogate.npz").predict(pd.DataFrame({"T": [0.2], "HV": [0.5]}))
    assert prediction.mean[0] == pytest.approx(np.sin(1.5) + 0.2, abs=0.03)
    assert "simulat" not in shown


def results_of(folder):
    return json.loads((folder / "out/result.json").read_text())["results"]


@pytest.mark.slow
def test_search_of_the_diphoton_spectrum(tmp_path, reference_data):
    data = reference_data / "spectra/atlas_2012_hgg_digitised.dat"
    shown = rerun(
        tmp_path,
        "06",
        "-p",
        "data",
        data,
        *["-p", "width", "1.66", "-p", "sqrt_s", "8000", "-p", "toys", "50", "-p", "output_dir", "out"],
    )
    assert results_of(tmp_path)["mass"] == pytest.approx(126.5, abs=1)
    assert "simulat" not in shown


@pytest.mark.slow
def test_without_a_width_the_result_says_that_nothing_was_searched(tmp_path, reference_data):
    rerun(tmp_path, "06", "-p", "data", reference_data / "spectra/atlas_2012_hgg_digitised.dat", "-p output_dir out")
    assert "No bump was searched for" in (tmp_path / "out/result.json").read_text()


@pytest.mark.slow
def test_unfolding_of_a_users_files(tmp_path):
    rng, edges = np.random.default_rng(0), np.linspace(0, 4, 9)
    true = rng.exponential(1.5, 120_000)
    pairs = pd.DataFrame({"true": true, "measured": rng.normal(true, 0.2)})
    pairs[20_000:].to_parquet(tmp_path / "mc.parquet")
    np.savez(tmp_path / "h.npz", counts=np.histogram(pairs["measured"][:20_000], edges)[0], edges=edges)
    rerun(tmp_path, "07", *["-p", "data", "h.npz", "-p", "response_file", "mc.parquet", "-p", "output_dir", "out"])
    found = pd.read_csv(tmp_path / "out/unfolded.csv")
    assert ((found["events"] - 20_000 * np.diff(-np.exp(-edges / 1.5))).abs() < 3 * found["error"]).all()


@pytest.mark.slow
def test_a_users_journal_gives_the_next_setting(tmp_path):
    with gpnb.Optimizer(
        {"$hv": (800, 1200), "n": (1, 5, "int")}, rng=0, journal=tmp_path / "tuning.jsonl"
    ) as optimizer:
        for _ in range(9):
            point = optimizer.ask()
            optimizer.tell(point, (point["$hv"] - 950) ** 2 / 1e4 + point["n"], 0.01)
        waiting = optimizer.ask()
    rerun(
        tmp_path,
        "08",
        *["-p", "bounds", "$hv:800:1200,n:1:5:int", "-p", "maximize", "false", "-p", "output_dir", "out"],
    )
    assert results_of(tmp_path)["next"] == waiting
    assert results_of(tmp_path)["setting"]["n"] == 1


@pytest.mark.slow
def test_classification_of_a_sorted_table_with_three_classes(tmp_path):
    events = simulate_pulses(3000, rng=0, kinds=3).sort_values("label", ignore_index=True).assign(Weight=0.5)
    events.rename_axis("Event").to_csv(tmp_path / "events.csv")
    rerun(
        tmp_path,
        "09",
        *["-p", "data", "events.csv", "-p", "model", "svgp", "-p", "signal", "neutron", "-p", "output_dir", "out"],
    )
    assert 0.85 < results_of(tmp_path)["auc"] < 0.995, "the event number would give the label away"
    assert gpnb.load(tmp_path / "out/classifier.npz").probabilities(events[:4]).shape == (4, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "written"),
    [
        ("drift/perkeo3_sn_one_position.csv", "outputs time_unix_s peak_* err_*", "correlations.csv"),
        ("drift/perkeo3_sn_one_position.csv", "latent - peak_*", "positions.csv"),
        ("ml/mcycle.csv", "deep times accel", "deep_gp.npz"),
    ],
)
def test_deep_models_of_real_files(tmp_path, reference_data, name, parameters, written):
    names = "model", "x_column", "y_column", "error_column"
    words = [word for pair in zip(names, parameters.split(), strict=False) for word in ("-r", *pair)]
    shown = rerun(tmp_path, "10", "-p", "data", reference_data / name, "-p", "output_dir", "out", *words)
    assert (tmp_path / "out" / written).exists()
    assert "simulat" not in shown


def test_a_misspelt_parameter_stops_the_run(tmp_path):
    done = run(tmp_path, "papermill", NOTEBOOKS["02"], "out.ipynb", "-p", "peak_colum", "a")
    assert done.returncode != 0
    assert "Did you mean 'peak_column'" in done.stderr


@pytest.mark.slow
def test_nbval_fails_on_a_wrong_number(tmp_path):
    text = NOTEBOOKS["01"].read_text()
    assert "box rule: -1.00" in text
    (tmp_path / "wrong.ipynb").write_text(text.replace("box rule: -1.00", "box rule: -1.01"))
    done = run(tmp_path, "pytest", "--nbval-lax", "--nbval-current-env", "--exitfirst", "wrong.ipynb")
    assert done.returncode == 1
    assert "box rule: -1.01" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("number", [number for number in NOTEBOOKS if number != "05"])
def test_the_answers_to_the_exercises_run(tmp_path, number):
    notebook = nbformat.read(NOTEBOOKS[number], 4)
    answers = re.findall(r"```python\n(.*?)```", notebook.cells[-1].source, re.DOTALL)
    assert answers
    notebook.cells += map(nbformat.v4.new_code_cell, answers)
    nbformat.write(notebook, tmp_path / "answers.ipynb")
    done = run(tmp_path, "papermill", "answers.ipynb", "out.ipynb")
    assert done.returncode == 0, done.stderr[-3000:]
