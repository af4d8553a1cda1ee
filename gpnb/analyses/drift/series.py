"""A calibration series, and the GP model of its pointwise corrections."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from gpnb.arrays import FloatArray, IntArray
from gpnb.gp.data import Data
from gpnb.gp.exact import GP
from gpnb.gp.kernel import Kernel
from gpnb.gp.posterior import Posterior

#: The fields of a series that have one entry per measurement.
COLUMNS = ("rows", "time", "value", "error", "group")


@dataclass(frozen=True, order=True)
class Step:
    """A jump at some time from `earliest` to `latest`, in Unix seconds. For a declared one, the two are equal."""

    earliest: float
    latest: float

    @property
    def name(self) -> str:
        """Of its term in the model."""
        return f"step at {self.latest}"

    def chance_passed(self, time: FloatArray) -> FloatArray:
        if self.earliest == self.latest:
            return (time >= self.latest).astype(np.float64)
        return np.clip((time - self.earliest) / (self.latest - self.earliest), 0, 1)


@dataclass(frozen=True, eq=False)
class Series:
    """Measurements in the order of time. `rows` are their places in the user's arrays, and `group` counts from 0.

    `error` is 0 if there is none. `covariate` is a GP of, say, the temperature against time.
    """

    kind: Literal["gain", "offset"]
    rows: IntArray
    time: FloatArray
    value: FloatArray
    error: FloatArray
    group: IntArray
    steps: tuple[Step, ...] = ()
    covariate: Posterior | None = None
    #: Each group's reference over its mean. It differs from 1 (or 0) if the groups saw different parts of the drift.
    shifts: dict[int, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def take(self, chosen: IntArray) -> "Series":
        return replace(self, **{name: getattr(self, name)[chosen] for name in COLUMNS})

    @property
    def neutral(self) -> float:
        return 1.0 if self.kind == "gain" else 0.0

    @cached_property
    def references(self) -> dict[int, float]:
        """Each group's error-weighted mean."""
        references = {}
        for group in np.unique(self.group).tolist():
            rows, shift = self.group == group, self.shifts.get(group, self.neutral)
            mean = float(np.average(self.value[rows], weights=self.error[rows] ** -2 if self.error.all() else None))
            references[group] = mean * shift if self.kind == "gain" else mean + shift
        return references

    def pointwise(self, other: "Series | None" = None) -> tuple[FloatArray, FloatArray]:
        """The correction that each measurement alone would give, and its error; of `other` measurements, if given."""
        of = other or self
        table = np.full(max(int(of.group.max()), max(self.references)) + 1, np.nan)
        table[list(self.references)] = list(self.references.values())
        if self.kind == "offset":
            return table[of.group] - of.value, of.error
        return (correction := table[of.group] / of.value), correction * of.error / of.value

    def prior(self, kernel: Kernel) -> GP:
        """Steps and the covariate are terms of unknown size."""
        shapes: dict[str, Callable[[FloatArray], FloatArray]] = {step.name: step.chance_passed for step in self.steps}
        if covariate := self.covariate:
            shapes["covariate"] = lambda time: covariate.solver.predict(time[:, None])[0]
        return GP(kernel, self.neutral, terms={name: self._centred(shape) for name, shape in shapes.items()})

    def _centred(self, shape: Callable[[FloatArray], FloatArray]) -> Callable[[FloatArray], FloatArray]:
        """A term averages to 0 over the series, so that the mean stays neutral."""
        average = shape(self.time[:: 1 + len(self) // 5000]).mean()
        return lambda x: shape(x[:, 0]) - average

    def data(self) -> Data:
        """Each group after the first has an unknown level, since its reference is itself measured."""
        correction, error = self.pointwise()
        members = {f"group {group}": self.group == group for group in list(self.references)[1:]}
        levels = {name: is_member - is_member.mean() for name, is_member in members.items()}
        return Data(self.time[:, None], correction, error**2, nuisance=levels)

    def fit(self, kernel: Kernel) -> Posterior:
        return self.prior(kernel).best_fit(self.data())

    def levelled(self, posterior: Posterior) -> "Series":
        """With the groups' references moved to where this fit of it puts them."""
        if not (levels := posterior.data.nuisance):
            return self
        excess = np.sum([posterior.solver.coefficient(name).value * column for name, column in levels.items()], axis=0)
        shifts = {}
        for group in self.references:
            rows, before = self.group == group, self.shifts.get(group, self.neutral)
            shifts[group] = float(
                before * (1 - excess[rows][0] / posterior.data.y[rows].mean())
                if self.kind == "gain"
                else before - excess[rows][0]
            )
        return replace(self, shifts=shifts)
