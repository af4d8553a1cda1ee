"""Seconds for the same fits on the processor and on a GPU. Give the device as an argument; the default is cuda."""

import sys
import time

import numpy as np
import surfaces
from harness import print_table

import gpnb

CASES = {
    "exact GP, 5,000 points": (5000, lambda x, y, device: gpnb.GP(gpnb.RBF(), device=device).fit(x, y)),
    "SVGP, 1e6 points": (10**6, lambda x, y, device: gpnb.SVGP(gpnb.RBF(), device=device).fit(x, y, rng=0)),
}


def rows(device):
    for name, (size, fit) in CASES.items():
        x, y, x_test, truth = surfaces.simulated(size, 4, seed=0)
        seconds, errors = [], []
        for place in "cpu", device:
            fit(x[:100], y[:100], place)  # a GPU takes seconds to start
            start = time.perf_counter()
            errors.append(np.std(fit(x, y, place).predict(x_test).mean - truth))
            seconds.append(time.perf_counter() - start)
        yield name, *(f"{value:.3g}" for value in (*seconds, seconds[0] / seconds[1], *errors))


if __name__ == "__main__":
    header = "fit", "processor, s", "device, s", "speed-up", "rms on the processor", "rms on the device"
    print_table(header, rows(*sys.argv[1:] or ["cuda"]))
