"""A simulated scintillator with PMTs on its left and right sides (Lamparth et al., Fig. 1).

The per-PMT events behind the paper's maps are not public. The light sharing is a plausible model, in which the inner
PMTs of a side see about twice the light of the outer ones. How much light is collected at each position is then
calibrated so that the default detector has the published untuned map.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.interpolate import RectBivariateSpline

from gpnb.analyses.scan.events import Scan, scan_from_events
from gpnb.analyses.scan.loss import Grid
from gpnb.arrays import FloatArray, Seed
from gpnb.io.samples import sample_path

#: The centre peak in channels that the paper's Lu = 22690 implies.
CENTRE_PEAK = 10_671.0
#: The scan covers this much of the scintillator's width and height.
COVERED = 0.8


def published_maps() -> tuple[Grid, FloatArray, FloatArray]:
    """The paper's Figs. 4 and 5: the grid, and the maps before and after tuning, each relative to its own centre."""
    table = pd.read_csv(sample_path("published_maps.csv"))
    before, after = (table.pivot(index="y", columns="x", values=name).to_numpy() for name in ("before", "after"))
    return Grid.of(table["x"], table["y"]), before, after


@dataclass(frozen=True)
class Detector:
    """`gains` are the PMTs' physical gains: down the left side, then down the right.

    Light falls by a factor e over `attenuation` half-widths, and a light guide gathers from within about `reach`
    half-heights. An event has `photoelectrons` in all; a share `tail` of the electrons scatter out with part of
    their energy.
    """

    gains: Sequence[float] = (1.00, 1.03, 0.98, 1.04, 1.01, 0.98, 1.07, 0.99)
    columns: int = 5
    rows: int = 7
    attenuation: float = 1.2
    reach: float = 0.58
    photoelectrons: float = 450.0
    tail: float = 0.12

    def __post_init__(self) -> None:
        if len(self.gains) % 2 or not len(self.gains):
            raise ValueError(f"The two sides have equally many PMTs, so {len(self.gains)} gains cannot be.")

    @property
    def grid(self) -> Grid:
        """The source's positions, over the range of the paper's scan."""
        return Grid.of(np.linspace(20, 320, self.columns), np.linspace(2764, 8776, self.rows))

    @property
    def pmt_positions(self) -> FloatArray:
        """(PMTs, 2), on a scintillator that runs from −1 to 1 both ways."""
        per_side = len(self.gains) // 2
        heights = 1 - (2 * np.arange(per_side) + 1) / per_side
        return np.column_stack([np.repeat([-1, 1], per_side), np.tile(heights, 2)])

    @property
    def _axes(self) -> tuple[FloatArray, FloatArray]:
        return np.linspace(-COVERED, COVERED, self.rows), np.linspace(-COVERED, COVERED, self.columns)

    @property
    def light_shares(self) -> FloatArray:
        """(rows, columns, PMTs): the part of the collected light that reaches each PMT."""
        up, across = self._axes
        pmt_across, pmt_up = self.pmt_positions.T
        sideways = np.exp(-np.abs(across[:, None] - pmt_across) / self.attenuation)
        light = sideways / (1 + ((up[:, None, None] - pmt_up) / self.reach) ** 2)
        return light / light.sum(axis=-1, keepdims=True)

    @property
    def mean_charges(self) -> FloatArray:
        """(rows, columns, PMTs), in channels, for an electron that leaves all its energy."""
        return _collection()(*self._axes)[..., None] * self.light_shares * self.gains

    @staticmethod
    def collection(across: ArrayLike, up: ArrayLike) -> FloatArray:
        """The peak at these places if all gains were 1."""
        return np.asarray(_collection().ev(up, across))

    def peaks(self, factors: ArrayLike = 1.0) -> FloatArray:
        """The noise-free map."""
        return (self.mean_charges * np.asarray(factors, dtype=float)).sum(axis=-1)

    def events(self, per_position: int = 20_000, rng: Seed = None) -> pd.DataFrame:
        """An event table: x, y, and the charges pmt0, pmt1, ..."""
        rng = np.random.default_rng(rng)
        shape = self.rows, self.columns, per_position, 1
        deposited = np.where(rng.random(shape) < self.tail, rng.power(2, shape), 1.0)
        expected = self.photoelectrons * self.light_shares[:, :, None]
        electrons = rng.poisson(deposited * expected)
        # Each photoelectron's charge scatters by half its size, and the electronics add a little noise.
        charges = (electrons + np.sqrt(0.25 * electrons + 0.3) * rng.standard_normal(electrons.shape)) / expected
        charges = (charges * self.mean_charges[:, :, None]).reshape(-1, len(self.gains))
        x, y = (np.repeat(axis.ravel(), per_position) for axis in np.meshgrid(self.grid.x, self.grid.y))
        return pd.DataFrame({"x": x, "y": y} | {f"pmt{i}": column for i, column in enumerate(charges.T)})

    def scan(self, per_position: int = 20_000, rng: Seed = None) -> Scan:
        """A simulated scan, with this many events at each position."""
        events = self.events(per_position, rng)
        return scan_from_events(events.pop("x"), events.pop("y"), events, pmts=list(events))


@cache
def _collection() -> RectBivariateSpline:
    """The peak, in channels, that a detector with equal gains would show at each place."""
    default = Detector()
    return RectBivariateSpline(
        *default._axes, CENTRE_PEAK * published_maps()[1] / (default.light_shares @ default.gains)
    )
