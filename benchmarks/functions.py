"""Standard test functions, each with its minimum at 0 and away from the centre of its bounds."""

import numpy as np

_HARTMANN_WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(x):
    bowl = (x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10 - 5 / (4 * np.pi)


def hartmann(x):
    return 3.3223680114 - np.dot(
        [1, 1.2, 3, 3.2], np.exp(-np.sum(_HARTMANN_WIDTHS * (x - _HARTMANN_CENTRES) ** 2, axis=1))
    )


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(x):
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x)))


def shifted(name, seed):
    """The function, its bounds and its budget. Each seed moves the bounds, so that no start is lucky twice."""
    function, low, high, play, budget = {
        "Branin": (branin, [-5, 0], [10, 15], 0.05, 30),
        "Hartmann-6": (hartmann, [0] * 6, [1] * 6, 0.1, 60),
        "Rosenbrock-4": (rosenbrock, [-2] * 4, [2] * 4, 0.15, 60),
        "Ackley-4": (ackley, [-10] * 4, [20] * 4, 0.1, 60),
    }[name]
    shift = play * np.subtract(high, low) * np.random.default_rng(seed).uniform(-1, 1, len(low))
    return function, np.column_stack([low + shift, high + shift]).tolist(), budget


NAMES = "Branin", "Hartmann-6", "Rosenbrock-4", "Ackley-4"
