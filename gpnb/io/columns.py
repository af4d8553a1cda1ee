"""What every file format hands to the table: named columns, each read when it is needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpnb.io.source import Source

MAX_ROWS = 10**8
MAX_COLUMNS = 16_384
Column: TypeAlias = tuple[str, Callable[[], Any]]


@dataclass(frozen=True)
class Columns:
    """`place` words a row's number as its file counts it. `decimal` is the mark of numbers that are stored as text."""

    entries: list[Column]
    rows: int
    place: Callable[[int], str] = "entry {}".format
    decimal: str | None = None
    #: Semicolons are the separator of countries that group thousands with points.
    continental: bool = False


def check_shape(source: Source, rows: int, columns: int = 1) -> None:
    """Refuses a table that is empty, or beyond the limits."""
    if not rows:
        raise ValueError(f"{source.name} has no rows.")
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise ValueError(
            f"{source.name} has {rows:,} rows and {columns:,} columns. The limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}."
        )


def spread(name: str, width: int, read: Callable[[], np.ndarray]) -> Iterator[Column]:
    """An array per row as the columns name[0], name[1], ..."""
    return ((f"{name}[{i}]", partial(lambda i: read()[:, i], i)) for i in range(width))
