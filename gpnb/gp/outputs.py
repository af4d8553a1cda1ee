"""Several outputs that move together: k((x, i), (x′, j)) = B[i, j] k(x, x′), the intrinsic coregionalisation model.

B = WWᵀ + diag(own²): each output has `rank` loadings on shared patterns, of either sign, and a part of its own.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from gpnb.arrays import FloatArray, read_only
from gpnb.gp import fitting
from gpnb.gp.checks import check_data
from gpnb.gp.data import Data, as_points, checked_data, column_names, in_order
from gpnb.gp.descriptions import arrays_of, describe, rebuild
from gpnb.gp.device import Device
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern
from gpnb.gp.kernel import Kernel, Leaf, Pairs, Product
from gpnb.gp.model import Supplied
from gpnb.gp.parameters import Fixed, Role, Values
from gpnb.gp.priors import Expansion
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem
from gpnb.results import Prediction, Result
from gpnb.saved import Saveable, Saved
from gpnb.verdicts import Finding

MAX_OUTPUTS = 64
#: The hyperparameters are fitted to at most this many points.
FIT_SIZE = 1500
#: What a further pattern must gain in log L for each loading.
PRICE = 1.5
#: The data must insist on it if less than this share of an output's size is its own.
KNEE = 0.3


@dataclass(frozen=True)
class _Coupling(Leaf):
    outputs: int
    rank: int

    def _declared(self) -> Iterator[tuple[str, Role, Any]]:
        yield "loadings", Role.REAL, np.zeros(self.outputs * self.rank)
        yield "own", Role.REAL, np.ones(self.outputs)

    def formula(self, pairs: Pairs, loadings: Tensor, own: Tensor) -> Tensor:
        loadings = loadings.view(self.outputs, self.rank)
        matrix, (a, b) = loadings @ loadings.T + own.square().diag(), (x[:, 0].long() for x in (pairs.a, pairs.b))
        if pairs.diagonal:
            return matrix[a, b]
        # A product with indicator columns, whose gradient is far quicker than that of indexing twice.
        return matrix[a] @ own.new_ones(self.outputs).diag()[:, b]


def _without_size(kernel: Kernel) -> Kernel:
    """The first term has an amplitude of 1, as the standardised outputs do."""
    first = next(kernel.leaves())
    held: dict[str, Any] = {"amplitude": Fixed(1.0)} if hasattr(first, "amplitude") else {"scale": "held"}
    return kernel.map_leaves(lambda leaf: replace(leaf, **held) if leaf is first else leaf)


def _problem(kernel: Kernel, data: Data, outputs: int, rank: int, device: str) -> Problem:
    """The last column of x is the output's number. Each output has an unknown mean."""
    inputs = tuple(range(data.x.shape[1] - 1))
    shape = _without_size(kernel).map_leaves(lambda leaf: replace(leaf, inputs=leaf.inputs or inputs))
    coupled = Product((shape, _Coupling(outputs, rank, inputs=[len(inputs)])))
    means = {f"mean {output}": partial(_is_output, output) for output in range(outputs)}
    return Problem(coupled, data, False, Device(device), terms=means)


