import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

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
    for other in {"bounds": [(-2, 2), (-2, 3)]}, {"maximize": True}, {"problem": "another detector"}:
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
