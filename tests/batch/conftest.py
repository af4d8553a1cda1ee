import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

ANALYSIS = """
import os, time
from pathlib import Path
import gpnb
from gpnb.results import Verdict
from gpnb.ui.run import start_run

run = start_run("mean", globals())
assert "table" not in globals(), "left over from the last run"
table = gpnb.read_table(data)
values = table.numbers(column)
with open("started", "a") as log:
    log.write(f"{data} {os.getpid()} {os.getppid()}\\n")
while values[0] < 0 and not Path("go").exists():
    time.sleep(0.05)
results = {"mean": {"value": values.mean(), "error": 0.5}, "threads": int(os.environ.get("OMP_NUM_THREADS", 0))}
run.save(inputs=[data], tables={}, figures={}, results=results, verdict=Verdict())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With mean.ipynb, a quick analysis that waits for the file `go` if its first value is negative."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cells = [
        new_code_cell("from __future__ import annotations"),
        new_code_cell('data: str = ""\ncolumn: str = "a"\noutput_dir: str = ""', metadata={"tags": ["parameters"]}),
        new_code_cell(ANALYSIS),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "mean.ipynb")
    for i in range(4):
        (tmp_path / f"f{i}.csv").write_text(f"a,b\n{i},1\n{i + 2},1\n")
    return tmp_path
