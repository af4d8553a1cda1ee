import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import gpnb
from gpnb.analyses.scan.detector import Detector
from gpnb.io.samples import sample_path
from gpnb.results import rounded

MAY_USE = {
    "gp": "",
    "io": "",
    "bo": "gp",
    "deep": "gp",
    "analyses": "gp bo deep io",
    "ui": "gp bo deep io analyses",
    "batch": "io ui",
}


def test_import_is_light_and_every_name_loads():
    subprocess.run(
        [sys.executable, "-c", "import sys, gpnb; assert not {'torch', 'numpy'} & set(sys.modules)"], check=True
    )
    assert len(gpnb.__all__) > 30
    assert all(callable(getattr(gpnb, name)) for name in gpnb.__all__)


@pytest.mark.parametrize("layer", MAY_USE)
def test_imports_follow_the_flow_of_data(repository, layer):
    nodes = [
        node for path in (repository / "gpnb" / layer).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    used = {module.split(".")[1] for module in modules if module.startswith("gpnb.")} & set(MAY_USE)
    assert used <= {layer, *MAY_USE[layer].split()}
    assert layer == "ui" or not any(module.startswith(("matplotlib", "ipywidgets")) for module in modules)


def test_imports_run_in_no_circle_and_none_hides(repository):
    """Only the command line defers imports, so that its help is instant."""
    imported = {}
    for path in (repository / "gpnb").rglob("*.py"):
        tree, name = ast.parse(path.read_text()), ".".join(path.relative_to(repository).with_suffix("").parts)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        assert name == "gpnb.cli" or all(node in tree.body for node in nodes), name
        imported[name] = {f"{node.module}{end}" for node in nodes for a in node.names for end in ("", f".{a.name}")}
    TopologicalSorter(imported).prepare()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.997251, 0.00234, "0.9973 ± 0.0023"),
        (97920.0, 6312.0, "97900 ± 6300"),
        (1.234e-9, 5.6e-11, "(1.234 ± 0.056)e-9"),
    ],
)
def test_rounding(value, error, text):
    assert rounded(value, error) == text


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_documented_code_runs(repository, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample_path("simulated_drift.csv"), "peaks.csv")
    Detector().events(500, rng=0).to_csv("scan.csv", index=False)
    blocks = re.findall(r"```python\n(.*?)```", (repository / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
