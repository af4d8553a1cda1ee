"""What a search knows: its evaluations, the goal that scores them, and what a method proposes next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from gpnb.arrays import FloatArray, read_only
from gpnb.bo.bounds import Bounds
from gpnb.verdicts import Finding

#: "least squares", "minimum" or "maximum"; for two objectives, one of the last two each, joined by " and ".
Goal: TypeAlias = str


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point in the user's units, and what it gave: its objectives and constraints, or its residuals.

    One that is "struck" was taken out by hand. It keeps its row, and nothing is learnt from it. One that is
    "withdrawn" was asked for, but will never get a result.
    """

    x: FloatArray
    status: Literal["pending", "ok", "failed", "struck", "withdrawn"] = "pending"
    values: FloatArray = field(default_factory=lambda: np.empty(0))
    errors: FloatArray = field(default_factory=lambda: np.empty(0))
    message: str = ""
    memo: Mapping[str, Any] = field(default_factory=dict)
    #: That of its proposal. None also for a point that no method has proposed.
    promised: float | None = None

    def __post_init__(self) -> None:
        for array in self.x, self.values, self.errors:
            read_only(array)

    @property
    def is_finished(self) -> bool:
        """Whether it has a row in a study's history."""
        return self.status not in ("pending", "withdrawn")

    def says_the_same_as(self, other: "Evaluation") -> bool:
        """Internal: whether both have the same status, point and result."""
        mine, theirs = (np.concatenate([entry.x, entry.values, entry.errors]) for entry in (self, other))
        return self.status == other.status and np.array_equal(mine, theirs)


#: Turns the successful evaluations into one row of residuals each, where the stored values are not the residuals.
ToResiduals: TypeAlias = Callable[[list[Evaluation]], FloatArray]


@dataclass(frozen=True, eq=False)
class History:
    """Evaluations in the order in which they were asked for. The arrays hold those that succeeded.

    `start` is the user's starting point, if there is one, in the unit cube like all `points`.
    """

    bounds: Bounds
    goal: Goal
    evaluations: tuple[Evaluation, ...] = ()
    start: FloatArray | None = None
    to_residuals: ToResiduals | None = None
    #: This many values follow the objectives, and must each be at most 0.
    constraints: int = 0
    #: For two objectives, the worst values that are still of interest.
    reference: FloatArray | None = None
    #: What a reader of the result should know about the journal that it comes from.
    notes: tuple[Finding, ...] = ()

    def __len__(self) -> int:
        return len(self.evaluations)

    @cached_property
    def succeeded(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.status == "ok"]

    def _inside(self, evaluations: Sequence[Evaluation]) -> np.ndarray:
        return self.bounds.allows(np.reshape([entry.x for entry in evaluations], (-1, len(self.bounds)))).all(axis=1)

    def within_bounds(self) -> "History":
        """Without the evaluations that the bounds have been moved away from."""
        if (inside := self._inside(self.evaluations)).all():
            return self
        pairs = zip(self.evaluations, inside, strict=True)
        return replace(
            self, evaluations=tuple(entry if kept else replace(entry, status="struck") for entry, kept in pairs)
        )

    def points_with(self, *statuses: str) -> FloatArray:
        chosen = [evaluation.x for evaluation in self.evaluations if evaluation.status in statuses]
        return self.bounds.to_unit(np.reshape(chosen, (-1, len(self.bounds))))

    def distance_to_tried(
        self, points: FloatArray, statuses: tuple[str, ...] = ("ok", "failed", "pending")
    ) -> FloatArray:
        return cdist(points, self.points_with(*statuses)).min(axis=1, initial=np.inf)

    @cached_property
    def points(self) -> FloatArray:
        return self.points_with("ok")

    @cached_property
    def values(self) -> FloatArray:
        return np.array([evaluation.values for evaluation in self.succeeded])

    @cached_property
    def errors(self) -> FloatArray:
        return np.array([evaluation.errors for evaluation in self.succeeded])

    @property
    def signs(self) -> FloatArray:
        """What turns each objective into a loss."""
        return np.array([-1.0 if goal == "maximum" else 1.0 for goal in self.goal.split(" and ")])

    @property
    def sign(self) -> int:
        return int(self.signs[0])

    @property
    def has_tradeoffs(self) -> bool:
        return len(self.signs) + self.constraints > 1

    @cached_property
    def feasible(self) -> np.ndarray:
        """Whether each evaluation that succeeded lies within the bounds, and met the constraints as measured."""
        limits = slice(len(self.signs), len(self.signs) + self.constraints)
        return np.array([np.all(entry.values[limits] <= 0) for entry in self.succeeded], bool) & self._inside(
            self.succeeded
        )

    @cached_property
    def residuals(self) -> FloatArray:
        return self.values if self.to_residuals is None else self.to_residuals(self.succeeded)

    @cached_property
    def losses(self) -> FloatArray:
        """What the user wants low or high, signed so that lower is better."""
        if not self.succeeded:
            return np.empty(0)
        return np.sum(self.residuals**2, axis=1) if self.goal == "least squares" else self.sign * self.values[:, 0]

    def loss_of(self, number: int) -> float:
        """Infinite if that evaluation did not succeed."""
        evaluation = self.evaluations[number]
        return float(self.losses[self.succeeded.index(evaluation)]) if evaluation.status == "ok" else np.inf

    @cached_property
    def loss_errors(self) -> FloatArray:
        """How much each loss would scatter if it were measured again, as far as that is known."""
        if self.to_residuals is not None:
            return np.zeros(len(self.succeeded))
        if self.goal == "least squares":
            return np.linalg.norm(2 * self.values * self.errors, axis=-1)
        return self.errors[:, 0]

    @property
    def memo(self) -> Mapping[str, Any]:
        """What the method last noted down."""
        return next((evaluation.memo for evaluation in reversed(self.evaluations) if evaluation.memo), {})


@dataclass(frozen=True, eq=False)
class Proposal:
    """The next point, in the unit cube.

    A method keeps no state. What it wants to remember, such as a warm start, goes into `memo` as plain JSON: the
    journal stores it, so that a resumed search continues exactly. No other code reads it.

    `gain` is the fall of the loss that the method still expects, and `promised` that at this very point: 0 if it makes
    no promise, and None for one of the blind points with which it begins.
    """

    point: FloatArray
    memo: Mapping[str, Any] = field(default_factory=dict)
    gain: float = np.inf
    promised: float | None = 0.0


Method: TypeAlias = Callable[[History, np.random.Generator], Proposal]
