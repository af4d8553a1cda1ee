"""Starting gpnb's command as a user does."""

import subprocess
import sys
import time
from pathlib import Path

GPNB = Path(sys.executable).with_name("gpnb")


def gpnb_command(folder, *arguments, program=GPNB):
    words = [program, *map(str, arguments)]
    return subprocess.run(words, cwd=folder, capture_output=True, errors="replace", check=False)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
