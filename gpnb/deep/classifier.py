"""Event classification: an SVGP on the features themselves, or on what a network makes of them (SV-DKL)."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from scipy.stats import qmc
from torch import Tensor

from gpnb.arrays import FloatArray, IntArray, Seed, as_floats
from gpnb.deep.layers import Layer, network
from gpnb.deep.scores import Scores, scores
from gpnb.deep.stack import Stack, seeded, train
from gpnb.deep.trained import Trained, check_sizes, some_rows, training_verdict
from gpnb.gp.data import as_points, column_names
from gpnb.verdicts import Finding, Verdict, warning

MAX_CLASSES = 50
WIDTH, EMBEDDING, BATCH = 96, 4, 512


class _Classes(Stack):
    """With two classes there is one output, the log of the odds. With more, one for each."""

    decay = 0.05

    def __init__(self, points: Tensor, classes: int, deep: bool) -> None:
        super().__init__()
        self.network = network(points.shape[1], WIDTH, max(EMBEDDING, classes // 2)) if deep else torch.nn.Identity()
        points = torch.randn_like(self.network(points)) / 2 if deep else points
        self.head = Layer(points, 1 if classes == 2 else classes, 1.0 if deep else points.shape[1] ** 0.5, 2.0)

    def front(self, x: Tensor) -> Tensor:
        return self.network(x)  # type: ignore[no-any-return]

    @staticmethod
    def log_chances(f: Tensor) -> Tensor:
        return (f if f.shape[-1] > 1 else torch.cat([torch.zeros_like(f), f], -1)).log_softmax(-1)

    def log_likelihood(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(2, *mean.shape)
        logs = self.log_chances(mean + variance.sqrt() * torch.cat([noise, -noise]))
        chances = logs.detach().exp()[:, :, -mean.shape[1] :]
        return logs.mean(0).gather(1, y[:, None])[:, 0], (chances * (1 - chances)).mean(0)


class FittedClassifier(Trained):
    """The result of `Classifier.fit`."""

    kind = "classifier"

    @staticmethod
    def blank(facts: dict[str, Any], points: Tensor) -> Stack:
        return _Classes(points, len(facts["classes"]), facts["deep"])

    @property
    def classes(self) -> list[Any]:
        return list(self.facts["classes"])

    def _moments(self, x: ArrayLike) -> list[tuple[Tensor, Tensor]]:
        # Linear in the bulk and logarithmic in the tails, which physics features often have.
        return [self.stack.head(self.stack.front(chunk)) for chunk in self._chunks(np.arcsinh(self._scaled(x)))]

    def _chances(self, moments: list[tuple[Tensor, Tensor]], sharpness: float) -> FloatArray:
        outputs = len(self.stack.head.mean)
        nodes = ndtri(qmc.Sobol(outputs, scramble=False).random(32) + 1 / 64)
        noise = torch.tensor(np.vstack([nodes, -nodes])[:, None, :], dtype=torch.float32)
        parts = [
            _Classes.log_chances(sharpness * (mean + variance.sqrt() * noise)).exp().mean(0)
            for mean, variance in moments
        ]
        return torch.cat(parts).double().numpy()

    def probabilities(self, x: ArrayLike) -> FloatArray:
        """One row per event, and one column for each of the `classes`, in the weighted mix of the training events."""
        chances = self._chances(self._moments(x), self.facts["sharpness"]) * self.arrays["units"]
        return np.asarray(chances / chances.sum(1, keepdims=True))

    def numbered(self, labels: ArrayLike) -> IntArray:
        numbers = pd.Index(self.classes).get_indexer(np.asarray(labels))
        if (numbers < 0).any():
            raise ValueError(f"The label {np.asarray(labels)[numbers.argmin()]!r} is none of {self.classes}.")
        return np.asarray(numbers)

    def score(self, x: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Scores:
        """On events that it was not trained on."""
        return scores(self.probabilities(x), self.numbered(labels), weights)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "model", "SV-DKL" if self.facts["deep"] else "SVGP"
        yield "events", f"{self.facts['rows']:,}"
        yield "classes", ", ".join(map(str, self.classes))


@dataclass(frozen=True)
class Classifier:
    """With `deep`, a network comes before the GP. Left out, `inducing` and `steps` suit the model and the data."""

    _: KW_ONLY
    deep: bool = False
    inducing: int | None = None
    steps: int | None = None

    def fit(
        self,
        x: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        rng: Seed = None,
        progress: bool = True,
    ) -> FittedClassifier:
        """`labels` are numbers or text. Rows with a missing value are left out, and counted."""
        points, numbers, classes, factors, dropped = _checked(x, labels, weights)
        inducing = self.inducing or (32 if self.deep else 200)
        check_sizes(points, inducing, self.steps)
        # Of the distinct values, so that a marker such as −999 in many rows does not set the scale.
        low, middle, high = np.transpose([np.quantile(np.unique(column), [0.16, 0.5, 0.84]) for column in points.T])
        widths = np.where(high > low, (high - low) / 2, 1)
        # Each class is trained with its effective number of events, and gets its true share back in the prediction.
        # The unit of a weight must not decide how sure the model is.
        units = np.bincount(numbers, factors**2) / np.bincount(numbers, factors)
        factors = factors / units[numbers]
        facts = {"classes": classes, "deep": self.deep, "inputs": points.shape[1], "input_names": column_names(x)}
        with seeded(rng):
            # A network can learn its training events by heart, so some are kept from it, to calibrate it.
            order = torch.randperm(len(points)).numpy()
            kept, used = np.split(order, [max(min(len(points) // 12, 20_000), min(len(points) // 4, 500)) * self.deep])
            scaled = torch.tensor(np.arcsinh((points[used] - middle) / widths), dtype=torch.float32)
            stack = FittedClassifier.blank(facts, some_rows(scaled, inducing))
            # Beyond some ten thousand events, the best number of steps grows only with their root.
            steps = self.steps or int(
                np.clip(min(len(used) / 7, 17 * len(used) ** 0.5), 100, 10_000)
                if self.deep
                else np.clip(5 * len(used) ** 0.5, 200, 2000)
            )
            shares = torch.tensor(factors[used], dtype=torch.float32)
            complete = train(stack, scaled, torch.tensor(numbers[used]), shares, steps, BATCH, progress)
        facts |= {"rows": len(points), "complete": complete, "sharpness": 1.0}
        fitted = FittedClassifier(
            stack, facts, {"x_scaling": np.array([middle, widths]), "units": units}, training_verdict(complete, dropped)
        )
        if len(kept):
            facts["sharpness"] = _sharpness(fitted, points[kept], numbers[kept], factors[kept])
        return replace(fitted, checks=fitted.checks + Verdict(_checks(facts, np.bincount(numbers, factors))))


def _sharpness(fitted: FittedClassifier, x: FloatArray, numbers: IntArray, weights: FloatArray) -> float:
    """The factor on the log odds that suits unseen events (Guo et al., 2017), with a prior for when they are few."""
    moments = fitted._moments(x)

    def cost(log_factor: float) -> float:
        chances = fitted._chances(moments, np.exp(log_factor))[np.arange(len(x)), numbers]
        return float(log_factor**2 / 2 - weights @ np.log(chances + 1e-12))

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 1), options={"xatol": 0.01}).x))


def _checks(facts: dict[str, Any], events: FloatArray) -> Iterator[Finding]:
    if facts["sharpness"] < 0.6:
        yield warning(
            "overfitted",
            "The network has overfitted, and its odds were toned down. Try more events, or deep=False (in a notebook, "
            "the model svgp).",
        )
    if events.min() < 20:
        yield warning(
            "rare_class",
            f"The class {facts['classes'][events.argmin()]!r} has only {events.min():.0f} effective events.",
        )


def _checked(
    x: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
) -> tuple[FloatArray, IntArray, list[Any], FloatArray, int]:
    points, names = as_points(x, missing_ok=True), pd.Series(labels)
    factors = np.ones(len(points)) if weights is None else as_floats(weights, "weights")
    if not len(points) == len(names) or factors.shape != (len(points),):
        raise ValueError(f"x has {len(points)} rows, but there are {len(names)} labels and {factors.size} weights.")
    if np.isinf(points).any() or np.isinf(factors).any() or (factors < 0).any():
        raise ValueError("No value may be infinite, and no weight negative. Use NaN to skip a row.")
    complete = ~np.isnan(points.sum(1) + factors) & names.notna().to_numpy()
    used = complete & (factors > 0)
    numbers, classes = pd.factorize(names[used], sort=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"It takes 2 to {MAX_CLASSES} classes, and the labels have {len(classes)}.")
    return points[used], numbers, classes.tolist(), factors[used], int(np.sum(~complete))
