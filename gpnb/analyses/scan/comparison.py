"""Optimisers side by side on one scan, as in the paper's Table I."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from gpnb.analyses.scan.events import Scan
from gpnb.analyses.scan.loss import MapLoss
from gpnb.analyses.scan.tuning import OwnScan, tune_gains
from gpnb.bo.loop import least_squares
from gpnb.progress import progress_bar

#: What each method is allowed to see.
SEES = {
    "random": "the loss",
    "annealing": "the loss",
    "tpe": "the loss",
    "cobyqa": "the loss",
    "paper": "the loss",
    "gp": "the loss",
    "residuals (peaks only)": "every peak",
    "residuals": "every peak, and the mean PMT charges",
}
#: Lamparth et al., Table I: the untuned Ls, and the best and mean Ls of five runs by (factors, method).
PUBLISHED_UNTUNED = 9251
PUBLISHED = {
    (4, "random"): (1070, 2900),
    (4, "tpe"): (1200, 3800),
    (4, "paper"): (980, 995),
    (8, "random"): (4130, 4640),
    (8, "tpe"): (1540, 2590),
    (8, "paper"): (643, 675),
}


def lowest_reachable(scan: Scan, factors: int, budget: int = 60) -> float:
    """The lowest loss that a long reference run evaluates, with factors from 0.9 to 1.1."""
    loss = MapLoss.about(scan.grid, scan.reference)
    per_factor = len(scan.pmts) // factors

    def residuals(x: np.ndarray) -> np.ndarray:
        return loss.residuals(scan.peaks(np.repeat(x, per_factor)))

    return least_squares(residuals, [(0.9, 1.1)] * factors, budget, rng=0, progress=False).fun


def _improvements(scan: Scan, job: tuple[tuple[int, int], str, int]) -> pd.DataFrame:
    (factors, budget), method, seed = job
    source: Scan | OwnScan = scan
    if method == "residuals (peaks only)":
        source = OwnScan(scan.measure, scan.grid.x.tolist(), scan.grid.y.tolist(), scan.pmts, scan.grid.centre)
    tuned = tune_gains(source, method=method.split()[0], budget=budget, groups=factors, rng=seed, progress=False)
    if not tuned.study.complete:  # half a run would pass for a bad one
        raise KeyboardInterrupt
    history = tuned.history.reset_index()
    rows = history.loc[history["value"] == history["best"], ["evaluation", "value", "symmetry"]]
    return rows.rename(columns={"value": "loss"}).assign(factors=factors, budget=budget, method=method, run=seed)


def compare_methods(
    scan: Scan,
    budgets: Mapping[int, int],
    methods: Sequence[str] = tuple(SEES),
    seeds: Sequence[int] = range(5),
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Runs each method once per seed, for each {number of factors: budget}, on `executor` if there is one.

    Returns one row for each evaluation that improved its run, with the `lowest` reachable loss and the `untuned` Ls.
    """
    jobs = list(product(budgets.items(), methods, seeds))
    runs = (executor.map if executor else map)(partial(_improvements, scan), jobs)
    table = pd.concat(list(progress_bar(runs, total=len(jobs), unit="runs")), ignore_index=True)
    lowest = {factors: lowest_reachable(scan, factors) for factors in budgets}
    return table.assign(lowest=table["factors"].map(lowest), untuned=scan.loss().symmetry)


def evaluations_to_reach(runs: pd.DataFrame, margin: float) -> pd.Series:
    """For each run, the first evaluation within `margin` of the lowest reachable loss; infinite if there is none."""
    reached = runs["evaluation"].where(runs["loss"] <= (1 + margin) * runs["lowest"], np.inf)
    return reached.groupby([runs["factors"], runs["method"], runs["run"]], sort=False).min()


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """Table I: Ls at each run's lowest loss, and the median number of evaluations to come within 5 % and 1 %."""
    keys = ["factors", "method"]
    final = runs.groupby([*keys, "run"], sort=False)["symmetry"].last().groupby(keys, sort=False)
    table = pd.DataFrame({"best Ls": final.min(), "mean Ls": final.mean(), "spread": final.mean() - final.min()})
    untuned = runs["untuned"].iloc[0]
    published = np.array([PUBLISHED.get(key, (np.nan, np.nan)) for key in table.index]) / PUBLISHED_UNTUNED
    for column, name in enumerate(["best", "mean"]):
        table[f"{name} / untuned"] = table[f"{name} Ls"] / untuned
        table[f"{name}, published"] = published[:, column]
    for margin in 0.05, 0.01:
        table[f"to {margin:.0%}"] = evaluations_to_reach(runs, margin).groupby(keys, sort=False).median()
    return table
