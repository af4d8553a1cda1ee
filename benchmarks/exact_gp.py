"""Time to fit an exact GP and to get its band at 200 points, against scikit-learn, george and GPyTorch.

Every fit runs in a process of its own, on one thread, after a warm-up on 50 points. The peers get one sensible start
on standardised data, float64, a Cholesky factor, analytic gradients and L-BFGS-B. gpnb gets no start, and averages
over the hyperparameters.
"""

import time

import numpy as np
from harness import in_own_process, print_table
from scipy.optimize import minimize

START = {"lengthscale": 1.0, "amplitude": 1.0, "noise": 0.3}


def simulate(size, inputs):
    rng = np.random.default_rng([size, inputs])
    x = rng.normal(size=(size, inputs)) if inputs > 1 else rng.uniform(-1.7, 1.7, (size, 1))
    y = np.sin(3 * x[:, 0]) * np.exp(-0.2 * x[:, -1] ** 2) + np.tanh(x @ np.linspace(1, 0.3, inputs))
    y += 0.15 * rng.normal(size=size)
    return x, (y - y.mean()) / y.std()


def fit_gpnb(x, y, kernel):
    import gpnb

    post = gpnb.GP(gpnb.RBF() if kernel == "RBF" else gpnb.Matern(2.5), mean=0.0).fit(x, y)
    post.predict(x[:200] / 2)
    return post.log_likelihood


def fit_sklearn(x, y, kernel):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    lengths = np.full(x.shape[1], START["lengthscale"])
    shape = kernels.RBF(lengths) if kernel == "RBF" else kernels.Matern(lengths, nu=2.5)
    total = START["amplitude"] ** 2 * shape + kernels.WhiteKernel(START["noise"] ** 2)
    fitted = GaussianProcessRegressor(total).fit(x, y)
    fitted.predict(x[:200] / 2, return_std=True)
    return fitted.log_marginal_likelihood_value_


def fit_george(x, y, kernel):
    import george

    kind = george.kernels.ExpSquaredKernel if kernel == "RBF" else george.kernels.Matern52Kernel
    shape = kind(np.full(x.shape[1], START["lengthscale"] ** 2), ndim=x.shape[1])
    gp = george.GP(START["amplitude"] ** 2 * shape, white_noise=np.log(START["noise"] ** 2), fit_white_noise=True)
    gp.compute(x)

    def objective(vector):
        gp.set_parameter_vector(vector)
        return -gp.log_likelihood(y, quiet=True), -gp.grad_log_likelihood(y, quiet=True)

    found = minimize(objective, gp.get_parameter_vector(), jac=True, method="L-BFGS-B")
    gp.predict(y, x[:200] / 2, return_var=True)
    return -found.fun


def fit_gpytorch(x, y, kernel):
    import gpytorch
    import torch

    x, y = torch.tensor(x), torch.tensor(y)
    kind = gpytorch.kernels.RBFKernel if kernel == "RBF" else gpytorch.kernels.MaternKernel
    covariance = gpytorch.kernels.ScaleKernel(kind(ard_num_dims=x.shape[1])).double()
    likelihood = gpytorch.likelihoods.GaussianLikelihood().double()
    covariance.base_kernel.lengthscale, covariance.outputscale = START["lengthscale"], START["amplitude"] ** 2
    likelihood.noise = START["noise"] ** 2
    parameters = [*covariance.parameters(), *likelihood.parameters()]

    def objective(vector):
        torch.nn.utils.vector_to_parameters(torch.tensor(vector), parameters)
        with gpytorch.settings.fast_computations(False, False, False):
            loss = -likelihood(gpytorch.distributions.MultivariateNormal(0 * y, covariance(x))).log_prob(y)
        return loss.item(), torch.nn.utils.parameters_to_vector(torch.autograd.grad(loss, parameters)).numpy()

    start = torch.nn.utils.parameters_to_vector(parameters).detach().numpy()
    return -minimize(objective, start, jac=True, method="L-BFGS-B").fun  # and no band, which favours it


def timed(fit, size, inputs, kernel):
    fit(*simulate(50, inputs), kernel)
    x, y = simulate(size, inputs)
    start = time.process_time()
    log_likelihood = fit(x, y, kernel)
    return time.process_time() - start, float(log_likelihood)


CASES = [(size, inputs, kernel) for size in (300, 2000) for inputs in (1, 4) for kernel in ("RBF", "Matérn 5/2")]


def rows(cases):
    for size, inputs, kernel in cases:
        fits = fit_gpnb, fit_sklearn, fit_george, fit_gpytorch
        seconds, log_likelihoods = np.array([in_own_process(timed, fit, size, inputs, kernel) for fit in fits]).T
        times = [f"{value:.2f}" for value in seconds]
        yield (
            size,
            inputs,
            kernel,
            *times,
            f"{seconds[1:].min() / seconds[0]:.1f}",
            f"{log_likelihoods[0] - log_likelihoods[1:].max():+.4f}",
        )


if __name__ == "__main__":
    header = "points", "inputs", "kernel", "gpnb, s", "scikit-learn", "george", "GPyTorch", "speed-up", "Δ log L"
    print_table(header, rows(CASES))
