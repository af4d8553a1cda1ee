"""The histogram reader: ROOT, HEPData, NumPy, or any table of bins or of events."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, IntArray, as_floats
from gpnb.io import hepdata
from gpnb.io.binary import numpy_arrays, root_object
from gpnb.io.histogram import MAX_BINS, Histogram, density_step, from_numpy, from_uhi, symmetric
from gpnb.io.source import Source, listed, locate
from gpnb.io.table import ERROR_NAME, Table, is_hepdata, matches, read_table

_CONTENTS = (
    r"(?i)[\W_]*(bin)?[\W_]*(n?[\W_]*(observed|obs|data|counts?|events|entries|contents?|values?|yield|hist)\b|[nyh]$)"
)
_LOW_EDGE = r"(?i)(^|[\W_x])(low|lo|left|min|lower|from|start|edges?)([\W_]|$)"
_HIGH_EDGE = r"(?i)(^|[\W_x])(high|hi|right|max|upper|up|to|stop)([\W_]|$)"


def read_histogram(
    source: Any, column: str | None = None, *, error_column: str | None = None, bins: ArrayLike | None = None
) -> Histogram:
    """Reads a histogram of one or two variables, or fills one from a table of events.

    Parameters
    ----------
    source
        A path, with "file.root:name" for one of several: ROOT, HEPData, .npz, or any table that `gpnb.read_table`
        takes. Or NumPy's `(values, edges)`, or an object with the UHI protocol, as from hist or boost-histogram.
    column
        In a file: the column with the contents. By default it is the only one, or the one named like "observed" or
        "counts". With `bins`, it is the variable to count.
    error_column
        In a table of bins or an .npz: the column with the contents' errors. By default, it is found by its name.
    bins
        Edges, or a number of bins. The file is then a list of events, weighted by a column "weight" if it has one.

    Returns
    -------
    Histogram
        Its `notes` say what was assumed or left out.

    Examples
    --------
    >>> histogram = gpnb.read_histogram(np.histogram([1, 2, 2, 7], bins=[0, 5, 10]))
    >>> histogram.edges, histogram.values
    (array([ 0.,  5., 10.]), array([3., 1.]))
    >>> gpnb.read_histogram("peaks.csv", "peak", bins=4).values
    array([119., 101.,  19.,  21.])
    """
    if isinstance(source, Histogram):
        return source
    if isinstance(source, tuple | list):
        return from_numpy(tuple(source))
    if hasattr(source, "variances") and hasattr(source, "axes"):
        return from_uhi(source)
    if not isinstance(source, str | PathLike | Source):
        raise TypeError(f"Expected a file, a UHI histogram or NumPy's (values, edges); got {type(source).__name__}.")
    file = locate(source)
    if error_column and (bins is not None or is_hepdata(file) or file.suffix == ".root"):
        raise ValueError(f"{file.name} says itself what its errors are, so leave error_column out.")
    if bins is not None:
        return _from_events(read_table(file), column, bins)
    if file.suffix == ".root":
        with root_object(file, "histogram", ("TH1", "TH2")) as (name, found):
            titles = [str(found.member(f"f{axis}axis").member("fTitle")) for axis in "XY"]
            if len(found.axes) == 1:
                return from_uhi(found, titles[1] or name, (titles[0],))
            return from_uhi(found, name, tuple(titles))
    if is_hepdata(file):
        record = hepdata.read_record(file)
        with _named(file):
            return _from_hepdata(record, column)
    if file.suffix == ".npz" and (saved := _from_archive(file, column, error_column)):
        return saved
    return _from_table(read_table(file), column, error_column)


@contextmanager
def _named(file: Source) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file.name}: {error}") from None


def _from_events(table: Table, column: str | None, bins: Any) -> Histogram:
    column = column or (table.names[0] if len(table.names) == 1 else "")
    if np.ndim(bins) == 0 and bins > MAX_BINS:
        raise ValueError(f"The limit is {MAX_BINS:,} bins.")
    x = table.numbers(column)
    weighted = "weight" in table
    weights = table.numbers("weight") if weighted else np.ones(len(x))
    known = ~np.isnan(x + weights)
    values, edges = np.histogram(x[known], bins, weights=weights[known])
    left_out = {"with a missing value": np.sum(~known), "outside the bins": np.sum((x < edges[0]) | (x > edges[-1]))}
    notes = [f"{count} row(s) {reason} were left out." for reason, count in left_out.items() if count]
    errors = {}
    if weighted:
        errors = symmetric(np.sqrt(np.histogram(x[known], edges, weights=weights[known] ** 2)[0]))
        notes.append("The events are weighted by the column 'weight'.")
    return Histogram((as_floats(edges, "bins"),), values, errors, "events", (column,), notes=tuple(notes))


def _from_archive(file: Source, column: str | None, error_column: str | None) -> Histogram | None:
    """`np.savez(file, counts=counts, edges=edges)`: arrays of different lengths, and so no table."""
    arrays = numpy_arrays(file)
    edges = sorted(name for name, array in arrays.items() if array.ndim == 1 and re.search("(?i)edges|bins", name))
    shape = tuple(len(arrays[name]) - 1 for name in edges)
    if not (names := [name for name, array in arrays.items() if array.shape == shape]):
        return None
    variances = [name for name in names if name in ("variances", "sumw2")]
    errors = [name for name in names if re.match(ERROR_NAME, name)] + variances
    contents = [name for name in names if name not in errors]
    name = _choose(contents, column or file.member, file.name)
    histogram = replace(
        from_numpy((arrays[name], *(arrays[axis] for axis in edges))), name=name, axis_names=tuple(edges)
    )
    if not error_column and not errors:
        return histogram
    if not error_column and len(contents) > 1:
        raise ValueError(f"{file.name} does not say whose errors {errors[0]!r} are. Give error_column.")
    chosen = _choose(names, error_column, file.name) if error_column else _choose(errors, None, file.name)
    return replace(
        histogram, errors=symmetric(as_floats(arrays[chosen], chosen) ** (0.5 if chosen in variances else 1))
    )


def _choose(names: Sequence[str], column: str | None, where: str) -> str:
    """The column that was asked for, the only one, or the one whose name says that it holds the data."""
    if column:
        found = [names[i] for i in matches(names, column)] or [n for n in names if column.lower() in n.lower()]
    else:
        found = list(names) if len(names) == 1 else [name for name in names if re.match(_CONTENTS, name)]
    if len(found) != 1:
        problem = f"has no single column {column!r}" if column else "does not say which column holds the contents"
        raise ValueError(f"{where} {problem}. Give column, as one of: {listed(names)}.")
    return found[0]


def _joined(low: FloatArray, high: FloatArray) -> tuple[FloatArray, IntArray]:
    """The edges, and the bin of each row. A gap between rows becomes a bin without a row."""
    ends = np.unique(np.concatenate([low, high]))
    if np.isnan(ends).any() or np.any(high <= low):
        raise ValueError("a bin has no edges, or no width.")
    edges = ends[np.concatenate([[True], np.diff(ends) > 0.02 * np.min(high - low)])]
    first, last = (np.searchsorted(edges, side, "right") - 1 for side in (low, high))
    overlaps = last - first != 1
    if overlaps.any():
        raise ValueError(f"the bin from {low[overlaps][0]:g} to {high[overlaps][0]:g} overlaps others.")
    return edges, first


def _even_bins(x: FloatArray, name: str) -> tuple[FloatArray, FloatArray, str]:
    """Bins from one evenly spaced column, and what it was taken for."""
    distinct = np.unique(x)
    steps = np.diff(distinct)
    # Empty bins may have been left out, as long as most are there.
    multiples = np.round(steps / steps.min(initial=np.inf))
    step = steps.sum() / max(multiples.sum(), 1)
    if (
        len(steps) < 2
        or np.mean(multiples == 1) < 0.6
        or not np.allclose(steps, multiples * step, rtol=0, atol=0.02 * step)
    ):
        raise ValueError(
            f"it has no bin edges: no two columns are low and high edges, and {name!r} is not evenly spaced. "
            "For a list of events, give bins."
        )
    if re.search("(?i)high|right|upper", name):
        share, role = 1.0, "high edges"
    elif re.search("(?i)low|left|edge", name):
        share, role = 0.0, "low edges"
    else:
        share, role = 0.5, "centres"
    place = np.round((x - distinct[0]) / step) - share
    low, high = (distinct[0] + (place + side) * step for side in (0, 1))
    return low, high, f"The column {name!r} was taken for bin {role}."


def _filled(
    bins: list[tuple[FloatArray, FloatArray]], variable: hepdata.Variable, axis_names: list[str], notes: list[str]
) -> Histogram:
    axes, places = zip(*(_joined(*ends) for ends in bins), strict=True)
    shape = [len(edges) - 1 for edges in axes]
    if np.prod(shape, dtype=float) > MAX_BINS:
        raise ValueError(f"the limit is {MAX_BINS:,} bins.")
    if len(np.unique(np.ravel_multi_index(places, shape))) < len(places[0]):
        raise ValueError("two rows have the same bin.")

    def grid(column: Any) -> FloatArray:
        values = np.full(shape, np.nan)
        values[places] = column
        return values

    values = grid([hepdata.number(cell, row, variable.name) for row, cell in enumerate(variable.values)])
    if missing := np.isnan(values).sum():
        notes = [*notes, f"{missing} bin(s) have no value."]
    errors = {label: (grid(minus), grid(plus)) for label, (minus, plus) in variable.errors.items()}
    per = density_step(variable.name, axis_names[0]) if len(axes) == 1 else None
    return Histogram(axes, values, errors, variable.name, tuple(axis_names), per, tuple(notes))


def _from_hepdata(record: hepdata.Record, column: str | None) -> Histogram:
    if len(record.independent) not in (1, 2):
        raise ValueError(f"a histogram has one or two independent variables, not {len(record.independent)}.")
    variables = {variable.name: variable for variable in record.dependent}
    bins = []
    notes = []
    for axis in record.independent:
        if axis.bins is None:
            if len(axis.values) < 5:  # a few beam energies, say, may well be evenly spaced
                raise ValueError(f"{axis.name!r} has points, and no bins. Read it with read_table.")
            centres = np.array([hepdata.number(cell, row, axis.name) for row, cell in enumerate(axis.values)])
            low, high, note = _even_bins(centres, axis.name)
            notes.append(note)
        bins.append(axis.bins or (low, high))
    chosen = variables[_choose(list(variables), column, "it")]
    return _filled(bins, chosen, [axis.name for axis in record.independent], notes)


def _edge_columns(numbers: dict[str, FloatArray]) -> tuple[str, str] | None:
    """Two neighbours that are named as edges, or else in which each bin begins where another ends."""
    pairs = list(pairwise(numbers))
    named = (pair for pair in pairs if re.search(_LOW_EDGE, pair[0]) and re.search(_HIGH_EDGE, pair[1]))
    joined = (
        (low, high)
        for low, high in pairs
        if np.all(numbers[high] > numbers[low])
        and np.count_nonzero(~np.isin(numbers[high], numbers[low])) <= 1 + len(numbers[low]) // 5
    )
    return next(chain(named, joined), None)


def _table_errors(table: Table, names: list[str], values: FloatArray) -> dict[str, tuple[FloatArray, FloatArray]]:
    """Columns by their names. Two sides, such as err_low and err_high, make one error."""
    sizes = {name: np.abs(table.numbers(name) * (values / 100 if "%" in name else 1)) for name in names}
    sides = [name for name in names if re.search(rf"{_LOW_EDGE}|minus|down|-$", name)]
    if len(names) == 2 and len(sides) == 1:
        return {"error": (-sizes.pop(sides[0]), sizes.popitem()[1])}
    return {"error" if len(names) == 1 else name: (-size, size) for name, size in sizes.items()}


def _from_table(table: Table, column: str | None, error_column: str | None) -> Histogram:
    numeric = [name for name in table.names if name and table.is_numeric(name)]
    errors = [name for name in numeric if re.match(ERROR_NAME, name) and name != column]
    # Contents that are named as such may stand anywhere. Of the rest, the bins come first.
    plain = [name for name in numeric if name not in errors]
    if len(plain) < 2:
        raise ValueError(f"{table.source.name} needs columns for the bins and their contents. For events, give bins.")
    named = [plain[i] for i in matches(plain, column)] if column else [n for n in plain if re.match(_CONTENTS, n)]
    places = [name for name in plain if name not in named] if 0 < len(named) < len(plain) else plain[:-1]
    if len(places) > 1 and re.fullmatch(r"(?i)i?bin|i|index|idx|no?\.?", places[0]) and plain[1] == places[1]:
        plain = plain[1:]
        places = places[1:]
    rows = np.flatnonzero(~np.isnan(table.numbers(places[0], infinite=True)))
    numbers = {name: table.numbers(name, infinite=True)[rows] for name in places[:4]}
    notes = [f"{len(table) - len(rows)} row(s) without a bin were left out."] if len(rows) < len(table) else []
    axis = places[0]
    with _named(table.source):
        if edges := _edge_columns(numbers):
            axis = edges[0]
            low, high = numbers[axis], numbers[edges[1]]
        else:
            low, high, note = _even_bins(numbers[axis], axis)
            notes.append(note)
        used = places[: places.index(edges[1] if edges else axis) + 1]
        rest = [name for name in plain if name not in used]
        if not column and table.names[0] == "0":
            column = rest[0]
            notes.append(f"The file has no header. The column {column} (counted from 0) was taken for the contents.")
        name = _choose(rest, column, "it")
    own = list(takewhile(errors.__contains__, numeric[numeric.index(name) + 1 :])) if len(rest) > 1 else errors
    if not error_column and not own and errors:
        notes.append(f"The column {errors[0]!r} was not taken for the errors. If it holds them, give error_column.")
    values = table.numbers(name)
    stated = _table_errors(table, [error_column] if error_column else own, values)
    stated = {label: (minus[rows], plus[rows]) for label, (minus, plus) in stated.items()}
    with _named(table.source):
        return _filled([(low, high)], hepdata.Variable(name, values[rows].tolist(), errors=stated), [axis], notes)
