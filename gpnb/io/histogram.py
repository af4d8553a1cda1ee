"""A histogram with its errors, and how objects from NumPy and the UHI libraries become one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpnb.arrays import FloatArray, as_floats

MAX_BINS = 10**7
_ENERGIES = ("ev", "kev", "mev", "gev", "tev")


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """A histogram of one or two variables, from `gpnb.read_histogram`.

    Attributes
    ----------
    axes, axis_names
        The bin edges and the label of each variable. For one variable, there is also `edges`.
    values
        The contents, with one dimension for each axis. NaN for a bin that has no value.
    errors
        The signed shifts (minus, plus), by label; `error` is their total. Plain counts have none.
    name
        The label of the contents.
    per
        None, unless the values are a density: then 20 for "Events / 20 GeV", in the unit of the edges.
    notes
        What was assumed or left out in reading.
    """

    axes: tuple[FloatArray, ...]
    values: FloatArray
    errors: Mapping[str, tuple[FloatArray, FloatArray]] = field(default_factory=dict)
    name: str = ""
    axis_names: tuple[str, ...] = ("",)
    per: float | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.values.shape != tuple(len(edges) - 1 for edges in self.axes):
            counts = " and ".join(str(len(edges)) for edges in self.axes)
            raise ValueError(f"Values of shape {self.values.shape} need one edge more than bins; there are {counts}.")
        if not all(np.all(edges[1:] > edges[:-1]) for edges in self.axes):
            raise ValueError("The bin edges must rise.")

    def __repr__(self) -> str:
        spans = " × ".join(f"{len(edges) - 1} bins from {edges[0]:g} to {edges[-1]:g}" for edges in self.axes)
        errors = f"; errors: {', '.join(self.errors)}" if self.errors else ""
        density = f"; a density, per {self.per:g}" if self.per else ""
        return "\n".join([f"{self.name or 'histogram'}: {spans}{density}{errors}", *self.notes])

    @property
    def edges(self) -> FloatArray:
        """The bin edges of a histogram of one variable: one more than there are bins."""
        if len(self.axes) != 1:
            raise ValueError(f"Expected a histogram of one variable; this has {len(self.axes)}.")
        return self.axes[0]

    @property
    def error(self) -> FloatArray | None:
        """All errors in quadrature, each as the mean size of its two sides. None if there are none."""
        sizes = [(np.abs(minus) + np.abs(plus)) / 2 for minus, plus in self.errors.values()]
        return np.sqrt(np.sum(np.square(sizes), axis=0)) if sizes else None

    def between(self, low: float = -np.inf, high: float = np.inf) -> "Histogram":
        """The bins that lie wholly inside a range. Bins that are open at one end never do.

        Parameters
        ----------
        low, high
            In the unit of the edges. By default, there is no limit on that side.

        Returns
        -------
        Histogram

        Examples
        --------
        >>> gpnb.read_histogram(([5, 8, 3], [0, 10, 20, 30])).between(5, 30).edges
        array([10., 20., 30.])
        """
        edges = self.edges
        margin = 1e-6 * np.diff(self.edges).min()
        inside = np.flatnonzero(np.isfinite(edges) & (edges >= low - margin) & (edges <= high + margin))
        if len(inside) < 2:
            raise ValueError(f"No bin lies between {low:g} and {high:g}. They run from {edges[0]:g} to {edges[-1]:g}.")
        bins = inside[:-1]
        dropped = len(edges) - len(inside)
        errors = {label: (minus[bins], plus[bins]) for label, (minus, plus) in self.errors.items()}
        notes = (*self.notes, f"{dropped} bin(s) outside the range were left out.") if dropped else self.notes
        return replace(self, axes=(edges[inside],), values=self.values[bins], errors=errors, notes=notes)

    def per_bin(self) -> tuple[FloatArray, FloatArray | None]:
        """The contents of the bins and their errors: a density is multiplied by the bin widths.

        Returns
        -------
        contents : ndarray
        errors : ndarray or None
            None if the histogram has no errors.

        Examples
        --------
        >>> with open("density.csv", "w") as file:
        ...     print("low,high,Events / 10 GeV", "0,10,8", "10,30,3", "30,70,1", sep="\\n", file=file)
        >>> gpnb.read_histogram("density.csv").per_bin()
        (array([8., 6., 4.]), None)
        """
        widths = 1.0 if self.per is None else np.diff(self.edges) / self.per
        error = self.error
        return self.values * widths, None if error is None else error * widths


def same_edges(a: FloatArray, b: FloatArray) -> bool:
    """Whether two binnings agree, to a hundredth of the narrowest bin."""
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=0.01 * np.diff(b).min())


def symmetric(errors: FloatArray) -> dict[str, tuple[FloatArray, FloatArray]]:
    """Standard deviations in the form of `Histogram.errors`."""
    return {"error": (-errors, errors)}


def density_step(name: str, axis_name: str) -> float | None:
    """In the unit of the axis: 20 for 'Events / 20 GeV', 1 for 'pb/GeV' or 'dσ/dφ', and None for 'Events / bin'."""
    name, axis_name = (re.sub(r"\\(mathrm|text|rm|[,; ])|[${}\\#~]", "", text) for text in (name, axis_name))
    own = re.findall(r"[\[(]\s*(\w+)[^\[(]*[\])]\s*$", axis_name) or re.findall("(?i)[_ ]([kmgt]?ev)$", axis_name)
    unit = "|".join(["[kmgt]?ev", *map(re.escape, own)])
    if found := re.search(rf"(?:/|\bper\b)[\s(]*(\d*\.?\d+)?\s*({unit})\b", name, re.IGNORECASE):
        per = found[2].lower()
        axis = (own[0] if own else found[2]).lower()
        if per != axis and not {per, axis} <= set(_ENERGIES):
            raise ValueError(f"The contents are per {found[2]}, but the bins are in {own[0]}. Relabel one of them.")
        return float(found[1] or 1) * (1 if per == axis else 1e3 ** (_ENERGIES.index(per) - _ENERGIES.index(axis)))
    if found := re.search(r"(?:events|entries|counts)\s*/[\s(]*(\d*\.?\d+)[\s)\]]*$", name, re.IGNORECASE):
        return float(found[1])
    return 1.0 if re.search(r"(?:^|[\s*)])d(?!ata|ijet)[^/\s]+\s?/\s?d\w|\bdensity\b", name, re.IGNORECASE) else None


def from_numpy(parts: tuple[Any, ...]) -> Histogram:
    """What `histogram`, `histogram2d` or `histogramdd` return."""
    values = as_floats(parts[0], "A histogram's values")
    axes = parts[1] if values.ndim > 1 and len(parts) == 2 else parts[1 : 1 + values.ndim]
    return Histogram(tuple(as_floats(edges, "Bin edges") for edges in axes), values, axis_names=("",) * values.ndim)


def from_uhi(histogram: Any, name: str = "", axis_names: tuple[str, ...] = ()) -> Histogram:
    """Any object with the plotting protocol of the Unified Histogram Interface."""
    axes = []
    for axis in histogram.axes:
        bins = [(i, i + 1) if isinstance(i, int) else tuple(i) for i in (axis[k] for k in range(len(axis)))]
        if any(before[-1] != after[0] for before, after in pairwise(bins)) or isinstance(axis[0], str):
            raise ValueError("A histogram of categories has no bin edges.")
        axes.append(np.array([bins[0][0], *(high for _, high in bins)], dtype=np.float64))
    values = as_floats(histogram.values(), "A histogram's values")
    variances = histogram.variances()
    counts = variances is not None and np.array_equal(variances, values) and not np.any(values % 1)
    errors = {} if counts or variances is None else symmetric(np.sqrt(np.abs(as_floats(variances, "variances"))))
    axis_names = axis_names or tuple(str(getattr(axis, "label", "")) for axis in histogram.axes)
    notes = []
    if variances is None:
        notes.append("The histogram was weighted or scaled, and did not keep its variances.")
    if hasattr(histogram, "to_numpy") and histogram.kind == "COUNT":
        outside = float(np.sum(histogram.to_numpy(flow=True)[0], dtype=np.float64) - values.sum())
        if abs(outside) > 1e-6 * np.abs(values).sum() or (counts and outside):
            notes.append(f"{outside:g} entries in the underflow and overflow were left out.")
    per = None if counts or len(axes) > 1 else density_step(name, axis_names[0])
    return Histogram(tuple(axes), values, errors, name, axis_names, per, tuple(notes))
