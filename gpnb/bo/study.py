"""The result of a search."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.arrays import as_floats
from gpnb.bo.bounds import Point
from gpnb.bo.final_model import BestEstimate, FinalModel
from gpnb.bo.history import Evaluation, History
from gpnb.bo.tradeoffs import front_rows, hypervolume
from gpnb.gp.data import as_points, in_order
from gpnb.results import Estimate, Prediction, Result, rounded
from gpnb.threads import one_thread
from gpnb.verdicts import Finding, note, warning

#: The history's own columns, which no parameter may be named like.
RESERVED = r"value|error|best|status|message|second(_error)?|constraint\d+(_error)?|feasible"


@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """The result of a search.

    Attributes
    ----------
    x, fun
        The best measurement that meets any constraints: its point and its value.
    estimate
        The optimum of a model of all measurements. Use it for a noisy function, as well as `predict`.
    history
        A table of all evaluations.
    front
        For two objectives, the best trade-offs.
    importances, at_bounds
        Which parameters matter, and which have ended on a bound.
    ended
        Why the search stopped: "budget", "converged" or "interrupted". That of an `Optimizer` is "open".
    verdict
        What to look at before you use the result.
    """

    record: History
    ended: Literal["budget", "converged", "interrupted", "open"]

    @property
    def complete(self) -> bool:
        """False if an interrupt cut the search short."""
        return self.ended != "interrupted"

    @property
    def best(self) -> Evaluation:
        """The best evaluation within the bounds and constraints, with its `x`, `values` and `errors` as arrays."""
        if not self.record.succeeded:
            raise ValueError("No evaluation has succeeded, so there is no best point. See .history.")
        if len(self.record.signs) == 2:
            raise ValueError("With two objectives, no single point is best. See .front.")
        if not self.record.feasible.any():
            raise ValueError("No evaluation has met the constraints and bounds, so there is no best. See .history.")
        return self.record.succeeded[int(np.argmin(np.where(self.record.feasible, self.record.losses, np.inf)))]

    @property
    def _has_best(self) -> bool:
        return len(self.record.signs) == 1 and bool(self.record.feasible.any())

    @property
    def front(self) -> pd.DataFrame:
        """The rows of `history` that meet the constraints, and that no other beats in both objectives."""
        if len(self.record.signs) != 2:
            raise ValueError("A front needs two objectives. Use gpnb.pareto.")
        table = self.history.query("feasible").drop(columns=["status", "message", "feasible"])
        return table.iloc[front_rows(self.record.signs * table[["value", "second"]].to_numpy())]

    def hypervolume(self, reference: ArrayLike) -> float:
        """The area between the front of two objectives and a reference point. A better front has more.

        Parameters
        ----------
        reference
            A pair of values that is worse than the front in both objectives.

        Returns
        -------
        float
            In the product of the objectives' units.

        Examples
        --------
        >>> optimizer = gpnb.Optimizer([(0, 1)], maximize=(False, False))
        >>> optimizer.tell([0.2], (1, 3))
        >>> optimizer.tell([0.8], (3, 1))
        >>> optimizer.study.hypervolume((4, 4))
        5.0
        """
        losses = self.record.signs * self.front[["value", "second"]].to_numpy()
        return hypervolume(losses, self.record.signs * as_floats(reference, "reference"))

    @property
    def x(self) -> Point:
        """The point of the best measurement: a dict if the bounds have names, and else an array."""
        return self.record.bounds.show(self.best.x)

    @property
    def fun(self) -> float:
        """The value of the best measurement. For least squares, its sum of squares."""
        return self.record.sign * self.record.loss_of(self.record.evaluations.index(self.best))

    @cached_property
    def _model(self) -> FinalModel:
        with one_thread():
            return FinalModel(self.record)

    def predict(self, points: ArrayLike) -> Prediction:
        """What a model of all evaluations expects at other settings. Of two objectives, it gives the first.

        Parameters
        ----------
        points
            One row per setting, with the parameters in the order of the bounds, and in your units.

        Returns
        -------
        Prediction
            `std` is the error of the `mean`; `std_observed` adds the scatter of one measurement.

        Examples
        --------
        >>> study.predict([[950], [1050]]).mean.round()
        array([11., 10.])
        """
        bounds = self.record.bounds
        mean, std = self._model.predict(bounds.to_unit(as_points(in_order(points, bounds.names), len(bounds))))
        return Prediction(mean, std, np.hypot(std, self._model.noise))

    @property
    def importances(self) -> pd.Series:
        """The share of the value's variation within the bounds that each parameter has a part in, by the model."""
        return pd.Series(self._model.importances, self.record.bounds.names, name="importance")

    @property
    def estimate(self) -> BestEstimate:
        """The model's view of the optimum. For a noisy function use this: the best measurement is partly luck.

        It meets each constraint with a probability of 90 %.
        """
        with one_thread():
            return self._model.estimate

    def surprise(self, x: Point, reading: Estimate) -> float:
        """How far a new reading lies from what the model expects there, in standard deviations.

        Parameters
        ----------
        x
            The setting.
        reading
            Its value and error.

        Returns
        -------
        float
            Signed. It is 0 while the evaluations are too few to say what is usual.

        Examples
        --------
        >>> study.surprise({"hv": 900}, gpnb.Estimate(117, 0.2)) > 3  # 11.7, mistyped
        True
        """
        values = self.record.sign * self.record.losses
        if len(values) < 5:
            return 0.0
        expected = self.predict([self.record.bounds.read(x)])
        # A model of few points is too sure of itself, so a miss must also be large next to the readings' own spread.
        scatter = np.linalg.norm([expected.std_observed[0], reading.error, np.std(values) / 2])
        return float((reading.value - expected.mean[0]) / (scatter or np.inf))

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether the scatter matters next to the differences among the better half of the evaluations."""
        losses = self.record.losses
        if (
            self.record.goal == "least squares"
            or self.record.has_tradeoffs
            or len(losses) < 2 * len(self.record.bounds) + 6
            or losses.min() == np.median(losses)
        ):
            return False
        better_half = np.median(losses) - losses.min()
        nearly_all = np.quantile(losses, 0.9, method="lower") - losses.min()
        return bool(self._model.noise > max(0.2 * better_half, 3e-3 * nearly_all))

    @property
    def _is_under_way(self) -> bool:
        """Whether the first, blind points were all there was, or the last steps still promised much."""
        record = self.record
        if not record.succeeded or all(evaluation.promised is None for evaluation in record.evaluations):
            return bool(record.succeeded)
        promised = max(evaluation.promised or 0 for evaluation in record.evaluations[-2:])
        return bool(promised and promised > 0.05 * record.losses.min() + 1e-9 * record.losses[0])

    @property
    def finished(self) -> list[Evaluation]:
        """The evaluations that have a row in `history`."""
        return [evaluation for evaluation in self.record.evaluations if evaluation.is_finished]

    @property
    def history(self) -> pd.DataFrame:
        """One row per evaluation, counted from 1: the parameters, value, error, best so far, status and message."""
        record = self.record
        rows = self.finished
        table = pd.DataFrame([row.x for row in rows], columns=list(record.bounds.names))
        # A reading from before a parameter was declared whole may not be.
        table = table.astype(dict.fromkeys(table.columns[record.bounds.integer & (table % 1 == 0).all()], int))
        losses, errors = np.full((2, len(rows)), np.nan)
        succeeded = [row.status == "ok" for row in rows]
        feasible = np.zeros(len(rows), dtype=bool)
        if record.succeeded:
            feasible[succeeded] = record.feasible
            losses[succeeded] = record.losses
            errors[succeeded] = record.loss_errors
        table = table.assign(
            value=record.sign * losses,
            error=errors,
            best=record.sign * np.fmin.accumulate(np.where(feasible, losses, np.nan)),
            status=[row.status for row in rows],
            message=[row.message for row in rows],
        )
        if record.has_tradeoffs:
            names = [f"constraint{i + 1}" for i in range(record.constraints)]
            if len(record.signs) == 2:
                names.insert(0, "second")
                del table["best"]
            for column, name in enumerate(names, 1):
                table[name] = [row.values[column] if row.status == "ok" else np.nan for row in rows]
                table[f"{name}_error"] = [row.errors[column] if row.status == "ok" else np.nan for row in rows]
            table["feasible"] = feasible
        return table.set_axis(pd.RangeIndex(1, len(rows) + 1, name="evaluation"))

    @property
    def at_bounds(self) -> list[str]:
        """The parameters whose best value lies on a bound."""
        bounds = self.record.bounds
        near = np.abs(bounds.to_unit(bounds.limits) - bounds.to_unit(self.best.x)).min(axis=0) < 1e-3
        return [name for name, is_near in zip(bounds.names, near, strict=True) if is_near]

    def _findings(self) -> Iterator[Finding]:
        count = len(self.finished)
        if not self.complete:
            yield warning(
                "interrupted",
                f"The search was interrupted after {count} evaluation(s). This is the best so far.",
                evaluations=count,
            )
        if failed := [row for row in self.finished if row.status == "failed"]:
            yield warning(
                "failures",
                f"{len(failed)} of {count} evaluations failed. The first: {failed[0].message}",
                count=len(failed),
            )
        if self.ended == "budget" and self._is_under_way:
            yield warning("budget_too_small", "The budget ran out while the search was still under way. Raise it.")
        if self.record.constraints and self.record.succeeded and not self.record.feasible.any():
            yield warning(
                "infeasible",
                "No evaluation has met the constraints. Loosen them, widen the bounds, or raise the budget.",
            )
        if self._has_best and self.at_bounds:
            yield warning(
                "at_bound", f"At a bound: {', '.join(self.at_bounds)}. The optimum may lie beyond; widen the bounds."
            )
        yield from self.record.notes
        if outside := len(self.record.succeeded) - len(self.record.within_bounds().succeeded):
            yield note(
                "outside_bounds",
                f"{outside} evaluation(s) lie outside the bounds. They are kept, but cannot be the best.",
                count=outside,
            )
        if self._has_best and self.record.constraints and self.record.errors.any():
            yield note("noisy_constraint", "The best measurement may meet a constraint by luck. Use .estimate.")
        elif self._is_noisy:
            yield note(
                "noisy",
                f"The values scatter by about {self._model.noise:.2g}, so the best one is partly luck. Use .estimate.",
                noise=self._model.noise,
            )

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "evaluations", str(len(self.finished))
        if len(self.record.signs) == 2:
            yield "on the front", str(len(self.front))
        if self._has_best:
            yield "best value", f"{self.fun:.6g}"
            for name, value in zip(self.record.bounds.names, self.best.x, strict=True):
                yield name, f"{value:.6g}"
        if self._is_noisy:
            x = ", ".join(f"{value:.4g}" for value in self.record.bounds.read(self.estimate.x))
            yield "model's estimate", f"{rounded(self.estimate.value, self.estimate.error)} at ({x})"
