"""Scans from files: one event table, or a manifest that lists one table per position."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
    pedestals: ArrayLike = 0.0,
    centre: ArrayLike | None = None,
    fit_range: tuple[float, float] | None = None,
    guess: float | None = None,
    drift: Drift | str | PathLike[str] | None = None,
    time_column: str = "time",
    time_format: str | None = None,
) -> Scan:
    """Reads the events of a source scan, and fits the peak of the summed charge at each position.

    Parameters
    ----------
    path
        A table with one row per event: the source's nominal position, on a rectangular grid, and one charge per PMT.
        Or a manifest with the columns x, y, file and perhaps weight, whose files hold the charges and lie relative
        to it.
    charge_columns
        By default, the one numbered family of columns, such as pmt0, pmt1, ..., in numeric order.
    x_column, y_column
        The columns of the position.
    weight_column
        By default "weight", if there is such a column; "" for none. Use negative weights for a background run.
    pedestals
        In channels: one per PMT, or one for all. They are subtracted from the charges.
    centre
        The (x, y) of the reference peak and the mirror axes. The default is the middle of the scanned area.
    fit_range
        The (low, high) channels of the summed charge to fit, after the pedestals and at gain factors of 1. The default
        is the core of each peak.
    guess
        Roughly where the peak lies, in those same channels. It is needed if the spectrum has several.
    drift
        A gain's drift from `gpnb.fit_drift`, or its file. Each event is then corrected at its time.
    time_column, time_format
        For the drift: the column of times, and their format as for `Table.times`.

    Returns
    -------
    Scan
        For `gpnb.tune_gains`. Its verdict names the positions at which the fit failed.

    Examples
    --------
    >>> from gpnb.analyses.scan.detector import Detector
    >>> Detector().events(500, rng=0).to_csv("scan.csv", index=False)  # simulated
    >>> scan = gpnb.read_scan("scan.csv")
    >>> len(scan.pmts), scan.peaks().shape, round(scan.reference, -2)
    (8, (7, 5), 10700.0)
    """
    drift = load_drift(drift) if isinstance(drift, str | PathLike) else drift
    if drift and drift.series.kind != "gain":
        raise ValueError("A scan is corrected by the drift of a gain. Offsets go into pedestals.")
    table = read_table(path)
    files = _listed_files(table)
    named = [] if charge_columns is None else np.atleast_1d(charge_columns).tolist()
    parts = []
    columns = named
    weighted = False
    positions = np.column_stack([table.numbers(x_column), table.numbers(y_column)])
    weight_name = "weight" if weight_column is None else weight_column
    for row, events in enumerate([table] if files is None else map(read_table, files)):
        columns = columns or _numbered_family(events)
        if not named and len(_numbered_family(events)) != len(columns):
            raise ValueError(
                f"{events.source.name} does not have the same PMTs as the first file: {', '.join(columns)}."
            )
        weights = np.ones(len(events))
        if weight_name and weight_name in events:
            weights *= events.numbers(weight_name)
            weighted = True
        if files is not None and weight_name and weight_name in table:
            weights *= table.numbers(weight_name)[row]
            weighted = True
        if files is not None and (np.isnan(weights).all() or np.isnan(positions[row]).any()):
            raise ValueError(f"{table.source.name} has no x, y or weight for {events.source.name}.")
        times = np.zeros(len(events))
        if drift:
            if files is None or time_column in events:
                times += events.times(time_column, drift.timezone, time_format)
            else:
                times += table.times(time_column, drift.timezone, time_format)[row]
        # Filled column by column: a large scan then exists only once.
        part = np.empty((len(events), 4 + len(columns)), order="F")
        part[:, :2] = positions if files is None else positions[row]
        part[:, 2] = weights
        part[:, 3] = times
        for place, name in enumerate(columns, 4):
            part[:, place] = events.numbers(name)
        parts.append(part)
    if weight_column and not weighted:
        table.numbers(weight_column)  # raises, and lists the columns that exist
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    x, y, weights, times = joined[:, :4].T
    known = ~np.isnan(times)
    corrections = np.where(known, 1.0, np.nan)
    if drift:
        corrections[known] = drift.correction(times[known]).mean
    scan = scan_from_events(
        x,
        y,
        joined[:, 4:],
        pmts=columns,
        weights=weights if weighted else None,
        pedestals=pedestals,
        corrections=corrections,
        centre=centre,
        fit_range=fit_range,
        guess=guess,
    )
    return replace(scan, drift_verdict=drift.check_times(times[known]).about("The drift")) if drift else scan


def scan_files(path: Location) -> list[Path]:
    """The files that `read_scan` reads for `path`."""
    file = locate(path).path
    listed = None if file.stat().st_size > 10**6 else _listed_files(read_table(path))
    return [file, *(locate(name).path for name in listed or [])]
