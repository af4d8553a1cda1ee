import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import uproot
from click.testing import CliRunner
from commands import GPNB, gpnb_command

from gpnb.analyses.scan.detector import Detector
from gpnb.cli import main
from gpnb.io.samples import NOTEBOOKS, notebook_path, sample_path


def test_help_imports_nothing_slow():
    check = "import sys, gpnb.cli; assert not {'numpy', 'pandas', 'nbformat', 'papermill'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_run_leaves_a_report_in_which_a_files_text_stays_text(tmp_path):
    name, column = "<b>$\\x$ {0}.xlsx", "<script>alert(1)</script> $\\y$"
    peaks = 500 + np.sin(np.arange(60) / 9) + np.random.default_rng(0).normal(0, 0.2, 60)
    times = pd.date_range("2021-03-10", periods=60, freq="2h")
    pd.DataFrame({"time": times, column: peaks, "007": 0.2}).to_excel(tmp_path / name, index=False)
    done = gpnb_command(
        tmp_path, "run", "02", "-p", "data", name, "-p", "peak_column", column, "-p", "error_column", "007"
    )
    assert done.returncode == 0, done.stderr
    (folder,) = tmp_path.glob("results/02_gain_drift-*")
    record = json.loads((folder / "result.json").read_text())
    assert sorted(path.name for path in folder.iterdir()) == sorted([*record["files"], "result.json"])
    assert {"executed.ipynb", "report.html", "correction.csv"} <= set(record["files"])
    assert re.search(
        rf"window +{record['results']['window']['value']:.3f}"[:-1] + r"\d+ ± .*Verdict", done.stdout, re.S
    )
    page = (folder / "report.html").read_text()
    assert "<math" in page
    assert "data:image/png" in page
    assert not re.search(r"<script|<link|src=\"(?!data:)|url\(\W?http|<b>\$", page)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mean.ipynb -p data none.csv", "There is no file none.csv"),
        ("02 -p data f0.csv", "Its columns are: a, b. Choose one with -p time_column NAME"),
        ("02 -p peak_colum a", "Did you mean 'peak_column'"),
        ("03 -p budget many", "must be a whole number"),
        ("99", "one of: 01_gp_intro"),
        ("f0.csv", "not a notebook"),
        ("02 --jobs 2", "needs --each"),
    ],
)
def test_a_failure_gives_its_cause_in_a_line_or_two(folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder)
    done = CliRunner().invoke(main, ["run", *arguments.split()])
    assert done.exit_code == 1
    assert cause in done.output
    assert len(done.output.splitlines()) <= 2
    assert not any(json.loads(path.read_text())["complete"] for path in folder.rglob("result.json"))


def test_lab_keeps_a_users_edits(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda _, words: started.extend(words))
    monkeypatch.chdir(tmp_path)
    (edited := tmp_path / "02_gain_drift.ipynb").write_text("mine")
    assert "Kept your" in CliRunner().invoke(main, ["lab", str(tmp_path), "--no-browser"]).output
    assert edited.read_text() == "mine"
    assert sorted(path.stem for path in tmp_path.iterdir()) == list(NOTEBOOKS)
    assert {"jupyterlab", "--no-browser"} <= set(started)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/batch.md"])
def test_the_documented_commands_run(repository, tmp_path, page):
    """All but that for a cluster, which has its own test."""
    shutil.copy(sample_path("simulated_drift.csv"), tmp_path / "peaks.csv")
    for folder in "scans", "gpnb-workbook":
        (tmp_path / folder).mkdir()
    shutil.copy(notebook_path("02"), tmp_path / "gpnb-workbook")
    with uproot.recreate(tmp_path / "scan.root") as file:
        file["events"] = {name: column.to_numpy() for name, column in Detector().events(1000, rng=0).items()}
    shutil.copy(tmp_path / "scan.root", tmp_path / "scans")
    commands = re.findall(r"(?m)^gpnb run (?!.*--scheduler).*", (repository / page).read_text())
    assert len(commands) >= 3
    environment = os.environ | {"PATH": f"{GPNB.parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands:
        subprocess.run(command, shell=True, cwd=tmp_path, env=environment, check=True)


@pytest.mark.slow
def test_a_run_that_fails_after_its_save_leaves_the_earlier_result(folder):
    """As when the disk fills up at the report."""

    def run(name):
        return gpnb_command(folder, "run", "mean.ipynb", "-p", "data", name, "-p", "output_dir", "out")

    notebook = nbformat.read(folder / "mean.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("assert data == 'f0.csv'"))
    nbformat.write(notebook, folder / "mean.ipynb")
    assert run("f0.csv").returncode == 0
    before = {path.name: path.read_bytes() for path in (folder / "out").iterdir()}
    assert run("f1.csv").returncode == 1
    assert {path.name: path.read_bytes() for path in (folder / "out").iterdir() if path.name != "incomplete"} == before
    assert not json.loads((folder / "out/incomplete/result.json").read_text())["complete"]
