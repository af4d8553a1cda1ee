import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, strategies as st

import gpnb

BOX = [(-2, 2), (-2, 2)]


def residuals(x):
    return np.array([3 * (x[1] - x[0] ** 2), 1 - x[0]])


def search(journal, method, batch=1, function=residuals):
    return gpnb.least_squares(function, BOX, 14, method=method, batch=batch, rng=0, journal=journal).history


@pytest.mark.parametrize(
    ("method", "batch"),
    [("gp", 1), ("gp", 3), ("residuals", 1), ("paper", 1), ("tpe", 1), ("cobyqa", 1), ("annealing", 1)],
)
def test_a_journal_cut_anywhere_resumes_to_the_same_study(tmp_path, method, batch):
    whole = search(tmp_path / "whole", method, batch)
    content = (tmp_path / "whole").read_bytes()
    for cut in 7, *np.random.default_rng(0).integers(len(content), size=5):
        (tmp_path / "cut").write_bytes(content[:cut])
        calls = []
        assert search(tmp_path / "cut", method, batch, lambda x, calls=calls: calls.append(x) or residuals(x)).equals(
            whole
        )
        assert len(calls) == len(whole) - content[: content.rfind(b"\n", 0, cut) + 1].count(b'"ok"')


def test_a_killed_process_loses_only_the_evaluation_in_flight(tmp_path):
    code = """
import os, signal, gpnb
calls = []
def residuals(x):
    calls.append(x)
    if len(calls) == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    return [3 * (x[1] - x[0] ** 2), 1 - x[0]]
gpnb.least_squares(residuals, [(-2, 2)] * 2, 14, method="gp", rng=0, journal="run")
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    with gpnb.Optimizer(BOX, residuals=True, journal=tmp_path / "run") as optimizer:
        assert len(optimizer.study.history) == 8
    assert search(tmp_path / "run", "gp").equals(search(None, "gp"))


def test_an_unanswered_point_is_asked_again_after_a_restart(tmp_path):
    with gpnb.Optimizer({"v": (0, 9)}, journal=tmp_path / "run") as optimizer:
        first, second = optimizer.ask(2)
        optimizer.tell(first, 1.0, 0.1)
    with gpnb.Optimizer({"v": (0, 9)}, journal=tmp_path / "run") as optimizer:
        assert optimizer.ask() == second


def test_one_writer_and_one_problem(tmp_path):
    with gpnb.Optimizer(BOX, journal=tmp_path / "run"), pytest.raises(RuntimeError, match="in use"):
        gpnb.Optimizer(BOX, journal=tmp_path / "run")
    for other in {"bounds": [(-2, 2)]}, {"constraints": 1}, {"problem": "another detector"}:
        with pytest.raises(ValueError, match="another problem"):
            gpnb.Optimizer(**{"bounds": BOX, "journal": tmp_path / "run"} | other)


@pytest.mark.parametrize(
    ("content", "message"), [("my notes", "not a journal"), ('{"gpnb": "journal", "format": 99}\n', "format 99")]
)
def test_other_files_are_refused_and_left_alone(tmp_path, content, message):
    (tmp_path / "run").write_text(content)
    with pytest.raises(ValueError, match=message):
        gpnb.Optimizer(BOX, journal=tmp_path / "run")
    assert (tmp_path / "run").read_text() == content


def test_format_1_resumes(tmp_path, repository):
    history = search(shutil.copy(repository / "tests/stored/journal_format_1.jsonl", tmp_path), "gp")
    assert len(history) == 14
    assert history.loc[1, "value"] == 1.0


def test_running_a_cell_again_takes_the_journal_over(tmp_path):
    old = gpnb.Optimizer(BOX, journal=tmp_path / "run")
    point = old.ask()
    assert np.array_equal(gpnb.Optimizer(BOX, journal=tmp_path / "run").ask(), point)
    with pytest.raises(RuntimeError, match="taken it over"):
        old.tell(point, 1.0)


def told(journal, readings, bounds=(0, 9), **options):
    optimizer = gpnb.Optimizer({"v": bounds}, rng=0, journal=journal, **options)
    for setting, value in readings:
        optimizer.tell({"v": setting}, value)
    return optimizer


READINGS = [(1, 5.0), (4, 2.0), (8, 7.0)]


def test_a_full_disk_costs_no_reading(tmp_path):
    code = """
import os, resource, signal, gpnb
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
optimizer = gpnb.Optimizer({"v": (0, 9)}, journal="run")
optimizer.tell({"v": 1}, 5.0)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("run") + 20, limits[1]))
try:
    optimizer.tell({"v": 4}, 2.0)
except OSError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
optimizer.tell({"v": 4}, 2.0)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "all earlier ones are safe" in done.stdout
    assert told(tmp_path / "run", []).study.history["value"].tolist() == [5, 2]


