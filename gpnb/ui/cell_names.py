"""Which of a notebook's variables a cell reads and writes, from its source."""

import ast
import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType


@dataclass
class Names:
    """The global names in one cell. Imports are left out, since they compute nothing.

    `read` are those whose value comes from outside the cell. `assigned` are those that any branch may assign, and
    `always_assigned` those that lie in no branch. `filled` are changed in place, as by `figures["map"] = ...`.
    `functions` holds what each function that the cell defines reads when it is called.
    """

    read: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    always_assigned: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    functions: dict[str, set[str]] = field(default_factory=dict)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """In the order of evaluation, with those of a nested function in its place."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)
        else:
            yield instruction


class _Filling(ast.NodeTransformer):
    """Takes the name out of `name[key] = value`, which uses none of what the name holds already."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Store) and isinstance(node.value, ast.Name):
            self.names.filled.add(node.value.id)
            node.value = ast.copy_location(ast.Dict([], []), node.value)
        return self.generic_visit(node)


def names_in(source: str) -> Names:
    """The names in a cell of Python.

    Parameters
    ----------
    source
        If it does not compile, it has no names.

    Returns
    -------
    Names

    Examples
    --------
    >>> names_in("y = f(x); z = 2 * y").read == {"f", "x"}
    True
    """
    names = Names()
    try:
        for statement in ast.parse(source).body:
            _add(statement, names)
    except SyntaxError:
        return Names()
    return names


def _add(statement: ast.stmt, names: Names) -> None:
    is_function = isinstance(statement, ast.FunctionDef)
    module = ast.Module([statement if is_function else _Filling(names).visit(statement)], [])
    previous = ""
    for instruction in _instructions(compile(module, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
        operation, name = instruction.opname, instruction.argval
        if operation == "LOAD_GLOBAL" and isinstance(statement, ast.FunctionDef):
            names.functions.setdefault(statement.name, set()).add(name)
        elif operation in ("LOAD_NAME", "LOAD_GLOBAL"):
            names.read |= ({name} | names.functions.get(name, set())) - names.assigned
        elif operation == "STORE_NAME" and previous.startswith("IMPORT"):
            names.imported.add(name)
        elif operation in ("STORE_NAME", "STORE_GLOBAL"):
            names.assigned.add(name)
            if is_function or isinstance(statement, ast.Assign):
                names.always_assigned.add(name)
        previous = operation
