"""Regression that is not stationary: a network (deep kernel) or a hidden GP (deep GP) warps the inputs.

The GP on top has two outputs: the function, and the log of the scatter around it.
"""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from gpnb.arrays import FloatArray, Seed, as_floats
from gpnb.deep.inputs import check_shape, feature_scaling, inducing_points, standard_scaling
from gpnb.deep.layers import Layer, normal_nodes
from gpnb.deep.stack import CHUNK, Stack, curvature_term, seeded, train
from gpnb.deep.trained import Trained, Untrained, arrays_of
from gpnb.gp.checks import check_pulls
from gpnb.gp.data import Data, checked_data, column_names
from gpnb.gp.exact import GP
from gpnb.gp.formulas import RBF
from gpnb.results import Prediction
from gpnb.verdicts import Finding, Verdict, left_out, note, warning

WIDTH, FEATURES = 32, 8


class _UncertainNetwork(nn.Module):
    """Its last weights have a Gaussian q. A warp that was taken as known would leave the band far too narrow."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, FEATURES), nn.Tanh())
        self.weights = nn.Parameter(torch.zeros(FEATURES, inputs))
        self.log_spreads = nn.Parameter(torch.full_like(self.weights, -3.0))

    def forward(self, x: Tensor) -> Normal:
        features = self.body(3 * x) * FEATURES**-0.5
        return Normal(features @ self.weights, (features.square() @ (2 * self.log_spreads).exp() + 1e-12).sqrt())


class _Warped(Stack):
    """The warp is added to the inputs and starts at 0, so that training starts from a stationary GP."""

    decay = 0.1

    def __init__(self, facts: dict[str, Any], points: Tensor) -> None:
        super().__init__()
        inputs = facts["inputs"]
        self.network = None
        if facts["kind"] == "deep GP":
            self.hidden = Layer(points, inputs, 0.25 * inputs**0.5, 0.5, jitter=1e-8, hidden=True)
        else:
            self.network = _UncertainNetwork(inputs)
        self.head = Layer(points, 2, 1.0, 1.0, jitter=1e-8)
        self.log_noise = nn.Parameter(torch.tensor(0.0))
        self.double()

    def warp(self, x: Tensor) -> Normal:
        """How far the points move."""
        return self.network(x) if self.network else self.hidden(x)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.warp(x).rsample()

    def kl_divergence(self) -> Tensor:
        if not self.network:
            return super().kl_divergence()
        q = Normal(self.network.weights, self.network.log_spreads.exp())
        return super().kl_divergence() + kl_divergence(q, Normal(0, 1)).sum()

    def expected_log_prob(self, y: Tensor, f: Normal) -> Tensor:
        """y holds the values and their own variances. The scatter is averaged by Gauss–Hermite quadrature."""
        nodes = y.new_tensor([-(3**0.5), 0, 3**0.5])[:, None]
        weights = y.new_tensor([1, 4, 1]) / 6
        # The scatter varies only once the function has had its turn. Otherwise it would swallow narrow features.
        freedom = 1.0 if self.progress > 0.3 else 0.0
        log_noise = self.log_noise + freedom * (f.mean[:, 1] + f.stddev[:, 1].detach() * nodes)
        noise = (2 * log_noise).clamp(-20, 10).exp()
        total = noise + y[:, 1]
        squares = ((y[:, 0] - f.mean[:, 0]).square() + f.variance[:, 0]) / total
        # The expected curvature, but more at an outlier, so that one step can change log_noise by at most 2.
        curvature = weights @ (2 * freedom * noise / total * torch.maximum(noise / total, squares / 4))
        log_probs = weights @ (squares + (2 * math.pi * total).log()) / -2
        return log_probs + curvature_term(f.variance[:, 1:], curvature[:, None])


class WarpedPosterior(Trained):
    """The result of `DeepKernel.fit` and `DeepGP.fit`. It predicts a mixture, over where the warp may lead."""

    kind = "deep"
    stack_type = _Warped

    def _components(self, x: ArrayLike) -> Iterator[FloatArray]:
        """Chunk by chunk: the means, the variances and the noise variances of the mixture, (3, components, points)."""
        centre, width = self.arrays["y_scaling"]
        nodes = normal_nodes(self.facts["inputs"])
        for chunk in self._scaled(x).split(CHUNK // len(nodes)):
            warp = self._stack.warp(chunk)
            f = self._stack.head((chunk + warp.mean + warp.stddev * nodes).flatten(0, 1))
            # The median of the scatter: away from the data, its mean would be ruled by the far tail.
            noise = (2 * (self._stack.log_noise + f.mean[:, 1])).exp()
            parts = [centre + width * f.mean[:, 0], width**2 * f.variance[:, 0], width**2 * noise]
            yield torch.stack(parts).view(3, len(nodes), -1).numpy()

    def predict(self, x: ArrayLike) -> Prediction:
        """The function and its band.

        Parameters
        ----------
        x
            One row per point.

        Returns
        -------
        Prediction
            The moments of the mixture. `std_observed` includes the fitted scatter at each point.

        Examples
        --------
        >>> gpnb.DeepKernel(steps=50).fit(x, y, rng=0).predict([1.6, 4.7]).mean.round()
        array([ 1., -1.])
        """
        parts = [
            [means.mean(0), variances.mean(0) + means.var(0), noise.mean(0)]
            for means, variances, noise in self._components(x)
        ]
        mean, variance, noise = np.hstack(parts)
        return Prediction(mean, np.sqrt(variance), np.sqrt(variance + noise))

    def log_density(self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike = 0.0) -> FloatArray:
        """How probable new measurements are. Its mean over held-out points compares models: higher is better.

        Parameters
        ----------
        x, y, yerr
            As for `fit`.

        Returns
        -------
        array
            The log of the mixture's density, for each measurement.

        Examples
        --------
        >>> gpnb.DeepKernel(steps=50).fit(x, y, rng=0).log_density([1.6, 1.6], [1.0, 2.0]) > 0
        array([ True, False])
        """
        means, variances, noise = np.concatenate(list(self._components(x)), axis=2)
        stds = np.sqrt(variances + noise + as_floats(yerr, "yerr") ** 2)
        return special.logsumexp(stats.norm.logpdf(as_floats(y, "y").ravel(), means, stds), 0, 1 / len(means))

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "model", self.facts["kind"]
        yield "points", f"{self.facts['rows']:,}"


class _WarpedPrior(Untrained):
    kind: ClassVar[str]

    def fit(
        self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, rng: Seed = None, progress: bool = True
    ) -> WarpedPosterior:
        """Trains the warp and the GP together. Rows with a missing value are left out, and counted.

        Parameters
        ----------
        x, y
            One row of inputs, and one value, per point.
        yerr
            Standard deviations. Any scatter beyond them is fitted, as a function of x.
        rng
            A seed or a generator.
        progress
            False hides the progress bar.

        Returns
        -------
        WarpedPosterior
            After an interrupt, the model so far.

        Examples
        --------
        >>> gpnb.DeepGP(steps=50).fit(x, y, yerr=0.1, rng=0).complete
        True
        """
        data = checked_data(x, y, yerr)
        check_shape(data.x)
        inputs = data.x.shape[1]
        x_centre, x_width = x_scaling = feature_scaling(data.x)
        centre, width = y_scaling = standard_scaling(data.y)
        scaled = torch.tensor((data.x - x_centre) / x_width)
        targets = torch.tensor(np.column_stack([(data.y - centre) / width, data.variances / width**2]))
        facts = {"kind": self.kind, "inputs": inputs, "input_names": column_names(x), "rows": len(data)}
        with seeded(rng):
            # From too long a length scale, training would take fine structure for scatter, and stay there.
            rows = torch.randperm(len(data))[:400]
            plain = GP(RBF()).fit(scaled[rows], targets[rows, 0], targets[rows, 1].sqrt()).params
            lengths = np.clip(plain["lengthscale"].value, 0.01, 0.5 * inputs**0.5)
            needed = int(np.clip(5 / lengths.min(), min(32 * inputs, 128), 200))
            stack = _Warped(facts, inducing_points(scaled, self.inducing or needed))
            stack.head.log_lengths.data[:] = torch.tensor(np.log(lengths))
            if not stack.network:  # the hidden layer's noise must not blur what the plain fit has resolved
                nn.init.constant_(stack.hidden.log_amplitude, np.log(lengths.min()))
            nn.init.constant_(stack.log_noise, np.log(np.clip(2 * plain["noise"].value, 0.05, 0.4)))
            steps = self.steps or int(np.clip(2 * len(data), 400, 1500))
            findings = train(stack, scaled, targets, scaled.new_ones(len(data)), steps, progress)
        arrays = arrays_of(stack) | {"x_scaling": x_scaling, "y_scaling": y_scaling}
        some = data.take(np.arange(0, len(data), 1 + len(data) // 5000))
        findings += _checks(some, WarpedPosterior(facts, arrays, Verdict()).predict(some.x), x_width)
        return WarpedPosterior(facts, arrays, Verdict(findings + left_out(data.dropped)))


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
    """A GP on inputs that a small network has warped (Wilson et al., 2016).

    Parameters
    ----------
    inducing
        The number of inducing points. Left out, it suits the length scale of a plain GP.
    steps
        Of the training. Left out, there are 400 to 1,500, by the number of points.
    device
        Only "cpu".

    Examples
    --------
    >>> gpnb.DeepKernel(steps=50).fit(x, y, rng=0).predict([1.6]).mean.round()
    array([1.])
    """

    kind = "deep kernel"


class DeepGP(_WarpedPrior):
    """A GP on inputs that another GP has warped (Salimbeni & Deisenroth, 2017).

    Parameters
    ----------
    inducing
        The number of inducing points in each layer. Left out, it suits the length scale of a plain GP.
    steps
        Of the training. Left out, there are 400 to 1,500, by the number of points.
    device
        Only "cpu".

    Examples
    --------
    >>> gpnb.DeepGP(steps=50).fit(x, y, rng=0).predict([1.6]).mean.round()
    array([1.])
    """

    kind = "deep GP"
