"""How much memory a job may still take. On a batch system that is far less than the machine has free."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def _group_limits() -> Iterator[int]:
    """Of this process's control group and of those above it, in version 1 or 2."""
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in Path(group), *Path(group).parents:
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                yield int((_GROUPS / controllers / folder.relative_to("/") / file).read_text())


def available_memory() -> float:
    """In bytes."""
    room = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        room += [limit - used.rss for limit in _group_limits()] if _MEMBERSHIP.exists() else []
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return float(max(min(room), 0))


def check_memory(points: int, matrices: int, advice: str) -> None:
    """Refuses a job whose n × n matrices would not fit, before the system starts swapping or kills it."""
    needed = matrices * 8 * points**2
    if needed > 2**27 and needed > (available := available_memory()):
        raise MemoryError(
            f"{points:,} points need {needed / 1e9:,.1f} GB, and this job has {available / 1e9:.1f} GB left. {advice}"
        )
