"""Progress bars that leave nothing behind: not in a log, a pipe or a saved notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _CellOutput:
    """A file for tqdm that is one line under the running cell. A widget would be an error once the kernel is gone."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        line = text.replace("\x1b[A", "").strip()  # tqdm moves the cursor up for a bar within a bar
        if line and self._handle is None:
            # Empty at first, since papermill logs an output, but not its updates.
            self._handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
        if self._handle is not None:
            self._handle.update({"text/plain": line}, raw=True)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress_bar(items: Iterable[Any] | None = None, *, unit: str, show: bool = True, **options: Any) -> tqdm:
    """A bar that appears after a second, in a terminal or a notebook, and is wiped when it closes.

    Parameters
    ----------
    items
        What to loop over. Without them, give `total` and call `update`.
    unit
        What is counted, in the plural.
    show
        False hides the bar.
    **options
        Passed on to tqdm.

    Returns
    -------
    tqdm
    """
    file: Any = _CellOutput() if _in_notebook() else sys.stderr
    is_watched = isinstance(file, _CellOutput) or (file is not None and file.isatty())
    return tqdm(items, unit=f" {unit}", file=file, disable=not (show and is_watched), leave=False, delay=1, **options)
