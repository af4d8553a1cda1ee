"""Bayesian optimisation and its baselines. Knows no detectors."""
