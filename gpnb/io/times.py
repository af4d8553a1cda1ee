"""Times as people write them, to Unix seconds and back."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gpnb.arrays import FloatArray, as_floats

SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_EPOCH = pd.Timestamp(0, tz="UTC")
_ZONE = r"(?i):\d\d(?:[.,]\d+)?\s*(?:[ap]m\s*)?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)$"
_NAMED_OFFSET = r"\s*(utc|gmt)\s*([+-])(\d{1,2}):?(\d\d)?$"
_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})\b"


class BadTimeError(ValueError):
    """A time that cannot be read, at `position` in its array."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def unix_seconds(times: Any, timezone: str | None = None, time_format: str | None = None) -> FloatArray:
    """Datetimes, text or Unix seconds as a flat array of Unix seconds, with NaN for missing ones.

    Times without a zone are in `timezone`, or else UTC.
    """
    series = pd.Series(times if np.ndim(times) == 1 else np.ravel(times)).reset_index(drop=True).infer_objects()
    if series.dtype.kind in "iufm":
        return as_floats(series.to_numpy(na_value=np.nan) if series.dtype.kind != "m" else series, "time")
    if series.dtype.kind != "M":
        series = _parse(series.astype("string").str.strip().replace("", pd.NA), time_format)
    if series.dt.tz is None:
        series = _localised(series, timezone or "UTC")
    # Not astype(int): the unit of a pandas datetime varies.
    return (series - _EPOCH).dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)


def _localised(times: pd.Series, timezone: str) -> pd.Series:
    try:
        zoned = times.dt.tz_localize(timezone, ambiguous="NaT", nonexistent="NaT")
    except (KeyError, ValueError):
        raise ValueError(f"Unknown time zone {timezone!r}. Use a name such as 'Europe/Paris'.") from None
    _refuse(zoned.isna() & times.notna(), times, f"is skipped or repeated when {timezone} changes its clocks")
    return zoned


def _refuse(bad: pd.Series, text: pd.Series, reason: str) -> None:
    if (rows := np.flatnonzero(bad.fillna(False))).size:
        raise BadTimeError(int(rows[0]), f"The time '{text.iloc[rows[0]]}' {reason}.")


def _parse(text: pd.Series, time_format: str | None) -> pd.Series:
    if not time_format:
        _refuse(~text.str.contains(rf"\d{{4}}|{_YEAR_LAST.replace('(', '(?:')}"), text, "has no date with a year")
    # The general parser would read UTC+1 as POSIX does, as an hour behind.
    if text.str.contains(_NAMED_OFFSET.replace("(", "(?:"), case=False).any():
        text = text.str.replace(
            _NAMED_OFFSET, lambda zone: f"{zone[2]}{zone[3]:0>2}:{zone[4] or '00'}", case=False, regex=True
        )
    zoned = text.str.contains(_ZONE)
    if zoned.any():
        _refuse(~zoned, text, "has no zone, while others have one. Give all of them a zone, or none")
    options = {"utc": bool(zoned.any()), "errors": "coerce"}
    if time_format:
        parsed = pd.to_datetime(text, format=time_format, **options)
    else:
        standard = _year_first(text)
        parsed = pd.to_datetime(standard, format="ISO8601", **options)
        if (parsed.isna() & text.notna()).any():  # month names, or AM and PM
            parsed = pd.to_datetime(standard, format="mixed", **options)
    _refuse(parsed.isna() & text.notna(), text, f"does not match {time_format}" if time_format else "cannot be read")
    return parsed


