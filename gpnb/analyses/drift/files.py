"""Opening a saved drift."""

from dataclasses import replace
from os import PathLike

import numpy as np

from gpnb.analyses.drift.curve import binned, curve_of
from gpnb.analyses.drift.drift import Drift
from gpnb.analyses.drift.kernels import KERNELS, covariate_prior
from gpnb.analyses.drift.series import COLUMNS, Series, Step
from gpnb.gp.average import Mixture
from gpnb.gp.data import Data
from gpnb.gp.descriptions import arrays_of
from gpnb.gp.parameters import Fixed
from gpnb.saved import Saved, read


def load_drift(path: str | PathLike[str]) -> Drift:
    """Opens a drift that its `save` wrote. Nothing is fitted again.

    Parameters
    ----------
    path
        Of the .npz file.

    Returns
    -------
    Drift

    Examples
    --------
    >>> drift.save("drift.npz")
    >>> gpnb.load_drift("drift.npz").reference == drift.reference
    True
    """
    return restore_drift(read(path, "drift"))


def restore_drift(file: Saved) -> Drift:
    """The drift in a file."""
    saved, arrays = file.description, file.arrays
    series, rejected = (
        Series(saved["kind"], *(arrays[f"{part}_{name}"] for name in COLUMNS)) for part in ("used", "rejected")
    )
    series = replace(series, steps=tuple(Step(*step) for step in saved["steps"]), shifts=dict(saved["shifts"]))
    if saved["covariate"]:
        log = Data(arrays["covariate_x"], arrays["covariate_y"], np.zeros_like(arrays["covariate_y"]))
        smooth = covariate_prior(None if saved["covariate_nu"] == 1.5 else saved["covariate"]["values"]["noise"])
        series = replace(series, covariate=smooth.restore_fit(log, saved["covariate"]))
    prior = series.prior(KERNELS[saved["kernel"]])
    posterior = prior.restore_fit(series.data(), saved["posterior"])
    data, shorter = binned(series, posterior)
    working = replace(prior, noise=Fixed(0.0)).restore_fit(data, saved["working"]) if shorter else posterior
    mixture = Mixture(working.solver.problem, tuple(map(arrays_of, saved["members"])), arrays["weights"])
    curve = curve_of(series, posterior, working, mixture)
    labels, counts = tuple(saved["labels"]), (saved["missing"], saved["merged"])
    return Drift(series, rejected, labels, saved["kernel"], posterior, working, curve, saved["timezone"], *counts)
