"""Running a whole search on a function."""

from collections.abc import Callable
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from gpnb.arrays import FloatArray, Seed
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
    """Feeds an optimiser with the function's results, until the budget is spent."""

    def __init__(self, function: Callable[[Point], Any], optimizer: Optimizer, budget: int, bar: tqdm) -> None:
        self.function = function
        self.optimizer = optimizer
        self.budget = budget
        self.bar = bar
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
        optimizer = self.optimizer
        x = self.optimizer.history.evaluations[number].x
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
                proposal = optimizer.propose()
                losses = optimizer.history.losses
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
        optimizer = self.optimizer
        calls = 0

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


def run_search(
    function: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int,
    *,
    method: str | Method,
    batch: int = 1,
    executor: Executor | None = None,
    tolerance: float | None = None,
    progress: bool = True,
    **options: Any,
) -> Study:
    """The loop behind `minimize`, `pareto` and `least_squares`. The `options` go to the `Optimizer`."""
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


def minimize(
    function: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int = 60,
    *,
    method: str | Method = "gp",
    x0: Point = None,
    maximize: bool = False,
    constraints: int = 0,
    rng: Seed = None,
    journal: str | PathLike[str] | None = None,
    problem: str = "",
    batch: int = 1,
    executor: Executor | None = None,
    progress: bool = True,
) -> Study:
    """Finds the minimum of a costly function in few evaluations, by Bayesian optimisation.

    An evaluation that raises or gives NaN is recorded as failed, and the search goes on. If the first three all raise,
    it stops with that exception. An interrupt returns the study so far.

    Parameters
    ----------
    function
        Takes a point, and returns a number, or a `gpnb.Estimate` of it with its error.
    bounds
        `[(low, high), ...]` to get points as arrays, or `{name: (low, high)}` to get dicts; up to 100 parameters.
        A third entry, "log" or "int", makes a parameter logarithmic or whole.
    budget
        The number of evaluations, up to 5,000. Those that a journal already holds count.
    method
        "gp", or to compare with: "paper" (Lamparth et al.), "random", "tpe", "annealing" or "cobyqa".
    x0
        A point to evaluate first.
    maximize
        Whether to look for the highest value instead.
    constraints
        How many more values the function returns after the first, up to 20. Each must be at most 0.
    rng
        A seed or a NumPy `Generator`.
    journal
        A file that records each evaluation at once. The same call then resumes from it, with its stored seed.
    problem
        Any text that identifies your data. A journal of another problem is refused.
    batch
        How many points are proposed at a time.
    executor
        Evaluates a batch in parallel; see `gpnb.workers`.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Study
        `.x` and `.fun` are the best evaluation. For a noisy function, use `.estimate`.

    Examples
    --------
    >>> study = gpnb.minimize(lambda p: (p["hv"] - 1030) ** 2, {"hv": (800, 1200)}, budget=12, rng=0)
    >>> abs(study.x["hv"] - 1030) < 5
    True
    """
    return run_search(
        function,
        bounds,
        budget,
        method=method,
        x0=x0,
        maximize=maximize,
        constraints=constraints,
        rng=rng,
        journal=journal,
        problem=problem,
        batch=batch,
        executor=executor,
        progress=progress,
    )


def pareto(
    function: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int = 50,
    *,
    method: str = "gp",
    x0: Point = None,
    maximize: tuple[bool, bool] = (False, False),
    constraints: int = 0,
    reference: ArrayLike | None = None,
    rng: Seed = None,
    journal: str | PathLike[str] | None = None,
    problem: str = "",
    batch: int = 1,
    executor: Executor | None = None,
    progress: bool = True,
) -> Study:
    """Maps the best trade-offs between two objectives of a costly function.

    Parameters
    ----------
    function
        Takes a point, and returns the two objectives, followed by any constraints. Each may be a `gpnb.Estimate`.
    bounds
        `[(low, high), ...]` or `{name: (low, high)}`, as for `gpnb.minimize`.
    budget
        The number of evaluations, up to 5,000.
    method
        "gp", or "random" to compare with.
    maximize
        For each objective, whether higher is better.
    reference
        For each objective, the worst value that is still of interest. By default, it follows from the evaluations.
    x0, constraints, rng, journal, problem, batch, executor, progress
        As for `gpnb.minimize`.

    Returns
    -------
    Study
        `.front` holds the evaluations that no other beats in both objectives, the columns "value" and "second".

    Examples
    --------
    >>> study = gpnb.pareto(lambda p: (p[0] ** 2, (p[0] - 1) ** 2), [(-2, 2)], budget=10, rng=0)
    >>> print(0 < study.front["x0"].median() < 1)  # between the two minima
    True
    """
    if np.shape(maximize) != (2,):
        raise ValueError("maximize must say True or False for each of the two objectives.")
    return run_search(
        function,
        bounds,
        budget,
        method=method,
        x0=x0,
        maximize=maximize,
        constraints=constraints,
        reference=reference,
        rng=rng,
        journal=journal,
        problem=problem,
        batch=batch,
        executor=executor,
        progress=progress,
    )


def least_squares(
    residuals: Callable[[Point], Any],
    bounds: BoundsLike,
    budget: int | None = None,
    *,
    method: str = "residuals",
    x0: Point = None,
    tolerance: float | None = None,
    rng: Seed = None,
    journal: str | PathLike[str] | None = None,
    problem: str = "",
    batch: int = 1,
    executor: Executor | None = None,
    progress: bool = True,
) -> Study:
    """Minimises the sum of squares of a costly vector of residuals.

    It models each residual, and so needs far fewer evaluations than `gpnb.minimize` does for their sum.

    Parameters
    ----------
    residuals
        Takes a point, and returns an array of the same length each time, or a `gpnb.Estimate` of it. The errors of an
        `Estimate` do not weight the sum: for a χ², divide by them yourself.
    bounds
        `[(low, high), ...]` or `{name: (low, high)}`, as for `gpnb.minimize`.
    budget
        The most evaluations. The default is 5 per parameter, plus 5, and at least 15.
    method
        "residuals", or one of those of `gpnb.minimize`, which see only the sum.
    tolerance
        For "residuals": stop once the next step promises less than this share of the sum. By default, the whole budget
        is spent.
    x0, rng, journal, problem, batch, executor, progress
        As for `gpnb.minimize`.

    Returns
    -------
    Study
        `.x` is the best point, and `.fun` its sum of squares.

    Examples
    --------
    >>> t = np.linspace(0, 3, 30)
    >>> study = gpnb.least_squares(lambda p: p[0] * np.exp(-t / p[1]) - 2 * np.exp(-t), [(1, 4), (0.5, 2)], rng=0)
    >>> study.x.round(1)
    array([2., 1.])
    """
    budget = max(15, 5 * len(bounds) + 5) if budget is None else budget
    return run_search(
        residuals,
        bounds,
        budget,
        residuals=True,
        method=method,
        x0=x0,
        tolerance=tolerance,
        rng=rng,
        journal=journal,
        problem=problem,
        batch=batch,
        executor=executor,
        progress=progress,
    )
