"""How an SVGP is fitted.

1. An exact GP of a few hundred rows gives the first hyperparameters.
2. They are refitted to ever larger samples, since each shows finer detail than the last. So is the noise.
3. Inducing points are added until the approximation no longer matters. If they run short, they are moved.
4. Passes over all the data give q. For Gaussian data one is enough.
5. The residuals show what was missed, and the band allows for it.

Steps 1 to 3 see Gaussian data alone. Any others have a stand-in: the Gaussian values that would give the same q.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpnb.arrays import read_only
from gpnb.gp import fitting
from gpnb.gp.data import Data
from gpnb.gp.device import Device
from gpnb.gp.parameters import Fixed, Parameter, Role, Values
from gpnb.gp.search_space import SearchSpace
from gpnb.gp.solver import Problem
from gpnb.gp.sparse import training
from gpnb.gp.sparse.checks import check_sparse
from gpnb.gp.sparse.inducing import Features, choose_points
from gpnb.gp.sparse.likelihoods import Gaussian
from gpnb.gp.sparse.missed import Missed, measure_missed
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.noise import Noise
from gpnb.gp.sparse.posterior import SparsePosterior, VariationalSolver
from gpnb.gp.sparse.rough import first_stand_in, rows_per_event
from gpnb.gp.sparse.stream import Batch, Stream
from gpnb.gp.sparse.variational import Pass, Variational, one_pass, pieces, settle, sites
from gpnb.progress import progress_bar
from gpnb.verdicts import Verdict, warning

#: The most inducing points that are chosen unasked: for all the data, and for a sample.
CAP, SAMPLE_CAP = 1024, 320
#: Rows for the exact fit, for the first sample, for the last unless the data are huge, and for finding what was missed.
EXACT_SAMPLE, FIRST_SAMPLE, WORKING_SAMPLE, NEIGHBOUR_SAMPLE = 400, 2500, 20_000, 2**20
#: The factor on the length scales for each tenfold of rows beyond the first sample.
FINER = 0.8


class SparseFit:
    """One fit, as far as it has got: its `features`, its `noise`, and the latest `stand_in`."""

    features: Features
    noise: Noise

    def __init__(self, prior: SparseModel, stream: Stream, rng: np.random.Generator, progress: bool) -> None:
        self.prior, self.likelihood = prior, prior.likelihood
        self.rng, self.progress = rng, progress
        self.device = Device(prior.device)
        sample = stream.sample(WORKING_SAMPLE, rng)
        if len(sample) < 2:
            raise ValueError("There are fewer than two rows without a missing value.")
        prior.kernel.check_inputs(sample.x.shape[1])
        self._most_rows = NEIGHBOUR_SAMPLE * 4 // max(4, sample.x.shape[1])
        self._dilution = rows_per_event(self.likelihood, sample.y)
        first = first_stand_in(self.likelihood, stream.sample(self._rows_for(WORKING_SAMPLE), rng), rng)
        self.level = float(np.mean(first.y - first.offset)) if prior.mean is None else 0.0
        self.stream = replace(stream, known_mean=lambda x: stream.known_mean(x) + self.level)
        self.stand_in = replace(first, offset=first.offset + self.level)
        self.is_enough = False

    def _rows_for(self, events: float) -> int:
        return int(min(events * self._dilution, self._most_rows))

    def _choose_points(self, values: Values, rows: int, most: int, tolerance: float) -> None:
        """Among the stand-in, as many as a fit to that many `rows` needs."""
        pool = self.stand_in.take(slice(max(FIRST_SAMPLE, 6 * most)))
        if not pool.variances.all():
            raise ValueError("An SVGP needs some scatter in every point. Give yerr or noise.")
        tensors, points = self.device.tensors(values), self.device.tensor(pool.x)
        precisions = max(1, rows / len(pool)) / pool.variances
        chosen, self.is_enough = choose_points(
            self.prior.kernel, tensors, points, precisions, most, tolerance, self.rng
        )
        self.features = Features(self.prior.kernel, tensors, points[chosen.tolist()], self.prior.mean is None)

    def _choose_for_sample(self, values: Values, rows: int) -> None:
        """As if the length scales were shorter, or a refit could not find that they are."""
        most = min(self.prior.inducing or CAP, SAMPLE_CAP)
        self._choose_points(self._shortened(values, 0.7), rows, most, tolerance=0.2)
        self.features = replace(self.features, values=self.device.tensors(values), jitter=training.JITTER)

    def _shortened(self, values: Values, factor: float) -> Values:
        lengths = [p.name for p in self.prior.kernel.parameters if p.role is Role.LENGTH and not p.fixed]
        return {name: value * (factor if name in lengths else 1) for name, value in values.items()}

    def _choose_all_points(self, values: Values) -> None:
        """With few rows, precision is cheap. A given number is filled up, until rounding would spoil it."""
        rows = len(self.stream)
        tolerance = 0.0 if self.prior.inducing else min(0.02, 1e-4 * (rows / FIRST_SAMPLE) ** 2)
        self._choose_points(values, rows, self.prior.inducing or CAP, tolerance)

    def _first_q(self) -> Variational:
        return one_pass(self.features, Gaussian(), [self.stand_in], None).q

    def _learn_from(self, sample: Batch) -> tuple[Variational, Batch]:
        """Fits q to a sample, which becomes the stand-in. Returns q, and the leave-one-out residuals."""
        noisy = self.noise.added_to(sample)
        start = None if isinstance(self.likelihood, Gaussian) else self._first_q()
        q = settle(self.features, self.likelihood, lambda: [noisy], start).q
        mean, variance, slope, precision = sites(self.features, q, self.likelihood, noisy)
        self.stand_in = replace(sample, y=mean + slope / precision, variances=1 / precision)
        cavity = variance / np.maximum(1 - variance * precision, 1e-3)  # the variance without the row itself
        return q, replace(sample, y=sample.y - mean + cavity * slope, variances=sample.variances + cavity)

    def _chunks(self) -> Iterator[Batch]:
        with progress_bar(total=len(self.stream), show=self.progress, unit="rows", unit_scale=True) as bar:
            for batch in self.stream.chunks():
                yield self.noise.added_to(batch)
                bar.update(len(batch) + batch.dropped)

    def _sample(self, rows: int) -> Batch:
        batch = self.stream.sample(rows, self.rng)
        return batch.take(self.rng.permutation(len(batch)))

    def _start(self) -> SearchSpace:
        """From an exact fit. Returns the space of the kernel's hyperparameters."""
        rows = self.stand_in.take(slice(EXACT_SAMPLE))
        data = Data(rows.x, rows.y - rows.offset, rows.variances)
        problem = Problem(self.prior.kernel, data, self.prior.mean is None, self.device)
        # Rough stand-ins scatter more than they say.
        noise = Parameter("noise", Role.NOISE, self.prior.noise if self.likelihood.direct else None)
        parameters = self.prior.kernel.parameters
        space = SearchSpace((*parameters, noise), data, problem.unknown_mean, default_priors=True)
        values = fitting.fit(problem, space)[1].values
        self.stand_in = replace(self.stand_in, variances=self.stand_in.variances + values["noise"] ** 2)
        if isinstance(self.prior.noise, Fixed):
            self.noise = Noise(self.prior.noise.value)
        else:
            self.noise = Noise(float(values["noise"]) / self.likelihood.noise_variance**0.5)
        self._choose_for_sample(values, FIRST_SAMPLE)
        return SearchSpace(parameters, data, problem.unknown_mean, default_priors=True)

    def _finer(self) -> Values:
        """With shorter length scales than the most likely ones.

        Those suit the function on average. Where it is steeper than that, or has more fine detail than the kernel
        allows, they would bias a fit to many rows by more than its band is wide. A given number of points cannot follow
        more detail, so it keeps its length scales.
        """
        decades = np.log10(len(self.stream) / self._dilution / FIRST_SAMPLE)
        return self._shortened(self.features.arrays, 1 if self.prior.inducing else FINER ** max(decades, 0))

    def _points_limit_the_fit(self) -> bool:
        """By the kernel's account, or by the residuals'. A minibatch would not show what is far below the noise."""
        if self.is_enough:
            return False
        x, _, variance, _ = next(pieces(self.features, self.stand_in.take(slice(-1024, None))))
        if (self.features.remainder(x, self.features(x)) / variance).mean() > 0.1:
            return True
        missed = measure_missed(self.features, self._first_q(), Gaussian(), self.stand_in, False, self.rng)
        return missed.seen and missed.variance > 0.1 * float(variance.mean())

    def _missed(self, q: Variational, rows: Batch) -> Missed:
        return measure_missed(self.features, q, self.likelihood, self.noise.added_to(rows), self.is_enough, self.rng)

    def _refit_noise(self, sample: Batch, residuals: Batch, missed: float | None) -> None:
        """Its size. If it is known what the inducing points have `missed`, its scatter too."""
        if isinstance(self.prior.noise, Fixed):
            return
        before = self.noise.added_to(sample).variances
        self.noise = self.noise.resized(self.likelihood, residuals)
        if missed is not None:
            self.noise = self.noise.reshaped(residuals, missed).resized(self.likelihood, residuals)
        change = self.noise.added_to(sample).variances / before
        self.stand_in = replace(self.stand_in, variances=change * self.stand_in.variances)

    def learn(self) -> SparsePosterior:
        """The posterior with fitted hyperparameters."""
        space = self._start()
        fitted = [parameter.name for parameter in self.prior.parameters if not parameter.fixed]
        last = min(len(self.stream), self._rows_for(max(WORKING_SAMPLE, len(self.stream) / 50)))
        try:
            for rows in np.geomspace(min(self._rows_for(FIRST_SAMPLE), last), last, 3).round().astype(int):
                _, residuals = self._learn_from(sample := self._sample(rows))
                # While the points run short, a scatter would swallow what the function has yet to follow.
                self._refit_noise(sample, residuals, 0.0 if self.is_enough else None)
                self._choose_for_sample(self.features.arrays, rows)
                self.features = training.refit(self.features, self.stand_in, space)
            self._choose_all_points(self._finer())
            if self._points_limit_the_fit():
                self.features = training.move(self.features, self.stand_in, space, self.rng, self.progress)
            q, residuals = self._learn_from(sample := self._sample(self._rows_for(WORKING_SAMPLE)))
            self._refit_noise(sample, residuals, None)
            missed = self._missed(q, sample)
            self._refit_noise(sample, residuals, missed.variance if missed.seen else 0.0)
            return self._posterior(self._all_rows(), residuals, fitted)
        except KeyboardInterrupt:
            found = one_pass(self.features, Gaussian(), [self.stand_in], None)
            return self._posterior(replace(found, interrupted=True), self.stand_in.take(slice(0)), fitted)

    def condition(self, values: Values) -> SparsePosterior:
        """The posterior with these hyperparameters."""
        self.noise = Noise(float(values["noise"]))
        self.stand_in = self.noise.added_to(self.stand_in)
        self._choose_all_points(values)
        _, residuals = self._learn_from(self._sample(self._rows_for(FIRST_SAMPLE)))
        return self._posterior(self._all_rows(), residuals, [])

    def _all_rows(self) -> Pass:
        if not isinstance(self.likelihood, Gaussian):
            return settle(self.features, self.likelihood, self._chunks, self._first_q())
        rows = self.stand_in.take(slice(2048 + 2 * len(self.features.points)))
        quick = self.features.quickest(self.device.tensor(rows.x[:1024]))
        return one_pass(quick, self.likelihood, self._chunks(), one_pass(self.features, Gaussian(), [rows], None).q)

    def _posterior(self, found: Pass, residuals: Batch, fitted: list[str]) -> SparsePosterior:
        rows = self.stream.sample(WORKING_SAMPLE if found.interrupted else self._most_rows, self.rng)
        values = {**self.features.arrays, "noise": np.array(self.noise.size)}
        missed = self._missed(found.q, rows)
        solver = VariationalSolver(
            self.features, found.q, missed, self.level, values, found.elbo, self.likelihood, self.noise.scatter
        )
        residuals = self.noise.added_to(
            residuals.take(slice(FIRST_SAMPLE if isinstance(self.likelihood, Gaussian) else 0))
        )
        pulls = read_only(residuals.y / np.sqrt(residuals.variances))
        verdict = Verdict(check_sparse(self.prior, solver, found, self.is_enough, pulls, rows.x[:WORKING_SAMPLE]))
        if found.rows < 10 * len(fitted):
            sentence = f"{found.rows} points cannot fix the hyperparameters. Use gpnb.GP, whose band allows for that."
            verdict += Verdict([warning("too_few_points", sentence, points=found.rows)])
        errors = {name: np.full_like(value, np.nan if name in fitted else 0) for name, value in values.items()}
        return SparsePosterior(
            self.prior, solver, found.rows, pulls, errors, not found.interrupted, verdict, self.stream.names
        )
