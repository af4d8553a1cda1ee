"""Regression that is not stationary: a network (deep kernel) or a hidden GP (deep GP) warps the inputs.

The GP on top has two outputs: the function, and the log of the scatter around it.
"""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.spatial import KDTree
from torch import Tensor, nn

from gpnb.arrays import FloatArray, Seed, as_floats
from gpnb.deep.layers import Layer, standard_divergence
from gpnb.deep.stack import Stack, seeded, train
from gpnb.deep.trained import Trained, check_sizes, spread_rows, standard_scaling, training_verdict
from gpnb.gp.checks import check_pulls
from gpnb.gp.data import Data, checked_data, column_names
from gpnb.gp.exact import GP
from gpnb.gp.formulas import RBF
from gpnb.results import Prediction
from gpnb.verdicts import Finding, Verdict, note, warning

BATCH = 512
WIDTH, FEATURES = 32, 8


class _UncertainNetwork(nn.Module):
    """Its last weights have a Gaussian q. A warp that was taken as known would leave the band far too narrow."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, FEATURES), nn.Tanh()).double()
        self.weights = nn.Parameter(torch.zeros(FEATURES, inputs, dtype=torch.float64))
        self.log_spreads = nn.Parameter(torch.full_like(self.weights, -3.0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(3 * x) * FEATURES**-0.5
        return features @ self.weights, features.square() @ (2 * self.log_spreads).exp() + 1e-12

    def divergence(self) -> Tensor:
        return standard_divergence(self.weights, self.log_spreads)


class _Warped(Stack):
    """The warp is added to the inputs and starts at 0, so that training starts from a stationary GP."""

    decay, network_rate = 0.1, 0.01

    def __init__(self, points: Tensor, kind: str) -> None:
        super().__init__()
        inputs = points.shape[1]
        self.hidden = Layer(points, inputs, 0.25 * inputs**0.5, 0.5, hidden=True) if kind == "deep GP" else None
        self.network = None if self.hidden else _UncertainNetwork(inputs)
        self.head = Layer(points, 2, 0.5 * inputs**0.5, 1.0)
        self.log_noise = nn.Parameter(torch.tensor(-1.0, dtype=torch.float64))

    def warp(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Where the points go, and the standard deviation of that."""
        mean, variance = self.mover(x)
        return x + mean, variance.sqrt()

    @property
    def mover(self) -> Any:
        return self.hidden or self.network

    def front(self, x: Tensor) -> Tensor:
        mean, std = self.warp(x)
        return mean + std * torch.randn_like(std)

    def divergence(self) -> Tensor:
        return self.mover.divergence()  # type: ignore[no-any-return]

    def log_likelihood(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """y holds the values and their own variances."""
        nodes = mean.new_tensor([-(3**0.5), 0, 3**0.5])[:, None]
        # The scatter varies only once the function has had its turn. Otherwise it would swallow narrow features.
        varying = self.progress > 0.3
        noise = (2 * (self.log_noise + varying * (mean[:, 1] + variance[:, 1].sqrt() * nodes))).clamp(-20, 10).exp()
        total, weights = noise + y[:, 1], mean.new_tensor([1, 4, 1]) / 6
        squares = ((y[:, 0] - mean[:, 0]).square() + variance[:, 0]) / total
        # For the scatter, the larger of the expected and the observed curvature, or an outlier would make it overshoot.
        bend = 2 * varying * noise / total * torch.maximum(noise / total, squares)
        return weights @ (squares + (2 * math.pi * total).log()) / -2, torch.stack(
            [weights @ (1 / total), weights @ bend], 1
        )


class WarpedPosterior(Trained):
    """The result of `DeepKernel.fit` and `DeepGP.fit`. It predicts a mixture, over where the warp may lead."""

    stack: _Warped
    kind = "deep"

    @staticmethod
    def blank(facts: dict[str, Any], points: Tensor) -> Stack:
        return _Warped(points, facts["kind"])

    def _components(self, x: ArrayLike) -> Iterator[FloatArray]:
        """Chunk by chunk: the means, the variances and the noise variances of the mixture, (3, components, points)."""
        count, (centre, width) = 32, self.arrays["y_scaling"]
        nodes = special.ndtri(stats.qmc.Sobol(self.facts["inputs"], scramble=False).random(count) + 0.5 / count)
        for chunk in self._chunks(self._scaled(x), 512):
            place, spread = self.stack.warp(chunk)
            mean, variance = self.stack.head((place + spread * torch.tensor(nodes[:, None, :])).flatten(0, 1))
            # The median of the scatter: away from the data, its mean would be ruled by the far tail.
            noise = (2 * (self.stack.log_noise + mean[:, 1])).exp()
            parts = [centre + width * mean[:, 0], width**2 * variance[:, 0], width**2 * noise]
            yield torch.stack(parts).view(3, count, -1).numpy()

    def predict(self, x: ArrayLike) -> Prediction:
        parts = [[m.mean(0), v.mean(0) + m.var(0), n.mean(0)] for m, v, n in self._components(x)]
        mean, variance, noise = np.hstack(parts)
        return Prediction(mean, np.sqrt(variance), np.sqrt(variance + noise))

    def log_density(self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike = 0.0) -> FloatArray:
        """Of each new measurement."""
        means, variances, noise = np.concatenate(list(self._components(x)), axis=2)
        stds = np.sqrt(variances + noise + as_floats(yerr, "yerr") ** 2)
        return np.asarray(
            special.logsumexp(stats.norm.logpdf(as_floats(y, "y").ravel(), means, stds), 0, 1 / len(means))
        )

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "model", self.facts["kind"]
        yield "points", f"{self.facts['rows']:,}"


@dataclass(frozen=True)
class _WarpedPrior:
    _: KW_ONLY
    inducing: int | None = None
    steps: int | None = None
    kind: ClassVar[str]

    def fit(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, rng: Seed = None, progress: bool = True
    ) -> WarpedPosterior:
        """Any scatter beyond `yerr` is fitted, as a function of x. An interrupt returns the model so far."""
        data = checked_data(x, y, yerr)
        inputs = data.x.shape[1]
        check_sizes(data.x, self.inducing or 2, self.steps)
        arrays = {"x_scaling": standard_scaling(data.x), "y_scaling": standard_scaling(data.y)}
        (x_centre, x_width), (centre, width) = arrays.values()
        scaled = torch.tensor((data.x - x_centre) / x_width)
        targets = torch.tensor(np.column_stack([(data.y - centre) / width, data.variances / width**2]))
        facts = {"kind": self.kind, "inputs": inputs, "input_names": column_names(x), "rows": len(data)}
        with seeded(rng):
            # From too long a length scale, training would take fine structure for scatter, and stay there.
            rows = torch.randperm(len(scaled))[:400].numpy()
            plain = GP(RBF()).fit(scaled[rows], targets[rows, 0], targets[rows, 1].sqrt())
            lengths = np.minimum(plain.params["lengthscale"].value, 0.5 * inputs**0.5).clip(0.01)
            needed = int(np.clip(5 / np.min(lengths), min(32 * inputs, 128), 200))
            stack = _Warped(spread_rows(scaled, self.inducing or needed), self.kind)
            stack.head.log_lengths.data[:] = torch.tensor(np.log(lengths))
            if stack.hidden:  # its noise must not blur what the plain fit has resolved
                stack.hidden.log_amplitude.data.fill_(np.log(np.min(lengths)))
            stack.log_noise.data.fill_(np.log(np.clip(2 * plain.params["noise"].value, 0.05, 0.4)))
            steps = self.steps or int(np.clip(2 * len(data), 400, 1500))
            facts["complete"] = train(stack, scaled, targets, torch.ones_like(targets[:, 0]), steps, BATCH, progress)
        posterior = WarpedPosterior(stack, facts, arrays, training_verdict(bool(facts["complete"]), data.dropped))
        some = data.take(np.arange(0, len(data), 1 + len(data) // 5000))
        return replace(posterior, checks=posterior.checks + Verdict(_checks(some, posterior.predict(some.x), x_width)))


def _checks(data: Data, fitted: Prediction, widths: FloatArray) -> Iterator[Finding]:
    scatter = np.sqrt(fitted.std_observed**2 + data.variances)
    pulls = (data.y - fitted.mean) / scatter
    yield from check_pulls(pulls, "pulls")
    neighbours = KDTree(data.x / widths).query(data.x / widths, 2)[1]
    if np.mean(pulls[neighbours].prod(1)) > max(5 / len(data) ** 0.5, 0.1) * np.mean(pulls**2):
        yield warning(
            "structure_missed",
            "Neighbouring residuals agree, so the fit misses structure. Raise inducing, or use a plain GP.",
        )
    if fitted.std_observed.max() > 3 * np.quantile(scatter, 0.85):
        place = ", ".join(f"{value:.4g}" for value in data.x[fitted.std_observed.argmax()])
        yield warning(
            "narrow_feature",
            f"Near x = ({place}) the fitted scatter is far larger than elsewhere. That suits outliers or a jump. "
            "If it is a narrow peak, the fit has missed it: use a plain GP.",
        )
    yield note("training_points", "These checks use the training points. Judge the model on others too.")


class DeepKernel(_WarpedPrior):
    """A GP on inputs that a small network has warped (Wilson et al., 2016)."""

    kind = "deep kernel"


class DeepGP(_WarpedPrior):
    """A GP on inputs that another GP has warped (Salimbeni & Deisenroth, 2017)."""

    kind = "deep GP"
