"""The drifts of many channels that were measured together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.fit import fit_drift
from gpnb.io.table import partners
from gpnb.progress import progress_bar
from gpnb.results import Result
from gpnb.verdicts import Finding, Verdict, warning


@dataclass(frozen=True, eq=False, repr=False)
class Drifts(Result):
    """`drifts[name]` is one channel's `Drift`. `failures` says why a channel has none."""

    channels: Mapping[str, Drift]
    failures: Mapping[str, str]

    def __getitem__(self, name: str) -> Drift:
        return self.channels[name]

    def _stacked(self, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        stacked = pd.concat([table.assign(channel=name) for name, table in tables.items()], ignore_index=True)
        return stacked if len(tables) + len(self.failures) > 1 else stacked.drop(columns="channel")

    def table(self, time: Any = None) -> pd.DataFrame:
        """Time, correction and error; and the channel, if there are several."""
        return self._stacked({name: drift.table(time) for name, drift in self.channels.items()})

    @property
    def outliers(self) -> pd.DataFrame:
        return self._stacked({name: drift.outliers.reset_index() for name, drift in self.channels.items()})

    def summary(self) -> pd.DataFrame:
        """One row per channel."""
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


def fit_drifts(time: Any, peaks: Any, peak_errs: Any = None, **options: Any) -> Drifts:
    """`fit_drift` for each column of `peaks`: a DataFrame, a dict or an array.

    `peak_errs` are paired with them by name, as err_left with peak_left. If the names do not pair up, by their order.
    """
    values, errors = pd.DataFrame(peaks), None if peak_errs is None else pd.DataFrame(peak_errs)
    if errors is not None and errors.shape != values.shape:
        raise ValueError(f"peaks has the shape {values.shape}, but peak_errs {errors.shape}.")
    if errors is not None and None not in (places := partners(list(map(str, values)), list(map(str, errors)))):
        errors = errors.iloc[:, places]
    channels, failures = {}, {}
    for place, name in enumerate(progress_bar(values.columns, show=values.shape[1] > 1, unit="channels")):
        try:
            channels[str(name)] = fit_drift(
                time, values.iloc[:, place], None if errors is None else errors.iloc[:, place], **options
            )
        except ValueError as error:  # one dead channel should not cost the others
            failures[str(name)] = str(error)
    if not channels:
        raise ValueError(next(iter(failures.values()), "peaks has no columns."))
    return Drifts(channels, failures)
