"""Checking a notebook's parameters. Left alone, papermill takes any name and any value, and exits with 0."""

import ast
import difflib
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

_KINDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}


def _items(text: str) -> list[Any]:
    """A list that was passed as text: a,b or [a, b], with quotes around an item that holds a comma."""
    text = text.strip()
    if enclosed := re.fullmatch(r"\[([^][]*)\]|\(([^()]*)\)", text):
        text = enclosed[1] or enclosed[2] or ""
    with suppress(ValueError, SyntaxError):
        items = ast.literal_eval(text if text.startswith("[") else f"[{text}]")
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    # Item by item, so that 007 stays as it was typed.
    found = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*(?:,|$)""", text)
    return ["".join(forms) for forms in found]


def as_argument(value: Any) -> str:
    """The text on a command line that `coerced` turns back into `value`."""
    if not isinstance(value, list):
        return str(value)
    plain = ",".join(map(str, value))
    return plain if [item for item in _items(plain) if item] == list(map(str, value)) else repr(value)


def coerced(name: str, value: Any, kind: str) -> Any:
    if kind.startswith("list["):
        items = _items(value) if isinstance(value, str) else value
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
    raise TypeError(f"The parameter {name} must be {_KINDS[kind]}; got {value!r}.")


def is_kind(annotation: str) -> bool:
    return annotation.removeprefix("list[").rstrip("]") in _KINDS


def check_name(name: str, names: Collection[str]) -> None:
    if name not in names:
        nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)
        hint = f" Did you mean {nearest[0]!r}? There are: {', '.join(names)}." if nearest else ""
        raise NameError(f"There is no parameter {name!r}.{hint}")


def declared(notebook: Any) -> dict[str, tuple[str, Any]]:
    """The kind and the default of each parameter in a notebook's file. Without an annotation, the default's type."""
    found = {}
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            for line in ast.parse(re.sub(r"(?m)^[%!].*", "", cell.source)).body:  # without magics
                if isinstance(line, ast.AnnAssign):
                    found[ast.unparse(line.target)] = ast.unparse(line.annotation), _literal(line.value)
                elif isinstance(line, ast.Assign):
                    found[ast.unparse(line.targets[0])] = type(getattr(line.value, "value", None)).__name__, None
    return found


def _literal(node: Any) -> Any:
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None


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
    injected = _injected_names(namespace.get("In", []))
    for name in injected:
        if not name.startswith("PAPERMILL_"):  # its own, from --inject-paths
            check_name(name, kinds)
    for name, kind in kinds.items():
        if kind == "str" and not isinstance(value := namespace[name], str):
            advice = f"use -r {name} in place of -p" if name in injected else "put it in quotes"
            raise TypeError(f"The parameter {name} must be text; got {value!r}. To pass it as text, {advice}.")
    return {name: coerced(name, namespace[name], kind) for name, kind in kinds.items()}
