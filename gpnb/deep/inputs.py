"""What a model takes from its inputs before training: their scales, and inducing points."""

import numpy as np
import pandas as pd
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor

from gpnb.arrays import FloatArray

MAX_INPUTS = 1000
#: A value is set apart if it lies this many times as far out as the one before it.
APART = 5


def check_shape(x: FloatArray) -> None:
    if len(x) < 10 or x.shape[1] > MAX_INPUTS:
        raise ValueError(f"It takes at least 10 complete rows of up to {MAX_INPUTS} inputs; there are {x.shape}.")


def standard_scaling(values: FloatArray) -> FloatArray:
    """Rows of means and of standard deviations."""
    return np.array([values.mean(0), np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)])


def feature_scaling(x: FloatArray) -> FloatArray:
    """Rows of centres and of widths, which neither long tails nor a marker such as −999 can set."""
    low, middle, high = np.transpose([np.quantile(_bulk(column), [0.16, 0.5, 0.84]) for column in x.T])
    return np.array([middle, np.where(high > low, (high - low) / 2, 1)])


def _bulk(column: FloatArray) -> FloatArray:
    """The distinct values, from their densest half outwards, as far as the first that is set apart."""
    values = np.unique(column)
    if len(values) < 3:
        return values
    half = (len(values) - 1) // 2
    start = np.argmin(values[half:] - values[:-half])
    distances = np.abs(values - (values[start] + values[start + half]) / 2)
    outer = np.sort(distances)[half:]
    return values[distances <= outer[:-1][outer[1:] > APART * outer[:-1]].min(initial=np.inf)]


def inducing_points(x: Tensor, count: int) -> Tensor:
    """The centres of up to `count` clusters among a sample of the distinct rows."""
    sample = pd.DataFrame(x[torch.randperm(len(x))[: 20 * count]].numpy()).drop_duplicates().to_numpy()
    return torch.tensor(kmeans(sample, sample[:count])[0])
