"""What the benchmarks share."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def workers(count=1, **options):
    """Fresh processes with one thread each. Importing BoTorch changes GPyTorch's settings for a whole process."""
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
    return ProcessPoolExecutor(count, mp_context=multiprocessing.get_context("spawn"), **options)


def in_own_process(function, *arguments):
    with workers() as pool:
        return pool.submit(function, *arguments).result()


def print_table(header, rows):
    """A Markdown table, row by row as the results come."""
    print("\n|", " | ".join(header), "|\n|" + "---|" * len(header))
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
