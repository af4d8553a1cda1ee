"""How well probabilities separate classes, and whether they can be taken at their word."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpnb.arrays import FloatArray, IntArray, as_floats


@dataclass(frozen=True)
class Scores:
    """The result of a classifier's `score`.

    Attributes
    ----------
    auc
        The chance that an event of a class is ranked above one of the rest, as a mean over the classes.
    log_loss
        The mean of −log of the true class's probability.
    calibration_error
        The mean distance between the probabilities and how often they come true, also as a mean over the classes.
    """

    auc: float
    log_loss: float
    calibration_error: float


def roc(chances: FloatArray, is_signal: np.ndarray, weights: FloatArray) -> pd.DataFrame:
    """For each `cut`, from the tightest on: the shares of the `signal` and of the `background` at or above it."""
    cuts, places = np.unique(-chances, return_inverse=True)
    passed = [np.append(0, np.bincount(places, weights * side).cumsum()) for side in (is_signal, ~is_signal)]
    shares = [counts / (counts[-1] or np.nan) for counts in passed]
    return pd.DataFrame({"cut": np.append(np.inf, -cuts), "signal": shares[0], "background": shares[1]})


def reliability(chances: FloatArray, is_signal: np.ndarray, weights: FloatArray) -> pd.DataFrame:
    """In ten bins of probability: its mean, the share of signal that was observed, its error, and the bin's weight."""
    terms = {"weight": weights, "squares": weights**2, "predicted": weights * chances, "observed": weights * is_signal}
    sums = pd.DataFrame(terms).groupby(np.minimum(10 * chances, 9).astype(int)).sum().query("weight > 0")
    table = sums[["predicted", "observed"]].div(sums["weight"], axis="index")
    variances = table["predicted"] * (1 - table["predicted"]) * sums["squares"] / sums["weight"] ** 2
    return table.assign(error=np.sqrt(variances), weight=sums["weight"] / sums["weight"].sum())


def scores(chances: FloatArray, numbers: IntArray, weights: ArrayLike | None = None) -> Scores:
    """`numbers` holds each event's true column of `chances`."""
    factors = np.ones(len(numbers)) if weights is None else as_floats(weights, "weights")
    if factors.shape != numbers.shape or not np.all((factors >= 0) & np.isfinite(factors)):
        raise ValueError("weights must hold one number per event, none of them negative or missing.")
    areas, errors = [], []
    for column, chance in enumerate(chances.T):
        curve = roc(chance, numbers == column, factors)
        bins = reliability(chance, numbers == column, factors)
        areas.append(np.trapezoid(curve["signal"], curve["background"]))
        errors.append(bins["weight"] @ (bins["observed"] - bins["predicted"]).abs())
    surprise = -np.log(np.maximum(chances[np.arange(len(numbers)), numbers], 1e-15))
    return Scores(float(np.nanmean(areas)), float(np.average(surprise, weights=factors)), float(np.mean(errors)))


def passing(chances: FloatArray, is_signal: np.ndarray, weights: FloatArray, cut: float) -> dict[str, float]:
    """What a cut keeps.

    Parameters
    ----------
    chances, is_signal, weights
        For each event, its probability of being signal, whether it is, and its weight.
    cut
        The least probability that passes.

    Returns
    -------
    dict
        The shares of the `signal` and of the `background` that pass, and the `purity` of what passes.
    """
    if not 0 <= cut <= 1:
        raise ValueError(f"cut must be a probability, from 0 to 1; got {cut}.")
    passed = weights * (chances >= cut)
    return {
        "signal": float(passed[is_signal].sum() / weights[is_signal].sum()),
        "background": float(passed[~is_signal].sum() / weights[~is_signal].sum()),
        "purity": float(passed[is_signal].sum() / passed.sum()) if passed.any() else np.nan,
    }
