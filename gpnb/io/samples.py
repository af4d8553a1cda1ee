"""The sample data that the notebooks use by default."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def sample_path(name: str) -> Path:
    """The file `data/<name>`, which lies inside the package in a wheel, and beside it in a checkout."""
    for root in _PACKAGE, _PACKAGE.parent:
        if (path := root / "data" / name).is_file():
            return path
    raise FileNotFoundError(f"gpnb has no sample named {name!r}.")
