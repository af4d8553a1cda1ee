"""Where an input lies: a file, and perhaps a tree, sheet or histogram inside it."""

import gzip
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

from gpnb.files import announce_reading

#: The most that a file of text or arrays may hold, once unpacked.
MAX_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Source:
    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.member is None else f"{self.path.name}:{self.member}"

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def _check(self, size: int, limit: int | None) -> None:
        if size > (limit := limit or MAX_BYTES):
            raise ValueError(f"{self.name} holds more than the limit of {limit / 1e6:,g} MB for its format.")

    def check_size(self, limit: int | None = None) -> None:
        """Of a file, or of all that a zip archive unpacks to."""
        size = self.path.stat().st_size
        if zipfile.is_zipfile(self.path):
            with self.damaged("zip"), zipfile.ZipFile(self.path) as archive:
                size = sum(part.file_size for part in archive.infolist())
        self._check(size, limit)

    def start(self, size: int) -> bytes:
        """The first bytes, unpacked."""
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        with self.damaged("gzip"), opener(self.path, "rb") as file:
            return file.read(size)

    def text(self, limit: int | None = None) -> str:
        self.check_size(limit)
        content = self.start((limit or MAX_BYTES) + 1)
        self._check(len(content), limit)
        if b"\0" in content[:1000]:
            raise ValueError(f"{self.name} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")

    def choose(self, names: Sequence[str], kind: str) -> str:
        """The member that was asked for, or else the only one."""
        if self.member is None and len(names) == 1:
            return names[0]
        if found := [name for name in names if name == self.member] or [
            name for name in names if name.casefold() == str(self.member).casefold()
        ]:
            return found[0]
        if not names:
            raise ValueError(f"{self.path.name} holds no {kind}.")
        problem = f"more than one {kind}" if self.member is None else f"no {kind} {self.member!r}"
        raise ValueError(
            f"{self.path.name} holds {problem}. Write {self.path.name}:NAME, with one of: {listed(names)}."
        )

    @contextmanager
    def damaged(self, kind: str) -> Iterator[None]:
        """Names the file when a library cannot make sense of it. Most have no one class of error for that."""
        try:
            yield
        except (PermissionError, MemoryError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise ValueError(f"{self.name} is damaged, or is no {kind} file: {cause}") from None


Location: TypeAlias = str | PathLike[str] | Source


def listed(names: Sequence[str], most: int = 200) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def locate(location: Location) -> Source:
    """Reads `file` or `file:member`. The name of a file may itself hold colons."""
    if isinstance(location, Source):
        return location
    file, members = fspath(location), list[str]()
    while file:
        if (path := Path(file).expanduser()).is_file():
            announce_reading(path)
            return Source(path, ":".join(members) or None)
        file, _, member = file.rpartition(":")
        members.insert(0, member)
    raise FileNotFoundError(f"There is no file {fspath(location)} (looked from {Path.cwd()}).")
