"""A clean environment outside the checkout, with pip's versions of the libraries, and without extras."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile

import pytest
from commands import gpnb_command, wait_until

from gpnb.io.samples import NOTEBOOKS

pytestmark = pytest.mark.slow


def check_installation(programs, folder):
    folder.mkdir()
    subprocess.run([programs / "python", "-m", "pip", "check"], check=True)
    for notebook, table in ("02", "correction.csv"), ("03", "gains.csv"):
        done = gpnb_command(folder, "run", notebook, "-p", "output_dir", notebook, program=programs / "gpnb")
        assert "all checks passed" in done.stdout, done.stderr
        assert (folder / notebook / table).exists()
    command = [programs / "gpnb", "lab", "book", "--no-browser", "--ip=127.0.0.1"]
    environment = os.environ | {"JUPYTER_RUNTIME_DIR": str(folder / "runtime")}
    with subprocess.Popen(command, cwd=folder, env=environment) as lab:
        try:
            wait_until(lambda: any(path.read_text().endswith("}") for path in folder.glob("runtime/jpserver-*.json")))
            server = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{server['url']}api/contents?token={server['token']}") as answer:
                assert sorted(entry["name"] for entry in json.load(answer)["content"]) == [
                    f"{n}.ipynb" for n in NOTEBOOKS
                ]
        finally:
            lab.terminate()


def test_from_a_wheel_and_from_git(repository, tmp_path):
    def call(*words, cwd=tmp_path):
        subprocess.run(list(map(str, words)), cwd=cwd, check=True)

    copy, programs = tmp_path / "copy", tmp_path / "environment/bin"
    shutil.copytree(repository, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "results", "dist"))
    for private in "data/private.csv", "notebooks/11_private.ipynb":
        (copy / private).touch()
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Copy"]:
        call("git", *words, cwd=copy)
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=copy)
    (wheel,) = copy.glob("dist/*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "private" in name]

    call(os.environ.get("GPNB_CLEAN_PYTHON", sys.executable), "-m", "venv", "environment")
    pip = [programs / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    # GPNB_CLEAN_TORCH can name a release that pip finds a CPU build of, which spares a download of several GB.
    call(*pip, wheel, os.environ.get("GPNB_CLEAN_TORCH", "torch"))
    check_installation(programs, tmp_path / "from wheel")
    call(programs / "python", "-m", "pip", "uninstall", "--yes", "gpnb")
    # Older releases of pip refuse a URL without a host.
    call(*pip, f"gpnb @ git+file://localhost{copy}")
    check_installation(programs, tmp_path / "from git")
