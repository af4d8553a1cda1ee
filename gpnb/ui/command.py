"""The command that repeats an open notebook with other parameters, from any folder and any terminal."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import nbformat

from gpnb.io.samples import notebook_path
from gpnb.io.source import locate
from gpnb.ui.parameters import as_argument, declared


def _notebook_files(name: str) -> list[Path]:
    """The open notebook, which may be an edited or renamed copy, and then the installed one."""
    opened = Path(os.environ.get("JPY_SESSION_NAME", ""))
    # JupyterLab starts the kernel beside the notebook.
    own = [file for file in (opened, Path(opened.name), Path(f"{name}.ipynb")) if file.is_file()][:1]
    with suppress(FileNotFoundError):
        return [*own, notebook_path(name)]
    return own


@lru_cache(maxsize=8)
def _defaults(file: Path, modified: int) -> dict[str, Any]:
    """Read again only when the file has been saved, since a slider asks at every move."""
    return {name: default for name, (_, default) in declared(nbformat.read(file, as_version=4)).items()}


def _from_anywhere(name: str, value: Any) -> Any:
    if name == "output_dir" and value:
        return Path(value).expanduser().absolute()
    with suppress(OSError, TypeError, ValueError):
        source = locate(value)
        if source.path.suffix or name == "data":  # a word such as gain may be the name of a file by chance
            return f"{source.path.absolute().parent}{os.sep}{source.name}"
    return value


def command_for(notebook: str, parameters: Mapping[str, Any]) -> str:
    """The `gpnb run` for these parameters of a notebook.

    Parameters
    ----------
    notebook
        Its name, as given to `start_run`.
    parameters
        One is left out only if it has that value both in the saved notebook and in the installed one. So nothing
        that has been changed or cleared comes back from the file.

    Returns
    -------
    str
        With full paths, also that of gpnb itself, whose environment need not be active.
    """
    files = [file.absolute() for file in _notebook_files(notebook)]
    defaults = [_defaults(file, file.stat().st_mtime_ns) for file in files] or [{}]
    script = Path(sys.executable).with_name("gpnb")
    words = [
        *([script] if script.is_file() else [sys.executable, "-m", "gpnb"]),
        "run",
        files[0] if files else notebook,
    ]
    for name, value in parameters.items():
        if name not in defaults[0] or any(saved.get(name, value) != value for saved in defaults):
            words += ["-p", name, as_argument(_from_anywhere(name, value))]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])
