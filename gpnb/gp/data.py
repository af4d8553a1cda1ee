"""Checked training data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, IntArray, as_floats, read_only


def as_points(x: ArrayLike, inputs: int | None = None, missing_ok: bool = False) -> FloatArray:
    """`x` as an (n, d) array. A flat array is n points of one input, or one point if `inputs` > 1."""
    points = np.atleast_1d(as_floats(x, "x"))
    if points.ndim == 1:
        points = points[None, :] if inputs not in (None, 1) and len(points) == inputs else points[:, None]
    if points.ndim != 2 or inputs not in (None, points.shape[1]):
        raise ValueError(f"x must have one row per point and {inputs or 'd'} column(s); its shape is {np.shape(x)}.")
    if not missing_ok and not np.isfinite(points).all():
        raise ValueError("x holds NaN or infinite values.")
    return points


def column_names(x: object) -> tuple[str, ...]:
    return tuple(map(str, getattr(x, "columns", ())))


def in_order(x: Any, names: tuple[str, ...]) -> Any:
    """A DataFrame's columns in the order of those that a model was fitted to."""
    found = column_names(x)
    if len(names) < 2 or not found:
        return x
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"x has no column {missing[0]!r}. The model's inputs are: {', '.join(names)}.")
    return x.iloc[:, [found.index(name) for name in names]]


@dataclass(frozen=True, eq=False)
class Data:
    """Points `x` (n, d), values `y` (n,), and the `variances` (n,) of their given errors.

    If the errors are correlated, those are the diagonal of `covariance`. `dropped` counts the rows that were left out
    because of a NaN. Each of the `nuisance` columns enters y with an unknown coefficient, but is no part of the
    function.
    """

    x: FloatArray
    y: FloatArray
    variances: FloatArray
    dropped: int = 0
    nuisance: Mapping[str, FloatArray] = field(default_factory=dict)
    covariance: FloatArray | None = None

    @classmethod
    def of(cls, x: FloatArray, y: FloatArray, errors: FloatArray, dropped: int = 0) -> "Data":
        """From variances (n,) or a covariance (n, n)."""
        if errors.ndim == 1:
            return cls(x, y, errors, dropped)
        return cls(x, y, np.diagonal(errors), dropped, covariance=errors)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def order(self) -> IntArray | slice:
        """The rows by their first input. Time series usually come sorted, and then need no copy."""
        first = self.x[:, 0]
        return slice(None) if np.all(first[1:] >= first[:-1]) else np.argsort(first, kind="stable")

    def take(self, rows: IntArray) -> "Data":
        nuisance = {name: column[rows] for name, column in self.nuisance.items()}
        covariance = None if self.covariance is None else self.covariance[np.ix_(rows, rows)]
        return Data(self.x[rows], self.y[rows], self.variances[rows], self.dropped, nuisance, covariance)


def checked_data(x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, ycov: ArrayLike | None = None) -> Data:
    """The user's arrays as `Data`, without the rows that hold a NaN."""
    values = _column(y, "y")
    points = as_points(x, missing_ok=True)
    if len(points) != len(values):
        raise ValueError(f"x has {len(points)} points but y has {len(values)}.")
    if yerr is not None and ycov is not None:
        raise ValueError("Give yerr or ycov, not both: add yerr² to the diagonal of ycov.")
    errors = _variances(yerr, len(values)) if ycov is None else _covariance(ycov, len(values))
    data = Data.of(points, values, errors)
    for name, array in ("x", points), ("y", values), ("The error", data.variances):
        if np.isinf(array).any():
            raise ValueError(f"{name} is infinite in row {np.argwhere(np.isinf(array))[0, 0]}. Use NaN to skip a row.")
    missing = np.isnan(points).any(axis=1) | np.isnan(values) | np.isnan(data.variances)
    if missing.all():
        raise ValueError("There are no data: " + ("every row holds a NaN." if len(values) else "y is empty."))
    if missing.any():
        data = replace(data.take(np.flatnonzero(~missing)), dropped=int(missing.sum()))
    if data.covariance is not None:
        _check_covariance(read_only(data.covariance))
    for array in data.x, data.y, data.variances:
        read_only(array)
    return data


def _column(values: ArrayLike, name: str) -> FloatArray:
    array = np.atleast_1d(as_floats(values, name))
    if array.shape[1:] not in ((), (1,)):
        hint = " A covariance matrix goes into ycov=." if name == "yerr" else ""
        raise ValueError(f"{name} must hold one number per point; its shape is {array.shape}.{hint}")
    return array.ravel()


def _variances(yerr: ArrayLike | None, count: int) -> FloatArray:
    errors = _column(0.0 if yerr is None else yerr, "yerr")
    if len(errors) not in (1, count):
        raise ValueError(f"yerr has {len(errors)} values but y has {count}.")
    if (errors < 0).any():
        raise ValueError(f"yerr is negative in row {np.argmax(errors < 0)}.")
    return np.broadcast_to(errors, count) ** 2


def _covariance(ycov: ArrayLike, count: int) -> FloatArray:
    matrix = as_floats(ycov, "ycov")
    if matrix.shape != (count, count):
        raise ValueError(f"ycov must be {count} × {count}; its shape is {matrix.shape}.")
    return matrix


def _check_covariance(matrix: FloatArray) -> None:
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale == 0] = 1
    correlation = matrix / np.outer(scale, scale)
    if not np.allclose(correlation, correlation.T, atol=1e-8):
        raise ValueError("ycov must be symmetric and finite.")
    try:
        np.linalg.cholesky(correlation + 1e-8 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise ValueError("ycov is no covariance matrix: it has a negative eigenvalue.") from None
