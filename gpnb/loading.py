"""One function that opens whatever gpnb has saved."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from gpnb import saved
from gpnb.analyses.drift.files import restore_drift
from gpnb.analyses.scan.energy import restore_gains
from gpnb.deep.classifier import FittedClassifier
from gpnb.deep.latent import Embedding
from gpnb.deep.regression import WarpedPosterior
from gpnb.gp.exact import restore_exact
from gpnb.gp.model import Supplied
from gpnb.gp.outputs import restore_outputs
from gpnb.gp.sparse.prior import restore_sparse

_MODELS = {"exact": restore_exact, "sparse": restore_sparse, "outputs": restore_outputs}
_OTHERS: dict[str, Callable[[saved.Saved], Any]] = {
    "drift": restore_drift,
    "gains": restore_gains,
}
_STACKS = {model.kind: model.restored for model in (FittedClassifier, Embedding, WarpedPosterior)}


def load(
    path: str | PathLike[str], *, mean: Callable[..., Any] | None = None, kernel: Any = None, device: str = "cpu"
) -> Any:
    """Opens a model, a drift or gains, as written by their `save`.

    Parameters
    ----------
    path
        Of any release of gpnb up to this one.
    mean, kernel
        A file cannot hold code. So pass a mean function again, and a GPyTorch kernel (a list, if there are several).
        They are checked against stored values.
    device
        Where an exact, sparse or multi-output GP is to compute. All else refuses anything but "cpu".

    Returns
    -------
    object
        What was saved. It gives the numbers that it gave then.

    Examples
    --------
    >>> post.save("model.npz")
    >>> gpnb.load("model.npz").predict([2.5]).mean == post.predict([2.5]).mean
    array([ True])
    """
    file = saved.read(path)
    if file.type in _MODELS:
        return _MODELS[file.type](file, Supplied(mean, iter(kernel if isinstance(kernel, list) else [kernel]), device))
    if file.type in _STACKS:
        return _STACKS[file.type](file, device)
    if device != "cpu":
        raise ValueError(f"{path} is of the type {file.type!r}, which runs on the processor alone; got {device!r}.")
    return _OTHERS[file.type](file)
