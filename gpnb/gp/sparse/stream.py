"""Data that are read piece by piece, and never copied whole: they may be a memory map larger than the memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, IntArray, as_floats
from gpnb.gp.data import Data, as_points, column_names
from gpnb.gp.sparse.likelihoods import Likelihood

CHUNK = 2**15


@dataclass(frozen=True, eq=False)
class Batch(Data):
    """Rows without a missing value. The likelihood sees f + `offset`: the known mean, and the log of any exposure."""

    offset: FloatArray | Any = None

    def take(self, rows: IntArray | slice) -> "Batch":
        return Batch(self.x[rows], self.y[rows], self.variances[rows], offset=self.offset[rows])


@dataclass(frozen=True, eq=False)
class Stream:
    columns: dict[str, Any]
    known_mean: Callable[[FloatArray], FloatArray]
    likelihood: Likelihood
    names: tuple[str, ...]

    @classmethod
    def of(cls, known_mean: Callable[[FloatArray], FloatArray], likelihood: Likelihood, **given: ArrayLike) -> "Stream":
        """From x, y, yerr and exposure. The last two may be single numbers."""
        columns = {name: np.asanyarray(values) for name, values in given.items()}
        count = len(np.atleast_1d(columns["y"]))
        for name, values in columns.items():
            if values.ndim == 0 and name in ("yerr", "exposure"):
                columns[name] = np.broadcast_to(values, count)
            elif values.shape[:1] != (count,) or (name != "x" and values.size != count):
                raise ValueError(
                    f"{name} must have one row for each of the {count} values of y; its shape is {values.shape}."
                )
        return cls(columns, known_mean, likelihood, column_names(given["x"]))

    def __len__(self) -> int:
        return len(self.columns["y"])

    def rows(self, rows: IntArray) -> Batch:
        """`rows` ascend."""
        chosen = slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows
        x = as_points(self.columns["x"][chosen], missing_ok=True)
        y, yerr, exposure = (as_floats(self.columns[name][chosen], name).ravel() for name in ("y", "yerr", "exposure"))
        total = x.sum(axis=1) + y + yerr + exposure
        faults = {
            "holds an infinite value": np.isinf(total),
            "has a negative yerr": yerr < 0,
            "has no positive exposure": exposure <= 0,
        }
        for fault, found in faults.items():
            if found.any():
                raise ValueError(f"Row {rows[found.argmax()]} {fault}. Use NaN to skip a row.")
        kept = ~np.isnan(total) if np.isnan(total).any() else slice(None)
        self.likelihood.check(y[kept])
        offset = self.known_mean(x[kept]) + np.log(exposure[kept])
        return Batch(x[kept], y[kept], yerr[kept] ** 2, len(rows) - len(offset), offset=offset)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        """One row from each of `size` equal stretches: fair to sorted data, and kind to a disk."""
        edges = np.arange(min(size, len(self)) + 1) * len(self) // max(min(size, len(self)), 1)
        return self.rows(rng.integers(edges[:-1], edges[1:]))

    def chunks(self) -> Iterator[Batch]:
        """All rows. The chunks come from all over the data, so that an interrupted pass has seen a fair part."""
        for start in np.random.default_rng(0).permutation(np.arange(0, len(self), CHUNK)):
            yield self.rows(np.arange(start, min(start + CHUNK, len(self))))
