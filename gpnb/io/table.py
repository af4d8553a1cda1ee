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
    """ "Peak" for "Peak [ch]". An index, as in "q[0]", is no unit."""
    return re.sub(r"\s*[(\[](?!\d+[)\]])[^(\[]*[)\]]$", "", name)


def matches(names: Sequence[str], name: str) -> list[int]:
    """Where `name` stands: exactly, or else whatever the letter case, spacing or unit in brackets."""
    for simplify in str, _key, lambda text: _key(without_unit(text)):
        if found := [i for i, column in enumerate(names) if simplify(column) == simplify(name)]:  # type: ignore[operator]
            return found
    return []


def _words(name: str) -> list[str]:
    words = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]|[-+]$", without_unit(name))
    return [word.casefold().lstrip("0") for word in words]


def _distinctions(names: Sequence[str]) -> list[tuple[str, ...]]:
    """What tells each name from the others: "left" of peak_left, or "1" of PMT01."""
    words = list(map(_words, names))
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
    if len(names) == 1 < len(others):  # a lone name has no family to stand out from
        found = [place for place, distinction in enumerate(theirs) if set(distinction) <= set(_words(names[0]))]
        return [found[0] if len(found) == 1 else None]
    return [theirs.index(own) if theirs.count(own) == 1 else None for own in _distinctions(names)]


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The columns of a file, from `gpnb.read_table`. `len(table)` counts its rows.

    A column is found whatever its letter case, spacing or unit in brackets: "peak" finds "Peak [ch]". So does
    `"peak" in table`. Read it with `numbers`, `times` or `text`, or several with `frame`.

    Attributes
    ----------
    names
        Those of the columns.
    source
        The file, and the tree or sheet in it.
    """

    source: Source
    _columns: Columns

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns, as the file spells them."""
        return [name for name, _ in self._columns.entries]

    def __len__(self) -> int:
        return self._columns.rows

    def __repr__(self) -> str:
        return f"{self.source.name}: {len(self):,} rows of {listed(self.names)}"

    def __contains__(self, name: str) -> bool:
        return bool(matches(self.names, name))

    def matching(self, pattern: str) -> list[str]:
        """The names of the columns that fit a pattern, in the order of the numbers in them.

        Parameters
        ----------
        pattern
            Such as "peak_*", where * stands for any text; letter case plays no part. That one leaves out errors such
            as peak_1_err, while "*" gives all columns. A name without * is returned as it is.

        Returns
        -------
        list of str
            It is never empty: a pattern that nothing fits raises ValueError.

        Examples
        --------
        >>> table.matching("p*")
        ['peak']
        """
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
        """The numbers of all columns that fit a pattern.

        Parameters
        ----------
        pattern
            A name, or a pattern such as "err_*", as for `matching`.
        like
            Another pattern, such as "peak_*". There is then one column for each of its columns, paired by name.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> table.frame("*peak").head(2)
               peak  true_peak
        0  10721.87   10712.90
        1  10704.94   10707.81
        """
        names = self.matching(pattern)
        if like:
            wanted = self.matching(like)
            places = partners(wanted, names)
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
        """A column as text, without the spaces around each cell.

        Parameters
        ----------
        name
            Of the column.

        Returns
        -------
        pandas.Series
            Cells that are empty, or say "NaN", "n/a" or the like, are missing values.

        Examples
        --------
        >>> table.text("time")[0]
        '2020-01-08T00:00:00Z'
        """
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
        clear = text
        if self._columns.continental and not decimal:
            clear = text.mask(text.str.fullmatch(_GROUPED_OR_DECIMAL).fillna(False))
        numbers = pd.to_numeric(clear, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        return numbers, np.flatnonzero(np.isnan(numbers) & text.notna())

    def is_numeric(self, name: str) -> bool:
        """Whether most of a column's filled cells hold numbers.

        Parameters
        ----------
        name
            Of the column.

        Returns
        -------
        bool

        Examples
        --------
        >>> table.is_numeric("peak"), table.is_numeric("time")
        (True, False)
        """
        numbers, bad = self._as_numbers(name)
        return bool(np.count_nonzero(~np.isnan(numbers)) > len(bad))

    def numbers(self, name: str, infinite: bool = False) -> FloatArray:
        """A column as numbers. Decimal commas and thousands separators are understood.

        Parameters
        ----------
        name
            Of the column.
        infinite
            Whether to accept infinite values.

        Returns
        -------
        ndarray
            One float per row; NaN where a cell is empty, or says "NaN", "n/a" or the like.

        Raises
        ------
        ValueError
            For any other cell that is no number. The message gives its row.

        Examples
        --------
        >>> table.numbers("peak")[:3]
        array([10721.87, 10704.94, 10693.93])
        """
        numbers, bad = self._as_numbers(name)
        if not infinite:
            bad = np.union1d(bad, np.flatnonzero(np.isinf(numbers)))
        if len(bad):
            cell = self.text(name).iloc[bad[0]]
            unclear = self._columns.decimal is None and re.fullmatch(_GROUPED_OR_DECIMAL, cell)
            reason = "could have a decimal mark or a thousands separator" if unclear else "is not a finite number"
            raise self._bad_cell(name, bad[0], f"{cell!r} {reason}.")
        return numbers

    def times(self, name: str, timezone: str | None = None, time_format: str | None = None) -> FloatArray:
        """A column of dates and times, as Unix seconds.

        Parameters
        ----------
        name
            Of the column. Numbers in it are Unix seconds, ms, µs or ns, or dates such as 20200117.
        timezone
            Of times that state no zone, such as "Europe/Paris". The default is UTC.
        time_format
            A strptime pattern such as "%d/%m/%Y", or for numbers their unit: "ms", "s", "min", "h" or "d". It is
            needed only where the column leaves that open.

        Returns
        -------
        ndarray
            One float per row; NaN where a cell is empty.

        Examples
        --------
        >>> days = np.ptp(table.times("time")) / 86400
        >>> round(days)
        15
        """
        if (column := self._column(name)).dtype.kind == "M":
            return times.unix_seconds(column, timezone)
        numbers, bad = self._as_numbers(name)
        try:
            if len(bad) > np.count_nonzero(~np.isnan(numbers)):
                return times.unix_seconds(self.text(name), timezone, time_format)
            if np.isfinite(numbers).any():
                return times.from_numbers(self.numbers(name), timezone, time_format)
            return numbers
        except times.BadTimeError as error:
            raise self._bad_cell(name, error.position, str(error)) from None


def is_hepdata(source: Source) -> bool:
    """Whether a file is HEPData's YAML or CSV."""
    if source.suffix != ".csv":
        return source.suffix in (".yaml", ".yml")
    return hepdata.is_hepdata_csv(source.start(30).decode("utf-8-sig", errors="replace"))


def read_table(location: Location) -> Table:
    """Reads a table from text, a spreadsheet, or a ROOT, Parquet, NumPy or HEPData file.

    The file's ending tells its format. In text, the separator, the header and the decimal mark are recognised.

    Parameters
    ----------
    location
        The path. Where a file holds several trees, sheets or tables, write "file.root:name".

    Returns
    -------
    Table
        Its `numbers`, `times` and `text` give the columns.

    Examples
    --------
    >>> table = gpnb.read_table("peaks.csv")
    >>> table
    peaks.csv: 260 rows of time, peak, error, true_peak
    >>> print(f"{table.numbers('peak').mean():.0f}")
    10663
    """
    source = locate(location)
    if source.suffix in _READERS:
        return Table(source, _READERS[source.suffix](source))
    if is_hepdata(source):
        return Table(source, hepdata.read_record(source).columns())
    if source.member:
        raise ValueError(f"{source.path.name} is text, and has no part named {source.member!r}.")
    return Table(source, text_columns(source, source.text()))
