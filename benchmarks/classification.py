"""The MAGIC telescope's events, with every fifth held out, beside boosted trees and GPyTorch's own SVGP."""

import os
import time
from dataclasses import astuple
from pathlib import Path

import gpytorch
import numpy as np
import pandas as pd
import torch
from harness import in_own_process, print_table
from sklearn.ensemble import HistGradientBoostingClassifier

import gpnb
from gpnb.deep.scores import scores


def by_gpytorch(x, labels, new, seed):
    """As in its tutorial on natural gradients, with gpnb's scaling of the inputs, inducing points and steps."""
    torch.manual_seed(seed)
    low, middle, high = np.quantile(x, [0.16, 0.5, 0.84], axis=0)
    x, new = (torch.tensor(np.arcsinh(2 * (part - middle) / (high - low)), dtype=torch.float32) for part in (x, new))

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self):
            q = gpytorch.variational.NaturalVariationalDistribution(200)
            super().__init__(gpytorch.variational.VariationalStrategy(self, x[torch.randperm(len(x))[:200]], q))
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=10))
            self.kernel.base_kernel.lengthscale = 10**0.5

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    model, likelihood, y = Model(), gpytorch.likelihoods.BernoulliLikelihood(), torch.tensor(labels).float()
    elbo = gpytorch.mlls.VariationalELBO(likelihood, model, len(x))
    optimisers = (
        gpytorch.optim.NGD(model.variational_parameters(), len(x), 0.1),
        torch.optim.Adam(model.hyperparameters(), 0.03),
    )
    for rows in torch.randint(len(x), (493, 512)):
        model.zero_grad()
        (-elbo(model(x[rows]), y[rows])).backward()
        for optimiser in optimisers:
            optimiser.step()
    with torch.no_grad():
        chances = torch.cat([likelihood(model.eval()(part)).mean for part in new.split(512)]).double().numpy()
    return np.column_stack([1 - chances, chances])


METHODS = {
    "SVGP": lambda x, labels, new, seed: gpnb.Classifier().fit(x, labels, rng=seed, progress=False).probabilities(new),
    "SV-DKL": lambda x, y, new, seed: gpnb.Classifier(deep=True).fit(x, y, rng=seed, progress=False).probabilities(new),
    "GPyTorch's SVGP": by_gpytorch,
    "gradient boosting": lambda x, y, new, seed: (
        HistGradientBoostingClassifier(random_state=seed).fit(x, y).predict_proba(new)
    ),
}


def row(name):
    table = pd.read_csv(Path(os.environ["GPNB_REFERENCE_DATA"], "ml/magic04.data"), header=None)
    labels, aside, x = (table.pop(10) == "g").to_numpy(int), table.index % 5 == 0, table.to_numpy()
    runs = []
    for seed in range(1, 6):
        start, chances = time.process_time(), METHODS[name](x[~aside], labels[~aside], x[aside], seed)
        runs.append([*astuple(scores(chances, labels[aside])), time.process_time() - start])
    worst = np.min(runs, 0)[0], *np.max(runs, 0)[1:3]
    cells = (f"{typical:.4f} ({bad:.4f})" for typical, bad in zip(np.median(runs, 0), worst, strict=False))
    return name, *cells, f"{np.median(runs, 0)[3]:.1f}"


if __name__ == "__main__" and os.environ.get("GPNB_REFERENCE_DATA"):
    print_table(("model", "AUC", "log loss", "calibration error", "s"), (in_own_process(row, name) for name in METHODS))
