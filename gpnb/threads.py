"""Keeping small linear algebra on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
import torch
from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """With pip's wheels, SciPy's and torch's idle threads spin against each other, and small steps take 8x as long."""
    before = torch.get_num_threads()
    try:
        with _pools().limit(limits=1, user_api="blas"):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(before)
