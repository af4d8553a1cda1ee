"""Where each variable of a notebook comes from, so that results of different computations are never mixed.

Cells can be run in any order. After each one, the lineage notes which values, parameters and files it used, and which
values it made. A value is out of date if any cell behind it failed, or used something that has changed since.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from IPython import get_ipython

from gpnb import files
from gpnb.ui.cell_names import Names, names_in

_UNSET = object()


class OutOfDateError(RuntimeError):
    """What a cell was about to save or draw does not belong together."""

    def _render_traceback_(self) -> list[str]:
        # The cause lies in another cell, so this one's traceback would only mislead.
        return [f"{type(self).__name__}: {self}"]


def stamp(path: Path) -> tuple[int, ...]:
    """What changes whenever a file is written or deleted, or its path comes to mean another file."""
    if not path.is_file():
        return ()
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


@dataclass(eq=False)
class _Execution:
    """One execution of a cell. `cell` is JupyterLab's id for it, or else its source."""

    cell: str
    opening: str
    names: Names
    used: list["_Value"]
    #: The cells of its round, in the order in which they first ran. Each `start` begins a round.
    round: list[str]
    made: list["_Value"] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    has_failed: bool = False


@dataclass(eq=False)
class _Value:
    """What a variable holds from one assignment to the next. `makers` created it, or then filled it, by cell."""

    name: str
    makers: dict[str, _Execution] = field(default_factory=dict)
    is_replaced: bool = False
    #: Of a dict: the execution that set each entry.
    entries: dict[Any, _Execution] = field(default_factory=dict)
    #: The cells that had filled it before it was made anew, and have not run since.
    awaited: set[str] = field(default_factory=set)


def _behind(execution: _Execution) -> list[_Execution]:
    """An execution, and all that it depends on."""
    found = [execution]
    for reader in found:
        found += {maker for value in reader.used for maker in value.makers.values()}.difference(found)
    return found


def _is_swapped(value: _Value, reader: _Execution, ancestors: list[_Execution]) -> bool:
    """Whether `reader` got this value, where other `ancestors` still go by an earlier one of the same name.

    A notebook may use a name twice. So this counts only if the cells did not run straight down the page.
    """
    creator = next(iter(value.makers.values()), reader)
    others = [
        other
        for other in ancestors
        if other.cell != creator.cell
        and any(theirs.name == value.name and theirs is not value for theirs in other.used + other.made)
        and other not in _behind(creator)
    ]
    ran_first = creator.round[: [*creator.round, creator.cell].index(creator.cell)]
    return any(reader.cell in ran_first or other.round is not creator.round for other in others)


