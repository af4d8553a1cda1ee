"""The drifts of many channels that were measured together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.fit import fit_drift
from gpnb.io.table import partners
from gpnb.progress import progress_bar
from gpnb.results import Result
from gpnb.verdicts import Finding, Verdict, warning


@dataclass(frozen=True, eq=False, repr=False)
class Drifts(Result):
    """The drifts of several channels, from `gpnb.fit_drifts`. `drifts[name]` is one channel's `Drift`.

    Attributes
    ----------
    channels
        Each channel's `Drift`, by name.
    failures
        Why a channel could not be fitted, by name.
    outliers
        A table of the measurements that were left out.
    verdict
        The findings of all channels, and the rows that are outliers in several.
    """

    channels: Mapping[str, Drift]
    failures: Mapping[str, str]

    def __getitem__(self, name: str) -> Drift:
        return self.channels[name]

    def _stacked(self, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        stacked = pd.concat([table.assign(channel=name) for name, table in tables.items()], ignore_index=True)
        return stacked if len(tables) + len(self.failures) > 1 else stacked.drop(columns="channel")

    def table(self, time: Any = None) -> pd.DataFrame:
        """The corrections of all channels, one below the other.

        Parameters
        ----------
        time
            Datetimes, text or Unix seconds. The default covers the measurements, finely enough to interpolate linearly.

        Returns
        -------
        pandas.DataFrame
            The columns time (UTC), correction and error; and channel, if there are several.

        Examples
        --------
        >>> drifts.table(["2020-01-18", "2020-01-19"])["correction"].round(3).tolist()
        [1.002, 1.002]
        """
        return self._stacked({name: drift.table(time) for name, drift in self.channels.items()})

    @property
    def outliers(self) -> pd.DataFrame:
        """The measurements that were left out: row, time, peak and error; and the channel, if there are several."""
        return self._stacked({name: drift.outliers.reset_index() for name, drift in self.channels.items()})

    def summary(self) -> pd.DataFrame:
        """The numbers to quote, with one row per channel.

        Returns
        -------
        pandas.DataFrame
            Those of `Drift.summary`, and whether the channel's verdict is ok.

        Examples
        --------
        >>> drifts.summary()[["kernel", "points", "ok"]]
                   kernel  points    ok
        channel
        peak     matern32     260  True
        """
        rows: dict[str, dict[str, Any]] = {
            name: drift.summary() | {"ok": drift.verdict.ok} for name, drift in self.channels.items()
        }
        for row in rows.values():
            row["time_scale_low"], row["time_scale_high"] = row.pop("time_scale_interval_hours")
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("channel")

    def _findings(self) -> Iterator[Finding]:
        if len(self.channels) == 1 and not self.failures:
            yield from next(iter(self.channels.values())).verdict.findings
            return
        flagged = defaultdict(list)
        for name, drift in self.channels.items():
            for row, time in drift.outliers["time"].items():
                flagged[row, time].append(name)
        shared = sorted((item for item in flagged.items() if len(item[1]) > 1), key=lambda item: -len(item[1]))
        for name, reason in self.failures.items():
            yield warning("channel_failed", f"{name} could not be fitted: {reason}")
        for (row, time), names in shared[:5]:
            yield warning(
                "shared_outlier",
                f"Row {row} ({time.round('s'):%Y-%m-%d %H:%M:%S} UTC) is an outlier in {', '.join(names)}. "
                "That whole measurement is suspect.",
                row=row,
            )
        if more := len(shared[5:]):
            yield warning("shared_outlier", f"{more} more rows are outliers in several channels: see .outliers.")
        yield from _gathered({name: drift.verdict for name, drift in self.channels.items()})

    def _rows(self) -> Iterator[tuple[str, str]]:
        for name, drift in self.channels.items():
            found = f"{len(drift.rejected)} outlier(s), {len(drift.series.steps)} step(s), {drift.missing} missing"
            yield name, f"reference {drift.reference:.5g}, time scale {drift.time_scale:.3g} h, {found}"


def _gathered(verdicts: Mapping[str, Verdict]) -> Iterator[Finding]:
    """Each channel's findings. Those of one code are spelt out for the first channel alone."""
    by_code: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for name, verdict in verdicts.items():
        for finding in verdict.findings:
            by_code[finding.code][name].append(finding)
    for by_channel in by_code.values():
        (first, findings), *others = by_channel.items()
        sentence = f"{first}: {' '.join(map(str, findings))}"
        if others:
            but = "" if all(theirs == findings for _, theirs in others) else ", with other numbers"
            sentence += f" Likewise in {', '.join(dict(others))}{but}."
        yield replace(findings[0], sentence=sentence)


def fit_drifts(
    time: Any,
    peaks: Any,
    peak_errs: Any = None,
    *,
    kind: Literal["gain", "offset"] = "gain",
    group: ArrayLike | None = None,
    steps: Sequence[Any] = (),
    covariate: Any = None,
    kernel: str = "auto",
    find_steps: bool = True,
    find_outliers: bool = True,
    timezone: str | None = None,
) -> Drifts:
    """Fits a drift to each of several channels that were measured at the same times.

    A channel that cannot be fitted is named in the verdict, and does not stop the others.

    Parameters
    ----------
    time
        Of each row: datetimes, text or Unix seconds.
    peaks
        One column per channel: a DataFrame, a dict or an array.
    peak_errs
        Their standard deviations, in the same shape. Columns are paired by name, as err_left with peak_left; or by
        their order, if the names do not pair up.
    kind, group, steps, covariate, kernel, find_steps, find_outliers, timezone
        As for `gpnb.fit_drift`, and the same for all channels.

    Returns
    -------
    Drifts
        `drifts[name]` is one channel's `Drift`.

    Examples
    --------
    >>> peaks = {"left": table.numbers("peak"), "right": table.numbers("peak") / 2}
    >>> drifts = gpnb.fit_drifts(table.times("time"), peaks)
    >>> round(drifts["left"].reference, -1), round(drifts["right"].reference, -1)
    (10660.0, 5330.0)
    """
    values = pd.DataFrame(peaks)
    errors = None if peak_errs is None else pd.DataFrame(peak_errs)
    if errors is not None and errors.shape != values.shape:
        raise ValueError(f"peaks has the shape {values.shape}, but peak_errs {errors.shape}.")
    if errors is not None and None not in (places := partners(list(map(str, values)), list(map(str, errors)))):
        errors = errors.iloc[:, places]
    channels, failures = {}, {}
    for place, name in enumerate(progress_bar(values.columns, show=values.shape[1] > 1, unit="channels")):
        try:
            channels[str(name)] = fit_drift(
                time,
                values.iloc[:, place],
                None if errors is None else errors.iloc[:, place],
                kind=kind,
                group=group,
                steps=steps,
                covariate=covariate,
                kernel=kernel,
                find_steps=find_steps,
                find_outliers=find_outliers,
                timezone=timezone,
            )
        except ValueError as error:  # one dead channel should not cost the others
            failures[str(name)] = str(error)
    if not channels:
        raise ValueError(next(iter(failures.values()), "peaks has no columns."))
    return Drifts(channels, failures)
