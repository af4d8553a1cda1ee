"""Scans from files: one event table, or a manifest that lists one table per position."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.files import load_drift
from gpnb.analyses.scan.events import Scan, scan_from_events
from gpnb.io.source import Location, locate
from gpnb.io.table import Table, read_table, without_unit

MAX_FILES = 10_000
_NEVER_CHARGES = re.compile(r"\b(run|index|idx|id|event|evt|unnamed|\w*time\w*|tdc|t|x|y|pos|ped|pedestal)\b")


def _numbered_family(table: Table) -> list[str]:
    families = defaultdict(list)
    for name in table.names:
        if parts := re.fullmatch(r"(\D*)(\d+)(\D*)", without_unit(name)):
            stem = re.sub(r"[\W_]+", " ", f"{parts[1]} {parts[3]}").strip().lower()
            if not _NEVER_CHARGES.search(stem):
                families[stem].append((int(parts[2]), name))
    found = [[name for _, name in sorted(members)] for members in families.values() if len(members) > 1]
    if len(found) != 1:
        raise ValueError(
            f"{table.source.name} has {len(found) or 'no'} numbered families of columns, such as pmt0, pmt1, ... "
            f"Name the charges in charge_columns. Its columns are: {', '.join(table.names)}."
        )
    return found[0]


def _listed_files(table: Table) -> list[Path] | None:
    if "file" not in table or len(table) > MAX_FILES:
        return None
    names = table.text("file")
    if len(table) > 50 * names.nunique():  # events that note which file they came from
        return None
    if names.isna().any():
        raise ValueError(f"{table.source.name} has a row without a file.")
    rows = pd.DataFrame({name: table.text(name) for name in table.names if name})
    if rows.duplicated().any():
        raise ValueError(f"{table.source.name} lists {names[rows.duplicated()].iloc[0]} twice.")
    return [table.source.path.parent / name.replace("\\", "/") for name in names]


def read_scan(
    path: Location,
    *,
    charge_columns: Sequence[str] | None = None,
    x_column: str = "x",
    y_column: str = "y",
    weight_column: str | None = None,
    drift: Drift | str | PathLike[str] | None = None,
    time_column: str = "time",
    time_format: str | None = None,
    **options: Any,
) -> Scan:
    """Reads an event table: the source's position, and one charge per PMT.

    The charges are `charge_columns`, or else the one numbered family of columns, in numeric order. A column named
    `weight` is used as such, unless `weight_column` names another, or is "".

    With a `drift`, or its file, each event is corrected at its time first. `time_format` is as for `Table.times`.

    A table with the columns x, y, `file` and perhaps `weight` is a manifest. Its files hold the charges, and
    lie relative to it. Further options are those of `scan_from_events`: pedestals, centre, fit_range and guess.
    """
    drift = load_drift(drift) if isinstance(drift, str | PathLike) else drift
    if drift and drift.series.kind != "gain":
        raise ValueError("A scan is corrected by the drift of a gain. Offsets go into pedestals.")
    table = read_table(path)
    files = _listed_files(table)
    named = [] if charge_columns is None else np.atleast_1d(charge_columns).tolist()
    parts, columns, weighted = [], named, False
    positions = np.column_stack([table.numbers(x_column), table.numbers(y_column)])
    weight_name = "weight" if weight_column is None else weight_column
    for row, events in enumerate([table] if files is None else map(read_table, files)):
        columns = columns or _numbered_family(events)
        if not named and len(_numbered_family(events)) != len(columns):
            raise ValueError(
                f"{events.source.name} does not have the same PMTs as the first file: {', '.join(columns)}."
            )
        weights = np.ones(len(events))
        for source, rows in [(events, slice(None))] + ([] if files is None else [(table, row)]):  # type: ignore[list-item]
            if weight_name and weight_name in source:
                weights, weighted = weights * source.numbers(weight_name)[rows], True
        if files is not None and (np.isnan(weights).all() or np.isnan(positions[row]).any()):
            raise ValueError(f"{table.source.name} has no x, y or weight for {events.source.name}.")
        where = positions if files is None else np.tile(positions[row], (len(events), 1))
        times = np.zeros(len(events))
        if drift:
            if files is None or time_column in events:
                times += events.times(time_column, drift.timezone, time_format)
            else:
                times += table.times(time_column, drift.timezone, time_format)[row]
        # Filled column by column: a large scan then exists only once.
        parts.append(part := np.empty((len(events), 4 + len(columns)), order="F"))
        part[:, :2], part[:, 2], part[:, 3] = where, weights, times
        for place, name in enumerate(columns, 4):
            part[:, place] = events.numbers(name)
    if weight_column and not weighted:
        table.numbers(weight_column)  # raises, and lists the columns that exist
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    x, y, weights, times = joined[:, :4].T
    if drift:
        options["corrections"] = np.where(known := ~np.isnan(times), 1.0, np.nan)
        options["corrections"][known] = drift.correction(times[known]).mean
    scan = scan_from_events(x, y, joined[:, 4:], pmts=columns, weights=weights if weighted else None, **options)
    return replace(scan, drift_verdict=drift.check_times(times[known]).about("The drift")) if drift else scan


def scan_files(path: Location) -> list[Path]:
    """The files that `read_scan` reads for `path`."""
    file = locate(path).path
    listed = None if file.stat().st_size > 10**6 else _listed_files(read_table(path))
    return [file, *(locate(name).path for name in listed or [])]
