"""Gaussian processes and Bayesian optimisation for precision experiments."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0.dev0"

# Names load on first use, because importing torch takes seconds.
_NAMES_BY_MODULE = {
    "gp.prior": ["GP"],
    "gp.sparse.prior": ["SVGP"],
    "gp.sparse.likelihoods": ["Bernoulli", "Poisson", "StudentT"],
    "gp.parameters": ["Fixed"],
    "gp.kernel": ["Mirror"],
    "gp.formulas": ["RBF", "Matern", "Periodic", "Linear", "NeuralNetwork", "VaryingLengthscale"],
    "gp.foreign": ["FromGPyTorch"],
    "gp.outputs": ["MultiOutputGP"],
    "deep.classifier": ["Classifier"],
    "deep.regression": ["DeepKernel", "DeepGP"],
    "deep.latent": ["GPLVM"],
    "loading": ["load"],
    "results": ["Estimate"],
    "bo.loop": ["minimize", "least_squares", "pareto"],
    "bo.optimizer": ["Optimizer"],
    "analyses.scan.events": ["scan_from_events"],
    "io.table": ["read_table"],
    "io.histogram_files": ["read_histogram"],
    "analyses.spectra.background": ["fit_background"],
    "analyses.spectra.unfolding": ["unfold"],
    "analyses.spectra.response": ["response_from_pairs"],
    "analyses.spectra.response_files": ["read_response"],
    "parallel": ["workers", "toys"],
    "analyses.drift.fit": ["fit_drift"],
    "analyses.drift.channels": ["fit_drifts"],
    "analyses.drift.files": ["load_drift"],
    "analyses.scan.energy": ["energies", "load_gains"],
    "analyses.scan.files": ["read_scan"],
    "analyses.scan.tuning": ["tune_gains", "OwnScan"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'gpnb' has no attribute {name!r}")
    return getattr(import_module(f"gpnb.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
