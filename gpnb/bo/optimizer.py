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
    """Proposes settings one by one, for measurements that you make yourself: `ask`, measure, `tell`.

    `.study` is the result so far. With a journal, use a `with` block, or call `close` at the end.

    Parameters
    ----------
    bounds
        `[(low, high), ...]` to get points as arrays, or `{name: (low, high)}` to get dicts; up to 100 parameters.
        A third entry, "log" or "int", makes a parameter logarithmic or whole.
    method
        "gp", "paper", "random" or "tpe"; with `residuals`, also "residuals", which models each of them.
    x0
        The first point to ask for.
    maximize
        Whether higher is better. A pair, such as (False, True), declares two objectives.
    constraints
        How many more values you tell after the objectives, up to 20. Each must be at most 0.
    reference
        For two objectives, the worst values that are still of interest.
    residuals
        If true, you tell vectors, whose sum of squares is minimised.
    rng
        A seed or a NumPy `Generator`.
    journal
        A file that records every step at once. A new optimiser on that path carries on, with the stored seed. The
        ranges and `maximize` may change, and all readings are kept.
    problem
        Any text that identifies your data. A journal of another problem, or of other parameters, is refused.

    Examples
    --------
    >>> optimizer = gpnb.Optimizer({"hv": (800, 1200)}, rng=0)
    >>> for _ in range(12):
    ...     point = optimizer.ask()
    ...     optimizer.tell(point, (point["hv"] - 1030) ** 2)
    >>> abs(optimizer.study.x["hv"] - 1030) < 5
    True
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
        #: For each step that can be taken back: the number of its evaluation, and what that was before.
        self._steps: list[tuple[int, Evaluation]] = []
        self._unfinished: list[int] = []
        self._journal = None
        if journal is not None:
            identity = {
                "bounds": [box.names, box.ranges],
                "goal": f"{goal}, {constraints} constraint(s)" if constraints else goal,
                "data": problem,
            }
            self._journal = Journal(journal, identity, self.seed)
            self._resume(self._journal)
        # Points that an earlier process asked for and never got a result for.
        self._unfinished = self.pending

    def _resume(self, journal: Journal) -> None:
        self.seed = journal.seed
        bounds = self.history.bounds
        for number, evaluation in journal.entries:
            self._enter_in_history(number, evaluation)
        for evaluation in self.history.evaluations:
            for name, value, (_, _, scale) in zip(bounds.names, evaluation.x, bounds.ranges, strict=True):
                if scale == "log" and value <= 0 and evaluation.status in ("ok", "failed"):
                    self.close()
                    raise ValueError(f"{name} cannot have a log scale: {journal.path} has a reading at {value:g}.")
        self._withdraw_what_is_out_of_bounds()
        self.history = replace(self.history, notes=tuple(journal.notes))

    @property
    def pending(self) -> list[int]:
        """The evaluations that await their result, numbered from 0 in the order of asking."""
        return [number for number, entry in enumerate(self.history.evaluations) if entry.status == "pending"]

    @property
    def study(self) -> Study:
        """The result so far."""
        if self._journal:
            announce_reading(self._journal.path)
        return Study(self.history, "open")

    def ask(self, count: int | None = None) -> Point:
        """The next point to measure. Each call gives another; `waiting` repeats the one that is open.

        Points that an earlier process left open in the journal come first.

        Parameters
        ----------
        count
            The number of points, to measure several in parallel.

        Returns
        -------
        dict or ndarray
            A dict if the bounds have names. With `count`, a list of points.

        Examples
        --------
        >>> 950 < optimizer.ask()["hv"] < 1100
        True
        >>> len(optimizer.ask(3))
        3
        """
        if count is not None:
            return [self.ask() for _ in range(count)]
        self._unfinished = [number for number in self._unfinished if number in self.pending]
        number = self._unfinished.pop(0) if self._unfinished else self.enter(self.propose())
        return self.history.bounds.show(self.history.evaluations[number].x)

    def waiting(self) -> Point:
        """The oldest point that awaits its result, or else a new one. Calling it again changes nothing.

        Returns
        -------
        dict or ndarray
            As from `ask`.

        Examples
        --------
        >>> optimizer.waiting() == optimizer.waiting()
        True
        """
        if not self.pending:
            self.ask()
        return self.history.bounds.show(self.history.evaluations[self.pending[0]].x)

    def tell(self, x: Point, y: ArrayLike | Estimate | None, error: ArrayLike | None = None) -> None:
        """Records a measurement.

        Parameters
        ----------
        x
            The setting, within the bounds. It need not have been asked for. If it lies within 2 % of each range from a
            point that is open, it counts as the answer to that one.
        y
            The value, or a `gpnb.Estimate`; or the objectives and then the constraints; or the residuals. NaN or None
            means that the measurement failed.
        error
            The standard deviation of each value.

        Examples
        --------
        >>> optimizer.tell({"hv": 1025}, 9.9, error=0.2)
        >>> optimizer.study.x
        {'hv': 1025.0}
        """
        bounds = self.history.bounds
        point = bounds.read(x)
        distances = np.abs(self.history.points_with("pending") - bounds.to_unit(point)).max(axis=1)
        # An instrument rounds its settings: a point close to one that was asked for is its answer.
        answers = np.any(distances < 0.02)
        self.finish(self.pending[distances.argmin()] if answers else len(self.history), point, y, error)

    def undo(self) -> None:
        """Takes back the last `tell`, `correct` or `strike`. After a `tell`, `ask` gives that point again.

        Examples
        --------
        >>> optimizer.tell({"hv": 1025}, 99.0)
        >>> optimizer.undo()
        >>> optimizer.ask()
        {'hv': 1025.0}
        """
        if not self._steps:
            raise ValueError("There is no result to take back.")
        number, before = self._steps[-1]
        self._store(number, before)
        if before.status == "pending":
            self._unfinished.insert(0, number)
        self._withdraw_what_is_out_of_bounds()

    def _withdraw_what_is_out_of_bounds(self) -> None:
        for number in self.pending:
            if not self.history.bounds.allows(x := self.history.evaluations[number].x).all():
                self._enter_in_history(number, Evaluation(x, "withdrawn"))
                self._unfinished = [other for other in self._unfinished if other != number]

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
        >>> print(optimizer.study.history.loc[3, "value"])
        10.5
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
        >>> optimizer.study.history["status"].tolist()
        ['ok', 'ok', 'struck', 'ok', 'ok']
        """
        number = self._number_of(row)
        self._store(number, replace(self.history.evaluations[number], status="struck", message="Struck out by hand."))

    def propose(self) -> Proposal:
        """Internal: what the method would try next, in the unit cube. Nothing is recorded."""
        if self.history.start is not None and not len(self.history):
            return Proposal(self.history.start, promised=None)
        with one_thread():
            return self._method(self.history.within_bounds(), np.random.default_rng([self.seed, len(self.history)]))

    def enter(self, proposal: Proposal) -> int:
        """Internal: makes a proposal a pending evaluation, and returns its number."""
        is_start = self._x0 is not None and proposal.point is self.history.start
        x = self._x0 if is_start else self.history.bounds.from_unit(proposal.point)
        self._store(len(self.history), Evaluation(np.array(x), memo=proposal.memo, promised=proposal.promised))
        return len(self.history) - 1

    def finish(self, number: int, x: FloatArray, y: Any, error: Any = None, message: str = "") -> None:
        """Internal: records the result of evaluation `number`."""
        if isinstance(y, list | tuple) and any(isinstance(part, Estimate) for part in y):
            y = Estimate([getattr(part, "value", part) for part in y], [getattr(part, "error", 0.0) for part in y])
        if isinstance(y, Estimate):
            if error is not None:
                raise ValueError("Give the errors either as an Estimate or as error, and not both.")
            y, error = y.value, y.error
        values = as_floats(np.nan if y is None else y, "The result").ravel()
        errors = as_floats(0.0 if error is None else error, "error").ravel()
        if not np.isfinite(values).all():
            self._store(number, Evaluation(x, "failed", message=message or "It gave no finite value."))
            return
        if not np.isfinite(errors).all():
            raise UndefinedErrorBar(f"error must be a finite number, or be left out; got {error!r}.")
        earlier = self.history.succeeded
        expected = len(self.history.signs) + self.history.constraints
        if self.history.goal == "least squares":
            expected = len(earlier[0].values) if earlier else max(len(values), 1)
        if len(values) != expected:
            raise ValueError(f"Expected {expected} value(s) from each evaluation; got {len(values)}.")
        # One error may stand for all residuals, but objectives and constraints have different units.
        needs_one_each = len(errors) > 1 or (self.history.has_tradeoffs and errors.any())
        if (needs_one_each and len(errors) != expected) or np.any(errors < 0):
            raise ValueError(f"error must be a standard deviation for each value; got {error!r}.")
        self._store(number, Evaluation(x, "ok", values, np.resize(errors, expected)))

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
        if self._steps and self._steps[-1][0] == number and evaluation.says_the_same_as(self._steps[-1][1]):
            self._steps.pop()  # that step has been taken back
        elif evaluation.is_finished:
            before = evaluations[number] if number < len(evaluations) else Evaluation(evaluation.x)
            self._steps.append(
                (number, before if before.is_finished else replace(before, x=evaluation.x, status="pending"))
            )
        else:
            self._steps = [step for step in self._steps if step[0] != number]

    def close(self) -> None:
        """Lets go of the journal, so that another process can write to it. A `with` block does this at its end.

        Examples
        --------
        >>> first = gpnb.Optimizer([(0, 1)], journal="run.jsonl")
        >>> first.tell([0.5], 3.0)
        >>> first.close()
        >>> with gpnb.Optimizer([(0, 1)], journal="run.jsonl") as second:
        ...     print(second.study.fun)
        3.0
        """
        if self._journal:
            self._journal.close()

    def __enter__(self) -> Self:
        if self._journal:
            self._journal.busy = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
