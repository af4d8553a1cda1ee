"""Writing a run's files, so that old and new never mix and a user's own files are never touched."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gpnb.files import check_format
from gpnb.io.exchange import RECORD, exchange, locked, prepare

FORMAT = 1
#: `gpnb run` sets this variable to a subfolder's name. The earlier run waits there, in case the new one fails later.
KEEP_EARLIER = "GPNB_KEEP_EARLIER"
EARLIER = ".earlier-"
Writers: TypeAlias = Mapping[str, Callable[[Path], object]]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_input(path: Path) -> dict[str, str]:
    return {"file": path.name, "sha256": sha256(path), "path": str(path)}


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Times become ISO text. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy()
    for name, column in table.items():
        if column.dtype.kind == "M":
            utc = column.dt.tz_convert("UTC").dt.tz_localize(None).to_numpy()
            whole = (utc == utc.astype("datetime64[s]")).all()
            table[name] = np.datetime_as_string(utc, unit="s" if whole else "ms", timezone="UTC")
        elif column.dtype.kind == "O":
            table[name] = column.map(_inert)
    table.rename(columns=_inert).to_csv(path, index=False)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def jsonable(value: Any) -> Any:
    """Plain JSON, which has no NaN or infinity: they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    try:
        record = json.loads(path.read_bytes())
        version, files = record["format"], record["files"]
    except (ValueError, KeyError, TypeError):
        raise FileExistsError(f"{path} was not written by gpnb. Choose another output_dir.") from None
    check_format(version, FORMAT, path)
    return record | {"files": [Path(name).name for name in files]}


def is_whole(folder: Path, record: Mapping[str, Any]) -> bool:
    """Whether each file of a record is still as it was written."""
    return all(
        (folder / name).is_file() and sha256(folder / name) == record.get("checksums", {}).get(name)
        for name in record["files"]
    )


def _check_free(folder: Path, earlier: Mapping[str, Any], record: Mapping[str, Any], writers: Writers) -> None:
    if "notebook" in earlier and (earlier["notebook"], "each" in earlier) != (record.get("notebook"), "each" in record):
        kind = "a campaign" if "each" in earlier else "a run"
        raise FileExistsError(f"{folder} holds {kind} of {earlier['notebook']}. Choose another output_dir.")
    inputs = {Path(entry["path"]).resolve() for entry in record.get("inputs", []) if "path" in entry}
    if used := [name for name in earlier["files"] if (folder / name).resolve() in inputs]:
        raise FileExistsError(f"{folder / used[0]} is an input of this run. Choose another output_dir.")
    ours = [name for name in earlier["files"] if (folder / name).is_file()]
    if foreign := [name for name in writers if name not in ours and (folder / name).exists()]:
        raise FileExistsError(f"{folder / foreign[0]} was not written by gpnb. Move it, or choose another output_dir.")


def _write_aside(aside: Path, writers: Writers, record: Mapping[str, Any], checksums: dict[str, str]) -> None:
    for name, write in writers.items():
        write(aside / name)
        checksums[name] = sha256(aside / name)
    whole = {"format": FORMAT, **record, "files": list(checksums), "checksums": checksums}
    (aside / RECORD).write_bytes(json.dumps(jsonable(whole), indent=2, ensure_ascii=False).encode() + b"\n")
    for path in aside.iterdir():  # or a power cut could leave empty files under the final names
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _keep(folder: Path, old: Path, kept: str) -> None:
    for other in folder.glob(f"{EARLIER}*"):
        if other.name != kept:  # its run is finished, or has just been replaced, and so cannot be taken back
            shutil.rmtree(other, ignore_errors=True)
    if kept and not (folder / kept).exists():
        old.rename(folder / kept)


def _check_still_holds(folder: Path, saved: str) -> None:
    if not (folder / RECORD).is_file() or sha256(folder / RECORD) != saved:
        raise FileExistsError(f"Another run has replaced this one in {folder}. Give each its own output_dir.")


def write_outputs(folder: Path, writers: Writers, record: Mapping[str, Any], adding_to: str = "") -> str:
    """Replaces the run in `folder` by a new one. If anything fails, the earlier one stays as it was.

    Parameters
    ----------
    folder
        Files that its `result.json` does not list are never touched.
    writers
        For each file name, a function that writes that file to a given path.
    record
        The content of `result.json`.
    adding_to
        What an earlier call returned. Its files then stay, as part of the same run.

    Returns
    -------
    str
        The SHA-256 of the new `result.json`, which identifies this run.
    """
    folder.mkdir(parents=True, exist_ok=True)
    new, old = folder / ".writing/new", folder / ".writing/old"
    with locked(folder):
        if adding_to:
            _check_still_holds(folder, adding_to)
        earlier = read_record(folder) if (folder / RECORD).exists() else {"files": []}
        _check_free(folder, earlier, record, writers)
        shutil.rmtree(new.parent, ignore_errors=True)  # left by a kill
        try:
            new.mkdir(parents=True)
            old.mkdir()
            _write_aside(new, writers, record, dict(earlier["checksums"]) if adding_to else {})
            if "format" in earlier:
                shutil.copyfile(folder / RECORD, old / RECORD)
            owner = {key: record[key] for key in ("notebook", "each") if key in record}
            files = sorted({*earlier["files"], *writers})
            prepare(new, old, interim={"format": FORMAT, **owner, "complete": False, "files": files})
            exchange(folder, new, old, leaving=[] if adding_to else earlier["files"])
            _keep(folder, old, os.environ.get(KEEP_EARLIER, ""))
        except OSError as error:
            cause = f"{Path(error.filename).name}: {error.strerror}" if error.filename else error
            advice = "Any earlier result is as it was. Is the disk full, or a file open in another program?"
            raise type(error)(f"Nothing was saved to {folder} ({cause}). {advice}") from None
        finally:
            shutil.rmtree(new.parent, ignore_errors=True)
        return sha256(folder / RECORD)


@contextmanager
def taken_back(folder: Path, saved: str, kept: str) -> Iterator[Path]:
    """Puts the earlier run back from the subfolder `kept`, and gives the files of the run `saved` for a last use."""
    withdrawn = folder / f"{kept}-withdrawn"
    with locked(folder):
        _check_still_holds(folder, saved)
        withdrawn.mkdir()
        exchange(folder, folder / kept, withdrawn, leaving=read_record(folder)["files"])
        (folder / kept).rmdir()
    try:
        yield withdrawn
    finally:
        shutil.rmtree(withdrawn, ignore_errors=True)
