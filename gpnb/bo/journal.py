"""The journal: a header, then one line of JSON for each point that is asked for and each result, on disk at once."""

import json
import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from filelock import FileLock, Timeout

from gpnb.bo.history import Evaluation
from gpnb.files import check_format

FORMAT = 1
_OPEN: "WeakValueDictionary[Path, Journal]" = WeakValueDictionary()
_OPENING = b'{"gpnb": "journal"'


class Journal:
    """Opens `path` for one writer. `seed` and `evaluations` are what it already holds, or the new seed and none."""

    def __init__(self, path: str | PathLike[str], problem: Mapping[str, Any], seed: int) -> None:
        self.path = Path(path).expanduser().resolve()
        self.busy = False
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
            self.seed, self.evaluations = self._resume(json.loads(json.dumps(problem)), seed)
        except BaseException:
            self.close()
            raise

    def _resume(self, problem: dict[str, Any], seed: int) -> tuple[int, list[Evaluation]]:
        content = self.path.read_bytes() if self.path.exists() else b""
        if content[: len(_OPENING)] != _OPENING[: len(content)]:
            raise ValueError(f"{self.path} is not a journal of gpnb. Choose another path.")
        *lines, torn = content.split(b"\n")
        evaluations: dict[int, Evaluation] = {}
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line)
                if number > 1:
                    evaluations[entry["number"]] = _updated(evaluations.get(entry["number"]), entry)
            except (ValueError, KeyError, TypeError):
                raise ValueError(f"{self.path} is damaged in line {number}.") from None
            if number == 1:
                check_format(entry.get("format"), FORMAT, self.path)
                if differing := [key for key in problem if entry["problem"].get(key) != problem[key]]:
                    raise ValueError(f"{self.path} belongs to another problem: its {differing[0]} differ(s).")
                seed = entry["seed"]
        if torn:  # a kill in the middle of a write
            os.truncate(self.path, len(content) - len(torn))
        if not lines:
            self._append({"gpnb": "journal", "format": FORMAT, "problem": problem, "seed": seed})
        return seed, list(evaluations.values())

    def _append(self, entry: Mapping[str, Any]) -> None:
        if not self._lock.is_locked:
            raise RuntimeError(f"The journal {self.path} has been closed, or a newer optimiser has taken it over.")
        with self.path.open("ab") as file:
            file.write(json.dumps(entry, allow_nan=False).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def write(self, number: int, evaluation: Evaluation) -> None:
        entry = {"number": number, "x": evaluation.x.tolist(), "status": evaluation.status}
        if evaluation.status == "pending":
            entry["memo"] = evaluation.memo
        else:
            entry |= {
                "values": evaluation.values.tolist(),
                "errors": evaluation.errors.tolist(),
                "message": evaluation.message,
            }
        self._append(entry)

    def close(self) -> None:
        self._lock.release(force=True)


def _updated(earlier: Evaluation | None, entry: dict[str, Any]) -> Evaluation:
    x, values, errors = (np.array(entry.get(key, []), dtype=np.float64) for key in ("x", "values", "errors"))
    memo = entry.get("memo", earlier.memo if earlier else {})
    return Evaluation(x, entry["status"], values, errors, entry.get("message", ""), memo)
