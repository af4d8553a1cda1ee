"""Other libraries' Bayesian optimisers, as their documentation sets them up. Each returns its values in order."""

import warnings

import numpy as np


def optuna_gp(function, bounds, budget, seed):
    import greenlet  # noqa: F401  (without it the sampler is twice as slow)
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, deterministic_objective=True))
        study.optimize(
            lambda trial: function(np.array([trial.suggest_float(f"x{i}", *ends) for i, ends in enumerate(bounds)])),
            n_trials=budget,
        )
    return np.array([trial.value for trial in study.trials])


def botorch_log_ei(function, bounds, budget, seed):
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    (low, high), size = np.transpose(bounds), len(bounds)
    unit = torch.tensor([[0.0] * size, [1.0] * size], dtype=torch.float64)
    points = torch.quasirandom.SobolEngine(size, scramble=True, seed=seed).draw(2 * size + 2, dtype=torch.float64)
    values = [function(low + (high - low) * point) for point in points.numpy()]
    with warnings.catch_warnings(action="ignore"):
        while len(values) < budget:
            model = SingleTaskGP(points, -torch.tensor(values, dtype=torch.float64)[:, None])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            point, _ = optimize_acqf(LogExpectedImprovement(model, -min(values)), unit, 1, 10, 512)
            points = torch.cat([points, point])
            values.append(function(low + (high - low) * point[0].numpy()))
    return np.array(values)


def gpnb_gp(function, bounds, budget, seed):
    import gpnb

    return gpnb.minimize(function, bounds, budget, rng=seed, progress=False).history["value"].to_numpy()