def _is_output(output: int, x: FloatArray) -> FloatArray:
    return np.where(x[:, -1] == output, 1.0, 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class JointPosterior(Result, Saveable):
    """The result of `MultiOutputGP.fit`. `scaling` has rows of each output's centre, size, and fitted scatter."""

    kernel: Kernel
    outputs: list[Any]
    scaling: FloatArray
    solver: ExactSolver
    input_names: tuple[str, ...]

    def _points(self, x: ArrayLike, output: Any) -> tuple[FloatArray, FloatArray]:
        if output not in self.outputs:
            raise ValueError(f"There is no output {output!r}. There are: {', '.join(map(str, self.outputs))}.")
        points, number = (
            as_points(in_order(x, self.input_names), self.solver.problem.data.x.shape[1] - 1),
            self.outputs.index(output),
        )
        return np.column_stack([points, np.full(len(points), number)]), self.scaling[:, number]

    def predict(self, x: ArrayLike, output: Any) -> Prediction:
        """One output and its band, at the best-fit hyperparameters.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.
        output
            The label of one output.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> joint = gpnb.MultiOutputGP().fit(x, y * np.tile([1, -2], 20), output=["a", "b"] * 20)
        >>> joint.predict([1.5], "b").mean.round()
        array([-2.])
        """
        points, (centre, size, noise) = self._points(x, output)
        mean, variance = self.solver.predict(points)
        observed = size**2 * (variance + self.solver.values["noise"] ** 2) + noise**2
        return Prediction(centre + size * mean, size * np.sqrt(variance), np.sqrt(observed))

    def covariance(self, x: ArrayLike, output: Any) -> FloatArray:
        """The posterior covariance of one output between all points x.

        Parameters
        ----------
        x
            One row for each point. A flat array is points of one input; a DataFrame is matched by its column names.
        output
            The label of one output.

        Returns
        -------
        array (points, points)

        Examples
        --------
        >>> joint = gpnb.MultiOutputGP().fit(x, y * np.tile([1, -2], 20), output=["a", "b"] * 20)
        >>> joint.covariance([1, 2, 3], "a").shape
        (3, 3)
        """
        points, (_, size, _) = self._points(x, output)
        return np.asarray(size**2 * self.solver.weighted_sums(points, None)[1])

    @property
    def correlations(self) -> pd.DataFrame:
        """Between the outputs, as a table by their labels."""
        loadings = self.solver.values["loadings"].reshape(len(self.outputs), -1)
        matrix = loadings @ loadings.T + np.diag(self.solver.values["own"] ** 2)
        return pd.DataFrame(
            matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal())), self.outputs, self.outputs
        )

    @cached_property
    def pulls(self) -> FloatArray:
        """Leave-one-out pulls: standard normal if the model is right."""
        return read_only(self.solver.pulls())

    def _findings(self) -> Iterator[Finding]:
        return check_data(self.solver, self.pulls)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "points", f"{len(self.pulls)}, of {len(self.outputs)} outputs"
        for name in (name for name in self.solver.values if name not in ("loadings", "own", "noise", "amplitude")):
            yield name, ", ".join(f"{value:.4g}" for value in np.ravel(self.solver.values[name]))
        yield "shared patterns", str(len(self.solver.values["loadings"]) // len(self.outputs))
        pairs = self.correlations.to_numpy()[np.triu_indices(len(self.outputs), 1)]
        yield "correlations", f"{pairs.min():.2f} to {pairs.max():.2f}"

    def _saved(self) -> Saved:
        data = self.solver.problem.data
        description = {"kernel": describe(self.kernel), "outputs": self.outputs, "values": self.solver.values}
        arrays = {"x": data.x, "y": data.y, "errors": data.variances, "scaling": self.scaling}
        return Saved("outputs", description | {"dropped": data.dropped, "input_names": self.input_names}, arrays)


def restore_outputs(file: Saved, supplied: Supplied) -> JointPosterior:
    """The posterior in a file."""
    saved, arrays = file.description, file.arrays
    kernel, outputs, values = rebuild(saved["kernel"], supplied.kernels), saved["outputs"], arrays_of(saved["values"])
    data = Data(arrays["x"], arrays["y"], arrays["errors"], saved["dropped"])
    solver = fitting.solve(
        _problem(kernel, data, len(outputs), len(values["loadings"]) // len(outputs), supplied.device), values
    )
    return JointPosterior(kernel, outputs, arrays["scaling"], solver, tuple(saved["input_names"]))


@dataclass(frozen=True)
class MultiOutputGP:
    """Outputs that move together. Each has its own points, errors, mean and size.

    Parameters
    ----------
    kernel
        Shared by all outputs. It needs no amplitude.
    rank
        The number of patterns that they share. Left out, as many as the data show, up to 5.
    device
        Where torch computes, such as "cuda".

    Examples
    --------
    >>> joint = gpnb.MultiOutputGP().fit(x, y * np.tile([1, -2], 20), output=["a", "b"] * 20)
    >>> bool(joint.correlations.loc["a", "b"] < -0.7)
    True
    """

    kernel: Kernel = field(default_factory=lambda: Matern(nu=1.5))
    _: KW_ONLY
    rank: int | None = None
    device: str = "cpu"

    def fit(self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None = None, *, output: ArrayLike) -> JointPosterior:
        """Fits all outputs at once.

        Parameters
        ----------
        x, y, yerr
            One row for each measurement, as for `GP.fit`.
        output
            The label of each row's output.

        Returns
        -------
        JointPosterior

        Examples
        --------
        >>> joint = gpnb.MultiOutputGP().fit(x, y * np.tile([1, -2], 20), output=["a", "b"] * 20)
        >>> joint.outputs
        ['a', 'b']
        """
        numbers, labels = pd.factorize(pd.Series(output), sort=True)
        points = as_points(x, missing_ok=True)
        if len(numbers) != len(points) or not 2 <= len(labels) <= MAX_OUTPUTS or (self.rank or 1) < 1:
            raise ValueError(f"It takes one label per point, 2 to {MAX_OUTPUTS} outputs, and a rank of at least 1.")
        data = checked_data(np.column_stack([points, np.where(numbers < 0, np.nan, numbers)]), y, yerr)
        owner = data.x[:, -1].astype(int)
        ranks = [min(self.rank, len(labels) - 1)] if self.rank else range(1, min(len(labels), 6))
        if (counts := np.bincount(owner, minlength=len(labels))).min() < 5:
            raise ValueError(f"The output {labels[counts.argmin()]!r} has fewer than 5 points.")
        fitting.solver_type(
            _problem(self.kernel, data, len(labels), 1, self.device)
        )  # refuses what would not fit in memory

        # Each output alone gives its scatter, and together they give a start.
        groups = pd.Series(data.y).groupby(owner)
        centres, sizes = groups.mean().to_numpy(), groups.std(ddof=0).replace(0, 1).to_numpy()
        data = replace(data, y=(data.y - centres[owner]) / sizes[owner], variances=data.variances / sizes[owner] ** 2)
        parts = [replace(part := data.take(np.flatnonzero(owner == i)), x=part.x[:, :-1]) for i in range(len(labels))]
        alone = [GP(self.kernel).best_fit(part) for part in parts]
        noises = np.array([fit.solver.values["noise"] for fit in alone])
        data = replace(data, variances=data.variances + noises[owner] ** 2)
        scaling = np.array([centres, sizes, sizes * noises])
        curves = [fit.predict(data.x[:: 1 + len(data) // 500, :-1]).mean for fit in alone]
        powers, patterns = np.linalg.eigh(np.cov(curves))
        loadings = 0.9 * patterns * np.sqrt(np.abs(powers) + 1e-4)
        sample = _stretches(data)
        # One output alone may end at a freak length scale or period, so the joint likelihood picks among several.
        held = [GP(_without_size(self.kernel)).best_fit(part) for part in parts[:2]]
        common = {"loadings": loadings[:, -1], "own": np.full(len(labels), 0.4), "noise": np.array(0.0)}
        fixed = {p.name: p.given for p in held[0].prior.parameters if p.fixed and p.given is not None}
        starts = [{**fit.solver.values, **common, **fixed} for fit in alone[:8] + held]
        start = max(
            starts,
            key=lambda v: fitting.solve(_problem(self.kernel, sample, len(labels), 1, self.device), v).log_likelihood,
        )

        best: tuple[float, int, Values] = -np.inf, ranks[0], start
        for rank in ranks:
            problem = _problem(self.kernel, sample, len(labels), rank, self.device)
            start = {**best[2], "loadings": loadings[:, -rank:].ravel()}
            log_posterior, values = _fitted(problem, start)
            if (merit := log_posterior - PRICE * rank * len(labels)) < best[0]:
                break
            best = merit, rank, values
        solver = fitting.solve(_problem(self.kernel, data, len(labels), best[1], self.device), best[2])
        return JointPosterior(self.kernel, labels.tolist(), scaling, solver, column_names(x))


def _stretches(data: Data) -> Data:
    """At most `FIT_SIZE` points, in stretches along the first input, so that the outputs keep their overlap."""
    order, count = np.argsort(data.x[:, 0], kind="stable"), 25
    return data.take(np.concatenate([part[: FIT_SIZE // count] for part in np.array_split(order, count)]))


class _CouplingSpace(SearchSpace):
    """Left alone, an output's own part often falls to zero, and the others would then claim to know it exactly."""

    def log_prior(self, u: FloatArray) -> Expansion:
        """Times (s² / (s² + KNEE²))³ for each output's own share s: flat for large shares, and a wall towards 0."""
        log_density, gradient, curvature = super().log_prior(u)
        own = u[self.places["own"]]
        loadings = u[self.places["loadings"]].reshape(len(own), -1)
        widened = (1 + KNEE**2) * own**2 + KNEE**2 * np.square(loadings).sum(1)
        gradient[self.places["own"]] = 6 * (1 / own - (1 + KNEE**2) * own / widened)
        gradient[self.places["loadings"]] = -6 * KNEE**2 * (loadings / widened[:, None]).ravel()
        return log_density + 3 * float(np.log(own**2 / widened).sum()), gradient, curvature


def _fitted(problem: Problem, start: Values) -> tuple[float, Values]:
    space = _CouplingSpace(GP(problem.kernel, noise=Fixed(0.0)).parameters, problem.data, unknown_mean=False)
    space.lower[space.places["own"]] = 1e-3
    found = fitting.climb(problem, space, space.coordinates(start), steps=60, tolerance=0.1)
    return found.log_posterior, space.values(found.u)
