"""Columns from delimited text, and from spreadsheets, which people lay out in the same ways."""

import csv
import io
import re
import warnings
from functools import partial

import numpy as np
import pandas as pd

from gpnb.arrays import IntArray
from gpnb.io.columns import Columns, check_shape
from gpnb.io.layout import Layout, find_layout, is_comment, split
from gpnb.io.source import Source
from gpnb.optional import require

MAX_WORKBOOK_BYTES = 500 * 10**6
_EMPTY = ' \t\r,;|"\x1a'


def text_columns(source: Source, text: str, row_word: str = "line", separator: str | None = None) -> Columns:
    """The columns of delimited text. `row_word` is what an error message calls a row."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip(_EMPTY)]
    try:
        layout = find_layout([lines[number] for number in filled[:300]], separator)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{source.name} is not a table: {error}.") from None
    check_shape(source, len(filled), len(layout.names))
    # Files that were joined end to end repeat their header.
    heading = {lines[number] for number in filled[: layout.start]}
    kept = []
    for number in filled[layout.start :]:
        line = lines[number]
        if line not in heading and not ("#" in line and is_comment(line)):
            kept.append(number)
            continue
        names = split(line.lstrip("# "), layout.separator)
        if names != layout.names and sorted(names) == sorted(layout.names):
            raise ValueError(f"{source.name}, {row_word} {number + 1}: the header is repeated in another order.")
    line_numbers = np.array(kept) + 1
    cells = _parse([lines[number] for number in kept], line_numbers, layout, source)
    return Columns(
        [(name, partial(cells.get, i)) for i, name in enumerate(layout.names)],
        len(cells),
        lambda row: f"{row_word} {line_numbers[row]}",
        layout.decimal,
        continental=layout.separator == ";",
    )


def _cell_text(cell: object) -> str:
    """A number gets a form that cannot be read as grouped thousands, whatever mark the text cells beside it use."""
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        if re.fullmatch(r"-?\d+\.\d{3}", str(cell)):
            return f"{cell}e0"
    return " ".join(str(cell).split())


def sheet_columns(source: Source) -> Columns:
    """The columns of one sheet, read as if it were text with tabs."""
    calamine = require("python_calamine", "Reading a spreadsheet")
    source.check_size(MAX_WORKBOOK_BYTES)
    with source.damaged("spreadsheet"), calamine.load_workbook(source.path) as book:
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    sheet = sheets[source.choose([name for name, sheet in sheets.items() if sheet.height], "sheet")]
    text = io.StringIO()
    text.write("\n" * sheet.start[0])  # keeps the spreadsheet's row numbers
    rows = (map(_cell_text, row) for row in sheet.to_python())
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text_columns(source, text.getvalue(), "row", "\t")


def _parse(lines: list[str], line_numbers: IntArray, layout: Layout, source: Source) -> pd.DataFrame:
    """Left alone, pandas would shift the columns of a row that is too long, and pad one that is too short."""
    width = len(layout.names)
    needed = max(i for i, name in enumerate(layout.names) if name) + 1

    def check(rows: range | IntArray) -> None:
        for row in rows:
            cells = split(lines[row], layout.separator)
            if len(cells) < needed or any(cells[width:]):
                raise ValueError(
                    f"{source.name}, line {line_numbers[row]}: {len(cells)} fields, where the header has {width}."
                )

    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO("\n".join(lines)),
                sep=layout.separator,
                names=range(width + 1),
                index_col=False,
                # Where the comma may be the decimal mark, the table decides for each column what 125.000 means.
                dtype=str if layout.separator == ";" and layout.decimal is None else None,
                decimal="," if layout.decimal == "," != layout.separator else ".",
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        check(range(len(lines)))
        raise ValueError(f"{source.name} is not a table: {error}") from None
    if len(cells) != len(lines):
        raise ValueError(
            f"{source.name} has a quoted cell that runs over several lines, or a quote that is not closed."
        )
    check(np.flatnonzero(cells[needed - 1].isna() | cells[width].notna()))
    return cells
