from .analyses.drift.channels import fit_drifts as fit_drifts
from .analyses.drift.files import load_drift as load_drift
from .analyses.drift.fit import fit_drift as fit_drift
from .analyses.scan.energy import energies as energies, load_gains as load_gains
from .analyses.scan.events import scan_from_events as scan_from_events
from .analyses.scan.files import read_scan as read_scan
from .analyses.scan.tuning import OwnScan as OwnScan, tune_gains as tune_gains
from .analyses.spectra.background import fit_background as fit_background
from .analyses.spectra.response import response_from_pairs as response_from_pairs
from .analyses.spectra.response_files import read_response as read_response
from .analyses.spectra.unfolding import unfold as unfold
from .bo.loop import least_squares as least_squares, minimize as minimize, pareto as pareto
from .bo.optimizer import Optimizer as Optimizer
from .deep.classifier import Classifier as Classifier
from .deep.latent import GPLVM as GPLVM
from .deep.regression import DeepGP as DeepGP, DeepKernel as DeepKernel
from .gp.exact import GP as GP
from .gp.foreign import FromGPyTorch as FromGPyTorch
from .gp.formulas import (
    RBF as RBF,
    Linear as Linear,
    Matern as Matern,
    NeuralNetwork as NeuralNetwork,
    Periodic as Periodic,
    VaryingLengthscale as VaryingLengthscale,
)
from .gp.kernel import Mirror as Mirror
from .gp.outputs import MultiOutputGP as MultiOutputGP
from .gp.parameters import Fixed as Fixed
from .gp.priors import LogNormal as LogNormal
from .gp.sparse.likelihoods import Bernoulli as Bernoulli, Poisson as Poisson, StudentT as StudentT
from .gp.sparse.prior import SVGP as SVGP
from .io.histogram_files import read_histogram as read_histogram
from .io.table import read_table as read_table
from .loading import load as load
from .parallel import toys as toys, workers as workers
from .results import Estimate as Estimate

__version__: str
