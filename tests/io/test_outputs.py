import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpnb.io.outputs import is_whole, read_record, write_csv, write_outputs


def writing(text):
    return lambda path: path.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != "result.json"}


def test_a_rerun_replaces_only_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_outputs(tmp_path, {"a.csv": writing("old"), "b.csv": writing("old")}, {"complete": True})
    write_outputs(tmp_path, {"a.csv": writing("new")}, {"complete": True, "results": {"x": np.array([np.inf, 1])}})
    assert contents(tmp_path) == {"notes.txt": "mine", "a.csv": "new"}
    assert read_record(tmp_path)["results"] == {"x": [None, 1]}


@pytest.mark.parametrize("name", ["a.csv", "result.json"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileExistsError, match=name):
        write_outputs(tmp_path, {"a.csv": writing("new")}, {})
    assert (tmp_path / name).read_text() == "{}"


def test_a_failure_while_writing_keeps_the_old_run(tmp_path):
    write_outputs(tmp_path, {"a.csv": writing("old")}, {"complete": True})
    with pytest.raises(ZeroDivisionError):
        write_outputs(tmp_path, {"a.csv": writing("new"), "b.csv": lambda path: 1 / 0}, {"complete": True})
    assert contents(tmp_path) == {"a.csv": "old"}
    assert read_record(tmp_path)["complete"]


@pytest.mark.parametrize("stuck", ["a.csv", "b.csv", "c.csv"])
def test_a_file_that_cannot_be_moved_keeps_the_old_run(tmp_path, monkeypatch, stuck):
    """As on Windows, while a spreadsheet has it open."""

    def replace(self, to, replace=Path.replace):
        if self.name == stuck:
            raise PermissionError(13, "Permission denied", str(self))
        return replace(self, to)

    write_outputs(tmp_path, {"a.csv": writing("old"), "b.csv": writing("old")}, {"complete": True})
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PermissionError, match=f"{stuck}.*open in another program"):
        write_outputs(tmp_path, {"a.csv": writing("new"), "c.csv": writing("new")}, {"complete": True})
    assert contents(tmp_path) == {"a.csv": "old", "b.csv": "old"}
    assert read_record(tmp_path)["complete"]


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path, repository):
    assert "correction.csv" in read_record(repository / "tests/stored/result_format_1")["files"]
    (tmp_path / "result.json").write_text(json.dumps({"format": 99, "files": []}))
    with pytest.raises(ValueError, match="format 99"):
        read_record(tmp_path)


def test_csv_has_iso_times_and_no_formulas(tmp_path):
    table = pd.DataFrame({"time": pd.to_datetime([0], unit="s", utc=True), "=name": ["=1+1"], "value": [-1.5]})
    write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "time,'=name,value\n1970-01-01T00:00:00Z,'=1+1,-1.5\n"


def test_another_notebooks_results_and_a_runs_own_inputs_are_never_replaced(tmp_path):
    write_outputs(tmp_path, {"drift.npz": lambda path: path.write_text("drift")}, {"notebook": "02"})
    for record in {"notebook": "03"}, {"notebook": "02", "each": "data"}:
        with pytest.raises(FileExistsError, match="holds a run of 02"):
            write_outputs(tmp_path, {}, record)
    with pytest.raises(FileExistsError, match="is an input"):
        write_outputs(tmp_path, {}, {"notebook": "02", "inputs": [{"path": str(tmp_path / "drift.npz")}]})
    assert (tmp_path / "drift.npz").read_text() == "drift"


def test_an_emptied_file_is_not_whole(tmp_path):
    write_outputs(tmp_path, {"a.csv": writing("numbers")}, {})
    assert is_whole(tmp_path, read_record(tmp_path))
    (tmp_path / "a.csv").write_text("")
    assert not is_whole(tmp_path, read_record(tmp_path))


def test_a_report_is_not_added_to_another_runs_results(tmp_path):
    first = write_outputs(tmp_path, {"a.csv": writing("first")}, {})
    second = write_outputs(tmp_path, {"a.csv": writing("second")}, {})
    with pytest.raises(FileExistsError, match="Another run"):
        write_outputs(tmp_path, {"report": writing("first")}, {}, adding_to=first)
    write_outputs(tmp_path, {"report": writing("second")}, {}, adding_to=second)
    assert contents(tmp_path) == {"a.csv": "second", "report": "second"}


def test_a_kill_while_moving_is_marked_and_can_be_redone(tmp_path):
    write_outputs(tmp_path, writers := {"a.csv": writing("new"), "b.csv": writing("new")}, {"complete": True})
    code = """
import os, pathlib
from gpnb.io.outputs import write_outputs
replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, to: os._exit(1) if self.name == "b.csv" else replace(self, to)
write_outputs(pathlib.Path(), {"a.csv": pathlib.Path.touch, "b.csv": pathlib.Path.touch}, {"complete": True})
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False)
    assert not read_record(tmp_path)["complete"]
    write_outputs(tmp_path, writers, {"complete": True})
    assert contents(tmp_path) == {"a.csv": "new", "b.csv": "new"}
