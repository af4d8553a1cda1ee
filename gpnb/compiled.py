"""Numba's compiler, for the few loops that cannot be vectorised."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, with a cache on disk wherever one can be written."""
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # a read-only installation, and no home folder to write to
        return njit(function, **options)
