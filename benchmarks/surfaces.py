"""Simulated and real regression problems: (x, y, x_test, wanted), where `wanted` is free of noise if it is known."""

import os
from pathlib import Path

import numpy as np


def simulated(size, inputs, seed):
    """Waves of several lengths and a few bumps, of rms 1, under noise of 0.3. It is no draw from a kernel."""
    rng = np.random.default_rng([seed, inputs])
    waves = rng.normal(size=(inputs, 8)) * np.geomspace(2, 6, 8) / np.sqrt(inputs)
    phases, heights, centres = rng.uniform(0, 7, 8), np.geomspace(1, 0.2, 8), rng.random((3, inputs))

    def truth(x):
        bumps = sum(1 / (1 + np.square((x - centre) / 0.3).sum(axis=1)) for centre in centres)
        return np.sin(x @ waves + phases) @ heights + bumps

    x, x_test = rng.random((size, inputs)), rng.random((5000, inputs))
    scale, y = truth(x_test).std(), rng.normal(0, 0.3, size)
    for start in range(0, size, 10**5):
        y[start : start + 10**5] += truth(x[start : start + 10**5]) / scale
    return x, y, x_test, truth(x_test) / scale


def real(name):
    """Standardised, with every tenth row held out."""
    table = np.loadtxt(Path(os.environ["GPNB_REFERENCE_DATA"], f"ml/{name}.csv.gz"), delimiter=",")
    table, held_out = (table - table.mean(axis=0)) / table.std(axis=0), np.arange(len(table)) % 10 == 0
    return table[~held_out, :-1], table[~held_out, -1], table[held_out, :-1], table[held_out, -1]
