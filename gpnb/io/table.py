"""The table reader: a file in any format, to named columns of numbers, times or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

import numpy as np
import pandas as pd

from gpnb.arrays import FloatArray, IntArray
from gpnb.io import binary, hepdata, times
from gpnb.io.columns import Columns
from gpnb.io.layout import MISSING, decimal_mark
from gpnb.io.source import Location, Source, listed, locate
from gpnb.io.text import sheet_columns, text_columns

ERROR_NAME = r"(?i).*?((^|[\W_]|y|bin)(err|errors?|errs|sigma|unc|uncertaint\w+|stat|syst?)([\W_]|$)|^(dy|ey)$)"
_GROUPED_OR_DECIMAL = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_READERS = {
    ".root": binary.root_columns,
    **dict.fromkeys([".parquet", ".pq"], binary.parquet_columns),
    **dict.fromkeys([".npz", ".npy"], binary.numpy_columns),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], sheet_columns),
}


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[](?!\d+[)\]])[^(\[]*[)\]]$", "", name)


def matches(names: Sequence[str], name: str) -> list[int]:
    """Where `name` stands: exactly, or else whatever the letter case, spacing or unit in brackets."""
    for simplify in str, _key, lambda text: _key(without_unit(text)):
        if found := [i for i, column in enumerate(names) if simplify(column) == simplify(name)]:  # type: ignore[operator]
            return found
    return []


def _distinctions(names: Sequence[str]) -> list[tuple[str, ...]]:
    """What tells each name from the others: "left" of peak_left, or "1" of PMT01."""
    words = [re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]|[-+]$", without_unit(name)) for name in names]
    words = [[word.casefold().lstrip("0") for word in name] for name in words]
    start = len(commonprefix(words))
    stop = len(commonprefix([name[start:][::-1] for name in words]))
    return [tuple(name[start : len(name) - stop]) for name in words]


def partners(names: Sequence[str], others: Sequence[str]) -> list[int | None]:
    """For each of a family of names, the place of its counterpart in another family, or None.

    Examples
    --------
    >>> partners(["peak_left", "peak_right"], ["Right error", "Left error"])
    [1, 0]
    """
    theirs = _distinctions(others)
    return [theirs.index(own) if theirs.count(own) == 1 else None for own in _distinctions(names)]


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The columns of a file. They are found by name, whatever its letter case, spacing or unit in brackets."""

    source: Source
    _columns: Columns

    @cached_property
    def names(self) -> list[str]:
        return [name for name, _ in self._columns.entries]

    def __len__(self) -> int:
        return self._columns.rows

    def __repr__(self) -> str:
        return f"{self.source.name}: {len(self):,} rows of {listed(self.names)}"

    def __contains__(self, name: str) -> bool:
        return bool(matches(self.names, name))

    def matching(self, pattern: str) -> list[str]:
        """The columns that fit a pattern such as peak_*, in numeric order. A name without * stands for itself."""
        if "*" not in pattern:
            return [pattern]
        found = [
            name for name in self.names if re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name, re.IGNORECASE)
        ]
        if pattern != "*" and not re.match(ERROR_NAME, pattern.replace("*", "_0")):  # peak_* does not mean peak_1_err
            found = [name for name in found if not re.match(ERROR_NAME, name)] or found
        if not found:
            raise ValueError(
                f"{self.source.name} has no column like {pattern!r}. Its columns are: {listed(self.names)}."
            )
        return sorted(found, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])

    def frame(self, pattern: str, like: str = "") -> pd.DataFrame:
        """The numbers of all `matching` columns.

        Parameters
        ----------
        pattern
            A name, or a pattern such as err_*.
        like
            Another pattern, such as peak_*. There is then one column for each of its columns, paired by name.

        Returns
        -------
        pandas.DataFrame
        """
        names = self.matching(pattern)
        if like:
            places = partners(wanted := self.matching(like), names)
            if None in places:
                alone = wanted[places.index(None)]
                raise ValueError(
                    f"{self.source.name} has no column like {pattern!r} that belongs to {alone!r}. "
                    f"Its columns are: {listed(self.names)}."
                )
            names = [names[place] for place in places if place is not None]
        return pd.DataFrame({name: self.numbers(name) for name in names})

    def _column(self, name: str) -> pd.Series:
        found = matches(self.names, name)
        if len(found) != 1:
            problem = f"{len(found)} columns named" if found else "no column"
            raise ValueError(f"{self.source.name} has {problem} {name!r}. Its columns are: {listed(self.names)}.")
        values = self._columns.entries[found[0]][1]()
        if np.ndim(values) != 1:
            raise ValueError(f"{self.source.name}, column {name!r}: each row holds an array, and not one value.")
        return pd.Series(values)

    def _bad_cell(self, name: str, row: int, reason: str) -> ValueError:
        return ValueError(f"{self.source.name}, {self._columns.place(row)}, column {name!r}: {reason}")

    def text(self, name: str) -> pd.Series:
        text = self._column(name).astype("string").str.strip()
        return text.mask(text.str.lower().isin(MISSING))

    def _as_numbers(self, name: str) -> tuple[FloatArray, IntArray]:
        """The column as numbers, and the rows that hold something else."""
        if (column := self._column(name)).dtype.kind in "biuf":
            return column.to_numpy(dtype=np.float64, na_value=np.nan), np.empty(0, dtype=np.int64)
        text = self.text(name).str.replace("−", "-")
        decimal = decimal_mark(text.dropna()[:300]) or self._columns.decimal
        separators = {".": ",", ",": ".", None: ""}[decimal] + "' \u00a0\u202f"
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([.,]\d+)?").fillna(False)
        text = text.mask(grouped, text.str.replace(f"[{separators}]", "", regex=True))
        if decimal == ",":
            text = text.str.replace(",", ".")
        unclear = text.str.fullmatch(_GROUPED_OR_DECIMAL).fillna(False) & (self._columns.continental and not decimal)
        numbers = pd.to_numeric(text.mask(unclear), errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        return numbers, np.flatnonzero(np.isnan(numbers) & text.notna())

    def is_numeric(self, name: str) -> bool:
        """Whether most of a column's cells that are filled hold numbers."""
        numbers, bad = self._as_numbers(name)
        return bool(np.count_nonzero(~np.isnan(numbers)) > len(bad))

    def numbers(self, name: str, infinite: bool = False) -> FloatArray:
        """A column of numbers, with NaN for empty cells. Infinite ones are refused, unless asked for."""
        numbers, bad = self._as_numbers(name)
        if len(bad := np.union1d(bad, np.flatnonzero(np.isinf(numbers) & (not infinite)))):
            cell = self.text(name).iloc[bad[0]]
            unclear = self._columns.decimal is None and re.fullmatch(_GROUPED_OR_DECIMAL, cell)
            reason = "could have a decimal mark or a thousands separator" if unclear else "is not a finite number"
            raise self._bad_cell(name, bad[0], f"{cell!r} {reason}.")
        return numbers

    def times(self, name: str, timezone: str | None = None, time_format: str | None = None) -> FloatArray:
        """A column of times, as Unix seconds.

        `time_format` is a strptime pattern, or for numbers their unit: 'ms', 's', 'min', 'h' or 'd'.
        """
        if (column := self._column(name)).dtype.kind == "M":
            return times.unix_seconds(column, timezone)
        numbers, bad = self._as_numbers(name)
        try:
            if len(bad) > np.count_nonzero(~np.isnan(numbers)):
                return times.unix_seconds(self.text(name), timezone, time_format)
            return (
                times.from_numbers(self.numbers(name), timezone, time_format) if np.isfinite(numbers).any() else numbers
            )
        except times.BadTimeError as error:
            raise self._bad_cell(name, error.position, str(error)) from None


def is_hepdata(source: Source) -> bool:
    if source.suffix != ".csv":
        return source.suffix in (".yaml", ".yml")
    return hepdata.is_hepdata_csv(source.start(30).decode("utf-8-sig", errors="replace"))


def read_table(location: Location) -> Table:
    """Reads `file`, or `file:name` for one tree or sheet of several. The file's ending tells its format."""
    source = locate(location)
    if source.suffix in _READERS:
        return Table(source, _READERS[source.suffix](source))
    if is_hepdata(source):
        return Table(source, hepdata.read_record(source).columns())
    if source.member:
        raise ValueError(f"{source.path.name} is text, and has no part named {source.member!r}.")
    return Table(source, text_columns(source, source.text()))
