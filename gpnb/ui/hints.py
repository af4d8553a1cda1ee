"""Errors of the readers know nothing of a notebook. This adds the parameter to set, and how to set it from there."""

import re
from collections.abc import Mapping
from typing import Any


def hint(message: str, parameters: Mapping[str, Any], cells: list[str]) -> str:
    """Which parameter holds the column or the file that an error could not find.

    Parameters
    ----------
    message
        The error's.
    parameters
        Their present values.
    cells
        The kernel's history, which tells whether a command has injected parameters, and holds their comments.

    Returns
    -------
    str
        A sentence after a space, or nothing.

    Examples
    --------
    >>> hint("a.csv has no column 'time'.", {"time_column": "time"}, [])
    ' Set time_column in the parameters cell.'
    """
    history = "\n".join(cells)
    for name, value in parameters.items():
        for item in value if isinstance(value, list) else [value]:
            column, file = re.escape(repr(item)), re.escape(str(item))
            if isinstance(item, str) and re.search(
                rf"(no column( like)?|columns named) {column}|no file {file} \(", message
            ):
                is_injected = any(cell.startswith("# Parameters\n") for cell in cells)
                advice = f" Choose one with -p {name} NAME" if is_injected else f" Set {name} in the parameters cell"
                may_be_empty = re.search(rf"(?m)^{name}: str .*empty: none", history)
                return advice + (" ('' for none)." if may_be_empty else ".")
    return ""


def show_error(names: list[str], shell: Any, kind: type, error: Exception, traceback: Any, **options: Any) -> None:
    """For IPython's `set_custom_exc`: the usual traceback, with a `hint` on the parameters of these `names`."""
    if advice := hint(str(error), {name: shell.user_ns.get(name) for name in names}, shell.user_ns["In"]):
        error.args = (f"{error}{advice}",)
    shell.showtraceback((kind, error, traceback), **options)
