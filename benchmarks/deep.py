"""The multi-output, deep and latent models against their baselines, on data that they have not seen."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_table
from scipy.spatial import KDTree
from scipy.stats import norm

import gpnb
from gpnb.analyses.examples.events import simulate_shared_drift, simulate_threshold
from gpnb.gp.data import checked_data


def gap_row():
    misses, pulls = [], []
    for seed in range(200, 220):
        table = simulate_shared_drift(rng=seed)
        gap = (table["pmt"] == 0) & table["hour"].between(60, 108)
        known, own, hidden = table[~gap], table[~gap & (table["pmt"] == 0)], table[gap]
        joint = gpnb.MultiOutputGP().fit(known["hour"], known["gain"], known["error"], output=known["pmt"])
        alone = gpnb.GP(gpnb.Matern(1.5)).fit(own["hour"], own["gain"], own["error"]).best.predict(hidden["hour"])
        filled = joint.predict(hidden["hour"], 0)
        misses.append([np.mean((fit.mean - hidden["truth"]) ** 2) for fit in (filled, alone)])
        pulls += list((filled.mean - hidden["truth"]) / filled.std)
    return f"{np.sqrt(np.divide(*np.mean(misses, 0))):.2f}", f"{np.mean(np.abs(pulls) < 1):.0%}"


def density_row(name, splits):
    rows = []
    for seed, (x, y, aside) in enumerate(splits):
        kernels = gpnb.RBF(), gpnb.Matern(1.5), gpnb.Matern(0.5)
        plain = [gpnb.GP(kernel).best_fit(checked_data(x[~aside], y[~aside])).predict(x[aside]) for kernel in kernels]
        rows.append([max(norm.logpdf(y[aside], p.mean, p.std_observed).mean() for p in plain)])
        for prior in gpnb.DeepKernel(), gpnb.DeepGP():
            rows[-1].append(prior.fit(x[~aside], y[~aside], rng=seed).log_density(x[aside], y[aside]).mean())
    gains = np.array(rows)[:, 1:] - np.array(rows)[:, :1]
    return name, *(f"{gain.mean():+.3f} ± {gain.std() / 3:.3f}, better in {np.sum(gain > 0)}" for gain in gains.T)


def perkeo(folder):
    table = gpnb.read_table(folder / "drift/perkeo3_sn_one_position.csv")
    peaks, errors = (table.frame(f"{name}_*").to_numpy().T.ravel() for name in ("peak", "err"))
    hours = np.tile(table.times("time_unix_s") / 3600, 8)
    joint = gpnb.MultiOutputGP().fit(hours, peaks, errors, output=np.repeat(range(8), len(table)))
    print(joint, joint.correlations.round(2), sep="\n")


def oil_row(folder):
    flow, labels = (np.loadtxt(folder / f"ml/oil_flow{name}.txt") for name in ("", "_labels"))

    def errors(points):
        return int(np.sum(labels[KDTree(points).query(points, 2)[1][:, 1]].argmax(1) != labels.argmax(1)))

    components = np.linalg.svd(flow - flow.mean(0), full_matrices=False)[2][:2]
    found = [errors(gpnb.GPLVM().fit(flow, rng=seed, progress=False).positions[:, :2]) for seed in range(20, 30)]
    return errors(flow @ components.T), sorted(found)


if __name__ == "__main__":
    print_table(("error in the gap, over that of the PMT alone", "in the 1σ band"), [gap_row()])
    problems = {"simulated threshold": [(*simulate_threshold(2200, s), np.arange(2200) >= 200) for s in range(20, 30)]}
    if folder := os.environ.get("GPNB_REFERENCE_DATA"):
        x, y = pd.read_csv(Path(folder, "ml/mcycle.csv")).to_numpy().T[-2:]
        problems["mcycle"] = [(x, y, np.random.default_rng(s).permutation(len(x)) < 27) for s in range(10)]
        perkeo(Path(folder))
        print_table(("oil flow: PCA", "GP-LVM, ten seeds"), [oil_row(Path(folder))])
    print_table(("ten splits", "deep kernel", "deep GP"), (density_row(*entry) for entry in problems.items()))
