"""Time for `gpnb.SVGP` to match the best test error that GPyTorch's SVGP reaches in 60 s, on one thread.

GPyTorch gets as many inducing points, learnt from a random start, float32, batches of 1024, and a learning rate that
decays to zero over the 60 s. It runs with Adam and with natural gradients, and the better of the two counts.
"""

import sys
import time

import numpy as np
import surfaces
from harness import in_own_process, print_table

SECONDS = 60
CASES = {
    "1e6 simulated points, 4-D": (lambda: surfaces.simulated(10**6, 4, 100), 256),
    "kin40k": (lambda: surfaces.real("kin40k"), 512),
    "elevators": (lambda: surfaces.real("elevators"), 512),
    "pol": (lambda: surfaces.real("pol"), 256),
}


def gpytorch_run(case, natural):
    """The lowest test error, and when it was first matched to 0.5 %. The tests themselves are not timed."""
    import gpytorch
    import torch
    from gpytorch import variational

    torch.manual_seed(0)
    (x, y, x_test, wanted), count = CASES[case][0](), CASES[case][1]
    x, x_test = (torch.tensor((points - x.mean(0)) / x.std(0)).float() for points in (x, x_test))
    y = torch.tensor(y).float()

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self):
            kind = (
                variational.NaturalVariationalDistribution if natural else variational.CholeskyVariationalDistribution
            )
            super().__init__(variational.VariationalStrategy(self, x[torch.randperm(len(x))[:count]], kind(count)))
            self.level = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1]))
            self.kernel.base_kernel.lengthscale = 0.7 * x.shape[1] ** 0.5

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(self.level(points), self.kernel(points))

    model, likelihood = Model(), gpytorch.likelihoods.GaussianLikelihood()
    likelihood.noise = 0.1
    elbo = gpytorch.mlls.VariationalELBO(likelihood, model, len(y))
    adam = torch.optim.Adam([*(model.hyperparameters() if natural else model.parameters()), *likelihood.parameters()])
    rates = {adam: 0.03} | ({gpytorch.optim.NGD(model.variational_parameters(), len(y)): 0.1} if natural else {})
    spent, curve = 0.0, []
    while spent < SECONDS:
        start, rows = time.perf_counter(), torch.randint(len(y), (1024,))
        for optimiser, rate in rates.items():
            optimiser.param_groups[0]["lr"] = rate * (1 + np.cos(np.pi * spent / SECONDS)) / 2
            optimiser.zero_grad()
        (-elbo(model(x[rows]), y[rows])).backward()
        for optimiser in rates:
            optimiser.step()
        spent += time.perf_counter() - start
        if spent >= 2 * (len(curve) + 1):
            with torch.no_grad():
                curve.append((np.sqrt(np.mean((model.eval()(x_test).mean.numpy() - wanted) ** 2)), spent))
            model.train()
    lowest = min(curve)[0]
    return lowest, next(when for error, when in curve if error < 1.005 * lowest)


def gpnb_run(case):
    import gpnb

    (x, y, x_test, wanted), count = CASES[case][0](), CASES[case][1]
    gpnb.SVGP(gpnb.RBF(), inducing=5).fit(x[:50], y[:50], rng=0, progress=False)
    start = time.perf_counter()
    post = gpnb.SVGP(gpnb.RBF(), inducing=count).fit(x, y, rng=0, progress=False)
    seconds, band = time.perf_counter() - start, post.predict(x_test)
    std = band.std if "simulated" in case else band.std_observed
    return np.sqrt(np.mean((band.mean - wanted) ** 2)), seconds, np.mean(np.abs(band.mean - wanted) < std)


def rows(cases):
    for case in cases:
        theirs, when = min(in_own_process(gpytorch_run, case, natural) for natural in (False, True))
        ours, seconds, coverage = in_own_process(gpnb_run, case)
        yield (
            case,
            CASES[case][1],
            f"{theirs:.4f}",
            f"{when:.0f}",
            f"{ours:.4f}",
            f"{seconds:.1f}",
            f"{when / seconds:.1f}",
            f"{coverage:.0%}",
        )


if __name__ == "__main__":
    header = "data", "inducing", "GPyTorch: rms", "after, s", "gpnb: rms", "after, s", "speed-up", "in the 1σ band"
    print_table(header, rows(sys.argv[1:] or CASES))
