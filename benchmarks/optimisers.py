"""`gpnb.minimize` and `gpnb.least_squares` on standard problems, against their peers."""

import time

import functions
import numpy as np
import peers
from harness import in_own_process, print_table, workers
from residual_problems import PROBLEMS
from scipy.optimize import least_squares

# Development used the seeds below 100.
SEEDS = range(100, 111)
METHODS = peers.gpnb_gp, peers.optuna_gp, peers.botorch_log_ei


def regret(method, name, seed):
    return method(*functions.shifted(name, seed), seed).min()


def regrets():
    columns = []
    for method in METHODS:
        with workers(2) as pool:
            count = len(SEEDS)
            columns.append(
                [np.median(list(pool.map(regret, [method] * count, [name] * count, SEEDS))) for name in functions.NAMES]
            )
    for name, *medians in zip(functions.NAMES, *columns, strict=True):
        yield name, functions.shifted(name, 0)[2], *(f"{median:.2g}" for median in medians)


def own_time(method, function):
    method(function, [(-2, 3)] * 8, 20, 0)
    start = time.perf_counter()
    method(function, [(-2, 3)] * 8, 150, 100)
    return time.perf_counter() - start


def sphere(x):
    return float(np.sum(np.arange(1, 9) * (x - 0.3) ** 2))


def times():
    for function in sphere, functions.rosenbrock, functions.ackley:
        ours, theirs = (in_own_process(own_time, method, function) for method in METHODS[:2])
        yield function.__name__, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"


def evaluations(name):
    """Until all but a millionth of the possible fall of the sum of squares is achieved."""
    import gpnb

    function, start, bounds = PROBLEMS[name]
    counts = []
    for method in "trf", "dogbox":
        sums = []
        least_squares(
            lambda x, sums=sums: (sums.append(np.sum(function(x) ** 2)), function(x))[1],
            np.array(start, dtype=float),
            bounds=np.transpose(bounds),
            method=method,
        )
        counts.append(np.array(sums))
    goal = (lowest := min(map(min, counts))) + 1e-6 * (counts[0][0] - lowest)
    theirs = min(min(np.flatnonzero(sums <= goal) + 1, default=np.inf) for sums in counts)
    studies = [gpnb.least_squares(function, bounds, 100, x0=start, rng=seed, progress=False) for seed in SEEDS[:5]]
    ours = [min(study.history.index[study.history["value"] <= goal], default=np.inf) for study in studies]
    return name, len(start), f"{np.median(ours):g} / {max(ours):g}", theirs


if __name__ == "__main__":
    print_table(("150 steps in 8-D", "gpnb, s", "Optuna, s", "speed-up"), times())
    with workers(2) as pool:
        print_table(("problem", "parameters", "gpnb: median / worst", "SciPy"), pool.map(evaluations, PROBLEMS))
    print_table(("median regret", "budget", "gpnb", "Optuna's GP sampler", "BoTorch, LogEI"), regrets())
