"""Ask and tell: the one place that owns the bounds, the history and the journal."""

import re
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, Seed, as_floats
from gpnb.bo.bounds import Bounds, BoundsLike, Point
from gpnb.bo.history import Evaluation, Goal, History, Method, Proposal, ToResiduals
from gpnb.bo.journal import Journal
from gpnb.bo.methods import find_method
from gpnb.bo.study import RESERVED, Study
from gpnb.files import announce_reading
from gpnb.results import Estimate
from gpnb.threads import one_thread

MAX_CONSTRAINTS = 20


class UndefinedErrorBar(ValueError):
    """A value whose error is NaN or infinite."""


class Optimizer:
    """Proposes points one by one, for evaluations that you run yourself.

    `bounds` is [(low, high), ...], or {name: (low, high)} to get points as dicts; add "log" or "int" as a third entry.
    `x0` is evaluated first. With `residuals`, tell vectors, whose sum of squares is minimised.

    For two objectives, `maximize` is a pair, and `reference` may give the worst values of interest. With `constraints`,
    tell that many more values after the objectives: each must be at most 0.

    With a `journal`, every step is on disk at once, and a new optimiser on that path carries on. `problem` is any text
    that identifies your data: a journal of another problem, or of other parameters, is refused. The bounds and
    `maximize` may change, and all readings are kept.
    """

    def __init__(
        self,
        bounds: BoundsLike,
        *,
        method: str | Method = "gp",
        x0: Point = None,
        maximize: bool | tuple[bool, bool] = False,
        constraints: int = 0,
        reference: ArrayLike | None = None,
        residuals: bool | ToResiduals = False,
        rng: Seed = None,
        journal: str | PathLike[str] | None = None,
        problem: str = "",
    ) -> None:
        senses = ["maximum" if wanted else "minimum" for wanted in np.atleast_1d(maximize)]
        if residuals and (senses != ["minimum"] or constraints):
            raise ValueError("A sum of squares can only be minimised, alone and without constraints.")
        if len(senses) not in (1, 2) or constraints not in range(MAX_CONSTRAINTS + 1):
            raise ValueError(
                f"A search takes one or two objectives, and a number of constraints up to {MAX_CONSTRAINTS}."
            )
        corner = None if reference is None else as_floats(reference, "reference")
        if corner is not None and not (corner.shape == (2,) == (len(senses),) and np.isfinite(corner).all()):
            raise ValueError("reference must hold one number for each of two objectives.")
        box = Bounds.of(bounds)
        if reserved := {name for name in box.names if re.fullmatch(RESERVED, name)}:
            raise ValueError(f"The history needs the column name {reserved.pop()!r}. Rename that parameter.")
        goal: Goal = "least squares" if residuals else " and ".join(senses)
        self._x0 = None if x0 is None else box.read(x0)
        self.seed = int(np.random.default_rng(rng).integers(2**62))
        start = None if self._x0 is None else box.to_unit(self._x0)
        self.history = History(box, goal, (), start, residuals if callable(residuals) else None, constraints, corner)
        self._method = find_method(method, self.history)
        #: The numbers of the evaluations that have a result, in the order in which those were told.
        self._told: dict[int, None] = {}
        self._journal = None
        if journal is not None:
            identity = {
                "bounds": [box.names, box.ranges],
                "goal": goal + f", {constraints} constraint(s)" * bool(constraints),
                "data": problem,
            }
            self._journal = Journal(journal, identity, self.seed)
            self._resume(self._journal)
        # Points that an earlier process asked for and never got a result for.
        self._unfinished = self.pending

    def _resume(self, journal: Journal) -> None:
        self.seed, bounds = journal.seed, self.history.bounds
        for number, evaluation in journal.entries:
            self._enter_in_history(number, evaluation)
        for number, evaluation in enumerate(self.history.evaluations):
            for name, value, (_, _, scale) in zip(bounds.names, evaluation.x, bounds.ranges, strict=True):
                if scale == "log" and value <= 0 and evaluation.status in ("ok", "failed"):
                    self.close()
                    raise ValueError(f"{name} cannot have a log scale: {journal.path} has a reading at {value:g}.")
            if evaluation.status == "pending" and not bounds.allows(evaluation.x).all():
                self._enter_in_history(number, Evaluation(evaluation.x, "withdrawn"))
        self.history = replace(self.history, notes=tuple(journal.notes))

    @property
    def pending(self) -> list[int]:
        """The numbers of the evaluations that await their result."""
        return [number for number, entry in enumerate(self.history.evaluations) if entry.status == "pending"]

    @property
    def study(self) -> Study:
        """The result so far."""
        if self._journal:
            announce_reading(self._journal.path)
        return Study(self.history, "open")

    def ask(self, count: int | None = None) -> Point:
        """The next point, or a list of `count` points to evaluate in parallel."""
        if count is not None:
            return [self.ask() for _ in range(count)]
        self._unfinished = [number for number in self._unfinished if number in self.pending]
        number = self._unfinished.pop(0) if self._unfinished else self.enter(self.propose())
        return self.history.bounds.show(self.history.evaluations[number].x)

    def waiting(self) -> Point:
        """The oldest point that awaits its result, or else a new one. Calling it again changes nothing."""
        if not self.pending:
            self.ask()
        return self.history.bounds.show(self.history.evaluations[self.pending[0]].x)

    def tell(self, x: Point, y: ArrayLike | Estimate | None, error: ArrayLike | None = None) -> None:
        """Records `y` ± `error` at x, which need not be a point that was asked for. NaN or None means a failure."""
        point, bounds = self.history.bounds.read(x), self.history.bounds
        distances = np.abs(self.history.points_with("pending") - bounds.to_unit(point)).max(axis=1)
        # An instrument rounds its settings: a point close to one that was asked for is its answer.
        answers = len(distances) and distances.min() < 0.02
        self.finish(self.pending[distances.argmin()] if answers else len(self.history), point, y, error)

    def undo(self) -> None:
        """Takes back the result that was told last, such as a mistyped one. Its point is the next that `ask` gives."""
        if not self._told:
            raise ValueError("There is no result to take back.")
        last = self.history.evaluations[number := list(self._told)[-1]]
        if not self.history.bounds.allows(last.x).all():  # it cannot be asked for again
            return self._store(number, replace(last, status="struck", message="Taken back."))
        self._store(number, Evaluation(last.x, memo=last.memo, promised=last.promised))
        return self._unfinished.insert(0, number)

    def _number_of(self, row: int) -> int:
        numbers = [number for number, entry in enumerate(self.history.evaluations) if entry.is_finished]
        if row not in range(1, len(numbers) + 1):
            raise ValueError(f"There is no reading {row}: the history has {len(numbers)}, counted from 1.")
        return numbers[row - 1]

    def correct(
        self, row: int, y: ArrayLike | Estimate | None, error: ArrayLike | None = None, x: Point = None
    ) -> None:
        """Replaces one reading, and leaves all others as they are. The journal also keeps the old one.

        Parameters
        ----------
        row
            Its number in `study.history`, counted from 1. One that was struck out counts again.
        y, error
            As for `tell`.
        x
            The setting, if that was wrong too.

        Examples
        --------
        >>> optimizer.correct(3, 10.5, error=0.2)
        """
        number = self._number_of(row)
        self.finish(number, self.history.evaluations[number].x if x is None else self.history.bounds.read(x), y, error)

    def strike(self, row: int) -> None:
        """Takes one reading out of the search. Unlike a failure, it does not make the search avoid that setting.

        Parameters
        ----------
        row
            Its number in `study.history`, counted from 1. It keeps that place, with the status "struck".

        Examples
        --------
        >>> optimizer.strike(3)
        """
        number = self._number_of(row)
        self._store(number, replace(self.history.evaluations[number], status="struck", message="Struck out by hand."))

    def propose(self) -> Proposal:
        if self.history.start is not None and not len(self.history):
            return Proposal(self.history.start, promised=None)
        with one_thread():
            return self._method(self.history.within_bounds(), np.random.default_rng([self.seed, len(self.history)]))

    def enter(self, proposal: Proposal) -> int:
        """Makes a proposal a pending evaluation, and returns its number."""
        is_start = self._x0 is not None and proposal.point is self.history.start
        x = self._x0 if is_start else self.history.bounds.from_unit(proposal.point)
        self._store(len(self.history), Evaluation(np.array(x), memo=proposal.memo, promised=proposal.promised))
        return len(self.history) - 1

    def finish(self, number: int, x: FloatArray, y: Any, error: Any = None, message: str = "") -> None:
        """Records the result of evaluation `number`."""
        if isinstance(y, list | tuple) and any(isinstance(part, Estimate) for part in y):
            y = Estimate([getattr(part, "value", part) for part in y], [getattr(part, "error", 0.0) for part in y])
        if isinstance(y, Estimate) and error is not None:
            raise ValueError("Give the errors either as an Estimate or as error, and not both.")
        if isinstance(y, Estimate):
            y, error = y.value, y.error
        values = as_floats(np.nan if y is None else y, "The result").ravel()
        errors = as_floats(0.0 if error is None else error, "error").ravel()
        if np.isfinite(values).all() and not np.isfinite(errors).all():
            raise UndefinedErrorBar(f"error must be a finite number, or be left out; got {error!r}.")
        if not np.isfinite(values).all():
            return self._store(number, Evaluation(x, "failed", message=message or "It gave no finite value."))
        earlier = self.history.succeeded
        expected = len(self.history.signs) + self.history.constraints
        if self.history.goal == "least squares":
            expected = len(earlier[0].values) if earlier else max(len(values), 1)
        if len(values) != expected:
            raise ValueError(f"Expected {expected} value(s) from each evaluation; got {len(values)}.")
        if (len(errors) != expected and (len(errors) > 1 or (self.history.has_tradeoffs and errors.any()))) or (
            errors < 0
        ).any():
            raise ValueError(f"error must be a standard deviation for each value; got {error!r}.")
        return self._store(number, Evaluation(x, "ok", values, np.resize(errors, expected)))

    def _store(self, number: int, evaluation: Evaluation) -> None:
        if self._journal:
            self._journal.write(number, evaluation)
        self._enter_in_history(number, evaluation)

    def _enter_in_history(self, number: int, evaluation: Evaluation) -> None:
        evaluations = self.history.evaluations
        if number < len(evaluations) and evaluation.status != "pending":  # a result keeps what came with its proposal
            evaluation = replace(evaluation, memo=evaluations[number].memo, promised=evaluations[number].promised)
        # Lines that were deleted from a journal by hand leave a gap in its numbers.
        gap = [Evaluation(evaluation.x, "withdrawn")] * (number - len(evaluations))
        updated = (*evaluations[:number], *gap, evaluation, *evaluations[number + 1 :])
        self.history = replace(self.history, evaluations=updated)
        if evaluation.status in ("ok", "failed"):
            self._told.setdefault(number)  # a correction keeps its place
        else:
            self._told.pop(number, None)

    def close(self) -> None:
        """Lets go of the journal."""
        if self._journal:
            self._journal.close()

    def __enter__(self) -> Self:
        if self._journal:
            self._journal.busy = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
