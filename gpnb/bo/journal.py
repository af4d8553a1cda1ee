"""The journal: one line of JSON for each point that is asked for and each result, on disk at once.

Lines are only ever added, and the last one about an evaluation counts. A header says which problem the lines under it
belong to, so there is another wherever the bounds or the direction of the search were changed.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from filelock import FileLock, Timeout

from gpnb.bo.history import Evaluation
from gpnb.files import check_format
from gpnb.verdicts import Finding, note

FORMAT = 2
#: A larger number of an evaluation is a typing error.
MAX_NUMBER = 10**5
_OPEN: "WeakValueDictionary[Path, Journal]" = WeakValueDictionary()
_OPENING = '{"gpnb": "journal"'


class Journal:
    """Opens `path` for one writer.

    `seed` is the stored one, or else the new one. `entries` are the stored lines, as (number, evaluation) in the order
    in which they were written. `notes` say what was changed or passed over.
    """

    def __init__(self, path: str | PathLike[str], problem: Mapping[str, Any], seed: int) -> None:
        self.path = Path(path).expanduser().resolve()
        self.busy = False
        self.seed = seed
        self.notes: list[Finding] = []
        self._problem = json.loads(json.dumps(problem))
        self._last_header: dict[str, Any] = {}
        # Running a notebook's cell again makes a new optimiser while the old one still exists. The old one gives way.
        if (older := _OPEN.get(self.path)) and not older.busy:
            older.close()
        # The system releases the lock when its process dies, so a kill leaves nothing to clean up.
        self._lock = FileLock(f"{self.path}.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise RuntimeError(f"{path} is in use by another optimiser. Stop that one, or call its close().") from None
        _OPEN[self.path] = self
        try:
            self.entries = list(self._read())
            if not self._last_header:
                self._append()
        except BaseException:
            self.close()
            raise

    def _read(self) -> Iterator[tuple[int, Evaluation]]:
        text = self.path.read_text("utf-8-sig", "replace") if self.path.exists() else ""
        text = text.replace("\0", "")  # what a power cut leaves of a line that had not reached the disk
        if not _OPENING.startswith(text.lstrip().partition("\n")[0][: len(_OPENING)]):
            raise ValueError(f"{self.path} is not a journal of gpnb. Choose another path.")
        for place, line in enumerate(text.split("\n"), 1):
            # A write that was cut short may have the next one straight after it.
            for part in re.split(r'(?=\{"number": \d+, "x"|\{"gpnb":)', line.strip()):
                try:
                    if (entry := _parsed(part)) and "gpnb" not in entry:
                        yield range(MAX_NUMBER).index(entry["number"]), self._evaluation(entry)
                except (ValueError, KeyError, TypeError):
                    raise ValueError(f"{self.path} is damaged in line {place}. Mend that line, or delete it.") from None
                if entry and "gpnb" in entry:
                    self._accept(entry)
                elif part and not entry:
                    self.notes.append(
                        note("line_cut_short", f"Line {place} of the journal was cut short, and is passed over.")
                    )

    def _accept(self, header: dict[str, Any]) -> None:
        """Readings stay true when the bounds or the direction change. They do not when anything else does."""
        check_format(header.get("format"), FORMAT, self.path)
        stored, wanted = _essence(header["problem"]), _essence(self._problem)
        for key in wanted:
            if stored[key] != wanted[key]:
                raise ValueError(
                    f"{self.path} belongs to another problem: its {key} is {stored[key]!r}, not {wanted[key]!r}. "
                    "Choose another journal for the new one."
                )
        changed = " and ".join(key for key in self._problem if header["problem"][key] != self._problem[key])
        if changed and not self._last_header:
            self.notes.append(
                note(
                    "problem_changed", f"The {changed} changed since the journal was begun. All its readings are kept."
                )
            )
        self.seed = header["seed"]
        self._last_header = header

    def _evaluation(self, entry: dict[str, Any]) -> Evaluation:
        x, values, errors = (np.array(entry.get(key, []), dtype=np.float64) for key in ("x", "values", "errors"))
        by_name = dict(zip(self._last_header["problem"]["bounds"][0], x, strict=True))
        x = np.array([by_name[name] for name in self._problem["bounds"][0]])
        if entry["status"] not in ("pending", "ok", "failed", "struck") or values.shape != errors.shape:
            raise ValueError(entry)
        evaluation = Evaluation(x, entry["status"], values, errors, entry.get("message", ""))
        # A method's notes are about the unit cube and the sign of the loss that it had then.
        memo = entry.get("memo", {}) if self._last_header["problem"] == self._problem else {}
        promised = entry.get("promised", memo.get("promised", 0.0))  # format 1 has it in the memo
        return replace(evaluation, memo=memo, promised=promised if entry["status"] == "pending" else None)

    def _append(self, *entries: Mapping[str, Any]) -> None:
        if not self._lock.is_locked:
            raise RuntimeError(f"The journal {self.path} has been closed, or a newer optimiser has taken it over.")
        header = {"gpnb": "journal", "format": FORMAT, "problem": self._problem, "seed": self.seed}
        lines = entries if header == self._last_header else (header, *entries)
        content = "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines).encode()
        with self.path.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                content = b"\n" + content
            try:
                while content:  # a full disk first takes what still fits, and raises only then
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(size)
                advice = "This step was not recorded, and all earlier ones are safe. Make room, and repeat it"
                raise OSError(error.errno, f"{error.strerror}. {advice}", str(self.path)) from None
        self._last_header = header

    def write(self, number: int, evaluation: Evaluation) -> None:
        """Adds a line about evaluation `number`, and waits until it is on the disk."""
        entry = {"number": number, "x": evaluation.x.tolist(), "status": evaluation.status}
        if evaluation.status == "pending":
            entry |= {"memo": evaluation.memo, "promised": evaluation.promised}
        else:
            entry |= {
                "values": evaluation.values.tolist(),
                "errors": evaluation.errors.tolist(),
                "message": evaluation.message,
            }
        self._append(entry)

    def close(self) -> None:
        """Lets another writer in."""
        self._lock.release(force=True)


def _parsed(text: str) -> Any:
    """None for a blank line, and for one that a kill has cut short before its last brace."""
    try:
        return json.loads(text) if text else None
    except ValueError:
        unquoted = re.sub(r'"(\\.|[^"\\])*"?', "", text)
        if unquoted.count("{") > unquoted.count("}"):
            return None
        raise


def _essence(problem: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "list of parameters": sorted(problem["bounds"][0]),
        "goal": re.sub("minimum|maximum", "an objective", problem["goal"]),
        "description": problem["data"],
    }
