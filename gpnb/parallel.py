"""Spreading independent jobs over processes or a Dask cluster."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import get_context
from threading import Thread
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from gpnb.arrays import Seed
from gpnb.optional import require
from gpnb.progress import progress_bar

T = TypeVar("T")


def _use_one_thread() -> None:
    """The limit holds for the libraries that are loaded, and the variable for those still to come."""
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)


def _report_waiting(client: Any, address: str) -> None:
    """Dask would wait in silence for as long as it has no worker."""
    was_waiting = False
    with suppress(Exception):  # the client has been closed, or has lost its scheduler: the caller hears of that
        while client.status == "running":
            is_waiting = not client.nthreads()
            if is_waiting and not was_waiting:
                print(f"Waiting for workers: the scheduler at {address} has none.", file=sys.stderr, flush=True)
            was_waiting = is_waiting
            time.sleep(2)


@contextmanager
def workers(jobs: int = 1, scheduler: str | None = None) -> Iterator[Executor | None]:
    """Opens a pool of workers for a `with` block, to pass as `executor=`.

    Parameters
    ----------
    jobs
        The number of local processes, each with one thread. They receive functions by pickling, so those must be
        defined in a module, and not in a notebook.
    scheduler
        The address of a Dask scheduler, such as "tcp://host:8786". If it is given, `jobs` plays no part.

    Returns
    -------
    context manager
        It gives a `concurrent.futures.Executor`; for one job None, which means "in this process".

    Examples
    --------
    >>> with gpnb.workers(jobs=1) as executor:
    ...     means = gpnb.toys(lambda rng: rng.normal(size=10).mean(), 100, rng=0, executor=executor)
    >>> len(means)
    100
    """
    if scheduler:
        with require("distributed", "A Dask cluster").Client(scheduler, timeout=10, set_as_default=False) as client:
            Thread(target=_report_waiting, args=(client, scheduler), daemon=True).start()
            yield client.get_executor(pure=False)
    elif jobs > 1:
        # A forked child would inherit thread pools that no longer have their threads.
        with ProcessPoolExecutor(jobs, get_context("spawn"), _use_one_thread) as executor:
            yield executor
    else:
        yield None


def toys(
    toy: Callable[[np.random.Generator], T], count: int, rng: Seed = None, executor: Executor | None = None
) -> list[T]:
    """Repeats a pseudo-experiment, each time with random numbers of its own.

    Parameters
    ----------
    toy
        A function that takes a NumPy `Generator`, and returns the result of one pseudo-experiment.
    count
        The number of toys.
    rng
        A seed or a `Generator`. The same seed gives the same results on any executor.
    executor
        From `gpnb.workers`. By default, the toys run in this process.

    Returns
    -------
    list
        The result of each toy.

    Examples
    --------
    >>> means = gpnb.toys(lambda rng: rng.normal(size=100).mean(), 1000, rng=0)
    >>> print(f"{np.std(means):.2f}")  # 1 / √100
    0.10
    """
    # In batches, since a quick toy takes less time than sending it to a worker.
    seeds = np.random.default_rng(rng).bit_generator.seed_seq.spawn(count)  # type: ignore[attr-defined]
    size = 1 + count // 64
    batches = [seeds[first : first + size] for first in range(0, count, size)]
    results: list[T] = []
    with progress_bar(total=count, unit="toys") as progress:
        for batch in (executor.map if executor else map)(partial(_batch, toy), batches):
            results += batch
            progress.update(len(batch))
    return results


def _batch(toy: Callable[[np.random.Generator], T], seeds: list[np.random.SeedSequence]) -> list[T]:
    return [toy(np.random.default_rng(seed)) for seed in seeds]
