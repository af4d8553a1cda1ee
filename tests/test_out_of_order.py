"""Cells that are rerun, skipped or interrupted: what is saved belongs together, or the save is refused."""

import json
import re
import subprocess
import threading
from html import unescape

import numpy as np
import pandas as pd
import pytest
from commands import wait_until
from workbook import opened

import gpnb
from gpnb.analyses.examples.events import simulate_pulses
from gpnb.analyses.scan.detector import Detector
from gpnb.io.outputs import sha256
from gpnb.io.samples import notebook_path

SAVE = "run.save("


def write_peaks(path, level):
    hours = np.arange(60)
    peaks = level + 20 * np.sin(hours / 9) + np.random.default_rng(0).normal(0, 5, 60)
    pd.DataFrame({"time": 1.6e9 + 3600 * hours, "peak": peaks, "error": 5}).to_csv(path, index=False)


def record_in(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def drift_book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    with opened(notebook_path("02"), folder) as book:
        yield book, folder


@pytest.fixture
def book_on_a(drift_book):
    """Notebook 02 after a run on a.csv. It is the same kernel each time, with all its past mistakes."""
    book, folder = drift_book
    write_peaks(folder / "a.csv", 10_000)
    write_peaks(folder / "b.csv", 20_000)
    book.edit(data="a.csv", peak_column="peak", kind="gain", statistical_error=4e-5, output_dir="out")
    assert book.run_from() == []
    return book, folder


def assert_saved(folder, name, level):
    record = record_in(folder / "out")
    assert record["parameters"]["data"] == name
    assert record["inputs"][0]["sha256"] == sha256(folder / name)
    assert record["results"]["reference"] == pytest.approx(level, abs=20)


def test_another_file_is_refused_until_the_named_cell_is_rerun(book_on_a):
    book, folder = book_on_a
    book.edit(data="b.csv")
    assert not book.run("start_run(")
    assert "data is now 'b.csv', but was 'a.csv'" in (refusal := book.run(SAVE))
    assert not book.run("table = gpnb.read_table(")
    assert "Nothing was drawn" in book.run("plots.plot_drift("), "a's curve would carry b's name"
    assert "Nothing was saved" in book.run(SAVE)
    assert_saved(folder, "a.csv", 10_000)
    assert book.follow(refusal) == []
    assert_saved(folder, "b.csv", 20_000)


@pytest.mark.parametrize(("name", "wrong"), [("peak_column", "peek"), ("data", "c.csv")])
def test_an_error_that_was_skipped_saves_nothing(book_on_a, name, wrong):
    book, folder = book_on_a
    book.edit(**{"data": "b.csv", name: wrong})
    errors = book.run_from()
    assert f"Set {name} in the parameters cell" in errors[0]
    assert "Nothing was saved" in errors[-1]
    assert_saved(folder, "a.csv", 10_000)


def test_an_interrupted_fit_does_not_pass_for_the_earlier_one(book_on_a):
    book, folder = book_on_a
    book.edit(data="b.csv")
    assert book.run_from(until="gpnb.fit_drifts(") == []
    slow = "lambda *_, **__: (open('fitting', 'w').close(), __import__('time').sleep(60))"
    book.add(f"quick_fit, gpnb.fit_drifts = gpnb.fit_drifts, {slow}")
    threading.Thread(target=lambda: (wait_until((folder / "fitting").exists), book.manager.interrupt_kernel())).start()
    errors = book.run_from("gpnb.fit_drifts(")
    book.add("gpnb.fit_drifts = quick_fit")
    assert errors[0].startswith("KeyboardInterrupt")
    assert_saved(folder, "a.csv", 10_000)
    assert book.follow(errors[-1]) == []
    assert_saved(folder, "b.csv", 20_000)


def test_a_file_that_changes_on_disk_is_noticed(book_on_a):
    book, folder = book_on_a
    write_peaks(folder / "a.csv", 30_000)
    assert "a.csv has changed since it was read" in (refusal := book.run(SAVE))
    assert book.follow(refusal) == []
    assert_saved(folder, "a.csv", 30_000)


@pytest.mark.slow
def test_a_link_that_leads_to_another_file_is_noticed(book_on_a):
    book, folder = book_on_a
    (link := folder / "latest.csv").symlink_to("a.csv")
    book.edit(data=link.name)
    assert book.run_from() == []
    link.unlink()
    link.symlink_to("b.csv")
    assert "latest.csv has changed" in book.run(SAVE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "table = gpnb.read_table('b.csv')",
        "drifts = gpnb.fit_drifts(time, 2 * peaks)",
        "verdict = drift.verdict; figures = {}",
    ],
)
def test_a_name_that_another_cell_has_taken_is_noticed(book_on_a, source):
    book, folder = book_on_a
    assert not book.add(source)
    assert "another cell has assigned" in (refusal := book.run(SAVE))
    assert book.follow(refusal) == []
    assert_saved(folder, "a.csv", 10_000)


