"""The result of a search."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from gpnb.bo.bounds import Point
from gpnb.bo.gp_search import BestEstimate, best_estimate
from gpnb.bo.history import Evaluation, History
from gpnb.results import Result, Verdict, rounded
from gpnb.threads import one_thread

RESULT_COLUMNS = ("value", "error", "best", "status", "message")


@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """`x` and `fun` are the best measurement. `ended` says why the search stopped."""

    record: History
    ended: Literal["budget", "converged", "interrupted", "open"]

    @property
    def complete(self) -> bool:
        return self.ended != "interrupted"

    @property
    def best(self) -> Evaluation:
        if not self.record.succeeded:
            raise ValueError("No evaluation has succeeded, so there is no best point. See .history.")
        return self.record.succeeded[int(np.argmin(self.record.losses))]

    @property
    def x(self) -> Point:
        return self.record.bounds.show(self.best.x)

    @property
    def fun(self) -> float:
        return self.record.sign * self.record.loss_of(self.record.evaluations.index(self.best))

    @cached_property
    def estimate(self) -> BestEstimate:
        """The model's view of the optimum. For a noisy function use this: the best measurement is partly luck."""
        with one_thread():
            return best_estimate(self.record)

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether the scatter matters next to the differences among the better half of the evaluations."""
        losses = self.record.losses
        if (
            self.record.goal == "least squares"
            or len(losses) < 2 * len(self.record.bounds) + 6
            or losses.min() == np.median(losses)
        ):
            return False
        return bool(
            self.estimate.noise
            > max(
                0.2 * (np.median(losses) - losses.min()), 3e-3 * np.ptp(np.quantile(losses, [0, 0.9], method="lower"))
            )
        )

    @property
    def _is_under_way(self) -> bool:
        """Whether the first, blind points were all there was, or the last steps still promised much."""
        record = self.record
        if len(record.succeeded) <= len(record.bounds) + 1:
            return bool(record.succeeded) and "radius" not in record.memo
        promised = max(evaluation.memo.get("promised", 0) for evaluation in record.evaluations[-2:])
        return bool(promised > 0.05 * record.losses.min() + 1e-9 * record.losses[0])

    @property
    def finished(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.record.evaluations if evaluation.status != "pending"]

    @property
    def history(self) -> pd.DataFrame:
        """One row per evaluation, counted from 1: the parameters, value, error, best so far, status and message."""
        record, rows = self.record, self.finished
        table = pd.DataFrame([row.x for row in rows], columns=list(record.bounds.names))
        table = table.astype({name: int for name, whole in zip(table, record.bounds.integer, strict=True) if whole})
        losses, errors = np.full((2, len(rows)), np.nan)
        if record.succeeded:
            succeeded = [row.status == "ok" for row in rows]
            losses[succeeded], errors[succeeded] = record.losses, record.loss_errors
        columns = record.sign * losses, errors, record.sign * np.fmin.accumulate(losses)
        texts = [row.status for row in rows], [row.message for row in rows]
        table = table.assign(**dict(zip(RESULT_COLUMNS, (*columns, *texts), strict=True)))
        return table.set_axis(pd.RangeIndex(1, len(rows) + 1, name="evaluation"))

    @property
    def at_bounds(self) -> list[str]:
        """The parameters whose best value lies on a bound."""
        bounds = self.record.bounds
        near = np.abs(bounds.to_unit(bounds.limits) - bounds.to_unit(self.best.x)).min(axis=0) < 1e-3
        return [name for name, is_near in zip(bounds.names, near, strict=True) if is_near]

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        warnings, count = [], len(self.finished)
        if not self.complete:
            warnings.append(f"The search was interrupted after {count} evaluation(s). This is the best so far.")
        if failed := [row for row in self.finished if row.status == "failed"]:
            warnings.append(f"{len(failed)} of {count} evaluations failed. The first: {failed[0].message}")
        if self.ended == "budget" and self._is_under_way:
            warnings.append("The budget ran out while the search was still under way. Raise it.")
        if self.record.succeeded and self.at_bounds:
            warnings.append(f"At a bound: {', '.join(self.at_bounds)}. The optimum may lie beyond; widen the bounds.")
        if not self._is_noisy:
            return Verdict(tuple(warnings))
        note = f"The values scatter by about {self.estimate.noise:.2g}, so the best one is partly luck. Use .estimate."
        return Verdict(tuple(warnings), (note,))

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "evaluations", str(len(self.finished))
        if self.record.succeeded:
            yield "best value", f"{self.fun:.6g}"
            yield from (
                (name, f"{value:.6g}") for name, value in zip(self.record.bounds.names, self.best.x, strict=True)
            )
        if self._is_noisy:
            x = ", ".join(f"{value:.4g}" for value in self.record.bounds.read(self.estimate.x))
            yield "model's estimate", f"{rounded(self.estimate.value, self.estimate.error)} at ({x})"
