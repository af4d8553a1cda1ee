import subprocess
import sys

import numpy as np
import psutil
import pytest

import gpnb
from gpnb.gp import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/7/step", "jobs/7/memory.max"), ("3:cpu:/\n4:memory:/jobs/7", "memory/jobs/7/memory.limit_in_bytes")],
)
def test_the_limit_of_a_control_group_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss + 2 * 10**8}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"this job has 0\.2 GB left.*SVGP"):
        gpnb.GP(gpnb.RBF()).fit(np.arange(4000), np.zeros(4000))


def test_a_ulimit_counts():
    code = """
import resource
from gpnb.gp.memory import check_memory
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
check_memory(7000, 4, "")
"""
    assert b"7,000 points need 1.6 GB" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
