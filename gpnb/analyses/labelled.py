"""Labelled events from a table: which columns are features, and which label is the signal."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpnb.io.table import Table, matches
from gpnb.verdicts import Verdict, note, warning

# These tell where an event came from, and not what it looked like. Any of them can give the label away.
_NUMBERING = r"(unnamed.*|index.*|idx|id|entry|row|(run|event|evt|lumi) ?(id|number|num|no|nr|block)?|)"
_SIMULATION = (
    r"weight(?!ed)|wgt|scale ?factor|cross ?section|channel ?number|^w$|\b(wt|sf|xsec|xsection|dsid|mc|truth|gen)\b"
)
_SIGNAL = ("signal", "sig", "s", "true", "yes", "positive")
_BACKGROUND = r"(background|bkg|bkgd|bck|bg|b|noise|false|no|negative)(\b|\d|_)"


def _words(name: str) -> str:
    """mcWeight and MC_WEIGHT are both "mc weight"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()


def _is_bookkeeping(name: str) -> bool:
    return bool(re.fullmatch(_NUMBERING, _words(name)) or re.search(_SIMULATION, _words(name)))


def labelled_events(
    table: Table, label_column: str, feature_columns: Sequence[str] = (), weight_column: str = ""
) -> pd.DataFrame:
    """The events of a table, ready for a classifier.

    Parameters
    ----------
    table
        One row per event.
    label_column
        Numbers or text.
    feature_columns
        Names or patterns. By default, all columns of numbers but the numbers of rows and runs, weights, and what only
        a simulation knows.
    weight_column
        By default `weight`, if there is such a column.

    Returns
    -------
    pandas.DataFrame
        The features, then `label` and `weight`. Its `attrs["unused"]` lists the table's other columns.
    """
    labels = table.text(label_column)
    if table.is_numeric(label_column):  # 1 and 1.0 are one class
        labels = pd.Series(numbers := table.numbers(label_column)).map("{:.15g}".format).mask(np.isnan(numbers))
    weight_column = weight_column or "weight" * ("weight" in table)
    taken = {table.names[i] for name in (label_column, weight_column) if name for i in matches(table.names, name)}
    names = [name for pattern in feature_columns for name in table.matching(pattern)] or [
        name for name in table.names if name not in taken and not _is_bookkeeping(name) and table.is_numeric(name)
    ]
    used = {table.names[i] for name in names for i in matches(table.names, name)}
    if not names or {"label", "weight"} & set(names) or taken & used:
        raise ValueError(f"feature_columns must be numbers other than the label and the weight. The file is {table!r}.")
    features = pd.DataFrame({name: table.numbers(name) for name in names})
    events = features.assign(label=labels, weight=table.numbers(weight_column) if weight_column else 1.0)
    events.attrs["unused"] = [name for name in table.names if name not in taken | used]
    return events


def signal_among(labels: Any, signal: str = "") -> str:
    """Which label is the signal.

    Parameters
    ----------
    labels
        One per event, as text.
    signal
        The user's choice, in any letter case. Without one, it is the label that says so, or else the last of those
        that do not say "background": the largest number, or the last in the alphabet.

    Returns
    -------
    str

    Examples
    --------
    >>> signal_among(["Signal", "background"])
    'Signal'
    """
    classes = sorted(set(labels), key=lambda label: (np.nan_to_num(pd.to_numeric(label, "coerce")), label.casefold()))
    if signal:
        if found := [c for c in classes if c == signal] or [c for c in classes if c.casefold() == signal.casefold()]:
            return str(found[0])
        raise ValueError(f"signal must be one of the labels {', '.join(classes[:50])}; got {signal!r}.")
    named = [label for label in classes if _words(label).partition(" ")[0] in _SIGNAL]
    others = [label for label in classes if not re.match(_BACKGROUND, _words(label))]
    return str((named or others or classes)[-1])


def check_features(events: pd.DataFrame, signal: str) -> Verdict:
    """Says what was taken for the signal and the features, and warns of a feature that is the label in disguise.

    Parameters
    ----------
    events
        From `labelled_events`.
    signal
        Its label.

    Returns
    -------
    Verdict
    """
    features = events.drop(columns=["label", "weight"])
    of_signal, of_others = features[events["label"] == signal], features[events["label"] != signal]
    # Either the ranges are apart, or the column is a code that each class has its own few values of.
    apart = (of_signal.min() > of_others.max()) | (of_signal.max() < of_others.min())
    is_shared = of_signal.isin({name: column.unique() for name, column in of_others.items()}).any()
    is_code = (features.nunique() < len(features) / 20) & ~is_shared
    advice = "If real data do not have that column, leave it out of feature_columns."
    findings = [
        warning("label_leaks", f"{name} alone tells the signal from the rest without a single mistake. {advice}")
        for name in features.columns[apart | is_code]
    ]
    findings.append(note("features", f"The signal is {signal!r}, and the features are {', '.join(features)}."))
    if unused := ", ".join(events.attrs.get("unused", ())):
        sentence = f"Not used: {unused}. To use one, name it in feature_columns or weight_column."
        findings.append(note("unused_columns", sentence))
    return Verdict(findings)
