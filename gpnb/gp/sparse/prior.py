"""The stochastic variational GP (the paper's appendix), for more points than an exact one can take."""

import numpy as np
from numpy.typing import ArrayLike

from gpnb.arrays import Seed
from gpnb.gp.descriptions import arrays_of
from gpnb.gp.device import Device
from gpnb.gp.model import Supplied
from gpnb.gp.scatter import Scatter
from gpnb.gp.sparse.fit import SparseFit
from gpnb.gp.sparse.inducing import Features
from gpnb.gp.sparse.likelihoods import Bernoulli, Gaussian, Poisson, StudentT
from gpnb.gp.sparse.missed import Missed
from gpnb.gp.sparse.model import SparseModel
from gpnb.gp.sparse.posterior import SparsePosterior, VariationalSolver
from gpnb.gp.sparse.stream import Stream
from gpnb.gp.sparse.variational import Variational
from gpnb.saved import Saved
from gpnb.verdicts import Verdict

_LIKELIHOODS = {kind.__name__: kind for kind in (Gaussian, StudentT, Bernoulli, Poisson)}


class SVGP(SparseModel):
    """A stochastic variational GP, for more points than an exact one can take.

    Parameters
    ----------
    kernel, mean, noise, device
        As for `GP`.
    inducing
        The number of points at which the posterior is summarised. Left out, as many as matter, up to 1,024.
    likelihood
        Gaussian, or `StudentT()`, `Bernoulli()` or `Poisson()`.
    terms
        Must be left out.

    Examples
    --------
    >>> post = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0)
    >>> post.predict([1.5]).mean.round(1)
    array([1.])
    """

    def _stream(self, x: ArrayLike, y: ArrayLike, yerr: ArrayLike | None, exposure: ArrayLike | None) -> Stream:
        if yerr is not None and not self.likelihood.direct:
            raise ValueError(f"A {type(self.likelihood).__name__} likelihood knows its own scatter, and takes no yerr.")
        if exposure is not None and not isinstance(self.likelihood, Poisson):
            raise ValueError("An exposure needs likelihood=gpnb.Poisson().")
        errors, exposures = 0.0 if yerr is None else yerr, 1.0 if exposure is None else exposure
        return Stream.of(self.known_mean, self.likelihood, x=x, y=y, yerr=errors, exposure=exposures)

    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        yerr: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
        progress: bool = True,
    ) -> SparsePosterior:
        """Fits the hyperparameters, any scatter, the inducing points and q. An interrupt returns the model so far.

        Parameters
        ----------
        x, y, yerr
            As for `GP.fit`. They may be memory maps, and are never copied whole.
        exposure
            Of each count, for a Poisson likelihood.
        rng
            A seed or a generator, for the samples and the inducing points.
        progress
            False hides the progress bars.

        Returns
        -------
        SparsePosterior

        Examples
        --------
        >>> post = gpnb.SVGP(gpnb.RBF()).fit(x, y, rng=0)
        >>> post.points, post.complete
        (40, True)
        """
        return SparseFit(self, self._stream(x, y, yerr, exposure), np.random.default_rng(rng), progress).learn()

    def condition(
        self,
        x: ArrayLike,
        y: ArrayLike,
        yerr: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
    ) -> SparsePosterior:
        """The best q for the hyperparameters exactly as given, with inducing points chosen among the data.

        Parameters
        ----------
        x, y, yerr
            As for `GP.fit`. They may be memory maps, and are never copied whole.
        exposure
            Of each count, for a Poisson likelihood.
        rng
            A seed or a generator, for the samples and the inducing points.

        Returns
        -------
        SparsePosterior

        Examples
        --------
        >>> len(gpnb.SVGP(gpnb.RBF(1.0, 1.0), noise=0.1, inducing=8).condition(x, y, rng=0).inducing_points)
        8
        """
        return SparseFit(self, self._stream(x, y, yerr, exposure), np.random.default_rng(rng), False).condition(
            self.given
        )


def restore_sparse(file: Saved, supplied: Supplied) -> SparsePosterior:
    """The posterior in a file."""
    sparse, arrays = file.description["sparse"], file.arrays
    kind, settings = sparse["likelihood"]
    prior = SVGP.restored(file, supplied, inducing=sparse["inducing"], likelihood=_LIKELIHOODS[kind](**settings))
    device, values = Device(prior.device), arrays_of(file.description["values"])
    points = device.tensor(arrays["x"])
    features = Features(prior.kernel, device.tensors(values), points, prior.mean is None, sparse["jitter"])
    q = Variational(device.tensor(arrays["precision"]), device.tensor(arrays["shift"]))
    missed = Missed(**{name: value for name, value in sparse["missed"].items() if name != "unevenness"})  # of format 1
    scatter = Scatter(**sparse["scatter"]) if sparse.get("scatter") else None
    solver = VariationalSolver(features, q, missed, sparse["level"], values, sparse["elbo"], prior.likelihood, scatter)
    errors, verdict = arrays_of(sparse["errors"]), Verdict.from_json(sparse["verdict"])
    names = tuple(file.description["input_names"])
    return SparsePosterior(prior, solver, sparse["points"], arrays["pulls"], errors, sparse["complete"], verdict, names)
