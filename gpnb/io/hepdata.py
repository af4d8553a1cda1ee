"""HEPData's YAML and CSV: variables with bins, and values with labelled errors."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import yaml

from gpnb.arrays import FloatArray
from gpnb.io.columns import Column, Columns
from gpnb.io.source import Source

MAX_BYTES = 20 * 10**6
MAX_DEPTH = 20
#: Aliases count as what they stand for. Nested aliases could otherwise stand for billions of values.
MAX_VALUES = 2 * 10**6
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Variable:
    """A column. Its `name` ends in its unit in brackets. Errors are the signed shifts (minus, plus), by label."""

    name: str
    values: list[Any]
    bins: tuple[FloatArray, FloatArray] | None = None
    errors: dict[str, tuple[FloatArray, FloatArray]] = field(default_factory=dict)
    qualifiers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    """One HEPData table: the variables that are binned, and those that were measured."""

    independent: list[Variable]
    dependent: list[Variable]

    def columns(self) -> Columns:
        """Named as in HEPData's CSV."""
        named: list[tuple[str, Any]] = []
        for variable in self.independent + self.dependent:
            named.append((variable.name, variable.values))
            named += zip((f"{variable.name} LOW", f"{variable.name} HIGH"), variable.bins or (), strict=False)
            prefix = f"{variable.name} " if len(self.dependent) > 1 else ""
            for label, (minus, plus) in variable.errors.items():
                named += [(f"{prefix}{label} +", plus), (f"{prefix}{label} -", minus)]
        entries: list[Column] = [(name, partial(list, values)) for name, values in named]
        return Columns(entries, len(named[0][1]), lambda row: f"row {row + 1}", ".")


def is_hepdata_csv(text: str) -> bool:
    """Whether text begins with "#: ", as HEPData's CSV does."""
    return bool(re.match(r'(sep=.)?[\s,;]*"?#: ', text))


def read_record(source: Source) -> Record:
    """The table in a HEPData file, YAML or CSV."""
    text = source.text(MAX_BYTES)
    try:
        record = _from_csv(text) if is_hepdata_csv(text) else _from_yaml(source, text)
    except (KeyError, TypeError, AttributeError, IndexError, csv.Error) as error:
        raise ValueError(f"{source.name} does not have the form of a HEPData table ({error!r}).") from None
    except ValueError as error:
        raise ValueError(f"{source.name}: {error}") from None
    if len({len(variable.values) for variable in record.independent + record.dependent}) != 1:
        raise ValueError(f"{source.name} has no variables, or variables of different lengths.")
    return Record(_told_apart(record.independent), _told_apart(record.dependent))


def _told_apart(variables: list[Variable]) -> list[Variable]:
    """Variables of one name get the qualifiers in which they differ, or else a number."""
    counts = Counter(variable.name for variable in variables)
    names: list[str] = []
    for number, variable in enumerate(variables, 1):
        name = variable.name
        if counts[name] > 1:
            twins = [other.qualifiers for other in variables if other.name == name]
            own = [
                f"{key} = {value}"
                for key, value in variable.qualifiers.items()
                if any(t.get(key) != value for t in twins)
            ]
            prefix = ", ".join(own)
            name = f"{prefix if own and f'{prefix}: {name}' not in names else number}: {name}"
        names.append(name)
    return [replace(variable, name=name) for variable, name in zip(variables, names, strict=True)]


def number(cell: Any, row: int, name: str, empty: float = np.nan) -> float:
    """A cell as a float, or `empty` if it is blank or "-". `row` and `name` are for the error message."""
    try:
        return empty if cell is None or str(cell).strip() in ("", "-") else float(cell)
    except (ValueError, TypeError):
        raise ValueError(f"row {row + 1}, column {name!r}: {str(cell)[:50]!r} is not a number.") from None


def _numbers(cells: Iterable[Any], name: str) -> FloatArray:
    return np.array([number(cell, row, name) for row, cell in enumerate(cells)])


def _shift(cell: Any, value: Any, row: int, name: str) -> float:
    if isinstance(cell, str) and cell.strip().endswith("%"):
        return number(cell.strip()[:-1], row, name) / 100 * abs(number(value, row, name))
    return number(cell, row, name, empty=0.0)


def _check_structure(text: str) -> None:
    """Counts on the parser's events, since building the objects is what recurses and grows."""
    sizes: dict[str, int] = {}
    open_nodes: list[tuple[str, int]] = []
    count = 0
    for event in yaml.parse(text, _LOADER):
        count += sizes.get(event.anchor, MAX_VALUES) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor or "", count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.ScalarEvent) and event.anchor:
            sizes[event.anchor] = 1
        if len(open_nodes) > MAX_DEPTH or count > MAX_VALUES:
            raise ValueError(f"YAML may nest {MAX_DEPTH} levels deep, and hold {MAX_VALUES:,} values with its aliases.")


