"""Rules for all of gpnb's files: each carries a version, and is seen being read."""

from collections.abc import Callable
from pathlib import Path

#: Each is called with every file that is about to be read, so that a notebook knows what its results come from.
watchers: list[Callable[[Path], None]] = []


def announce_reading(path: Path) -> None:
    """Tells the `watchers` that a result is about to be computed from `path` as it is now."""
    for watcher in watchers:
        watcher(path)


def check_format(found: object, newest: int, path: object) -> None:
    if not isinstance(found, int):
        raise ValueError(f"{path} was not written by gpnb: it has no format version.")
    if found > newest:
        raise ValueError(f"{path} has format {found}, and this gpnb reads up to {newest}. Upgrade gpnb.")
