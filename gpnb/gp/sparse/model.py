"""What a sparse variational GP adds to a model: its inducing points and its likelihood."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from gpnb.gp.model import Model
from gpnb.gp.parameters import Fixed
from gpnb.gp.sparse.likelihoods import Gaussian, Likelihood

MAX_INDUCING = 8192


@dataclass(frozen=True)
class SparseModel(Model):
    """A prior whose posterior is summarised at `inducing` points. Left out, their number is chosen from the data.

    `likelihood` may be `gpnb.StudentT()`, `gpnb.Bernoulli()` or `gpnb.Poisson()`.
    """

    _: KW_ONLY
    inducing: int | None = None
    likelihood: Likelihood = field(default_factory=Gaussian)

    def __post_init__(self) -> None:
        if self.inducing is not None and not (
            isinstance(self.inducing, int | np.integer) and 1 <= self.inducing <= MAX_INDUCING
        ):
            raise ValueError(
                f"inducing must be None, or a number of points from 1 to {MAX_INDUCING}; got {self.inducing!r}."
            )
        if self.terms:
            raise ValueError("An SVGP takes no terms.")
        if not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                f"likelihood must be gpnb.StudentT(), gpnb.Bernoulli() or gpnb.Poisson(); got {self.likelihood!r}."
            )
        if not self.likelihood.direct:
            if self.noise not in (None, Fixed(0.0)):
                raise ValueError(f"A {type(self.likelihood).__name__} likelihood has no noise parameter.")
            object.__setattr__(self, "noise", Fixed(0.0))
        object.__setattr__(self, "inducing", self.inducing and int(self.inducing))
        super().__post_init__()
