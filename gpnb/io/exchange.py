"""Exchanging one run's files in a folder for another's: all of them, or none, and one writer at a time.

Both runs are ready on the same disk before anything moves. From then on there are only renames, which need no space
and can be taken back.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

RECORD = "result.json"
#: Stands in for the record while files are on the move, in case the process is killed then.
INTERIM = ".interim.json"
LOCK_SECONDS = 10


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other writers out of `folder`."""
    lock = FileLock(path := folder / ".writing.lock")
    try:
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise FileExistsError(f"Another run is writing to {folder}. Wait, or choose another output_dir.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot while it is open, and filelock does it there
            path.unlink()
        lock.release()


def prepare(*asides: Path, interim: Mapping[str, Any]) -> None:
    """Gives each of the folders aside the record that says "incomplete", while there is still room to fail."""
    for aside in asides:
        (aside / INTERIM).write_text(json.dumps(interim))


def exchange(folder: Path, incoming: Path, outgoing: Path, leaving: Iterable[str]) -> None:
    """Moves the files named `leaving` to `outgoing`, and all of `incoming` into `folder`, with its record last."""
    moves = [(folder / name, outgoing / name) for name in leaving if (folder / name).is_file()]
    moves += [(file, folder / file.name) for file in sorted(incoming.iterdir()) if file.name not in (RECORD, INTERIM)]
    done = []
    (incoming / INTERIM).replace(folder / RECORD)
    try:
        for source, target in moves:
            done.append((source, target))
            source.replace(target)
        _settle(folder, incoming)
    except BaseException:
        for source, target in reversed(done):
            if not source.exists():
                target.replace(source)
        _settle(folder, outgoing)
        raise


def _settle(folder: Path, aside: Path) -> None:
    if (aside / RECORD).exists():
        (aside / RECORD).replace(folder / RECORD)
    else:
        (folder / RECORD).unlink()
