"""Event classification: an SVGP on the features themselves, or on what a network makes of them (SV-DKL)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.distributions import Normal

from gpnb.arrays import FloatArray, IntArray, Seed, as_floats
from gpnb.deep.inputs import check_shape, feature_scaling, inducing_points
from gpnb.deep.layers import Layer, network, normal_nodes
from gpnb.deep.scores import Scores, scores
from gpnb.deep.stack import CHUNK, Stack, curvature_term, seeded, train
from gpnb.deep.trained import Trained, Untrained, arrays_of
from gpnb.gp.data import as_points, column_names
from gpnb.verdicts import Finding, Verdict, left_out, warning

MAX_CLASSES = 50
WIDTH, EMBEDDING = 96, 4


class _Classes(Stack):
    """With two classes there is one output, the log of the odds. With more, one for each."""

    decay = 0.05

    def __init__(self, facts: dict[str, Any], points: Tensor) -> None:
        super().__init__()
        classes = len(facts["classes"])
        self.network: nn.Module = nn.Identity()
        lengthscale = facts["inputs"] ** 0.5
        if facts["deep"]:
            self.network = network(facts["inputs"], WIDTH, max(EMBEDDING, classes // 2)).double()
            points = torch.randn_like(self.network(points)) / 2
            lengthscale = 1.0
        self.head = Layer(points, 1 if classes == 2 else classes, lengthscale, 2.0, jitter=1e-4)

    def forward(self, x: Tensor) -> Tensor:
        # Linear in the bulk and logarithmic in the tails, which physics features often have.
        return self.network(x.arcsinh())

    def log_probabilities(self, f: Tensor) -> Tensor:
        """Not by GPyTorch's likelihoods: one has a probit link, and the other misreads as many rows as classes."""
        return (f if f.shape[-1] > 1 else nn.functional.pad(f, (1, 0))).log_softmax(-1)

    def expected_log_prob(self, y: Tensor, f: Normal) -> Tensor:
        noise = f.stddev.detach() * torch.randn(2, *f.batch_shape)
        logs = self.log_probabilities(f.mean + torch.cat([noise, -noise]))
        chances = logs.exp()[:, :, -f.batch_shape[1] :]
        return logs.mean(0).gather(1, y[:, None])[:, 0] + curvature_term(f.variance, (chances * (1 - chances)).mean(0))

    def probabilities(self, x: Tensor, sharpness: float) -> FloatArray:
        """Averaged over q(f), with f multiplied by `sharpness`."""
        parts = []
        for chunk in x.split(CHUNK):
            f = self.head(self(chunk))
            noise = f.stddev * normal_nodes(f.batch_shape[1])
            parts.append(self.log_probabilities(sharpness * (f.mean + torch.cat([noise, -noise]))).exp().mean(0))
        return torch.cat(parts).numpy(force=True)


def _reweighted(chances: FloatArray, factors: FloatArray) -> FloatArray:
    return chances * factors / (chances @ factors)[:, None]


