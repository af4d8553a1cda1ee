"""A Matérn 3/2 fit of a long time series, and its band, against celerite2.

celerite2 gets the mean, a start within a factor of two of the truth, and L-BFGS-B with differences for the gradient,
as its NumPy interface documents. gpnb gets no start. Both likelihoods are evaluated by gpnb's exact solver.
"""

import time

import numpy as np
from harness import in_own_process, print_table
from scipy.optimize import minimize


def compare(size):
    import celerite2

    import gpnb

    rng = np.random.default_rng(size)
    t, grid = np.sort(rng.uniform(0, 3000, size)), np.linspace(0, 3000, 2000)
    truth = gpnb.GP(gpnb.Matern(1.5, 27.0, 1.0), mean=0.0).condition([-1e4], [0], 1).sample(t, rng=rng)[0]
    y, yerr = truth + rng.normal(0, 0.5, size), np.full(size, 0.4)
    gpnb.GP(gpnb.Matern(1.5), mean=0.0).fit(t[:99], y[:99]).predict(grid)

    def peer(logs):
        length, amplitude, noise = np.exp(logs)
        gp = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=amplitude, rho=length))
        gp.compute(t, diag=yerr**2 + noise**2, check_sorted=False, quiet=True)
        return gp

    def timed(call):
        start = time.perf_counter()
        return call(), time.perf_counter() - start

    found, theirs = timed(
        lambda: minimize(lambda logs: -peer(logs).log_likelihood(y), np.log([50, 0.6, 0.2]), method="L-BFGS-B")
    )
    post, ours = timed(lambda: gpnb.GP(gpnb.Matern(1.5), mean=0.0).fit(t, y, yerr))
    length, amplitude, noise = np.exp(found.x)
    gain = (
        post.log_likelihood
        - gpnb.GP(gpnb.Matern(1.5, length, amplitude), 0.0, noise).condition(t, y, yerr).log_likelihood
    )
    rows = [(f"fit of {size:,}", ours, theirs, f"{gain:+.3f}")]
    if size == 10**5:
        theirs = timed(lambda: peer(found.x).predict(y, grid, return_var=True))[1]
        rows.append((f"band at 2,000 times from {size:,}", timed(lambda: post.predict(grid))[1], theirs, ""))
    return [(name, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}", gain) for name, ours, theirs, gain in rows]


if __name__ == "__main__":
    rows = (row for size in (10**5, 10**6) for row in in_own_process(compare, size))
    print_table(("job", "gpnb, s", "celerite2, s", "speed-up", "Δ log L"), rows)
