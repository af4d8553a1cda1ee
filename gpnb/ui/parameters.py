"""Checking a notebook's parameters. Left alone, papermill takes any name and any value, and exits with 0."""

import ast
import difflib
from collections.abc import Collection
from typing import Any

_KINDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}


def coerced(name: str, value: Any, kind: str) -> Any:
    if kind.startswith("list["):
        # papermill passes a list as text.
        items = [item.strip(" '\"") for item in value.strip("[]() ").split(",")] if isinstance(value, str) else value
        items = items if isinstance(items, list | tuple) else [items]
        return [coerced(name, item, kind[5:-1]) for item in items if item != ""]
    if kind == "str" and isinstance(value, str):
        return value
    if kind == "bool" and (word := str(value).lower()) in ("true", "false", "1", "0", "yes", "no"):
        return word in ("true", "1", "yes")
    if kind in ("int", "float") and not isinstance(value, bool):
        try:
            if kind == "float" or float(value).is_integer():
                return float(value) if kind == "float" else value if isinstance(value, int) else int(float(value))
        except (TypeError, ValueError):
            pass
    hint = f" To pass it as text, use -r {name} in place of -p." if kind == "str" else ""
    raise TypeError(f"The parameter {name} must be {_KINDS[kind]}; got {value!r}.{hint}")


def is_kind(annotation: str) -> bool:
    return annotation.removeprefix("list[").rstrip("]") in _KINDS


def check_name(name: str, names: Collection[str]) -> None:
    if name not in names:
        nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)
        hint = f" Did you mean {nearest[0]!r}? There are: {', '.join(names)}." if nearest else ""
        raise NameError(f"There is no parameter {name!r}.{hint}")


def _injected_names(cells: list[str]) -> list[str]:
    """The names in the cell that papermill adds, from the kernel's history."""
    injected = [number for number, source in enumerate(cells) if source.startswith("# Parameters\n")]
    if injected == [1]:  # above everything, where the defaults then overwrite it
        raise RuntimeError("papermill found no cell tagged 'parameters', so its values would be ignored.")
    statements = ast.parse(cells[injected[-1]]).body if injected else []
    return [ast.unparse(statement.targets[0]) for statement in statements if isinstance(statement, ast.Assign)]


def checked_parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """The annotated names of a notebook, each converted to its kind.

    The notebook must import `annotations` from `__future__`: since Python 3.14, they are not recorded otherwise.
    """
    kinds = namespace.get("__annotations__", {})
    kinds = {name: kind for name, kind in kinds.items() if is_kind(str(kind))}
    for name in _injected_names(namespace.get("In", [])):
        if not name.startswith("PAPERMILL_"):  # its own, from --inject-paths
            check_name(name, kinds)
    return {name: coerced(name, namespace[name], kind) for name, kind in kinds.items()}
