"""Kernels, exact inference and fit verdicts. Knows no physics."""
