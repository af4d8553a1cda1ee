"""Running a whole search on a function."""

from collections.abc import Callable
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from gpnb.arrays import FloatArray
from gpnb.bo.bounds import BoundsLike, Point
from gpnb.bo.history import Method, Proposal
from gpnb.bo.methods import DRIVING, check_tradeoffs
from gpnb.bo.optimizer import Optimizer, UndefinedErrorBar
from gpnb.bo.study import Study
from gpnb.progress import progress_bar

MAX_BUDGET = 5000
#: If this many first evaluations all raise, the function is broken rather than unlucky.
FIRST_FAILURES = 3


class _BudgetSpent(Exception):
    pass


class _Loop:
    def __init__(self, function: Callable[[Point], Any], optimizer: Optimizer, budget: int, bar: tqdm) -> None:
        self.function, self.optimizer, self.budget, self.bar = function, optimizer, budget, bar
        self.raised_in_a_row = 0

    def evaluate(self, numbers: list[int], executor: Executor | None) -> None:
        """Records each result as it arrives."""
        history = self.optimizer.history
        points = {number: history.bounds.show(history.evaluations[number].x) for number in numbers}
        if executor is None:
            for number, point in points.items():
                self.record(number, partial(self.function, point))
            return
        futures = {executor.submit(self.function, point): number for number, point in points.items()}
        try:
            for future in as_completed(futures):
                self.record(futures[future], future.result)
        finally:
            for future in futures:
                future.cancel()

    def record(self, number: int, outcome: Callable[[], Any]) -> None:
        optimizer, x = self.optimizer, self.optimizer.history.evaluations[number].x
        try:
            result = outcome()
        except Exception as error:
            self.raised_in_a_row += 1
            if self.raised_in_a_row >= min(FIRST_FAILURES, self.budget) and not optimizer.history.succeeded:
                error.add_note(f"The search stopped, because its first {self.raised_in_a_row} evaluations all raised.")
                raise
            optimizer.finish(number, x, None, message=f"{type(error).__name__}: {error}")
        else:
            self.raised_in_a_row = 0
            try:
                optimizer.finish(number, x, result)
            except UndefinedErrorBar:  # nobody is there to correct it
                optimizer.finish(number, x, None, message="It gave no finite error.")
        if len(losses := optimizer.history.losses[optimizer.history.feasible]):
            self.bar.set_postfix_str(f"best {optimizer.history.sign * losses.min():.5g}", refresh=False)
        self.bar.update()

    def run(self, batch: int, executor: Executor | None, tolerance: float | None) -> bool:
        """Evaluates batch after batch. Returns whether the method saw no gain left before the budget ran out."""
        optimizer = self.optimizer
        while True:
            # Batches end at multiples of their size, so that a resumed search fills up the one that it was in.
            first = min(optimizer.pending, default=len(optimizer.history))
            while len(optimizer.history) < min((first // batch + 1) * batch, self.budget):
                proposal, losses = optimizer.propose(), optimizer.history.losses
                if (
                    tolerance is not None
                    and len(losses)
                    and not optimizer.pending
                    and proposal.gain <= tolerance * abs(losses.min())
                ):
                    return True
                optimizer.enter(proposal)
            if not (numbers := [number for number in optimizer.pending if number < self.budget]):
                return False
            self.evaluate(numbers, executor)

    def drive(self, name: str) -> bool:
        """Lets one of SciPy's methods call the function. After a restart, the journal answers its first calls."""
        optimizer, calls = self.optimizer, 0

        def loss(point: FloatArray) -> float:
            nonlocal calls
            if calls == self.budget:
                raise _BudgetSpent
            history = optimizer.history
            if calls == len(history):
                optimizer.enter(optimizer.propose() if calls == 0 and history.start is not None else Proposal(point))
            elif not np.allclose(history.bounds.to_unit(history.evaluations[calls].x), history.bounds.snap(point)):
                raise ValueError(f"The journal was not written by {name!r} from this start, so it cannot resume it.")
            if calls in optimizer.pending:
                self.evaluate([calls], None)
            calls += 1
            return optimizer.history.loss_of(calls - 1)

        start = optimizer.history.start
        with suppress(_BudgetSpent), np.errstate(invalid="ignore"):
            DRIVING[name](
                loss,
                np.full(len(optimizer.history.bounds), 0.5) if start is None else start,
                np.random.default_rng(optimizer.seed),
            )
        return calls < self.budget


def minimize(
    function: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int = 60,
    *,
    method: str | Method = "gp",
    batch: int = 1,
    executor: Executor | None = None,
    tolerance: float | None = None,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Minimises a costly `function(x)` in `budget` evaluations. It returns a number, or a `gpnb.Estimate`.

    An evaluation that raises or gives NaN is recorded, and the search goes on. An interrupt returns the study so far.
    `batch` points at a time are proposed, and go to `executor` if there is one. Other options are those of
    `Optimizer`: x0, maximize, constraints, rng, journal and problem.
    """
    if not (float(budget).is_integer() and 1 <= budget <= MAX_BUDGET):
        raise ValueError(f"budget must be a whole number from 1 to {MAX_BUDGET}; got {budget}.")
    if tolerance is not None and isinstance(method, str) and method != "residuals":
        raise ValueError(f"The method {method!r} takes no tolerance: it spends its budget.")
    driving = isinstance(method, str) and method in DRIVING
    if batch < 1 or (driving and (batch > 1 or executor)):
        raise ValueError(
            f"The method {method!r} cannot take a batch of {batch}" + (" on an executor." if executor else ".")
        )
    with Optimizer(bounds, method="random" if driving else method, **options) as optimizer:
        if driving:
            check_tradeoffs(str(method), optimizer.history)
        done = len(optimizer.history) - len(optimizer.pending)
        with progress_bar(total=budget, initial=done, show=progress, unit="evaluations") as bar:
            loop = _Loop(function, optimizer, int(budget), bar)
            try:
                converged = loop.drive(str(method)) if driving else loop.run(batch, executor, tolerance)
            except KeyboardInterrupt:
                return Study(optimizer.history, "interrupted")
        return Study(optimizer.history, "converged" if converged else "budget")


def pareto(
    function: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int = 50,
    *,
    maximize: tuple[bool, bool] = (False, False),
    **options: Any,
) -> Study:
    """Maps the best trade-offs between the two values of `function(x)`: see `.front`. Options as for `minimize`."""
    if np.shape(maximize) != (2,):
        raise ValueError("maximize must say True or False for each of the two objectives.")
    return minimize(function, bounds, budget, maximize=maximize, **options)


def least_squares(
    residuals: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int | None = None,
    *,
    method: str | Method = "residuals",
    **options: Any,
) -> Study:
    """Minimises the sum of squares of the vector `residuals(x)`, by modelling each residual. Options as for `minimize`.

    The default budget is 5 per parameter, plus 5, and at least 15. With a `tolerance`, it stops
    once the next step promises less than that share of the sum.
    """
    budget = max(15, 5 * len(bounds) + 5) if budget is None else budget
    return minimize(residuals, bounds, budget, method=method, residuals=True, **options)