class Lineage:
    """Follows the cells of one kernel, from its first `start` on."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._namespace: dict[str, Any] = shell.user_ns
        self._parameters: set[str] = set()
        self._values: dict[str, _Value] = {}
        self._made: dict[tuple[str, str], _Value] = {}
        self._functions: dict[str, set[str]] = {}
        #: Each cell's title, in the order in which they were first run: the best guess at their order on the page.
        self._titles: dict[str, str] = {}
        self._round: list[str] = []
        shell.events.register("pre_run_cell", lambda info: self._begin(info.raw_cell, info.cell_id))
        shell.events.register("post_run_cell", self._end)
        files.watchers.append(self._note_reading)
        self._begin(shell.history_manager.input_hist_raw[-1], None)

    def start(self, parameters: Mapping[str, Any]) -> None:
        """Called by the cell that starts a run. A rerun from there mends anything."""
        self._parameters = set(parameters)
        self._first = self._running
        self._round = self._running.round = []
        #: For a file that the user's own code reads, unseen.
        self._at_start = {}
        for value in parameters.values():
            with suppress(OSError, ValueError):
                if isinstance(value, str) and (path := Path(value).expanduser()).is_file():
                    self._at_start[path] = stamp(path)

    def _note_reading(self, path: Path) -> None:
        self._running.stamps.setdefault(path, stamp(path))

    def _begin(self, source: str, cell_id: str | None) -> None:
        # IPython would hide the code under a magic such as %%time in a string.
        names = names_in(self._shell.transform_cell(re.sub(r"\A\s*%%.*|%time ", "", source)))
        unseen = list(names.read)
        for name in unseen:  # a function reads its globals when it is called
            unseen += self._functions.get(name, set()) - names.read
            names.read.update(unseen)
        opening = source.strip().partition("\n")[0][:60]
        used = [self._values[name] for name in names.read if name in self._values]
        self._running = _Execution(cell_id or source.strip(), opening, names, used, self._round)
        self._before = dict(self._namespace)
        self._dicts = {name: dict(held) for name in names.filled if isinstance(held := self._before.get(name), dict)}

    def _end(self, result: Any) -> None:
        if result is None or not self._running.cell:  # an empty cell
            return
        running, names = self._running, self._running.names
        running.cell = result.info.cell_id or running.cell
        running.has_failed = not result.success
        running.parameters = {name: deepcopy(self._namespace.get(name)) for name in names.read & self._parameters}
        self._titles[running.cell] = f"cell [{result.execution_count}], which begins `{running.opening}`"
        if running.cell not in self._round:
            self._round.append(running.cell)
        changed = {name for name in self._before | self._namespace if self._has_changed(name)}
        for name in (changed | names.assigned | names.filled) - names.imported - self._parameters:
            self._note(name, name in changed)
        self._before = self._dicts = {}  # or they would keep old data in memory
        self._running = _Execution("", "", Names(), [], [])  # what a widget does from now on belongs to no cell

    def _has_changed(self, name: str) -> bool:
        return not name.startswith("_") and self._before.get(name, _UNSET) is not self._namespace.get(name, _UNSET)

    def _note(self, name: str, has_changed: bool) -> None:
        """Makes the cell that has just ended a maker of the variable `name`."""
        running, names = self._running, self._running.names
        if has_changed:
            new = _Value(name)
            if earlier := self._made.get((running.cell, name)):
                earlier.is_replaced = True
                new.awaited = earlier.awaited | {maker.cell for maker in earlier.entries.values()}
            self._values[name] = self._made[running.cell, name] = new
            self._functions[name] = names.functions.get(name, set())
            running.made.append(new)
        value = self._values.setdefault(name, _Value(name))
        value.awaited.discard(running.cell)
        if running.has_failed and not has_changed and name not in names.filled and running.cell not in value.makers:
            return  # a failed attempt from another cell has left it as it was
        if name in self._dicts and not has_changed:
            now, before = self._namespace[name], self._dicts[name]
            # A number that is set again may be the very same object, so nothing tells that it is left over.
            fresh = [key for key in now if now[key] is not before.get(key, _UNSET) and not np.isscalar(now[key])]
            value.entries |= dict.fromkeys(fresh, running)
        if name not in self._namespace and not running.has_failed:
            value.makers.clear()
        elif name in names.always_assigned - names.read and not running.has_failed:  # anew, to the very same object
            value.makers = {running.cell: running}
        else:
            value.makers[running.cell] = running

    def _problems(
        self, reader: _Execution, ancestors: list[_Execution], inputs: Collection[Path]
    ) -> Iterator[tuple[str, str]]:
        """What is wrong with the things that one execution used, each with the cell to rerun from."""
        for name, then in reader.parameters.items():
            if not (then is (now := self._namespace.get(name)) or np.array_equal(then, now)):  # type: ignore[arg-type]
                cell = reader.cell if type(now) is type(then) else self._first.cell  # which converts it
                yield f"{name} is now {now!r}, but was {then!r} when it was used", cell
        for path, then in reader.stamps.items():
            if path.resolve() in inputs and stamp(path) != then:
                yield f"{path.name} has changed since it was read", reader.cell
        for value in reader.used:
            creator = next(iter(value.makers), reader.cell)
            if value.is_replaced:
                # A cell that used its own earlier result, or a later cell's, would only do so again.
                is_circular = self._place(creator) >= self._place(reader.cell)
                cell = self._first.cell if is_circular else reader.cell
                yield f"`{value.name}` has been computed again since it was used", cell
            elif _is_swapped(value, reader, ancestors):
                yield f"another cell has assigned `{value.name}` since its first value was used", self._first.cell
            for cell in value.awaited:
                if self._place(cell) < self._place(reader.cell):
                    yield f"`{value.name}` has been made anew, and lacks what a later cell put into it", cell
            if any(maker.has_failed for maker in value.makers.values()):
                yield f"a cell that sets `{value.name}` did not finish", creator
            for key, maker in value.entries.items():
                if maker not in value.makers.values():  # its cell has run again, and took another branch
                    yield f"`{value.name}[{key!r}]` is left from an earlier run", creator

    def _place(self, cell: str) -> int:
        return [*self._titles, cell].index(cell)

    def check(self, refusal: str, inputs: Collection[Path] = ()) -> None:
        """Raises `OutOfDateError`, unless all that the running cell uses comes from one computation.

        Parameters
        ----------
        refusal
            The first sentence of the message. The rest gives the cause, and the cell to rerun from.
        inputs
            Resolved paths of files that must not have changed since they were read.
        """
        ancestors = _behind(self._running)
        problems = [problem for reader in ancestors for problem in self._problems(reader, ancestors, inputs)]
        seen = {path.resolve() for reader in ancestors for path in reader.stamps}
        for path, then in self._at_start.items():
            if path.resolve() in set(inputs) - seen and stamp(path) != then:
                problems.append((f"{path.name} has changed since the run began", self._first.cell))
        if problems:
            cause, cell = min(problems, key=lambda problem: self._place(problem[1]))
            title = self._titles.get(cell, "the top")
            raise OutOfDateError(f"{refusal} {cause}. Rerun from {title}.")


@cache
def lineage_of(shell: Any) -> Lineage:
    """The one lineage of an IPython shell. The first call begins it."""
    return Lineage(shell)


def check_before_drawing() -> None:
    """Refuses to draw what is out of date, since the figure might get the name of another file than it shows."""
    if lineage_of.cache_info().currsize:
        lineage_of(get_ipython()).check("Nothing was drawn:")
