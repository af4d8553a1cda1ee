"""Simulated events and series for the classifiers and the deep and latent models."""

import numpy as np
import pandas as pd
from scipy.special import expit

from gpnb.arrays import FloatArray, Seed
from gpnb.gp.exact import GP
from gpnb.gp.formulas import Matern


def simulate_pulses(count: int, rng: Seed = None, kinds: int = 2) -> pd.DataFrame:
    """Pulses of a scintillator. Neutrons have more light in their tail than gammas, and pile-up has a second rise.

    No column tells them apart alone: the tail's share also depends on the energy, and the light on the position.
    """
    rng = np.random.default_rng(rng)
    kind, x = rng.choice(kinds, count, p=[0.6, 0.4] if kinds == 2 else [0.5, 0.3, 0.2]), rng.uniform(-1, 1, count)
    photons = 20 + rng.exponential(np.array([260, 170, 380])[kind])
    share = 0.16 + 0.05 * np.sin(3 * x) + (kind == 1) * 0.11 * (photons / 100) ** -0.2
    late = (kind == 2) * rng.uniform(0, 0.3, count)
    left, right = (rng.poisson(photons / 2 * np.exp(side * 0.6 * x)) + 1 for side in (-1, 1))
    columns = {
        "left": left,
        "right": right,
        "tail": rng.binomial(left + right, share + late),
        "rise": rng.normal(4 + 0.35 * (kind == 1) + 0.8 * x**2 + 8 * late, 0.3 + 6 / np.sqrt(photons)),
        "delay": rng.normal(3 * x, 8 / np.sqrt(photons)),
        "baseline": rng.normal(0, 1, count),
    }
    return pd.DataFrame(columns).assign(label=np.array(["gamma", "neutron", "pile-up"])[kind])


def threshold_response(x: FloatArray) -> FloatArray:
    """Nothing below 4, then a jump and a slow rise, as of a counter above its threshold."""
    return np.asarray(expit((x - 4) / 0.03) * (1 + 0.15 * np.sqrt(np.maximum(x - 4, 0))))


def simulate_threshold(count: int, rng: Seed = None) -> tuple[FloatArray, FloatArray]:
    """The scatter is the same everywhere, so that only the warp can gain anything."""
    x = (rng := np.random.default_rng(rng)).uniform(0, 10, count)
    return x, rng.normal(threshold_response(x), 0.05)


def simulate_shared_drift(pmts: int = 8, days: int = 7, correlation: float = 0.9, rng: Seed = None) -> pd.DataFrame:
    """Gains that drift by 0.2 % over 27 hours. Each PMT is measured hourly, at its own minute, to about 0.05 %."""
    rng = np.random.default_rng(rng)
    hours = np.arange(24 * days) + np.arange(pmts)[:, None] / pmts
    prior = GP(Matern(1.5, lengthscale=27.0, amplitude=0.002), mean=0.0)
    shared, own = prior.sample(hours.ravel(), rng=rng)[0], prior.sample(hours[0], pmts, rng).ravel()
    truth = 1 + np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    errors = np.repeat(0.0005 * np.linspace(0.8, 1.2, pmts), hours.shape[1])
    columns = {"pmt": np.repeat(np.arange(pmts), hours.shape[1]), "hour": hours.ravel()}
    return pd.DataFrame(columns | {"gain": rng.normal(truth, errors), "error": errors, "truth": truth})


def simulate_patterns(count: int, rng: Seed = None) -> tuple[FloatArray, FloatArray]:
    """Hits on a square from −1 to 1, and the share of their light in each of 4 × 4 PMTs just above it."""
    rng, line = np.random.default_rng(rng), np.linspace(-0.9, 0.9, 4)
    hits, pmts = rng.uniform(-1, 1, (count, 2)), np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    solid_angles = (np.sum((hits[:, None] - pmts) ** 2, -1) + 0.5**2) ** -1.5
    charges = rng.poisson(2000 * solid_angles / solid_angles.sum(1, keepdims=True))
    return hits, charges / charges.sum(1, keepdims=True)
