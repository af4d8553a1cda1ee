"""The GP against the usual methods, on toys."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
import pandas as pd

from gpnb.analyses.spectra.background import fit_background
from gpnb.analyses.spectra.classical_unfolding import dagostini, inversion, tikhonov
from gpnb.analyses.spectra.simulator import DIJET_EDGES, SQRT_S, Smeared, dijet_background
from gpnb.analyses.spectra.unfolding import unfold
from gpnb.arrays import FloatArray, Seed
from gpnb.parallel import toys


def _deviances(sizes: Sequence[float], rng: np.random.Generator) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for events in sizes:
        counts = rng.poisson(dijet_background(events))
        for model, sqrt_s in ("function", SQRT_S), ("gp", None):
            fit = fit_background(DIJET_EDGES, counts, model=model, sqrt_s=sqrt_s)
            rows.append(
                {"events": events, "model": model, "deviance": fit.deviance / (len(counts) - fit.mixture.freedom)}
            )
    return rows


def luminosity_study(sizes: Sequence[float], count: int, rng: Seed, executor: Executor | None = None) -> pd.DataFrame:
    """The deviance per degree of freedom of both models, on `count` toys of each number of events."""
    return pd.DataFrame([row for rows in toys(partial(_deviances, sizes), count, rng, executor) for row in rows])


def _unfolded_toy(problem: Smeared, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, FloatArray]:
    counts = problem.measure(rng)
    unfolded = unfold(counts, problem.response, problem.edges)
    return counts, unfolded.values, unfolded.errors


def _rivals(counts: FloatArray, response: FloatArray) -> Iterator[tuple[str, FloatArray]]:
    """Each method at every setting: from a flat reference spectrum, and from an exponential fitted to the bins."""
    yield "inversion", inversion(counts, response)
    bins = np.arange(counts.shape[1])
    typical = counts.mean(0)
    for reference in np.ones(len(bins)), np.exp(np.polyval(np.polyfit(bins, np.log(typical), 1), bins)):
        for iterations in np.unique(np.geomspace(1, 100, 40).round()):
            yield "D'Agostini", dagostini(counts, response, int(iterations), reference)
        for strength in np.geomspace(1e-3, 1e7, 70):
            yield "Tikhonov", tikhonov(counts, response, strength, reference * typical.mean() / reference.mean())


def compare_unfolding(
    problem: Smeared, count: int, rng: Seed, executor: Executor | None = None, relative: bool = False
) -> pd.DataFrame:
    """Mean squared error per bin, and how often ±1σ holds the truth. The rivals are tuned knowing the truth.

    A rival's σ is its spread over the toys. With `relative`, each squared error is divided by the true content.
    """
    counts, values, errors = np.swapaxes(toys(partial(_unfolded_toy, problem), count, rng, executor), 0, 1)

    def scores(method: str, values: FloatArray, errors: FloatArray) -> dict[str, object]:
        squares = (values - problem.truth) ** 2
        error = np.mean(squares / (problem.truth if relative else 1))
        return {"method": method, "mean squared error": error, "coverage": np.mean(squares < errors**2)}

    rows = [scores(method, found, found.std(0)) for method, found in _rivals(counts, problem.response)]
    table = pd.DataFrame([scores("GP", values, errors), *rows])
    return table.loc[table.groupby("method", sort=False)["mean squared error"].idxmin()].set_index("method")
