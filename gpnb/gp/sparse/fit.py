"""The stages of an SVGP fit.

1. An exact GP on a small sample gives the hyperparameters.
2. Inducing points are added until the approximation no longer matters, or their limit is reached.
3. Minibatch training follows where it pays: if the points are too few, or the likelihood is not Gaussian.
4. Otherwise, more data correct the length scales, which the small sample may have made too long.
5. Passes over all the data give q. For Gaussian data one is enough.
6. The residuals show what was missed, and the band allows for it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from gpnb.arrays import FloatArray, read_only
from gpnb.gp import fitting
from gpnb.gp.data import Data
from gpnb.gp.device import Device
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern
from gpnb.gp.parameters import Role, Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import ExactSolver, Problem
from gpnb.gp.sparse.checks import Stage, check_sparse
from gpnb.gp.sparse.inducing import Features, choose_points
from gpnb.gp.sparse.likelihoods import Gaussian
from gpnb.gp.sparse.missed import cell_averages, measure_missed
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.posterior import SparsePosterior, VariationalSolver
from gpnb.gp.sparse.rough import event_share, pooled, row_by_row
from gpnb.gp.sparse.stream import Batch, Stream
from gpnb.gp.sparse.training import train
from gpnb.gp.sparse.variational import Pass, Variational, one_pass, pieces, settle
from gpnb.progress import progress_bar
from gpnb.verdicts import Verdict

#: Up to this many points, nothing is sampled, and each may become an inducing point.
SMALL = 2500
#: The most inducing points that are chosen unasked.
CAP = 1024
CELLS = 512
#: Below this many events per row, a fit starts from pooled rows.
RARE = 0.15
FINER = 0.85
EXACT_SAMPLE, WORKING_SAMPLE, NEIGHBOUR_SAMPLE = 800, 20_000, 2**20


class SparseFit:
    def __init__(self, prior: SparseModel, stream: Stream, rng: np.random.Generator, progress: bool) -> None:
        self.prior, self.rng, self.progress, self.device = prior, rng, progress, Device(prior.device)
        self.likelihood, self.gaussian = prior.likelihood, isinstance(prior.likelihood, Gaussian)
        sample = stream.sample(WORKING_SAMPLE, rng)
        if len(sample) < 2:
            raise ValueError("There are fewer than two rows without a missing value.")
        prior.kernel.check_inputs(sample.x.shape[1])
        self._neighbours = NEIGHBOUR_SAMPLE * 4 // max(4, sample.x.shape[1])
        sample = sample.take(rng.permutation(len(sample)))
        self.rare = not self.likelihood.direct and event_share(self.likelihood, sample.y) < RARE
        rough = row_by_row(self.likelihood, sample)
        start = pooled(self.likelihood, stream.sample(self._neighbours, rng)) if self.rare else rough
        self.level = float(np.mean(start.y - start.offset)) if prior.mean is None else 0.0
        self.stream = replace(stream, known_mean=lambda x: stream.known_mean(x) + self.level)
        # `rough` is the sample as Gaussian data, whatever the likelihood. `start` is too, unless events are rare.
        self.sample, self.rough, self.start = (replace(b, offset=b.offset + self.level) for b in (sample, rough, start))
        self.small = len(stream) <= SMALL
        self.most = prior.inducing or (SMALL if self.small else CAP)

    def _as_data(self, size: int) -> Data:
        rows = self.start.take(slice(size))
        return Data(rows.x, rows.y - rows.offset, rows.variances)

    def _features(self, values: Values) -> tuple[Features, bool]:
        pool, tensors = self.rough.take(slice(max(2500, 6 * self.most))), self.device.tensors(values)
        scatter = pool.variances + values["noise"] ** 2
        if not scatter.all():
            raise ValueError("An SVGP needs some scatter in every point. Give yerr or noise.")
        # With few points, precision is cheap. A given number is filled up, until rounding would spoil it.
        tolerance = 0.0 if self.prior.inducing else 1e-4 if self.small else 0.02
        points = self.device.tensor(pool.x)
        stands_for = len(self.stream) / (len(self.sample) + self.sample.dropped) * len(self.sample) / len(pool)
        rows, enough = choose_points(
            self.prior.kernel, tensors, points, stands_for / scatter, self.most, tolerance, self.rng
        )
        return Features(self.prior.kernel, tensors, points[rows.tolist()], self.prior.mean is None), enough

    def _on_sample(self, features: Features) -> Pass:
        start = None
        if not self.gaussian:
            start = one_pass(features, Gaussian(), [self.start], None).q
        return settle(features, self.likelihood, lambda: [self.sample], start)[0]

    def _residuals(self, features: Features, q: Variational, batch: Batch) -> FloatArray:
        """Rows of y less the fit, q's variance, and yerr² + noise²."""
        parts = []
        for x, y, scatter, offset in pieces(features, batch):
            phi = features(x)
            parts.append(torch.stack([y - offset - q.mean @ phi, q.spread(phi).square().sum(0), scatter]))
        return torch.cat(parts, dim=1).numpy(force=True)

    def _with_refitted_noise(self, features: Features, space: SearchSpace) -> Features:
        """The noise that suits the leave-one-out residuals of the working sample, which include what the fit misses."""
        if not self.gaussian or "noise" not in space.names or (self.small and self.prior.inducing is None):
            return features
        part = self.sample.take(slice(max(5000, 10 * len(features.points))))
        residuals, variances, scatter = self._residuals(
            features, one_pass(features, self.likelihood, [part], None).q, part
        )
        inflation = 1 / np.maximum(1 - variances / scatter, 1e-3)

        def cost(log_noise: float) -> float:
            total = part.variances + np.exp(2 * log_noise)
            return float(np.sum(residuals**2 * inflation / total + np.log(total)))

        limits = [np.log(space.values(u)["noise"]) for u in (space.lower, space.upper)]
        noise = np.exp(minimize_scalar(cost, bounds=limits).x)
        return replace(features, values={**features.values, "noise": self.device.tensor(noise)})

    def _chunks(self) -> Iterator[Batch]:
        with progress_bar(total=len(self.stream), show=self.progress, unit="rows", unit_scale=True) as bar:
            for batch in self.stream.chunks():
                yield batch
                bar.update(len(batch) + batch.dropped)

    def _stage(self, features: Features, enough: bool) -> Stage:
        quick, start = features, None
        if not self.gaussian:
            start = one_pass(features, Gaussian(), [self.start], None).q if self.rare else self._on_sample(features).q
        elif len(self.stream) > 5 * WORKING_SAMPLE:
            rows = self.sample.take(slice(2048 + 2 * len(features.points)))
            quick = features.quickest(self.device.tensor(rows.x))
            start = one_pass(features, self.likelihood, [rows], None).q
        found, converged = settle(quick, self.likelihood, self._chunks, start)
        return Stage(features, enough, found, converged)

    def _stopgap(self, features: Features, enough: bool) -> Stage:
        """After an interrupt: a model of the working sample alone."""
        return Stage(features, enough, self._on_sample(features), True)

    def condition(self, values: Values) -> SparsePosterior:
        return self._result(
            self._stage(*self._features(values)), {name: np.zeros_like(v) for name, v in values.items()}, False
        )

    def _exact_fit(self, data: Data) -> tuple[fitting.Fit, ExactSolver]:
        """The noise is free unless it is held for Gaussian data: rough values scatter more than they say."""
        problem = Problem(self.prior.kernel, data, self.prior.mean is None, self.device)
        parameters = (self.prior if self.likelihood.direct else GP(self.prior.kernel)).parameters
        return fitting.fit(problem, SearchSpace(parameters, data, problem.unknown_mean))

    def learn(self) -> SparsePosterior:
        data = self._as_data(SMALL if self.small and self.gaussian else EXACT_SAMPLE)
        (first, solver), space = (
            self._exact_fit(data),
            SearchSpace(self.prior.parameters, data, self.prior.mean is None),
        )
        scale = {"noise": solver.values["noise"] / self.likelihood.noise_variance**0.5}
        features, enough = self._features(space.values(space.coordinates({**solver.values, **scale})))
        unchanged, stage = features, None
        try:
            if self.gaussian and not self.small:
                features, enough = self._with_faint_effects(features, enough, space)
            moved = not (enough or self.rare) and self._training_pays(features)
            if moved or not (self.gaussian or self.rare):  # a batch would hold hardly any of the rare events
                start = one_pass(features, Gaussian(), [self.rough.take(slice(4096))], None).q
                features, interrupted = train(features, start, space, self.stream, moved, self.rng, self.progress)
                if interrupted:
                    raise KeyboardInterrupt
                # With very precise data, q cannot keep up with the kernel, and training makes things worse.
                if not self.gaussian and self._on_sample(features).elbo < self._on_sample(unchanged).elbo:
                    features = unchanged
            if not (moved or self.gaussian or self.rare):
                features, enough = self._with_faint_effects(features, enough, space)
            if not moved and not (self.small and self.gaussian):
                features, enough = self._with_finer_detail(features, enough, space)
            stage = self._stage(self._with_refitted_noise(features, space), enough)
            return self._result(
                stage,
                self._errors(first, solver, space, features is not unchanged or not self.gaussian),
                "noise" in space.names,
            )
        except KeyboardInterrupt:
            stage = stage or self._stopgap(features, enough)
        stopped = replace(stage, found=replace(stage.found, interrupted=True))
        return self._result(stopped, self._errors(first, solver, space, True), "noise" in space.names)

    def _with_faint_effects(self, features: Features, enough: bool, space: SearchSpace) -> tuple[Features, bool]:
        """An input or a term that the small sample took for idle may matter in all the data. Cell averages show it."""
        values, spans = (
            _arrays(features),
            {p.name: np.ptp(p.columns(self.sample.x), axis=0) for p in space.free if p.role is Role.LENGTH},
        )
        terms = sum(p.role is Role.AMPLITUDE for p in space.free)
        suspect = terms > 1 or any(np.any(values[name] > 2 * span) for name, span in spans.items())
        if len(self.stream) < 10 * CELLS or not suspect:
            return features, enough
        rows = self.stream.sample(self._neighbours, self.rng)
        pilot = replace(features, points=features.points[:256])
        averages = cell_averages(pilot, self._on_sample(pilot).q, self.likelihood, rows, CELLS)
        refitted = {**self._exact_fit(averages)[1].values, "noise": values["noise"]}
        shortest = values | {name: np.minimum(values[name], refitted[name]) for name in spans}
        options = [self._features(candidate) for candidate in (refitted, shortest)]
        return max(options, key=lambda option: self._on_sample(option[0]).elbo)

    def _errors(self, first: fitting.Fit, solver: ExactSolver, space: SearchSpace, changed: bool) -> Values:
        """Those of the exact fit of the small sample, or NaN if the values have `changed` since."""
        flat = np.full(len(space), np.nan)
        if not changed and len(space):
            u = first.optima[0].u
            spread = np.sqrt(np.diagonal(np.linalg.pinv(solver.information(space, u)))) * space.stretch(u)
            flat = np.where(space.at_bounds(u), np.nan, spread)
        return {
            name: value if name in space.names else np.zeros_like(value) for name, value in space.named(flat).items()
        }

    def _training_pays(self, features: Features) -> bool:
        """A batch shows an approximation error only if that is not far below the noise."""
        x, _, scatter, _ = next(pieces(features, self.rough.take(slice(-1024, None))))
        return bool((features.remainder(x, features(x)) / scatter).mean() > 0.1)

    def _finer(self, features: Features, space: SearchSpace, steps: float = 1) -> tuple[Features, bool] | None:
        """With shorter length scales, if the kernel has any that cut off fine detail. Those of a Matérn do not."""
        smooth = [p for leaf in self.prior.kernel.leaves() if not isinstance(leaf, Matern) for p in leaf.parameters]
        values, lengths = _arrays(features), [p.name for p in smooth if p.role is Role.LENGTH and p.name in space.names]
        if not lengths:
            return None
        values |= {name: FINER**steps * values[name] for name in lengths}
        if len(features.points) == self.prior.inducing:
            return replace(features, values=self.device.tensors(values)), False
        return self._features(values)

    def _with_finer_detail(self, features: Features, enough: bool, space: SearchSpace) -> tuple[Features, bool]:
        """A small sample shows no detail below its noise. So length scales shrink while a larger one's ELBO rises.

        They then go further. Real functions have more fine detail than a smooth kernel allows, and even at the maximum
        for all the data, that biases the fit by about as much as the band is wide.
        """
        size = WORKING_SAMPLE if self.prior.inducing else int(np.clip(len(self.stream) / 8, WORKING_SAMPLE, 2**18))
        part, elbo = [self.stream.sample(size, self.rng)], None
        while self.gaussian and (finer := self._finer(features, space)):
            elbo = elbo or one_pass(features, self.likelihood, part, None).elbo
            if (tried := one_pass(finer[0], self.likelihood, part, None).elbo) <= elbo:
                break
            (features, enough), elbo = finer, tried
        if enough and not self.prior.inducing:
            return self._finer(features, space, 1 + max(np.log10(len(self.stream) / size), 0)) or (features, enough)
        return features, enough

    def _result(self, stage: Stage, errors: Values, noise_was_fitted: bool) -> SparsePosterior:
        found, values, pulls = stage.found, _arrays(stage.features), np.empty(0)
        size = WORKING_SAMPLE if found.interrupted else self._neighbours
        missed = measure_missed(
            stage.features, found.q, self.likelihood, self.stream.sample(size, self.rng), stage.enough, self.rng
        )
        if self.gaussian:
            residuals, variances, scatter = self._residuals(stage.features, found.q, self.sample.take(slice(SMALL)))
            pulls = residuals / np.sqrt(np.maximum(scatter - variances, 1e-6 * scatter))
            if noise_was_fitted and missed.seen:  # it had absorbed the missed part, which now counts in the band
                values["noise"] = np.sqrt(np.maximum(values["noise"] ** 2 - missed.variance, values["noise"] ** 2 / 10))
        solver = VariationalSolver(stage.features, found.q, missed, self.level, values, found.elbo, self.likelihood)
        verdict = Verdict(check_sparse(self.prior, stage, missed, pulls, len(self.stream)))
        return SparsePosterior(
            self.prior, solver, found.rows, read_only(pulls), errors, not found.interrupted, verdict, self.stream.names
        )


def _arrays(features: Features) -> dict[str, FloatArray]:
    return {name: value.numpy(force=True) for name, value in features.values.items()}