@pytest.mark.parametrize(
    "edit",
    [
        str.rstrip,
        lambda text: text + "\n",
        lambda text: text + 40 * "\0",
        lambda text: text.replace("\n", "\r\n\r\n"),
        lambda text: "\ufeff\n" + text,
        lambda text: text + '{"number": 3, "x": [2.',
    ],
)
def test_an_editor_costs_no_reading(tmp_path, edit):
    told(tmp_path / "run", READINGS).close()
    (tmp_path / "run").write_text(edit((tmp_path / "run").read_text()))
    told(tmp_path / "run", [(6, 3.0)]).close()
    assert told(tmp_path / "run", []).study.history["value"].tolist() == [5, 2, 7, 3]


def test_a_damaged_line_is_named_and_left_alone(tmp_path):
    told(tmp_path / "run", READINGS).close()
    (tmp_path / "run").write_text(damaged := (tmp_path / "run").read_text().replace("[2.0]", "[2,0x]"))
    with pytest.raises(ValueError, match="damaged in line 3"):
        told(tmp_path / "run", [])
    assert (tmp_path / "run").read_text() == damaged


def test_other_bounds_and_another_direction_keep_all_readings(tmp_path):
    told(tmp_path / "run", READINGS).ask()
    wider = told(tmp_path / "run", [(12, 9.0)], bounds=(0, 20), maximize=True).study
    assert (wider.x, wider.fun) == ({"v": 12}, 9)
    narrower = told(tmp_path / "run", [], bounds=(0, 3))
    assert narrower.study.history["value"].tolist() == [5, 2, 7, 9]
    assert narrower.study.x == {"v": 1}
    assert "3 evaluation(s) lie outside" in str(narrower.study.verdict)
    assert all(0 <= point["v"] <= 3 for point in narrower.ask(3))


@pytest.mark.parametrize("method", ["gp", "paper", "random", "tpe"])
def test_bounds_may_move_away_from_every_reading(tmp_path, method):
    told(tmp_path / "run", READINGS, method=method).ask()
    assert 20 <= told(tmp_path / "run", [], bounds=(20, 30), method=method).ask()["v"] <= 30


def test_undo_takes_back_what_was_told_last_also_after_a_restart(tmp_path):
    optimizer = told(tmp_path / "run", [])
    first, second = optimizer.ask(2)
    optimizer.tell(second, 2.0)
    optimizer.tell(first, 1.0)
    optimizer = told(tmp_path / "run", [])
    optimizer.undo()
    assert optimizer.study.history["value"].tolist() == [2]
    assert optimizer.ask() == first


@given(
    st.lists(
        st.tuples(st.sampled_from(["tell", "correct", "strike", "undo", "reopen"]), st.integers(1, 3)), min_size=12
    )
)
def test_after_any_edits_the_journal_holds_what_a_paper_log_would(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("edits") / "run"
    optimizer = told(path, [], method="random")
    pages = [{}]  # the value by setting, after each step that has not been taken back
    for setting, (action, number) in zip(np.linspace(0, 9, len(steps)), steps, strict=True):
        rows, log = optimizer.study.history["v"], pages[-1]
        if action == "tell":
            optimizer.finish(len(optimizer.history), np.array([setting]), number)
            pages.append(log | {setting: number})
        elif action == "reopen":
            optimizer = told(path, [], method="random")
        elif action == "undo" and len(pages) > 1:
            optimizer.undo()
            pages.pop()
        elif action == "correct" and number in rows:
            optimizer.correct(number, 100 + setting)
            pages.append(log | {rows[number]: 100 + setting})
        elif action == "strike" and number in rows and rows[number] in log:
            optimizer.strike(number)
            pages.append({place: value for place, value in log.items() if place != rows[number]})
    history = told(path, [], method="random").study.history.query("status == 'ok'")
    assert dict(zip(history["v"], history["value"], strict=True)) == pages[-1]


def test_a_setting_outside_a_log_range_and_an_undefined_error_are_refused(tmp_path):
    optimizer = told(tmp_path / "run", [], bounds=(1e-6, 1, "log"))
    for setting in 1e-9, 0, -1e-7:
        with pytest.raises(ValueError, match="from 1e-06 to 1"):
            optimizer.tell({"v": setting}, 1.0)
    with pytest.raises(ValueError, match="error must be a finite number"):
        optimizer.tell({"v": 0.1}, 1.0, np.nan)
    assert not optimizer.study.finished


def test_format_2_opens_with_its_corrections(tmp_path, repository):
    path = shutil.copy(repository / "tests/stored/journal_format_2.jsonl", tmp_path)
    history = told(path, [], bounds=(0, 20), maximize=True).study.history
    assert history["status"].tolist() == ["ok", "ok", "struck", "ok"]
    assert history.loc[[1, 2, 4], ["v", "value"]].to_numpy().tolist() == [[1, 5], [4, 2.5], [12, 9]]
