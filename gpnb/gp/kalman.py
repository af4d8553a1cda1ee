"""The compiled loops of the state-space solver. All take times in ascending order.

The function is f = h·s for a hidden state s of D numbers, with stationary covariance P∞, that moves from one time to
the next by a matrix A. The filter tracks M = P∞ − P, the part of P∞ that earlier data explain, so that it needs no
process-noise matrix. With the innovation variance S and the gain g of each point, it is a Cholesky factorisation
of C in O(n D³). The backward pass is de Jong's (1989), which inverts nothing and so takes repeated times.

A `model` is (h, rates, generator, generator²/2, P∞). h is a tuple, so that D is known to the compiler.
"""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numba import njit

from gpnb.arrays import FloatArray
from gpnb.compiled import compiled

Model: TypeAlias = tuple[tuple[float, ...], FloatArray, FloatArray, FloatArray, FloatArray]

cached: Any = partial(compiled, error_model="numpy")
inlined: Any = njit(inline="always", error_model="numpy")


@inlined
def _transition(model: Model, step: float, a: FloatArray) -> None:
    """A = exp(−τ)(1 + Nτ + N²τ²/2) with τ = rate·step: the series ends, because a Matérn's N is nilpotent."""
    h, rates, first, second, _ = model
    decay = 1.0
    for i in range(len(h)):
        tau = rates[i] * step
        if h[i] != 0:  # the first row of a block
            decay = np.exp(-tau)
        for j in range(len(h)):
            a[i, j] = decay * ((i == j) + tau * (first[i, j] + tau * second[i, j]))


@inlined
def _move(a: FloatArray, states: FloatArray, scratch: FloatArray, h: tuple[float, ...]) -> None:
    """Each row of `states` becomes A times itself."""
    for row in range(len(states)):
        for i in range(len(h)):
            total = 0.0
            for j in range(len(h)):
                total += a[i, j] * states[row, j]
            scratch[0, i] = total
        for i in range(len(h)):
            states[row, i] = scratch[0, i]


@inlined
def _sandwich(a: FloatArray, m: FloatArray, scratch: FloatArray, h: tuple[float, ...]) -> None:
    """The symmetric M becomes A M Aᵀ."""
    for i in range(len(h)):
        for j in range(len(h)):
            total = 0.0
            for k in range(len(h)):
                total += a[i, k] * m[k, j]
            scratch[i, j] = total
    for i in range(len(h)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(h)):
                total += scratch[i, k] * a[j, k]
            m[i, j] = m[j, i] = total


@cached
def forward(
    model: Model, t: FloatArray, variances: FloatArray, columns: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Filters each column. Returns L⁻¹ columns, S, and P·h. A point of infinite variance is only looked at."""
    h, stationary = model[0], model[4]
    size = len(h)
    a, m, scratch = np.empty((size, size)), np.zeros((size, size)), np.empty((size, size))
    states = np.zeros((columns.shape[1], size))
    white, innovation, shared = np.empty_like(columns), np.empty(len(t)), np.empty((len(t), size))
    for n in range(len(t)):
        _transition(model, t[n] - t[max(n - 1, 0)], a)
        _sandwich(a, m, scratch, h)
        _move(a, states, scratch, h)
        s = variances[n]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += (stationary[i, j] - m[i, j]) * h[j]
            shared[n, i] = total
            s += total * h[i]
        innovation[n], precision = s, 1 / s
        for i in range(size):
            for j in range(size):
                m[i, j] += shared[n, i] * shared[n, j] * precision
        for column in range(len(states)):
            surprise = columns[n, column]
            for i in range(size):
                surprise -= h[i] * states[column, i]
            for i in range(size):
                states[column, i] += shared[n, i] * precision * surprise
            white[n, column] = surprise * np.sqrt(precision)
    return white, innovation, shared


@cached
def backward(
    model: Model, t: FloatArray, white: FloatArray, innovation: FloatArray, shared: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """From the results of `forward`: C⁻¹ columns, the diagonal of C⁻¹, and (P·h)ᵀ N (P·h).

    At a point that was only looked at, the last is the variance that later data explain.
    """
    h = model[0]
    size = len(h)
    a, later, scratch = np.empty((size, size)), np.zeros((size, size)), np.empty((size, size))
    residuals, pulled = np.zeros((white.shape[1], size)), np.empty(size)
    solved, diagonal, explained = np.empty_like(white), np.empty(len(t)), np.zeros(len(t))
    for n in range(len(t) - 1, -1, -1):
        precision = 1 / innovation[n]
        for i in range(size):
            pulled[i] = 0.0
            for j in range(size):
                pulled[i] += later[i, j] * shared[n, j]
            explained[n] += shared[n, i] * pulled[i]
        diagonal[n] = precision * (1 + precision * explained[n])
        for i in range(size):
            for j in range(size):
                later[i, j] += h[i] * h[j] * diagonal[n] - precision * (h[i] * pulled[j] + pulled[i] * h[j])
        for column in range(len(residuals)):
            alpha = white[n, column] * np.sqrt(precision)
            for i in range(size):
                alpha -= precision * shared[n, i] * residuals[column, i]
            for i in range(size):
                residuals[column, i] += h[i] * alpha
            solved[n, column] = alpha
        _transition(model, t[n] - t[max(n - 1, 0)], a)
        _sandwich(a.T, later, scratch, h)
        _move(a.T, residuals, scratch, h)
    return solved, diagonal, explained


@cached
def from_earlier(model: Model, targets: FloatArray, sources: FloatArray, columns: FloatArray, ties: bool) -> FloatArray:
    """Σⱼ k(target, sourceⱼ) columnsⱼ over the sources before each target, with or without `ties`."""
    h, stationary = model[0], model[4]
    size = len(h)
    a, scratch = np.empty((size, size)), np.empty((size, size))
    states, sums = np.zeros((columns.shape[1], size)), np.zeros((len(targets), columns.shape[1]))
    kick = (stationary * np.array(h)).sum(axis=1)
    target, source, now = 0, 0, min(targets[0], sources[0])
    while target < len(targets):
        adding = source < len(sources) and (
            sources[source] < targets[target] or (ties and sources[source] == targets[target])
        )
        time = sources[source] if adding else targets[target]
        _transition(model, time - now, a)
        _move(a, states, scratch, h)
        for column in range(len(states)):
            for i in range(size):
                if adding:
                    states[column, i] += kick[i] * columns[source, column]
                else:
                    sums[target, column] += h[i] * states[column, i]
        target, source, now = target + (not adding), source + adding, time
    return sums


@cached
def colour(model: Model, t: FloatArray, white: FloatArray, innovation: FloatArray, shared: FloatArray) -> FloatArray:
    """L white, the inverse of `forward`: it turns independent normal numbers into samples."""
    h = model[0]
    size = len(h)
    a, scratch = np.empty((size, size)), np.empty((size, size))
    states, columns = np.zeros((white.shape[1], size)), np.empty_like(white)
    for n in range(len(t)):
        _transition(model, t[n] - t[max(n - 1, 0)], a)
        _move(a, states, scratch, h)
        spread = np.sqrt(innovation[n])
        for column in range(len(states)):
            columns[n, column] = spread * white[n, column]
            for i in range(size):
                columns[n, column] += h[i] * states[column, i]
                states[column, i] += shared[n, i] / spread * white[n, column]
    return columns
