"""A real scheduler and two workers, on the loopback address."""

import json
import signal
import subprocess
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest
from commands import GPNB, gpnb_command, wait_until

import gpnb

pytestmark = pytest.mark.slow


CAMPAIGN = [GPNB, "run", "mean.ipynb", "-p", "output_dir", "out", "--each", "data", "f*.csv", "--scheduler"]


@pytest.fixture
def start(folder, monkeypatch):
    """Starts a scheduler or a worker, and returns its process and the scheduler's address."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    options = {"scheduler": ["--port", "0"], "worker": ["--nthreads", "1", "--no-nanny"]}

    def start(role):
        process = stack.enter_context(
            subprocess.Popen([GPNB.with_name("dask"), role, *options[role], *common], cwd="/")
        )
        stack.callback(process.kill)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        return process, json.loads(file.read_text())["address"]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def scheduler(start):
    _, address = start("scheduler")
    for _ in range(2):
        start("worker")
    return address


def stuck_run(folder):
    """The kernel and the worker of f1.csv, once it has begun."""
    log = folder / "started"
    wait_until(lambda: log.exists() and "f1.csv" in log.read_text())
    (line,) = (line for line in log.read_text().splitlines() if "f1.csv" in line)
    return [psutil.Process(int(number)) for number in line.split()[1:]]


def test_a_campaign_survives_the_loss_of_a_worker(folder, scheduler):
    (folder / "f1.csv").write_text("a,b\n-1,1\n5,1\n")
    with subprocess.Popen([*CAMPAIGN, scheduler], cwd=folder) as campaign:
        stuck_run(folder)[1].kill()
        wait_until(lambda: (folder / "started").read_text().count("f1.csv") == 2)
        (folder / "go").touch()
    assert campaign.returncode == 0
    assert pd.read_csv(folder / "out/summary.csv")["mean"].tolist() == [1, 2, 3, 4]


def test_waiting_for_workers_says_so_and_ctrl_c_stops_their_runs(folder, start):
    (folder / "f1.csv").write_text("a,b\n-1,1\n5,1\n")
    _, address = start("scheduler")
    # A job in the background inherits that Ctrl-C is ignored.
    options = {
        "stderr": subprocess.PIPE,
        "text": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen([*CAMPAIGN, address], cwd=folder, **options) as campaign:
        assert "Waiting for workers" in campaign.stderr.readline()
        start("worker")
        kernel, worker = stuck_run(folder)
        campaign.send_signal(signal.SIGINT)
    wait_until(lambda: not kernel.is_running(), 20)
    assert worker.is_running()


def test_a_dead_scheduler_still_leaves_a_summary(folder, start):
    (folder / "f1.csv").write_text("a,b\n-1,1\n5,1\n")
    process, address = start("scheduler")
    for _ in range(2):
        start("worker")
    with subprocess.Popen([*CAMPAIGN, address], cwd=folder) as campaign:
        stuck_run(folder)
        wait_until(lambda: any('"job"' in path.read_text() for path in folder.glob("out/*/result.json")))
        process.kill()
    summary = pd.read_csv(folder / "out/summary.csv", index_col="data")
    assert (campaign.returncode, summary["status"]["f1.csv"]) == (1, "failed")
    assert "scheduler" in summary["messages"]["f1.csv"]
    assert "done" in summary["status"].tolist()


def test_toys_and_the_comparison_give_what_they_give_locally(folder, scheduler):
    with gpnb.workers(scheduler=scheduler) as executor:
        assert gpnb.toys(lambda rng: rng.normal(), 20, 1, executor) == gpnb.toys(lambda rng: rng.normal(), 20, 1)
    done = gpnb_command(folder, "run", "05", "--scheduler", scheduler, "-p", "output_dir", "out")
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / "out/result.json").read_text())["parameters"]["scheduler"] == scheduler
    assert "True True True" in (folder / "out/executed.ipynb").read_text()
