"""The one file format of all that can be saved: a NumPy archive of arrays, and a description in JSON.

Loading never runs code. A file is written whole or not at all.
"""

import json
import os
import uuid
import zipfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpnb.arrays import read_only
from gpnb.files import announce_reading, check_format
from gpnb.verdicts import Verdict, warning

FORMAT = 2


@dataclass(frozen=True)
class Saved:
    """A file's content. `description` is plain JSON, and `format` the version in which it was written."""

    type: str
    description: dict[str, Any]
    arrays: dict[str, Any]
    format: int = FORMAT


class Saveable(ABC):
    """Whatever can say what it consists of."""

    @abstractmethod
    def _saved(self) -> Saved: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `gpnb.load`.

        Parameters
        ----------
        path
            A file that is already there is replaced, once the new one is complete.

        Examples
        --------
        >>> post.save("model.npz")
        >>> gpnb.load("model.npz").log_likelihood == post.log_likelihood
        True
        """
        saved, target = self._saved(), Path(path).expanduser()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {target}: the folder {target.parent} does not exist.")
        header = {"format": saved.format, "type": saved.type, **saved.description}
        aside = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            with aside.open("wb") as file:
                np.savez(file, gpnb=json.dumps(header, default=lambda array: array.tolist()), **saved.arrays)
                file.flush()
                os.fsync(file.fileno())
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], wanted: str = "") -> Saved:
    """The content of a file, which must be of the type `wanted` if that is given."""
    announce_reading(source := Path(path).expanduser())
    try:
        with np.load(source, allow_pickle=False) as archive:
            arrays = {name: read_only(archive[name]) for name in archive}
        (entry,) = arrays.keys() & {"gpnb", "model", "drift", "calibration"}
        description = json.loads(str(arrays.pop(entry)))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} was not saved by gpnb, or is damaged.") from None
    version = description.pop("format", None)
    check_format(version, FORMAT, path)
    kind = description.pop("type") if entry == "gpnb" else _upgrade_format_1(entry, description)
    if wanted not in ("", kind):
        raise ValueError(f"{path} is a file of the type {kind!r}, where one of the type {wanted!r} is needed.")
    return Saved(kind, description, arrays, version)


def _upgrade_format_1(entry: str, description: dict[str, Any]) -> str:
    """Gives the sentences of a stored verdict a code, and returns the file's type, which format 1 did not name."""
    holder = description.get("sparse", description)
    if "verdict" in holder:
        warnings, notes = holder["verdict"]
        holder["verdict"] = Verdict([warning("remark", sentence) for sentence in warnings], notes).as_json()
    if entry != "model":
        return "drift" if entry == "drift" else "gains"
    if "stack" in description:
        return {"FittedClassifier": "classifier", "Embedding": "latent", "WarpedPosterior": "deep"}[
            description["stack"]
        ]
    return next((kind for kind in ("outputs", "sparse") if kind in description), "exact")
