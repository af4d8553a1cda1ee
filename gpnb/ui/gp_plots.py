"""Plots of Gaussian processes with one input."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray
from gpnb.gp.matrices import draw
from gpnb.gp.posterior import Posterior
from gpnb.ui import style


def plot_samples(x: FloatArray, samples: FloatArray, title: str = "", ax: Axes | None = None) -> Axes:
    ax = style.axes(ax)
    for sample, colour in zip(samples, (style.ORANGE, style.GREEN, style.PURPLE), strict=False):
        ax.plot(x, sample, color=colour, linewidth=1, zorder=2)
    ax.set(xlabel="x", ylabel="f(x)")
    ax.set_title(title, loc="left", fontsize="medium")
    return ax


def plot_posterior(
    post: Posterior,
    x: FloatArray,
    *,
    truth: Callable[[FloatArray], FloatArray] | FloatArray | None = None,
    samples: int = 0,
    pulls: bool = False,
    title: str = "",
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The mean and the band of the function at x, with the data. Their error bars include the model's noise."""
    prediction, data = post.predict(x), post.data
    # The same random numbers each time, so that the samples bend as a slider moves, and do not jump.
    curves = draw(prediction.mean, post.covariance(x), samples, np.random.default_rng(1)) if samples else np.empty(0)
    ax = plot_samples(x, curves, title, style.axes(ax, 3.8 if pulls else 3.0))
    style.band(ax, x, prediction.mean, prediction.std)
    if truth is not None:
        ax.plot(x, truth(x) if callable(truth) else truth, label="truth", **style.TRUTH)
    errors = np.sqrt(data.variances + post.params["noise"].value ** 2)
    ax.errorbar(data.x[:, 0], data.y, errors, label="simulated data", **style.DATA)
    ax.set_xlim(x.min(), x.max())
    if legend:
        style.legend(ax)
    if pulls:
        style.pull_panel(ax, data.x[:, 0], post.pulls)
    return ax


def plot_matrix(x: FloatArray, matrix: FloatArray, title: str = "", ax: Axes | None = None) -> Axes:
    ax, ends = style.axes(ax), (x[0], x[-1], x[-1], x[0])
    ax.figure.colorbar(ax.imshow(matrix, extent=ends, cmap="Blues", vmin=0), ax=ax, shrink=0.8, label="k(x, x′)")
    ax.set(xlabel="x′", ylabel="x")
    ax.set_title(title, loc="left", fontsize="medium")
    return ax


def plot_conditioning(correlation: float, seen: float, mean: float, std: float) -> Axes:
    """Two correlated values, and what the second can be once the first is `seen`: a Gaussian of this mean and std."""
    joint, slice_ = style.panels(1, 2, 3.3, sharey=True)
    covariance = np.array([[1, correlation], [correlation, 1]])
    joint.plot(*draw(np.zeros(2), covariance, 1500, np.random.default_rng(0)).T, ".", color="0.6", markersize=2)
    joint.axvline(seen, color="black", label=f"f₁ = {seen:g} is measured")
    joint.errorbar(seen, mean, std, fmt="o", color=style.BLUE, linewidth=4, label="mean ±1σ of f₂")
    joint.set(xlabel="f₁", ylabel="f₂", xlim=(-3.5, 3.5), ylim=(-3.5, 3.5))
    values = np.linspace(-3.5, 3.5, 200)
    for label, centre, width, colour in ("before", 0, 1, "0.6"), ("after", mean, std, style.BLUE):
        slice_.plot(
            np.exp(-(((values - centre) / width) ** 2) / 2) / width / np.sqrt(2 * np.pi),
            values,
            color=colour,
            label=label,
        )
    slice_.set(xlabel="probability density of f₂")
    style.legend(joint)
    style.legend(slice_)
    return joint


def plot_landscape(
    lengths: FloatArray,
    noises: FloatArray,
    log_likelihood: ArrayLike,
    marks: dict[str, tuple[float, float]],
    ax: Axes | None = None,
) -> Axes:
    """`log_likelihood` has one row per noise. `marks` are labelled places (length scale, noise)."""
    ax, drop = style.axes(ax, 3.4), np.asarray(log_likelihood).max() - np.asarray(log_likelihood)
    filled = ax.contourf(lengths, noises, drop, [0, 0.5, 2, 4.5, 8, 12.5, 18, 32], cmap="Blues_r")
    ax.figure.colorbar(filled, ax=ax, label="log L below its maximum")
    for label, place in marks.items():
        ax.annotate(label, place, ha="center", va="center", bbox={"boxstyle": "circle,pad=0.15", "facecolor": "white"})
    ax.set(xscale="log", yscale="log", xlabel="length scale ℓ", ylabel="noise σₙ")
    return ax


def plot_weights(x: FloatArray, weights: dict[float, FloatArray], ax: Axes | None = None) -> Axes:
    """The weight of each data point in the prediction at a few places."""
    ax = style.axes(ax, 2.6)
    ax.axhline(0, **style.GUIDE)
    for (place, values), colour in zip(weights.items(), style.CYCLE, strict=False):
        ax.plot(x, values, "o-", color=colour, markersize=4, linewidth=1, label=f"prediction at x = {place:g}")
    ax.set(xlabel="x of the data point", ylabel="weight")
    style.legend(ax)
    return ax


def plot_distribution(values: FloatArray, std: float, title: str, ax: Axes) -> Axes:
    """A histogram of `values` against the Gaussian that a GP predicts."""
    grid = np.linspace(-3.5 * std, 3.5 * std, 57)
    ax.hist(values, grid.tolist(), density=True, color="0.7", label="networks")
    ax.plot(grid, np.exp(-((grid / std) ** 2) / 2) / std / np.sqrt(2 * np.pi), label="GP", **style.MEAN)
    ax.set(xlabel=title, ylabel="density")
    ax.legend(frameon=False, fontsize="small", handlelength=1, loc="upper left")
    return ax