def test_figures_are_not_dropped_in_silence(book_on_a):
    book, folder = book_on_a
    assert not book.run("plots.plot_drift(")
    assert book.follow(book.run(SAVE)) == []
    assert {"correction.png", "time_scale.png", "windows.png"} <= set(record_in(folder / "out")["files"])


def test_a_users_own_step_and_a_failed_scratch_cell_are_not_refused(book_on_a):
    book, folder = book_on_a
    assert book.add("runs = np.loadtxt('none.txt')")
    assert not book.add("peaks = 3 * peaks")
    assert book.run_from("gpnb.fit_drifts(") == []
    assert_saved(folder, "a.csv", 30_000)


def test_harmless_reruns_are_not_refused(book_on_a):
    book, folder = book_on_a
    book.edit(statistical_error=1e-3, output_dir="elsewhere")
    assert book.run_from("windows = drift.windows(") == []
    assert not book.run("plots.plot_time_scale(")
    assert not book.add("drift.summary()")
    assert not book.run(SAVE)
    record = record_in(folder / "elsewhere")
    assert record["parameters"]["statistical_error"] == 1e-3
    assert record["results"]["window"]["statistical"] >= 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gain", "offset"])
def test_the_command_under_the_slider_gives_the_sliders_numbers(book_on_a, kind, tmp_path):
    book, _ = book_on_a
    book.edit(kind=kind, output_dir="")
    assert book.run_from() == []
    book.add("explorer = plots.WindowExplorer(run, drift, windows, label)")
    book.add("explorer.controls['window'].value = (7, 31)")
    shown = book.value("explorer.status.value")
    command = unescape(re.search("<code.*?>(.*)</code>", book.value("explorer.command.value"))[1])
    assert command.count(" -p ") <= 4, "only what differs from the defaults"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    window = record_in(next(tmp_path.glob("results/*")))["results"]["window"]
    for name in "statistical", "systematic", "total":
        assert window[name] == pytest.approx(float(re.search(rf"{name} ([\d.e+-]+)", shown)[1]), rel=0.01)
    assert window["relative"] == (kind == "gain")


@pytest.mark.slow
def test_tuning_records_the_parameters_that_it_used(tmp_path):
    events = Detector((1, 1.04, 0.98, 1), columns=3, rows=4).events(1500, rng=0)
    events.rename(columns={"x": "across", "y": "along"}).to_csv(tmp_path / "scan.csv", index=False)
    with opened(notebook_path("03"), tmp_path) as book:
        book.edit(data="scan.csv", x_column="across", y_column="along", output_dir="out")
        assert book.run_from() == []
        book.edit(groups=2)
        assert not book.run("tuned = gpnb.tune_gains(")
        assert "Nothing was saved" in (refusal := book.run(SAVE)), "the figures are still those of four factors"
        assert record_in(tmp_path / "out")["parameters"]["groups"] == 0
        assert book.follow(refusal) == []
    assert record_in(tmp_path / "out")["parameters"]["groups"] == 2
    assert len(set(gpnb.load_gains(tmp_path / "out/gains.npz").gains)) == 2


@pytest.mark.slow
def test_a_classifier_is_saved_with_its_own_file_and_the_cut_of_its_slider(tmp_path):
    for seed, name in enumerate(["a.csv", "b.csv"]):
        simulate_pulses(1500, rng=seed).to_csv(tmp_path / name, index=False)
    with opened(notebook_path("09"), tmp_path) as book:
        book.edit(data="a.csv", model="svgp", cut=0.995, output_dir="out")
        assert book.run_from() == []
        shown = book.value("plots.CutExplorer(run, chances[best], is_signal, weights).status.value")
        book.edit(data="b.csv")
        assert "data is now 'b.csv'" in book.run(SAVE)
    record = record_in(tmp_path / "out")
    assert record["parameters"]["data"] == "a.csv"
    assert f"keeps {record['results']['passing']['signal']:.1%} of the signal" in shown


@pytest.mark.slow
@pytest.mark.parametrize("number", ["03", "06", "07", "08", "09"])
def test_running_every_cell_twice_changes_nothing(tmp_path, number):
    """Neither is a repeated cell refused, nor does it draw other random numbers than the recorded seed gives."""
    results = []
    with opened(notebook_path(number), tmp_path) as book:
        book.edit(output_dir="out")
        for repeats in 1, 2:
            assert [error for cell in book.cells for _ in range(repeats) if (error := book.execute(cell))] == []
            results.append(record_in(tmp_path / "out")["results"])
    assert results[0] == results[1]