def _year_first(text: pd.Series) -> pd.Series:
    """Rewrites dates like 17.01.2020, if the data themselves show which number is the day."""
    if not (year_last := text.str.match(_YEAR_LAST)).any():
        return text
    # A spreadsheet set to another country turns 12/01 into December, and leaves 13/01 as text.
    _refuse(~year_last, text, "is mixed with dates that have their year last, so day and month may have been swapped")
    first, second, third = (text[year_last.fillna(False)].str.extract(_YEAR_LAST)[i].astype(int) for i in range(3))
    if third.max() <= 31 and second.max() <= 12 and first.nunique() <= third.nunique():
        _refuse(year_last, text, "could have its year first or last. Give time_format, such as '%y-%m-%d'")
    day_first = bool((first > 12).any())
    if day_first == (second > 12).any():
        _refuse(year_last, text, "could have its day or its month first. Give time_format, such as '%d/%m/%Y %H:%M'")

    def rewrite(date: re.Match[str]) -> str:
        day, month = date.group(1, 2) if day_first else date.group(2, 1)
        year = date[3] if len(date[3]) == 4 else ("19" if date[3] >= "69" else "20") + date[3]
        return f"{year}-{month:0>2}-{day:0>2}"

    return text.str.replace(_YEAR_LAST, rewrite, regex=True)


def from_numbers(numbers: FloatArray, timezone: str | None, time_format: str | None) -> FloatArray:
    """A file's numeric times as Unix seconds. Their size tells the unit, where only one gives a plausible date."""
    if time_format in SECONDS_PER:
        return numbers * SECONDS_PER[time_format]
    typical = float(np.nanmedian(numbers))
    whole = np.all(np.nan_to_num(numbers) % 1 == 0)
    for pattern, scale in ("%Y%m%d", 1), ("%Y%m%d%H%M", 1e4), ("%Y%m%d%H%M%S", 1e6):
        if not time_format and whole and 1900e4 < typical / scale < 2100e4:
            time_format = pattern
    if not time_format and whole and 1900e6 < typical < 2100e6:  # with hours; as Unix seconds, these are the 2030s
        with suppress(BadTimeError):
            return from_numbers(numbers, timezone, "%Y%m%d%H")
    if time_format:
        return unix_seconds(pd.Series(numbers).astype("Int64").astype("string"), timezone, time_format)
    for unit in "s", "ms", "us", "ns":
        if 3e8 < typical * SECONDS_PER[unit] < 4e9:  # 1979 to 2096
            return numbers * SECONDS_PER[unit]
    raise ValueError(
        f"Times near {typical:g} are neither dates nor Unix times. "
        + "If they are a spreadsheet's day numbers, format them there as dates. " * (3e4 < typical < 6e4)
        + "If they count from some start, give their unit as time_format: 's', 'min', 'h' or 'd'."
    )


def typed_time(text: str, timezone: str | None = None, time_format: str | None = None) -> pd.Timestamp:
    """A time that was typed as a parameter: spelt as in the file, or in any way that leaves no doubt.

    Parameters
    ----------
    text
        A date, or a number as `from_numbers` takes it.
    timezone, time_format
        Those of the file.

    Returns
    -------
    pandas.Timestamp

    Examples
    --------
    >>> typed_time("02/01/2020", time_format="%d/%m/%Y") == typed_time("2020-01-02", time_format="%d/%m/%Y")
    True
    """
    number = pd.to_numeric([text], errors="coerce")
    if np.isfinite(number).all():
        with suppress(BadTimeError):
            return datetimes(from_numbers(number.astype(float), timezone, time_format))[0]
    elif time_format and time_format not in SECONDS_PER:
        with suppress(BadTimeError):
            return datetimes(unix_seconds(text, timezone, time_format))[0]
    try:
        return datetimes(unix_seconds(text, timezone))[0]
    except BadTimeError as error:
        cause = str(error).partition(". Give")[0].rstrip(".")
        raise ValueError(f"{cause}. Write it as time_format says, or as 2020-01-17 10:00.") from None


def datetimes(seconds: Any) -> Any:
    """Unix seconds as UTC datetimes, to the millisecond."""
    return pd.to_datetime(np.round(np.multiply(seconds, 1e3)), unit="ms", utc=True)
