"""Two rules for everything that gpnb stores: it is written whole or not at all, and it carries a version."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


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
