"""Gaussian processes and Bayesian optimisation for precision experiments."""

import lazy_loader

__version__ = "0.2.0.dev0"

# The names stand in __init__.pyi, where editors find them. Each loads on first use, because torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
