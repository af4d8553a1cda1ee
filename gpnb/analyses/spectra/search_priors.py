"""Which priors a search may give its background. That is judged with the most likely signal in the model.

Judged without it, a large signal would be swallowed, and a narrow feature of the background could not be told from one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, logsumexp

from gpnb.analyses.spectra.bump_fit import BumpFit
from gpnb.arrays import FloatArray
from gpnb.gp.counts.laplace import Mode, Shape
from gpnb.gp.counts.mixture import Mixture, fit_mixture

#: A length scale under this many signal widths could follow the signal.
SEPARATION = 3.0
#: In log L: what such a length scale must gain to be allowed all the same.
NEEDED = 4.0
#: In log L: what makes a signal beyond doubt.
CLEAR = 12.0


@dataclass(frozen=True, eq=False)
class Priors:
    """The fit without a signal (`alone`), that `under` the likeliest one, and the one for the data's `scan`."""

    alone: Mixture
    under: Mixture
    scan: Mixture
    peak: int
    is_clear: bool
    is_narrow: bool


def _unpenalised(modes: Sequence[Mode]) -> list[Shape]:
    return [replace(mode.shape, log_prior=log_softmax(mode.shape.log_prior)) for mode in modes]


def _under_the_peak(start: Mixture, shapes: list[Shape], signals: FloatArray) -> tuple[Mixture, int]:
    scan = BumpFit(start, signals)
    _, peak = scan.highest()
    _, fit = scan.excess(peak)
    counts = start.best.counts
    rounds = 3 if fit.strength > 4 * scan.linear_errors[peak] else 1
    for _ in range(rounds):
        under = fit_mixture(replace(counts, background=fit.strength * signals[:, peak]), shapes, fit.contents)
        best = under.best
        fit = Mode(counts, best.shape, best.amplitude, best.theta, signals[:, peak], fit.strength).climbed()
    return under, peak


def priors_for(background: Mixture, signals: FloatArray, width: float) -> Priors:
    """`width` is that of a typical signal, in the unit of the length scales."""
    modes = sorted(background.modes, key=lambda mode: -mode.shape.lengthscale)
    smooth = [m.shape.lengthscale >= SEPARATION * width and logsumexp(m.shape.log_prior) > -1 for m in modes]
    count = max(sum(smooth), 1)
    shapes = _unpenalised(modes)

    # The stiffest prior cannot swallow even a huge signal, so it gives a second opinion on where that lies.
    starts = [Mixture(tuple(modes[:number])) for number in {1, count}]
    under, peak = max(
        (_under_the_peak(start, shapes, signals) for start in starts), key=lambda found: found[0].best.log_evidence
    )
    evidences = np.array([mode.log_evidence for mode in under.modes])
    if is_narrow := bool(evidences.max() > evidences[:count].max() + NEEDED):
        count = int(evidences.argmax()) + 1
    under = Mixture(under.modes[:count])
    alone = scan = fit_mixture(background.best.counts, shapes[:count], under.contents)
    if is_clear := under.best.log_evidence > alone.best.log_evidence + CLEAR:
        shape = under.best.shape
        amplitude = under.best.amplitude
        held = replace(shape, log_prior=np.where(shape.amplitudes == amplitude, 0, -1e30))
        scan = Mixture((Mode(alone.best.counts, held, amplitude, under.best.theta).climbed(),))
    return Priors(alone, under, scan, peak, is_clear, is_narrow)
