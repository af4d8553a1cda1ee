"""The table reader: a text file as people save it, to named columns."""

import io
import re
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gpnb.arrays import FloatArray, IntArray
from gpnb.io import times
from gpnb.io.layout import MISSING, Layout, decimal_mark, find_layout, is_comment, split

MAX_BYTES = 2 * 10**9
_EMPTY = ' \t\r,;|"\x1a'


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[](?!\d+[)\]])[^(\[]*[)\]]$", "", name)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The columns of a file. They are found by name, whatever its letter case, spacing or unit in brackets."""

    path: Path
    names: list[str]
    _cells: pd.DataFrame
    _line_numbers: IntArray
    _decimal: str | None

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return f"{self.path.name}: {len(self):,} rows of {', '.join(self.names)}"

    def _matches(self, name: str) -> list[int]:
        for simplify in str, _key, lambda text: _key(without_unit(text)):
            if found := [i for i, column in enumerate(self.names) if simplify(column) == simplify(name)]:  # type: ignore[operator]
                return found
        return []

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def matching(self, pattern: str) -> list[str]:
        """The columns that fit a pattern such as peak_*, in numeric order. A name without * stands for itself."""
        if "*" not in pattern:
            return [pattern]
        found = [
            name for name in self.names if re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name, re.IGNORECASE)
        ]
        if not found:
            raise ValueError(
                f"{self.path.name} has no column like {pattern!r}. Its columns are: {', '.join(self.names)}."
            )
        return sorted(found, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])

    def frame(self, pattern: str) -> pd.DataFrame:
        """The numbers of all `matching` columns."""
        return pd.DataFrame({name: self.numbers(name) for name in self.matching(pattern)})

    def _column(self, name: str) -> pd.Series:
        found = self._matches(name)
        if len(found) != 1:
            problem = f"{len(found)} columns named" if found else "no column"
            raise ValueError(f"{self.path.name} has {problem} {name!r}. Its columns are: {', '.join(self.names)}.")
        return self._cells[found[0]]

    def _bad_cell(self, name: str, row: int, reason: str) -> ValueError:
        return ValueError(f"{self.path.name}, line {self._line_numbers[row]}, column {name!r}: {reason}")

    def text(self, name: str) -> pd.Series:
        text = self._column(name).astype("string").str.strip()
        return text.mask(text.str.lower().isin(MISSING))

    def _as_numbers(self, name: str) -> tuple[FloatArray, IntArray]:
        """The column as numbers, and the rows that hold something else."""
        if (column := self._column(name)).dtype.kind in "iuf":
            return column.to_numpy(dtype=np.float64), np.empty(0, dtype=np.int64)
        text = self.text(name).str.replace("−", "-")
        decimal = decimal_mark(text.dropna()[:300]) or self._decimal
        separators = {".": ",", ",": ".", None: ""}[decimal] + "' \u00a0\u202f"
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([.,]\d+)?").fillna(False)
        text = text.mask(grouped, text.str.replace(f"[{separators}]", "", regex=True))
        if decimal == ",":
            text = text.str.replace(",", ".")
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        return numbers, np.flatnonzero(np.isnan(numbers) & text.notna())

    def numbers(self, name: str) -> FloatArray:
        """A column of numbers, with NaN for empty cells."""
        numbers, bad = self._as_numbers(name)
        if len(bad := np.union1d(bad, np.flatnonzero(np.isinf(numbers)))):
            cell = self.text(name).iloc[bad[0]]
            unclear = self._decimal is None and re.fullmatch(r"[-+]?\d+,\d{3}", cell)
            reason = "could have a decimal comma or a thousands separator" if unclear else "is not a finite number"
            raise self._bad_cell(name, bad[0], f"{cell!r} {reason}.")
        return numbers

    def times(self, name: str, timezone: str | None = None, time_format: str | None = None) -> FloatArray:
        """A column of times, as Unix seconds.

        `time_format` is a strptime pattern, or for numbers their unit: 'ms', 's', 'min', 'h' or 'd'.
        """
        numbers, bad = self._as_numbers(name)
        try:
            if len(bad) > np.count_nonzero(~np.isnan(numbers)):
                return times.unix_seconds(self.text(name), timezone, time_format)
            return (
                times.from_numbers(self.numbers(name), timezone, time_format) if np.isfinite(numbers).any() else numbers
            )
        except times.BadTimeError as error:
            raise self._bad_cell(name, error.position, str(error)) from None


def read_table(path: str | PathLike[str]) -> Table:
    """Reads a UTF-8 table with commas, semicolons, tabs or spaces between its columns."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path} (looked from {Path.cwd()}).")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than the limit of {MAX_BYTES / 1e9:g} GB for a text table.")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if "\0" in "".join(lines[:5]):
        raise ValueError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    filled = [number for number, line in enumerate(lines) if line.strip(_EMPTY)]
    try:
        layout = find_layout([lines[number] for number in filled[:300]])
    except ValueError as error:
        raise ValueError(f"{path.name} is not a table: {error}.") from None
    # Files that were joined end to end repeat their header.
    heading = {lines[number] for number in filled[: layout.start]}
    kept = [
        n for n in filled[layout.start :] if lines[n] not in heading and not ("#" in lines[n] and is_comment(lines[n]))
    ]
    line_numbers = np.array(kept) + 1
    cells = _parse([lines[number] for number in kept], line_numbers, layout, path)
    return Table(path, layout.names, cells, line_numbers, layout.decimal)


def _parse(lines: list[str], line_numbers: IntArray, layout: Layout, path: Path) -> pd.DataFrame:
    """Left alone, pandas would shift the columns of a row that is too long, and pad one that is too short."""
    width = len(layout.names)
    needed = max(i for i, name in enumerate(layout.names) if name) + 1

    def check(rows: range | IntArray) -> None:
        for row in rows:
            cells = split(lines[row], layout.separator)
            if len(cells) < needed or any(cells[width:]):
                raise ValueError(
                    f"{path.name}, line {line_numbers[row]}: {len(cells)} fields, where the header has {width}."
                )

    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO("\n".join(lines)),
                sep=layout.separator,
                names=range(width + 1),
                index_col=False,
                decimal="," if layout.decimal == "," != layout.separator else ".",
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        check(range(len(lines)))
        raise ValueError(f"{path.name} is not a table: {error}") from None
    if len(cells) != len(lines):
        raise ValueError(f"{path.name} has a quoted cell that runs over several lines, or a quote that is not closed.")
    check(np.flatnonzero(cells[needed - 1].isna() | cells[width].notna()))
    return cells
