"""`gpnb.SVGP` with its defaults: coverage of the true function on ten data sets, and the cost of 1e7 points."""

import resource
import time

import numpy as np
import surfaces
from harness import in_own_process, print_table, workers


def default_fit(size, inputs, seed):
    import gpnb

    x, y, x_test, truth = surfaces.simulated(size, inputs, seed)
    start = time.perf_counter()
    post = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=seed, progress=False)
    seconds, band = time.perf_counter() - start, post.predict(x_test)
    return np.mean(np.abs(band.mean - truth) < band.std), len(post.inducing_points), seconds


def coverage():
    with workers(2) as pool:
        for size in 10**5, 10**6:
            for inputs in 2, 3, 4:
                inside, count, seconds = np.transpose(
                    list(pool.map(default_fit, [size] * 10, [inputs] * 10, range(100, 110)))
                )
                yield (
                    f"{size:,}",
                    inputs,
                    f"{inside.mean():.0%} ({inside.min():.0%} to {inside.max():.0%})",
                    f"{np.median(count):.0f}",
                    f"{np.median(seconds):.0f}",
                )


def cost(size):
    import torch

    import gpnb

    torch.set_num_threads(2)
    x, y, x_test, truth = surfaces.simulated(size, 4, 100)
    gpnb.SVGP(gpnb.RBF(), inducing=5).fit(x[:50], y[:50], rng=0)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    post = gpnb.SVGP(gpnb.RBF(), inducing=256).fit(x, y, rng=0, progress=False)
    seconds, extra = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    band = post.predict(x_test)
    return f"{size:,}", f"{seconds:.1f}", f"{extra / 1e3:.0f}", f"{np.mean(np.abs(band.mean - truth) < band.std):.0%}"


if __name__ == "__main__":
    print_table(
        ("points", "seconds", "MB beyond the data", "in the 1σ band"), (in_own_process(cost, 10**k) for k in (6, 7))
    )
    print_table(("points", "inputs", "in the 1σ band: mean (range)", "inducing", "seconds"), coverage())