def _from_yaml(source: Source, text: str) -> Record:
    try:
        _check_structure(text)
        documents = [document for document in yaml.load_all(text, _LOADER) if isinstance(document, dict)]
    except yaml.YAMLError as error:
        raise ValueError(f"not plain YAML: {' '.join(str(error).split())}") from None
    tables = {str(d.get("name", i)): d for i, d in enumerate(documents, 1) if "dependent_variables" in d}
    if not tables:
        files = [str(document["data_file"]) for document in documents if "data_file" in document]
        raise ValueError("it holds no table" + (f", but describes those in: {', '.join(files)}." if files else "."))
    table = tables[source.choose(list(tables), "table")]
    return Record(
        *([_variable(entry) for entry in table[f"{kind}_variables"]] for kind in ("independent", "dependent"))
    )


def _variable(entry: dict[str, Any]) -> Variable:
    header = entry["header"]
    rows = entry["values"]
    name = f"{header['name']} [{header['units']}]" if header.get("units") else str(header["name"])
    values = [row.get("value") for row in rows]
    bins = None
    if any("low" in row for row in rows):
        bins = _numbers((row.get("low") for row in rows), name), _numbers((row.get("high") for row in rows), name)
        middles = [(low + high) / 2 for low, high in zip(bins[0].tolist(), bins[1].tolist(), strict=True)]
        values = [middle if value is None else value for value, middle in zip(values, middles, strict=True)]
    errors: dict[str, tuple[FloatArray, FloatArray]] = {}
    for index, row in enumerate(rows):
        given = row.get("errors") or []
        for label, error in zip(_numbered(str(error.get("label", "error")) for error in given), given, strict=True):
            if label not in errors:
                errors[label] = np.zeros(len(rows)), np.zeros(len(rows))
            minus, plus = errors[label]
            shift = partial(_shift, value=values[index], row=index, name=label)
            if "symerror" in error:
                plus[index] = shift(error["symerror"])
                minus[index] = -plus[index]
            else:
                minus[index], plus[index] = shift(error["asymerror"]["minus"]), shift(error["asymerror"]["plus"])
    qualifiers = {str(item["name"]): str(item["value"]) for item in entry.get("qualifiers") or []}
    return Variable(name, values, bins, errors, qualifiers)


def _numbered(labels: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for label in labels:
        seen[label] += 1
        yield label if seen[label] == 1 else f"{label} {seen[label]}"


def _from_csv(text: str) -> Record:
    """Each block repeats the independent variables, and then has one dependent variable with its errors."""
    first_data = next((line for line in text.split("\n") if re.match(r'"?-?\.?\d', line)), "")
    separator = next((mark for mark in "\t;" if mark in first_data), ",")
    blocks: list[list[list[str]]] = []
    for cells in csv.reader(io.StringIO(re.sub("^sep=.", "", text)), delimiter=separator):
        if not any(row := [re.sub(r"^(-?\d+),(\d+([eE].*|%)?)$", r"\1.\2", cell.strip()) for cell in cells]):
            continue
        body = [line for line in blocks[-1] if not line[0].startswith("#:")] if blocks else []
        if not blocks or (body and (row[0].startswith("#:") or row[0] == body[0][0])):
            blocks.append([])
        blocks[-1].append(row)
    independent: list[Variable] = []
    dependent: list[Variable] = []
    for block in blocks:
        if len(body := [row for row in block if any(row) and not row[0].startswith("#:")]) < 2:
            continue
        if odd := [row for row in body if any(row[len(body[0]) :])]:
            raise ValueError(f"the row {','.join(odd[0])[:50]!r} has more fields than its header.")
        *axes, last = _csv_variables(body[0], [row + [""] * len(body[0]) for row in body[1:]])
        if dependent and [axis.values for axis in axes] != [axis.values for axis in independent]:
            raise ValueError("its blocks have different bins. Save them as separate files.")
        notes = [row for row in block if row[0].startswith("#:") and len(row) > 1]
        independent = axes
        dependent.append(replace(last, qualifiers={row[0][2:].strip(): "".join(row[1:]) for row in notes}))
    return Record(independent, dependent)


def _csv_variables(header: list[str], rows: list[list[str]]) -> list[Variable]:
    variables: list[Variable] = []
    for i, name in enumerate(header):
        cells = [row[i] for row in rows]
        following = [row[i + 1] for row in rows]
        if name.endswith(" LOW"):
            variables[-1] = replace(variables[-1], bins=(_numbers(cells, name), _numbers(following, name)))
        elif name.endswith(" +") and header[i + 1 : i + 2] == [f"{name[:-1]}-"]:
            values = variables[-1].values
            errors = variables[-1].errors
            label = f"{name[:-2]} {len(errors) + 1}" if name[:-2] in errors else name[:-2]
            minus, plus = (
                np.array([_shift(c, values[r], r, name) for r, c in enumerate(side)]) for side in (following, cells)
            )
            errors[label] = minus, plus
        elif name and not (name.endswith(" HIGH") or (name.endswith(" -") and header[i - 1] == f"{name[:-1]}+")):
            variables.append(Variable(name, cells))
    return variables
