"""The Bayesian GP-LVM: GP regression whose inputs are unknown, and are found too (Titsias & Lawrence, 2010)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gpytorch
import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.distributions import Independent, Normal

from gpnb.arrays import FloatArray, Seed
from gpnb.deep.inputs import check_shape, inducing_points, standard_scaling
from gpnb.deep.layers import Layer
from gpnb.deep.stack import CHUNK, Stack, seeded, train
from gpnb.deep.trained import Trained, Untrained, arrays_of
from gpnb.gp.data import as_points, column_names
from gpnb.results import Prediction
from gpnb.verdicts import Verdict, left_out, warning

MAX_ROWS, MAX_OUTPUTS = 20_000, 256


def _variance(log_std: Tensor) -> Tensor:
    return (2 * log_std).exp()


class _Latent(Stack):
    """Its x are row numbers. Each row has a Gaussian q for its place."""

    rate = 0.05
    # A place that is seen only now and then stays near its start.
    batch = MAX_ROWS

    def __init__(self, facts: dict[str, Any], points: Tensor) -> None:
        super().__init__()
        rows, dimensions = facts["rows"], facts["inputs"]
        self.values = facts["outputs"]
        self.head = Layer(points, self.values, dimensions**0.5, 1.0, jitter=1e-4)
        self.latent = gpytorch.models.gplvm.VariationalLatentVariable(
            rows, 1, dimensions, torch.zeros(rows, dimensions), Normal(0, 1)
        )
        nn.init.constant_(self.latent.q_log_sigma, -2.5)
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(
            noise_constraint=gpytorch.constraints.GreaterThan(1e-4, _variance), batch_shape=torch.Size([self.values])
        )
        # Second names for GPyTorch's parameters. These go into files.
        self.places = self.latent.q_mu
        self.log_noise = nn.init.constant_(self.likelihood.raw_noise, -1.5)
        self.double()

    def forward(self, x: Tensor) -> Tensor:
        return self.latent()[x]

    def kl_divergence(self) -> Tensor:
        (per_row,) = self.added_loss_terms()
        return super().kl_divergence() + len(self.places) * per_row.loss()

    def expected_log_prob(self, y: Tensor, f: Normal) -> Tensor:
        return self.likelihood.expected_log_prob(y.T, Independent(Normal(f.mean.T, f.stddev.T), 1)).sum(0)


class Embedding(Trained):
    """The result of `GPLVM.fit`. The dimensions are in the order of their `relevance`, and count length scales."""

    kind = "latent"
    stack_type = _Latent

    @property
    def _axes(self) -> FloatArray:
        """From the stack's coordinates to those that are shown."""
        inverse = 1 / self._stack.head.kernel.lengthscale[0].numpy()
        return np.diag(inverse)[:, np.argsort(-inverse * self.arrays["stack.places"].std(0))]

    @property
    def positions(self) -> FloatArray:
        """One row for each pattern that was given, with NaN for those that were left out."""
        positions = np.full((len(self.arrays["used"]), self.facts["inputs"]), np.nan)
        positions[self.arrays["used"]] = self.arrays["stack.places"] @ self._axes
        return positions

    @property
    def relevance(self) -> FloatArray:
        """The spread of the positions in each dimension. It ranks them, and may keep more than are needed."""
        return np.nanstd(self.positions, axis=0)

    def predict(self, positions: ArrayLike) -> Prediction:
        """The pattern at each position.

        Parameters
        ----------
        positions
            One row each, as in `positions`.

        Returns
        -------
        Prediction
            Of arrays with one row per position, in the units of the patterns.

        Examples
        --------
        >>> embedding = gpnb.GPLVM(1, steps=50).fit(np.column_stack([x, x**2, y]), rng=0)
        >>> embedding.predict(embedding.positions[:2]).mean.shape
        (2, 3)
        """
        places = torch.tensor(as_points(positions, self.facts["inputs"]) @ np.linalg.inv(self._axes))
        parts = [self._stack.head(chunk) for chunk in places.split(CHUNK)]
        mean, std = np.hstack([[f.mean, f.stddev] for f in parts])
        centre, width = self.arrays["x_scaling"]
        noise = self._stack.likelihood.noise.T.numpy()
        return Prediction(centre + width * mean, width * std, width * np.sqrt(std**2 + noise))

    def embed(self, patterns: ArrayLike) -> FloatArray:
        """The most probable positions of new patterns, searched from those of the most similar known ones.

        Parameters
        ----------
        patterns
            One row each, with the columns of those that were fitted.

        Returns
        -------
        array
            One row per pattern, as in `positions`.

        Examples
        --------
        >>> embedding = gpnb.GPLVM(1, steps=50).fit(np.column_stack([x, x**2, y]), rng=0)
        >>> embedding.embed([[2.0, 4.0, 0.9]]).shape
        (1, 1)
        """
        stack = self._stack
        known = KDTree(torch.cat([stack.head(chunk).mean for chunk in stack.places.split(CHUNK)]))
        found = []
        for chunk in self._scaled(patterns).split(CHUNK):
            places = stack.places[known.query(chunk)[1]].requires_grad_()
            adam = torch.optim.Adam([places], lr=0.02)
            for _ in range(40):
                adam.zero_grad()
                log_likelihood = stack.expected_log_prob(chunk, stack.head(places)).sum()
                (places.square().sum() / 2 - log_likelihood).backward()
                adam.step()
                adam.param_groups[0]["lr"] *= 0.93
            found.append(places.detach())
        return np.vstack(found) @ self._axes

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "patterns", f"{self.facts['rows']:,}, of {self.facts['outputs']} values"
        yield "relevance", ", ".join(f"{value:.2f}" for value in self.relevance)


