"""One run of a notebook: its parameters, and its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib.axes import Axes

import gpnb
from gpnb.io.outputs import describe_input, short_hash, write_csv, write_outputs
from gpnb.io.source import Location, locate
from gpnb.ui.command import command_for
from gpnb.ui.hints import show_error
from gpnb.ui.lineage import Lineage, lineage_of
from gpnb.ui.parameters import checked_parameters
from gpnb.verdicts import Verdict

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "torch")


@dataclass
class Run:
    """What `start_run` returns. `folder` is where `save` last wrote to."""

    notebook: str
    parameters: Mapping[str, Any]
    folder: Path | None = None
    _namespace: dict[str, Any] = field(default_factory=dict, repr=False)
    _lineage: Lineage | None = field(default=None, repr=False)

    def as_now(self) -> "Run":
        """A copy with the values that the parameters have now, which a cell may have set since `start_run`."""
        now = checked_parameters(self._namespace)
        return Run(self.notebook, {name: now.get(name, value) for name, value in self.parameters.items()})

    def command(self, **changes: Any) -> str:
        """The terminal command that runs the notebook with these parameters, and with `changes`."""
        return command_for(self.notebook, {**self.parameters, **changes})

    def save(
        self,
        *,
        inputs: Sequence[Location],
        tables: Mapping[str, pd.DataFrame],
        figures: Mapping[str, Axes],
        results: Mapping[str, Any],
        verdict: Verdict,
        complete: bool = True,
        models: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the results, if they belong together, and shows the verdict that goes with them.

        Parameters
        ----------
        inputs
            The files that were read. Their hashes are recorded.
        tables, figures, models
            A CSV, PNG or model file is written for each name.
        results, verdict
            They go into `result.json`.
        complete
            False after an interrupt. The files then go into the subfolder `incomplete`.

        Raises
        ------
        OutOfDateError
            If a parameter, an input or a variable has changed since a cell used it. It names the cell to rerun from.
        """
        paths = [locate(location).path for location in inputs]
        files = [describe_input(path) for path in paths]
        if self._lineage:  # after the hashes, so that it also covers the time that they took
            self._lineage.check("Nothing was saved:", {path.resolve() for path in paths})
        parameters, hashes = self.as_now().parameters, [entry["sha256"] for entry in files]
        default = Path("results", f"{self.notebook}-{short_hash([parameters, hashes, gpnb.__version__])}")
        folder = Path(parameters["output_dir"] or default).expanduser() / ("" if complete else "incomplete")
        writers: dict[str, Any] = {f"{name}.csv": partial(write_csv, table) for name, table in tables.items()}
        for name, ax in figures.items():
            writers[f"{name}.png"] = partial(ax.figure.savefig, dpi=150, bbox_inches="tight")  # type: ignore[union-attr]
        writers |= {f"{name}.npz": model.save for name, model in (models or {}).items()}
        record = {
            "notebook": self.notebook,
            "complete": complete,
            "parameters": parameters,
            "versions": {"gpnb": gpnb.__version__, "python": python_version()} | {n: version(n) for n in _LIBRARIES},
            "inputs": files,
            "results": results,
            "verdict": {"ok": verdict.ok, "messages": verdict.messages, "findings": verdict.as_json()},
        }
        # The metadata tell `gpnb run` where its report belongs.
        notice = {"folder": str(folder), "sha256": write_outputs(folder, writers, record)}
        self.folder = folder
        display(verdict)
        text = f"Wrote {', '.join(writers)} and result.json to {folder}"
        display({"text/plain": text}, metadata={"gpnb": notice}, raw=True)


def start_run(notebook: str, namespace: dict[str, Any]) -> Run:
    """Checks a notebook's parameters, and from here on follows what its cells compute from them.

    Parameters
    ----------
    notebook
        Its name, without `.ipynb`.
    namespace
        Its `globals()`. The parameters are converted there to their declared kinds.

    Returns
    -------
    Run

    Examples
    --------
    >>> run = start_run("02_gain_drift", globals())
    """
    parameters = checked_parameters(namespace)
    namespace.update(parameters)
    run = Run(notebook, parameters, _namespace=namespace)
    if (shell := get_ipython()) and shell.user_ns is namespace:
        shell.set_custom_exc((ValueError, FileNotFoundError), partial(show_error, list(parameters)))
        if "output_dir" in parameters:  # a notebook that saves nothing may be explored in any order
            run._lineage = lineage_of(shell)
            run._lineage.start(parameters)
    return run
