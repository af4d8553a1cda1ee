"""Nonlinear least-squares problems: (residuals, start, bounds). Most are from Moré, Garbow and Hillstrom (1981)."""

import numpy as np

_T = np.arange(1, 11) / 10
_BARD = np.array([0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39])
_U = np.arange(1.0, 16)
_X = np.linspace(-5, 5, 40)
_WIGGLE = 0.02 * np.sin(37 * _X**2)


def _helical(x):
    angle = np.arctan(x[1] / (x[0] or 1e-300)) / (2 * np.pi) + (0.5 if x[0] < 0 else 0)
    return np.array([10 * (x[2] - 10 * angle), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


def _powell(x):
    return np.array([x[0] + 10 * x[1], 5**0.5 * (x[2] - x[3]), (x[1] - 2 * x[2]) ** 2, 10**0.5 * (x[0] - x[3]) ** 2])


def _wood(x):
    valleys = [10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]]
    return np.array([*valleys, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5])


def _broyden(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def _line(x):
    return x[0] * np.exp(-((_X - x[1]) ** 2) / (2 * x[2] ** 2)) + x[3]


def _box(x):
    return np.exp(-_T * x[0]) - np.exp(-_T * x[1]) - x[2] * (np.exp(-_T) - np.exp(-10 * _T))


def _brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def _jennrich(x):
    return 2 + 20 * _T - np.exp(10 * _T * x[0]) - np.exp(10 * _T * x[1])


PROBLEMS = {
    "Rosenbrock": (lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1], [(-2, 2)] * 2),
    "Beale": (lambda x: np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** np.arange(1, 4)), [1, 1], [(-4.5, 4.5)] * 2),
    "Jennrich–Sampson": (_jennrich, [0.3, 0.4], [(0, 0.5)] * 2),
    "helical valley": (_helical, [-1, 0, 0], [(-3, 3), (-3, 3), (-6, 6)]),
    "Bard": (
        lambda x: _BARD - x[0] - _U / ((16 - _U) * x[1] + np.minimum(_U, 16 - _U) * x[2]),
        [1, 1, 1],
        [(0.01, 4)] * 3,
    ),
    "Box 3-D": (_box, [0, 10, 20], [(-1, 5), (0, 20), (-5, 25)]),
    "Powell singular": (_powell, [3, -1, 0, 1], [(-4, 5)] * 4),
    "Wood": (_wood, [-3, -1, -3, -1], [(-4, 4)] * 4),
    "Brown–Dennis": (_brown_dennis, [25, 5, -5, -1], [(-30, 30)] * 2 + [(-10, 10)] * 2),
    "Broyden tridiagonal": (_broyden, [-1] * 8, [(-2, 1)] * 8),
    "Gaussian line": (
        lambda x: _line(x) - _line([2, 0.7, 0.8, 0.3]) - _WIGGLE,
        [1, 0, 1.5, 0],
        [(0, 5), (-3, 3), (0.2, 3), (-1, 1)],
    ),
    "decay curve": (
        lambda x: x[0] * np.exp(-(_X + 5) / x[1]) + x[2] - 3 * np.exp(-(_X + 5) / 1.7) - _WIGGLE,
        [1, 5, 0.5],
        [(0, 10), (0.3, 10), (-1, 1)],
    ),
}
