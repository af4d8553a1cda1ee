"""The fitted model of a drift: what was used, what was found, and the time scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpnb.analyses.drift.curve import Curve
from gpnb.analyses.drift.series import Series
from gpnb.arrays import FloatArray
from gpnb.gp.parameters import Role
from gpnb.gp.posterior import Posterior
from gpnb.gp.uncertainty import Profile
from gpnb.io.times import datetimes

HOUR = 3600.0
#: With more points than this in the working fit, a profile is a parabola.
MAX_POINTS = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class DriftModel:
    """`posterior` is the GP at the best-fit hyperparameters, over Unix seconds.

    All corrections and errors come from `curve`, which allows for what the data leave open about those, the reference
    and the steps. `working` is the fit that it averages around: `posterior`, or that of bins of a long series.
    `series` holds the measurements that were used and `rejected` the outliers; `missing` and `merged` count other rows.
    """

    series: Series
    rejected: Series
    labels: tuple[str, ...]
    kernel: str
    posterior: Posterior
    working: Posterior
    curve: Curve
    timezone: str | None
    missing: int
    merged: int

    @property
    def times(self) -> FloatArray:
        """The times of the measurements that were used, in Unix seconds, ascending."""
        return self.series.time

    @property
    def references(self) -> dict[str, float]:
        """By group."""
        return {self.labels[group]: reference for group, reference in self.series.references.items()}

    @property
    def reference(self) -> float:
        """The error-weighted mean peak; with groups, that of the first."""
        return next(iter(self.references.values()))

    @property
    def outliers(self) -> pd.DataFrame:
        """The measurements that were left out, by their row in the input."""
        columns = {"time": datetimes(self.rejected.time), "peak": self.rejected.value, "error": self.rejected.error}
        return pd.DataFrame(columns, index=pd.Index(self.rejected.rows, name="row")).sort_index()

    @property
    def steps(self) -> pd.DataFrame:
        """When each step came, and by how much the correction jumps."""
        steps = self.series.steps
        times = {name: datetimes([getattr(step, name) for step in steps]) for name in ("earliest", "latest")}
        jumps = [self.posterior.solver.coefficient(step.name) for step in steps]
        sizes = {"size": np.array([jump.value for jump in jumps]), "error": np.array([jump.error for jump in jumps])}
        return pd.DataFrame(times | sizes).sort_values("latest", ignore_index=True)

    @property
    def _longest(self) -> str:
        lengths = [parameter.name for parameter in self.posterior.prior.parameters if parameter.role is Role.LENGTH]
        return max(lengths, key=lambda name: float(self.working.solver.values[name]))

    @property
    def time_scale(self) -> float:
        """The best-fit length scale, in hours; of two, the longer."""
        return float(self.working.params[self._longest].value / HOUR)

    @cached_property
    def time_scale_profile(self) -> Profile:
        """The profile likelihood of the time scale, in hours. `.interval()` is its 1σ range."""
        if len(self.working.data) > MAX_POINTS:  # it is then a parabola
            best, sigmas = self.working.params[self._longest], np.linspace(-3, 3, 25)
            values = best.value * np.exp(sigmas * np.nan_to_num(best.error / best.value, nan=1, posinf=1))
            return Profile(values / HOUR, self.working.log_likelihood - sigmas**2 / 2)
        profile = self.working.profile(self._longest)
        return Profile(profile.values / HOUR, profile.log_likelihood)
