"""Rules for all of gpnb's files: each is written whole or not at all, carries a version, and is seen being read."""

import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpnb.arrays import read_only

#: Each is called with every file that is about to be read, so that a notebook knows what its results come from.
watchers: list[Callable[[Path], None]] = []


def announce_reading(path: Path) -> None:
    """Tells the `watchers` that a result is about to be computed from `path` as it is now."""
    for watcher in watchers:
        watcher(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    path = path.expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with aside.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def check_format(found: object, newest: int, path: object) -> None:
    if not isinstance(found, int):
        raise ValueError(f"{path} was not written by gpnb: it has no format version.")
    if found > newest:
        raise ValueError(f"{path} has format {found}, and this gpnb reads up to {newest}. Upgrade gpnb.")


def write_archive(
    path: str | os.PathLike[str], kind: str, version: int, description: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """A NumPy archive of `arrays`, with the description as JSON under the name `kind`."""
    entries: dict[str, Any] = {kind: json.dumps({"format": version, **description}), **arrays}
    with replacing(Path(path)) as file:
        np.savez(file, **entries)


def read_archive(path: str | os.PathLike[str], kind: str, newest: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description and the arrays. Nothing is unpickled."""
    announce_reading(Path(path).expanduser())
    try:
        with np.load(Path(path).expanduser(), allow_pickle=False) as archive:
            arrays = {name: read_only(archive[name]) for name in archive}
        description = json.loads(str(arrays[kind]))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is not a {kind} file saved by gpnb, or is damaged.") from None
    check_format(description.get("format"), newest, path)
    return description, arrays
