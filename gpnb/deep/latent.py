"""The Bayesian GP-LVM: GP regression whose inputs are unknown, and are found too (Titsias & Lawrence, 2010)."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from torch import Tensor, nn

from gpnb.arrays import FloatArray, Seed
from gpnb.deep.layers import Layer, standard_divergence
from gpnb.deep.stack import Stack, seeded, train
from gpnb.deep.trained import Trained, check_sizes, some_rows, standard_scaling, training_verdict
from gpnb.gp.data import as_points, column_names
from gpnb.results import Prediction

MAX_ROWS, MAX_OUTPUTS = 20_000, 256


class _Latent(Stack):
    """Its x are row numbers. Each row has a Gaussian q for its place."""

    rate = 0.05

    def __init__(self, points: Tensor, rows: int, outputs: int) -> None:
        super().__init__()
        self.places = nn.Parameter(points.new_zeros(rows, points.shape[1]))
        self.log_spreads = nn.Parameter(torch.full_like(self.places, -2.5))
        self.head = Layer(points, outputs, points.shape[1] ** 0.5, 1.0)
        self.log_noise = nn.Parameter(points.new_full((outputs,), -1.5))

    def front(self, x: Tensor) -> Tensor:
        return self.places[x] + self.log_spreads[x].exp() * torch.randn_like(self.places[x])

    def divergence(self) -> Tensor:
        return standard_divergence(self.places, self.log_spreads)

    def log_likelihood(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        noise = (2 * self.log_noise).exp() + 1e-4
        heights = ((y - mean).square() + variance) / noise + (2 * math.pi * noise).log()
        return heights.sum(1) / -2, (1 / noise).expand_as(mean)


class Embedding(Trained):
    """The result of `GPLVM.fit`. The dimensions are in the order of their `relevance`, and count length scales."""

    stack: _Latent
    kind = "latent"

    @staticmethod
    def blank(facts: dict[str, Any], points: Tensor) -> Stack:
        return _Latent(points, facts["rows"], facts["outputs"])

    @property
    def _axes(self) -> FloatArray:
        """From the stack's coordinates to those that are shown."""
        inverse = (-self.stack.head.log_lengths).exp().numpy()
        return np.asarray(np.diag(inverse)[:, np.argsort(-inverse * self.stack.places.std(0).numpy())])

    @property
    def positions(self) -> FloatArray:
        """One row for each that was given, with NaN for those that were left out."""
        positions = np.full((len(self.arrays["used"]), self.facts["inputs"]), np.nan)
        positions[self.arrays["used"]] = self.stack.places.numpy() @ self._axes
        return positions

    @property
    def relevance(self) -> FloatArray:
        """The spread of the positions in each dimension. It ranks them, and may keep more than are needed."""
        return np.asarray(np.nanstd(self.positions, axis=0))

    def predict(self, positions: ArrayLike) -> Prediction:
        """The pattern at each position: arrays of (positions, outputs)."""
        places = as_points(positions, self.facts["inputs"]) @ np.linalg.inv(self._axes)
        mean, variance = (
            torch.cat(part).double().numpy() for part in zip(*map(self.stack.head, self._chunks(places)), strict=True)
        )
        (centre, width), noise = self.arrays["x_scaling"], (2 * self.stack.log_noise).exp().numpy() + 1e-4
        return Prediction(centre + width * mean, width * np.sqrt(variance), width * np.sqrt(variance + noise))

    def embed(self, patterns: ArrayLike) -> FloatArray:
        """The most probable positions of new patterns, uphill from those of the most similar known ones."""
        stack, found = self.stack, []
        known = KDTree(torch.cat([stack.head(part)[0] for part in stack.places.split(4096)]).numpy())
        for chunk in self._chunks(self._scaled(patterns)):
            places = stack.places[known.query(chunk.numpy())[1]].clone().requires_grad_()
            adam = torch.optim.Adam([places], lr=0.02)
            for _ in range(40):
                adam.zero_grad()
                (places.square().sum() / 2 - stack.log_likelihood(chunk, *stack.head(places))[0].sum()).backward()
                adam.step()
                adam.param_groups[0]["lr"] *= 0.93
            found.append(places.numpy(force=True))
        return np.asarray(np.vstack(found) @ self._axes)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "patterns", f"{self.facts['rows']:,}, of {self.facts['outputs']} values"
        yield "relevance", ", ".join(f"{value:.2f}" for value in self.relevance)


@dataclass(frozen=True)
class GPLVM:
    """Embeds patterns in `dimensions`. Left out, that is up to 10, in the order of their relevance."""

    dimensions: int | None = None
    _: KW_ONLY
    inducing: int = 32
    steps: int = 1200

    def fit(self, patterns: ArrayLike, *, rng: Seed = None, progress: bool = True) -> Embedding:
        """`patterns` has one row per event. Each column is standardised."""
        values = as_points(patterns, missing_ok=True)
        if np.isinf(values).any():
            raise ValueError("The patterns hold an infinite value. Use NaN to skip a row.")
        values = values[used := ~np.isnan(values).any(1)]
        check_sizes(values, self.inducing, self.steps)
        dimensions = self.dimensions or min(10, *values.shape)
        if len(values) > MAX_ROWS or not 1 <= dimensions <= min(values.shape) or values.shape[1] > MAX_OUTPUTS:
            raise ValueError(
                f"It takes up to {MAX_ROWS:,} rows of {MAX_OUTPUTS} columns, and no more dimensions than columns; got "
                f"{values.shape} and {dimensions}. With more rows, fit a sample and embed() the rest."
            )
        centre, width = scaling = standard_scaling(values)
        scaled = torch.tensor((values - centre) / width, dtype=torch.float32)
        principal = torch.linalg.svd(scaled, full_matrices=False)[0][:, :dimensions] * len(scaled) ** 0.5
        facts = {
            "inputs": dimensions,
            "outputs": values.shape[1],
            "rows": len(values),
            "input_names": column_names(patterns),
        }
        with seeded(rng):
            stack = _Latent(some_rows(principal, self.inducing), len(values), values.shape[1])
            stack.places.data = principal
            rows = torch.arange(len(values))
            facts["complete"] = train(stack, rows, scaled, torch.ones(len(rows)), self.steps, len(rows), progress)
        verdict = training_verdict(bool(facts["complete"]), int(np.sum(~used)))
        return Embedding(stack, facts, {"x_scaling": scaling, "used": used}, verdict)