@dataclass(frozen=True)
class GPLVM(Untrained):
    """Finds the few hidden inputs that made patterns of many values.

    Parameters
    ----------
    dimensions
        Of the embedding. Left out, there are up to 10, in the order of their relevance.
    inducing
        The number of inducing points. Left out, it is 32.
    steps
        Of the training. Left out, there are 1,200.
    device
        Only "cpu".

    Examples
    --------
    >>> gpnb.GPLVM(dimensions=2, steps=50).fit(np.column_stack([x, x**2, y]), rng=0).positions.shape
    (40, 2)
    """

    dimensions: int | None = None

    def fit(self, patterns: ArrayLike, *, rng: Seed = None, progress: bool = True) -> Embedding:
        """Finds a position for each pattern. Rows with a missing value are left out, and counted.

        Parameters
        ----------
        patterns
            One row per event: up to 20,000, of up to 256 columns. Each column is standardised.
        rng
            A seed or a generator.
        progress
            False hides the progress bar.

        Returns
        -------
        Embedding
            After an interrupt, the model so far.

        Examples
        --------
        >>> embedding = gpnb.GPLVM(1, steps=50).fit(np.column_stack([x, x**2, y]), rng=0)
        >>> print(abs(np.corrcoef(embedding.positions[:, 0], x)[0, 1]) > 0.9)
        True
        """
        values = as_points(patterns, missing_ok=True)
        if np.isinf(values).any():
            raise ValueError("The patterns hold an infinite value. Use NaN to skip a row.")
        used = ~np.isnan(values).any(1)
        values = values[used]
        check_shape(values)
        rows, outputs = values.shape
        dimensions = self.dimensions or min(10, rows, outputs)
        if rows > MAX_ROWS or outputs > MAX_OUTPUTS or not 1 <= dimensions <= min(rows, outputs):
            raise ValueError(
                f"It takes up to {MAX_ROWS:,} rows of {MAX_OUTPUTS} columns, and no more dimensions than columns; got "
                f"{values.shape} and {dimensions}. With more rows, fit a sample and embed() the rest."
            )
        centre, width = scaling = standard_scaling(values)
        scaled = torch.tensor((values - centre) / width)
        principal = torch.linalg.svd(scaled, full_matrices=False).U[:, :dimensions] * rows**0.5
        facts = {"inputs": dimensions, "outputs": outputs, "rows": rows, "input_names": column_names(patterns)}
        with seeded(rng):
            stack = _Latent(facts, inducing_points(principal, self.inducing or 32))
            stack.places.data.copy_(principal)
            findings = train(stack, torch.arange(rows), scaled, scaled.new_ones(rows), self.steps or 1200, progress)
        if stack.places.std(0).max() < 0.1:  # their prior has a spread of 1
            findings.append(warning("collapsed", "All patterns were taken for noise. Try fewer dimensions."))
        arrays = arrays_of(stack) | {"x_scaling": scaling, "used": used}
        return Embedding(facts, arrays, Verdict(findings + left_out(len(used) - rows)))
