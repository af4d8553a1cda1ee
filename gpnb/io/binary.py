"""Columns from NumPy, Parquet and ROOT files. Of the last two, only the columns in use are read."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpnb.io.columns import MAX_COLUMNS, Column, Columns, check_shape, spread
from gpnb.io.source import Source, listed
from gpnb.optional import require

#: A column of lists is spread over columns if they have one length in this many first rows.
_PEEK = 100


def _array_columns(name: str, array: np.ndarray) -> Iterator[Column]:
    if array.dtype.names:
        for field in array.dtype.names:
            yield from _array_columns(field, array[field])
    elif array.ndim == 1:
        yield name, lambda: array.astype(str) if array.dtype.kind == "S" else array
    elif array.ndim == 2:
        yield from spread(name, array.shape[1], lambda: array)


def numpy_arrays(source: Source) -> dict[str, np.ndarray]:
    """The vectors and matrices of a file. Nothing is unpickled."""
    source.check_size()
    with source.damaged("plain NumPy"), source.path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else {}
        for name in getattr(loaded, "files", []):
            try:
                arrays[name] = loaded[name]
            except ValueError as error:  # a dict of settings beside the arrays is pickled, and is no column
                if "allow_pickle" not in str(error):
                    raise
    return {name: array for name, array in arrays.items() if np.ndim(array) in (1, 2)}


def numpy_columns(source: Source) -> Columns:
    """All arrays, or those that are as long as the one named by `member`."""
    arrays = numpy_arrays(source)
    if source.member or len({len(array) for array in arrays.values()}) != 1:
        rows = len(arrays[source.choose(list(arrays), "plain array" if not arrays else "length of array")])
        arrays = {name: array for name, array in arrays.items() if len(array) == rows}
    rows = len(next(iter(arrays.values())))
    check_shape(source, rows, sum(int(np.prod(array.shape[1:])) for array in arrays.values()))
    return Columns([column for entry in arrays.items() for column in _array_columns(*entry)], rows)


def _list_columns(source: Source, name: str, lengths: Any, read: Callable[[], tuple[Any, Any]]) -> Iterator[Column]:
    """`lengths` are those of the first rows. `read` gives the lengths of all, and the values end to end."""

    @cache
    def matrix() -> np.ndarray:
        lengths, values = read()
        if (odd := np.flatnonzero(lengths != lengths[0])).size:
            raise ValueError(
                f"{source.name}, entry {odd[0]}, column {name!r}: {lengths[odd[0]]} values, where the first has "
                f"{lengths[0]}. A column of lists needs one length."
            )
        if not 0 < lengths[0] <= MAX_COLUMNS:
            raise ValueError(f"{source.name}, column {name!r}: lists must hold 1 to {MAX_COLUMNS} values.")
        return np.asarray(values).reshape(len(lengths), -1)

    regular = len(set(lengths)) == 1 and 0 < lengths[0] <= MAX_COLUMNS
    return spread(name, int(lengths[0]), matrix) if regular else iter([(name, matrix)])


def parquet_columns(source: Source) -> Columns:
    """The columns of a Parquet file. One of lists of the same length is spread over several."""
    arrow = require("pyarrow", "Reading Parquet")
    parquet, compute = (require(f"pyarrow.{part}", "Reading Parquet") for part in ("parquet", "compute"))
    with source.damaged("Parquet"), parquet.ParquetFile(source.path) as file:
        schema = file.schema_arrow
        rows = file.metadata.num_rows
        lists = [
            field.name
            for field in schema
            if isinstance(field.type, arrow.ListType | arrow.LargeListType | arrow.FixedSizeListType)
        ]
        head = next(file.iter_batches(_PEEK, columns=lists), None) if lists else None
    check_shape(source, rows, len(schema))

    def read(name: str) -> Any:
        with source.damaged("Parquet"), parquet.ParquetFile(source.path) as file:
            return file.read([name], use_pandas_metadata=False)[name]

    def lengths(column: Any) -> np.ndarray:
        return np.asarray(compute.list_value_length(column).fill_null(0))

    def read_lists(name: str) -> tuple[Any, Any]:
        column = read(name)
        return lengths(column), compute.list_flatten(column)

    entries: list[Column] = []
    for name in schema.names:
        if head is not None and name in lists:
            entries += _list_columns(source, name, lengths(head[name]), partial(read_lists, name))
        else:
            entries.append((name, partial(lambda name: read(name).to_pandas(), name)))
    return Columns(entries, rows)


@contextmanager
def root_object(source: Source, kind: str, classes: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """The name and the object, among those whose class begins with one of `classes`."""
    uproot = require("uproot", "Reading ROOT")
    # An open file, because uproot would take a path apart as a URL.
    # Older versions of awkward use NumPy in deprecated ways.
    with source.path.open("rb") as stream, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        with source.damaged("ROOT"):
            file = uproot.open(stream)
            found = file.classnames(cycle=False)
        if not (names := [name for name, classname in found.items() if classname.startswith(classes)]):
            content = listed([f"{name} ({classname})" for name, classname in found.items()]) or "nothing"
            raise ValueError(f"{source.path.name} holds no {kind}. It holds: {content}.")
        name = replace(source, member=source.member and source.member.partition(";")[0]).choose(names, kind)
        cycle = "".join((source.member or "").partition(";")[1:])
        with source.damaged("ROOT"):
            yield name, file[name + cycle]


def root_columns(source: Source) -> Columns:
    """The branches of a TTree or RNTuple. Arrays and records are spread over several columns."""
    opened = partial(root_object, source, "tree", ("TTree", "TNtuple", "ROOT::RNTuple", "ROOT::Experimental::RNTuple"))
    with opened() as (_, tree):
        rows = int(tree.num_entries)
        kinds = tree.typenames()
        nested = [name for name, kind in kinds.items() if "[" in kind or "<" in kind or kind.startswith("struct")]
        heads = {name: _head(tree[name]) for name in nested}
    check_shape(source, rows, len(kinds))
    awkward = require("awkward", "Reading ROOT")

    def read(name: str, field: str | None = None) -> Any:
        with opened() as (_, tree):
            values = tree[name].array()
            return awkward.to_numpy(values if field is None else values[field])

    def read_lists(name: str) -> tuple[Any, Any]:
        with opened() as (_, tree):
            values = tree[name].array()
        return np.asarray(awkward.num(values)), awkward.flatten(values)

    entries: list[Column] = []
    for name in kinds:
        head = heads.get(name)
        short = name.rpartition("/")[2]
        if head is not None and head.ndim == 2 and not head.fields:
            entries += _list_columns(source, short, np.asarray(awkward.num(head)), partial(read_lists, name))
        elif head is not None and head.fields and not any(key.startswith((f"{name}/", f"{name}.")) for key in kinds):
            entries += [(f"{short}.{field}", partial(read, name, field)) for field in head.fields]
        else:
            entries.append((short, partial(read, name)))
    return Columns(entries, rows)


def _head(branch: Any) -> Any:
    try:
        return branch.array(entry_stop=_PEEK)
    except Exception:  # A branch of some C++ class must not keep the user from the others.
        return None
