"""Packages that only some users need."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def require(module: str, purpose: str) -> Any:
    """Imports `module`, or says that `purpose` needs it and how to install it."""
    if find_spec(module) is None:
        package = module.replace("_", "-")
        raise ModuleNotFoundError(f"{purpose} needs the package {package}: pip install {package}")
    return import_module(module)
