"""Finding the table in a text file: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

WHITESPACE = r"\s+"
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "nat")
# The comma comes after these, because it may also be their files' decimal mark.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_VALUE = re.compile(r"[-+−]?[.,]?\d|(?i:[-+]?inf$)|[A-Z][a-z]{2,8}\.? \d{1,2}\b.*\d{4}")


@dataclass(frozen=True)
class Layout:
    """`start` is the index of the first line of data. `decimal` is None if the lines did not show it."""

    separator: str
    names: list[str]
    start: int
    decimal: str | None


def split(line: str, separator: str) -> list[str]:
    """The cells of a line, without their quotes and the spaces around them."""
    if separator == WHITESPACE:
        line = line.strip().replace("\t", " ")
        separator = " "
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def is_comment(line: str) -> bool:
    """Whether a line begins with #, and not with a spreadsheet's error such as #N/A."""
    return line.lstrip().startswith("#") and not re.match(r"#(N/A|NAME\?|[A-Z]+(/0)?!)", line)


def _separator(lines: list[str]) -> str:
    body = [line for line in lines if not is_comment(line)][-20:]
    body = [line for line in body if any(character.isdigit() for character in line)]
    for separator in _SEPARATORS:
        if 2 * sum(len(split(line, separator)) > 1 for line in body) > len(body):
            return separator
    return ","


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one mark that these cells prove. 1,234 proves nothing: its comma could group thousands. 0,234 and 1,23 do."""
    numbers = [cell for cell in cells if re.fullmatch(r"[-+−]?[\d.,' ]+([eE][-+]?\d+)?", cell)]
    proven = []
    for mark in ",", ".":
        grouped = rf"[-+−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+"
        ends_number = rf"[^{mark}]*[{mark}]\d+([eE].*)?"
        if any(re.fullmatch(ends_number, cell) and not re.fullmatch(grouped, cell) for cell in numbers):
            proven.append(mark)
    return proven[0] if len(proven) == 1 else None


def _is_header(rows: list[list[str]]) -> bool:
    """Whether a first row 0, 1, 2, ... is the header that pandas writes for a bare matrix, whose values are floats."""
    values = rows[1] if rows[0][0] else rows[1][1:]  # under an empty name stands the index
    return all(re.search("[.,e]", cell) for cell in values)


def _loose_header(line: str, width: int) -> list[str] | None:
    """Names that are not separated like the data: `# Columns: mass | events`, or `time [s]  peak [ch]`."""
    line = re.sub(r"(?i)^[#\s]*(columns?\s*:)?", "", line).strip()
    for between in r"\s*\|\s*", r"\s*[,;]\s*", r"\s+(?![\s(\[])", r"\s{2,}|\t":
        if len(names := re.split(between, line)) == width:
            return names
    return None


def find_layout(lines: list[str], separator: str | None = None) -> Layout:
    """From the first lines of a file, none of them empty. Without a header, the columns are named 0, 1, 2, ..."""
    separator = separator or _separator(lines)
    rows = [split(line.lstrip().lstrip("#") if is_comment(line) else line, separator) for line in lines]
    with_values = [
        row for row, line in zip(rows, lines, strict=True) if not is_comment(line) and any(map(_VALUE.match, row))
    ]
    if not with_values:
        raise ValueError("it holds no rows of numbers")
    body = with_values[-20:]
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    numeric = [
        i for i in range(width) if 2 * sum(bool(_VALUE.match("".join(row[i : i + 1]))) for row in body) > len(body)
    ]

    def words(row: list[str]) -> int:
        """How many of the numeric columns hold a word in this row."""
        return sum(not _VALUE.match(row[i]) and row[i].lower() not in MISSING for i in numeric if i < len(row))

    def is_data(index: int) -> bool:
        return not is_comment(lines[index]) and any(map(_VALUE.match, rows[index])) and not words(rows[index])

    # Above the data may stand a title, notes, the header and a row of units. The header names the most columns.
    above = next(
        (i for i in range(len(rows)) if is_data(i) and len(rows[i]) >= width - 1 and sum(map(bool, rows[i])) > 1), 0
    )
    for i in range(above):
        if len(rows[i]) != width and (separator == WHITESPACE or is_comment(lines[i])):
            rows[i] = _loose_header(lines[i], width) or rows[i]
    decimal = decimal_mark(chain(*with_values))
    numbered = [str(i) for i in range(width)]
    if len(rows) > 1 and rows[0] in (numbered, ["", *numbered[:-1]]) and _is_header(rows):
        return Layout(separator, rows[0], 1, decimal)
    candidates = [i for i in range(above) if words(rows[i]) and (len(rows[i]) == width or not is_comment(lines[i]))]
    if not candidates:
        return Layout(separator, numbered, above, decimal)

    def merit(index: int) -> tuple[int, bool, bool, bool, int]:
        row = rows[index]
        is_units = all(
            re.fullmatch(r"[\[(].*[\])]|.{0,1}|unit|ch|adc|utc|[mnu]s|[kmg]?e?v|[mc]m", cell.lower()) for cell in row
        )
        return (
            words(row),
            not is_comment(lines[index]),
            len(row) == width,
            not is_units and len(set(row)) == len(row),
            index,
        )

    header = max(candidates, key=merit)
    start = next(
        i for i in range(header + 1, above + 1) if not is_comment(lines[i]) and any(map(_VALUE.match, rows[i]))
    )
    return Layout(separator, rows[header], start, decimal)
