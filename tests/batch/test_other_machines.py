"""Settings that clusters and other systems have, and a developer's machine seldom does."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import pytest
from commands import gpnb_command
from nbformat.v4 import new_code_cell


@pytest.mark.slow
def test_a_run_in_an_unusual_environment(folder, monkeypatch):
    notebook = nbformat.read(folder / "mean.ipynb", 4)
    notebook.cells[-1].source = notebook.cells[-1].source.replace("Verdict()", "Verdict(notes=('2σ',))")
    notebook.cells.append(new_code_cell("import matplotlib.pyplot as plt\nplt.plot([1, 2]);"))
    nbformat.write(notebook, folder / "mean.ipynb")
    (long := folder / ("scratch" * 20)).mkdir()
    settings = {"TMPDIR": long, "PYTHONIOENCODING": "cp1252", "MPLBACKEND": "Agg", "OMP_NUM_THREADS": 3}
    for name, value in (settings | {"IPYTHONDIR": folder / "ipython"}).items():
        monkeypatch.setenv(name, str(value))
    done = gpnb_command(folder, "run", "mean.ipynb", "-p", "data", "f0.csv", "-p", "output_dir", "out")
    assert done.returncode == 0, done.stderr
    assert "data:image/png" in (folder / "out/report.html").read_text()
    done = gpnb_command(folder, "run", "mean.ipynb", "-p", "output_dir", "all", "--jobs", 2, "--each", "data", "f1.csv")
    assert json.loads(next(folder.glob("all/*/result.json")).read_text())["results"]["threads"] == 3
    assert "\r" not in done.stderr + done.stdout, "a progress bar went into a pipe"
    assert not list(folder.rglob("history.sqlite"))


def test_papermill_may_inject_its_paths(folder):
    words = "-m papermill mean.ipynb out.ipynb --kernel python3 --language python --inject-paths -p data f0.csv"
    subprocess.run([sys.executable, *words.split()], cwd=folder, check=True)
    assert list(folder.glob("results/mean-*/result.json"))


@pytest.mark.slow
def test_a_gp_needs_no_folder_to_write_to(repository, tmp_path):
    """A file where a folder should be stops even root."""
    shutil.copytree(repository / "gpnb", tmp_path / "gpnb", ignore=shutil.ignore_patterns("__pycache__"))
    for module in tmp_path.rglob("*.py"):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = "import gpnb; gpnb.GP(gpnb.Matern(1.5)).fit(range(500), [i % 7 for i in range(500)]); print(gpnb.__file__)"
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert done.stdout.decode().startswith(str(tmp_path))
