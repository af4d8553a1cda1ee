"""The loss of a map of peak positions (Lamparth et al., Eqs. 12–14), in channels²."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, as_floats


def _mirror_pairs(positions: FloatArray, axis: float) -> list[tuple[int, int]]:
    """Index pairs that mirror each other about `axis`, outermost first, to a tenth of the smallest step."""
    tolerance = 0.1 * np.diff(positions).min(initial=np.inf)
    matches = np.abs(positions + positions[:, None] - 2 * axis) < tolerance
    return [(int(i), int(j)) for i, j in np.argwhere(np.triu(matches, 1))]


@dataclass(frozen=True, eq=False)
class Grid:
    """The positions of a scan, both ascending, and the detector's centre. A map has the shape (len(y), len(x))."""

    x: FloatArray
    y: FloatArray
    centre: tuple[float, float]

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, centre: ArrayLike | None = None) -> "Grid":
        """Left out, the centre is the middle of the scanned area."""
        xs, ys = np.unique(as_floats(x, "x")), np.unique(as_floats(y, "y"))
        middle = np.array([xs[0] + xs[-1], ys[0] + ys[-1]]) / 2 if centre is None else as_floats(centre, "centre")
        if middle.shape != (2,) or not (xs[0] <= middle[0] <= xs[-1] and ys[0] <= middle[1] <= ys[-1]):
            raise ValueError(f"centre must be an (x, y) within the scanned area; got {centre!r}.")
        return cls(xs, ys, (float(middle[0]), float(middle[1])))

    @property
    def shape(self) -> tuple[int, int]:
        """That of a map: (rows, columns)."""
        return len(self.y), len(self.x)

    def label(self, position: int) -> str:
        """Internal: the x and y of an entry of the flattened map, as text."""
        row, column = divmod(position, len(self.x))
        return f"x = {self.x[column]:g}, y = {self.y[row]:g}"

    @cached_property
    def centre_weights(self) -> FloatArray:
        """Weights on the flattened map that give its value at the centre, between the points if need be."""
        along_y, along_x = (
            [np.interp(middle, positions, unit) for unit in np.eye(len(positions))]
            for middle, positions in zip(self.centre[::-1], (self.y, self.x), strict=True)
        )
        return np.outer(along_y, along_x).ravel()

    @cached_property
    def asymmetry(self) -> FloatArray:
        """The matrix that turns a flattened map into the terms of Eq. 14, whose squares add up to Ls.

        Positions are mirrored about the centre, and those without a partner are left out.
        """
        unit = np.eye(self.x.size * self.y.size).reshape(*self.shape, -1)
        rows = len(self.y)
        terms = []
        outer = sorted({0, len(self.x) - 1})
        if pairs := _mirror_pairs(self.x, self.centre[0]):
            outer = list(pairs[0])
            terms += list((unit[:, outer[0]] - unit[:, outer[1]]) * np.sqrt(0.5 / rows))
        for bottom, top in _mirror_pairs(self.y, self.centre[1]):
            terms += [(unit[top, column] - unit[bottom, column]) * np.sqrt(0.5 / (rows - 1)) for column in outer]
        return np.reshape(terms, (len(terms), unit.shape[-1]))


@dataclass(frozen=True, repr=False)
class Loss:
    """How far a map is from flat and symmetric, in channels².

    Attributes
    ----------
    uniformity
        Lu (Eq. 13): the mean squared difference between the peaks and the reference, or the target.
    symmetry
        Ls (Eq. 14): from the differences between mirrored positions on the outer columns, times `symmetry_weight`.
    total
        Their sum.
    """

    uniformity: float
    symmetry: float

    @property
    def total(self) -> float:
        """L = Lu + Ls (Eq. 12)."""
        return self.uniformity + self.symmetry

    def __repr__(self) -> str:
        figures = [
            f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in (self.total, self.uniformity, self.symmetry)
        ]
        return "L = {}, of which Lu = {} and Ls = {}".format(*figures)


@dataclass(frozen=True, eq=False)
class MapLoss:
    """The loss as a sum of squares. `aim` is the wanted map: flat at the reference μc, unless there is a target."""

    grid: Grid
    aim: FloatArray
    symmetry_weight: float = 1.0

    @classmethod
    def about(
        cls, grid: Grid, reference: float, target: ArrayLike | None = None, symmetry_weight: float = 1.0
    ) -> "MapLoss":
        """The loss for a map that is flat, or shaped like `target`, and is `reference` at the centre."""
        shape = np.ones(grid.shape) if target is None else as_floats(target, "target")
        if shape.shape != grid.shape or not np.all(shape > 0):
            raise ValueError(
                f"target must be a positive map of the shape {grid.shape}, one row per y; got {shape.shape}."
            )
        if not symmetry_weight >= 0:
            raise ValueError(f"symmetry_weight must be 0 or more; got {symmetry_weight}.")
        return cls(grid, reference * shape / (grid.centre_weights @ shape.ravel()), symmetry_weight)

    @cached_property
    def matrix(self) -> FloatArray:
        """Turns the flattened map − aim into residuals: first those of Eq. 13, then those of Eq. 14."""
        size = self.grid.asymmetry.shape[1]
        return np.vstack([np.eye(size) / np.sqrt(size), np.sqrt(self.symmetry_weight) * self.grid.asymmetry])

    def residuals(self, peaks: FloatArray) -> FloatArray:
        """The terms whose squares add up to the loss of a map."""
        return self.matrix @ np.ravel(peaks - self.aim)

    def split(self, residuals: FloatArray) -> Loss:
        """The two parts of the loss, from its residuals."""
        uniformity, symmetry = np.split(residuals**2, [self.matrix.shape[1]])
        return Loss(float(uniformity.sum()), float(symmetry.sum()))

    def __call__(self, peaks: FloatArray) -> Loss:
        return self.split(self.residuals(peaks))
