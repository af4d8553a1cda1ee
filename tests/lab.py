"""A real JupyterLab on the loopback address, in headless Chromium. The slider benchmark uses it too."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def running_notebook(notebook: Path, folder: Path):
    """A page on which all cells of a copy of `notebook` have been run."""
    with open_notebook(notebook, folder) as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")  # returns when the last is done
        yield page


def wait_for_kernel(page):
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")


@contextmanager
def open_notebook(notebook: Path, folder: Path):
    """A page with a copy of `notebook`."""
    from playwright.sync_api import sync_playwright

    shutil.copy(notebook, folder)
    settings = folder / "settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    places = {
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "spaces",
    }
    environment = (
        os.environ | {name: str(folder / place) for name, place in places.items()} | {"JUPYTER_PREFER_ENV_PATH": "1"}
    )
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--expose-app-in-browser"]
    command += ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly"] + ["--allow-root"] * (os.geteuid() == 0)
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stderr=log) as server,
    ):
        try:
            for _ in range(600):
                if "is running at" in (folder / "server.log").read_text():
                    break
                time.sleep(0.1)
            address = json.loads(next((folder / "runtime").glob("jpserver-*.json")).read_text())
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page(
                    viewport={"width": 1280, "height": 900}
                )
                page.set_default_timeout(240_000)
                page.goto(f"{address['url']}lab/tree/{notebook.name}?token={address['token']}")
                wait_for_kernel(page)
                yield page
        finally:
            server.terminate()