class FittedClassifier(Trained):
    """The result of `Classifier.fit`."""

    kind = "classifier"
    stack_type = _Classes

    @property
    def classes(self) -> list[Any]:
        """The labels, in sorted order."""
        return list(self.facts["classes"])

    def probabilities(self, x: ArrayLike) -> FloatArray:
        """How likely each event is to be of each class, in the weighted mix of the training events.

        Parameters
        ----------
        x
            One row per event. A DataFrame's columns are matched by name.

        Returns
        -------
        array
            One row per event, and one column for each of the `classes`.

        Examples
        --------
        >>> classifier = gpnb.Classifier(steps=50).fit(x, x > 5, rng=0)
        >>> classifier.probabilities([2, 8]).round()
        array([[1., 0.],
               [0., 1.]])
        """
        return _reweighted(self._stack.probabilities(self._scaled(x), self.facts["sharpness"]), self.arrays["units"])

    def numbered(self, labels: ArrayLike) -> IntArray:
        """Where labels stand among the `classes`.

        Parameters
        ----------
        labels
            Of the kind that the classifier was trained on.

        Returns
        -------
        array
            For each, its column of the `probabilities`.

        Examples
        --------
        >>> classifier = gpnb.Classifier(steps=50).fit(x, np.where(x > 5, "signal", "noise"), rng=0)
        >>> classifier.numbered(["signal", "noise"])
        array([1, 0])
        """
        numbers = pd.Index(self.classes).get_indexer(np.asarray(labels))
        if (numbers < 0).any():
            raise ValueError(f"The label {np.asarray(labels)[numbers.argmin()]!r} is none of {self.classes}.")
        return numbers

    def score(self, x: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Scores:
        """How good the probabilities are.

        Parameters
        ----------
        x, labels, weights
            As for `Classifier.fit`, but of events that it was not trained on.

        Returns
        -------
        Scores
            With `auc`, `log_loss` and `calibration_error`.

        Examples
        --------
        >>> classifier = gpnb.Classifier(steps=50).fit(x[::2], x[::2] > 5, rng=0)
        >>> classifier.score(x[1::2], x[1::2] > 5).auc > 0.99
        True
        """
        return scores(self.probabilities(x), self.numbered(labels), weights)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "model", "SV-DKL" if self.facts["deep"] else "SVGP"
        yield "events", f"{self.facts['rows']:,}"
        yield "classes", ", ".join(map(str, self.classes))


@dataclass(frozen=True, kw_only=True)
class Classifier(Untrained):
    """Gives events a calibrated probability for each of up to 50 classes.

    Parameters
    ----------
    deep
        Whether a network comes before the GP (SV-DKL). It needs some thousand events.
    inducing
        The number of inducing points. Left out, it is 200, or 32 after a network.
    steps
        Of the training. Left out, they suit the number of events.
    device
        Only "cpu".

    Examples
    --------
    >>> gpnb.Classifier(inducing=10).fit(x, x > 5, rng=0)
    model    SVGP
    events   40
    classes  False, True
    ✓ All checks passed.
    """

    deep: bool = False

    def fit(
        self,
        x: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        rng: Seed = None,
        progress: bool = True,
    ) -> FittedClassifier:
        """Trains on labelled events. Rows with a missing value are left out, and counted.

        Parameters
        ----------
        x
            One row per event, and one column per feature.
        labels
            Numbers or text.
        weights
            None may be negative. Their unit plays no part.
        rng
            A seed or a generator.
        progress
            False hides the progress bar.

        Returns
        -------
        FittedClassifier
            After an interrupt, the model so far.

        Examples
        --------
        >>> gpnb.Classifier(steps=50).fit(x, np.where(y > 0, "up", "down"), rng=0).classes
        ['down', 'up']
        """
        points, numbers, classes, factors, dropped = _checked(x, labels, weights)
        centres, widths = scaling = feature_scaling(points)
        scaled = torch.tensor((points - centres) / widths)
        # Each class is trained with its effective number of events, and gets its true share back in the prediction.
        # The unit of a weight must not decide how sure the model is.
        units = np.bincount(numbers, factors**2) / np.bincount(numbers, factors)
        factors = factors / units[numbers]
        events = np.bincount(numbers, factors)
        facts = {"classes": classes, "deep": self.deep, "inputs": points.shape[1], "input_names": column_names(x)}
        facts["rows"] = len(points)
        with seeded(rng):
            # A network can learn its training events by heart, so some are kept from it, to calibrate it.
            aside = max(min(len(points) // 12, 20_000), min(len(points) // 4, 500)) if self.deep else 0
            kept, used = np.split(torch.randperm(len(points)).numpy(), [aside])
            stack = _Classes(
                facts, inducing_points(scaled[used].arcsinh(), self.inducing or (32 if self.deep else 200))
            )
            steps = self.steps or self._default_steps(len(used))
            findings = train(
                stack, scaled[used], torch.tensor(numbers[used]), torch.tensor(factors[used]), steps, progress
            )
            stack.requires_grad_(False).eval()
            facts["sharpness"] = _sharpness(stack, scaled[kept], numbers[kept], factors[kept]) if self.deep else 1.0
            units *= _intercepts(stack.probabilities(scaled, facts["sharpness"]), factors, events)
        verdict = Verdict([*findings, *_checks(facts, events), *left_out(dropped)])
        return FittedClassifier(facts, arrays_of(stack) | {"x_scaling": scaling, "units": units}, verdict)

    def _default_steps(self, events: int) -> int:
        """Beyond some ten thousand events, the best number grows only with their root."""
        if self.deep:
            return int(np.clip(min(events / 7, 17 * events**0.5), 100, 10_000))
        return int(np.clip(4 * events**0.5, 200, 2000))


def _sharpness(stack: _Classes, x: Tensor, numbers: IntArray, weights: FloatArray) -> float:
    """The factor on f that suits unseen events (Guo et al., 2017), with a prior for when they are few."""

    def cost(log_factor: float) -> float:
        chances = stack.probabilities(x, np.exp(log_factor))[np.arange(len(x)), numbers]
        return float(log_factor**2 / 2 - weights @ np.log(chances + 1e-12))

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 1), options={"xatol": 0.01}).x))


def _intercepts(chances: FloatArray, weights: FloatArray, events: FloatArray) -> FloatArray:
    """A factor on each class's odds, with which its probabilities add up to its `events`."""
    factors = np.ones(len(events))
    for _ in range(10):
        factors *= events / (weights @ _reweighted(chances, factors))
    return factors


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
    """Of the usable rows: the points, the numbers of their classes, those classes, the weights; and the rows missed."""
    points = as_points(x, missing_ok=True)
    names = pd.Series(labels)
    factors = np.ones(len(points)) if weights is None else as_floats(weights, "weights")
    if len(points) != len(names) or factors.shape != (len(points),):
        raise ValueError(f"x has {len(points)} rows, but there are {len(names)} labels and {factors.size} weights.")
    if np.isinf(points).any() or np.isinf(factors).any() or (factors < 0).any():
        raise ValueError("No value may be infinite, and no weight negative. Use NaN to skip a row.")
    complete = ~np.isnan(points.sum(1) + factors) & names.notna().to_numpy()
    used = complete & (factors > 0)
    numbers, classes = pd.factorize(names[used], sort=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"It takes 2 to {MAX_CLASSES} classes, and the labels have {len(classes)}.")
    check_shape(points[used])
    return points[used], numbers, classes.tolist(), factors[used], int(np.count_nonzero(~complete))
