import json
import subprocess

import pandas as pd
import psutil
import pytest
from commands import GPNB, gpnb_command, wait_until

CAMPAIGN = ["run", "mean.ipynb", "-p", "output_dir", "out", "--jobs", "2", "--each", "data", "*.csv"]


def test_only_what_has_changed_is_run_again(folder):
    def counts(*more):
        return gpnb_command(folder, *CAMPAIGN, *more).stdout.partition(";")[0]

    (folder / "=bad $\\x$.csv").write_text("c,d\n1,2\n")
    done = gpnb_command(folder, *CAMPAIGN)
    assert done.returncode == 1
    assert "no column 'a'. Its columns are: c, d" in done.stderr
    summary = pd.read_csv(folder / "out/summary.csv")
    assert summary["status"].tolist() == ["failed"] + 4 * ["done"]
    assert summary["data"][0].startswith("'=bad")
    assert summary["mean"][1:].tolist() == [1, 2, 3, 4]
    assert summary["threads"][1:].between(1, max(1, psutil.cpu_count() // 2)).all()
    assert (folder / "out/summary.png").stat().st_size > 5000

    (folder / "=bad $\\x$.csv").unlink()
    (folder / "f1.csv").write_text("a,b\n7,1\n9,1\n")
    (folder / summary["folder"][3] / "report.html").unlink()
    (folder / summary["folder"][4] / "executed.ipynb").write_text("")
    assert counts() == "3 done, 1 skipped, 0 failed"
    assert pd.read_csv(folder / "out/summary.csv")["mean"].tolist() == [1, 8, 3, 4]
    (folder / "mean.ipynb").write_text((folder / "mean.ipynb").read_text().replace("0.5", "0.25"))
    assert counts() == "4 done, 0 skipped, 0 failed"
    assert counts("-p", "column", "b") == "4 done, 0 skipped, 0 failed"


@pytest.mark.slow
def test_a_killed_campaign_leaves_nothing_half_done_and_resumes(folder):
    (folder / "f2.csv").write_text("a,b\n-1,1\n7,1\n")

    def finished():
        return [path for path in folder.glob("out/*/result.json") if "job" in json.loads(path.read_text())]

    with subprocess.Popen([GPNB, *CAMPAIGN], cwd=folder) as campaign:
        wait_until(lambda: len(finished()) == 3)
        assert "Another campaign" in gpnb_command(folder, *CAMPAIGN).stderr
        kernels = psutil.Process(campaign.pid).children()
        campaign.kill()
    assert len(kernels) == 2
    wait_until(lambda: not any(k.is_running() and k.status() != psutil.STATUS_ZOMBIE for k in kernels), 20)
    assert not json.loads((folder / "out/result.json").read_text())["complete"]
    assert not (folder / "out/summary.csv").exists()

    (folder / "go").touch()
    done = gpnb_command(folder, *CAMPAIGN)
    assert (done.returncode, done.stdout.partition(";")[0]) == (0, "1 done, 3 skipped, 0 failed")
    assert pd.read_csv(folder / "out/summary.csv")["mean"].tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_kernel_that_dies_fails_one_run(folder):
    (folder / "f0.csv").write_text("a,b\n-1,1\n7,1\n")
    with subprocess.Popen([GPNB, *CAMPAIGN, "--jobs", "1"], cwd=folder) as campaign:
        wait_until(lambda: (folder / "started").exists() and (folder / "started").read_text())
        psutil.Process(int((folder / "started").read_text().split()[1])).kill()
    summary = pd.read_csv(folder / "out/summary.csv")
    assert (campaign.returncode, summary["status"].tolist()) == (1, ["failed"] + 3 * ["done"])
    assert "kernel died" in summary["messages"][0]


@pytest.mark.slow
def test_a_file_that_grows_during_its_run_fails_it(folder):
    (folder / "f0.csv").write_text("a,b\n-1,1\n7,1\n")
    with subprocess.Popen([GPNB, *CAMPAIGN[:-1], "f0.csv"], cwd=folder) as campaign:
        wait_until((folder / "started").exists)
        (folder / "f0.csv").write_text("a,b\n-1,1\n7,1\n9,1\n")
        (folder / "go").touch()
    assert campaign.returncode == 1
    assert "changed since it was read" in (folder / "out/summary.csv").read_text()
