"""One headless run of a notebook: its parameters, whether it is finished, and what it leaves behind."""

import ast
import logging
import re
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import nbformat
from nbclient.exceptions import CellExecutionError, DeadKernelError
from papermill.parameterize import parameterize_notebook

import gpnb
from gpnb.batch.kernels import Kernels
from gpnb.batch.report import as_page, drop_widgets
from gpnb.io.outputs import (
    EARLIER,
    KEEP_EARLIER,
    Writers,
    describe_input,
    is_whole,
    read_record,
    sha256,
    short_hash,
    taken_back,
    write_outputs,
)
from gpnb.io.samples import notebook_path
from gpnb.io.source import locate
from gpnb.ui.parameters import check_name, coerced, declared, is_kind

# Otherwise every run says that Black is not installed.
logging.getLogger("papermill").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Outcome:
    """`status` is done, skipped (it was done before) or failed, with the `cause`."""

    status: str
    folder: Path | None = None
    record: Mapping[str, Any] = field(default_factory=dict)
    cause: str = ""


@dataclass(frozen=True)
class Job:
    """It carries the notebook itself, so that it can travel to another machine. Paths start from `folder`."""

    name: str
    notebook: Any
    folder: Path
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, str]:
        """Each parameter's annotation, or else the type of its default."""
        return {name: kind for name, (kind, _) in declared(self.notebook).items()}

    def with_parameters(self, texts: Mapping[str, str]) -> "Job":
        """Converts by the declared kinds, so that a column named 007 stays text."""
        kinds, values = self.kinds, dict[str, Any](texts)
        for name, text in texts.items():
            check_name(name, kinds)
            if is_kind(kinds[name]):
                values[name] = coerced(name, text, kinds[name])
            else:
                with suppress(ValueError, SyntaxError):
                    values[name] = ast.literal_eval(text)
        return replace(self, parameters={**self.parameters, **values})

    @property
    def identity(self) -> str:
        """Of all that decides the result, but for the content of input files. Stored outputs play no part."""
        settings = {name: value for name, value in self.parameters.items() if name != "output_dir"}
        return short_hash(
            [[cell.source for cell in self.notebook.cells], repr(sorted(settings.items())), gpnb.__version__]
        )

    @property
    def _destination(self) -> Path:
        default = f"results/{self.name}-{self.identity}"
        return self.folder / Path(self.parameters.get("output_dir") or default).expanduser()

    def finished(self) -> Outcome | None:
        """The earlier run, if it is whole, and neither this job nor any file that it read has changed since."""
        with suppress(OSError, ValueError, KeyError):
            record = read_record(folder := self._destination)
            if (
                record["complete"]
                and record["job"] == self.identity
                and is_whole(folder, record)
                and all(sha256(self.folder / entry["path"]) == entry["sha256"] for entry in record["inputs"])
            ):
                return Outcome("skipped", folder, record)
        return None

    def _inputs(self) -> list[dict[str, str]]:
        """The parameters that name files, whether or not the notebook reports them."""
        found = []
        for value in self.parameters.values():
            with suppress(OSError, ValueError):
                path = locate(self.folder / Path(value).expanduser() if isinstance(value, str) else "").path
                found.append(describe_input(path))
        return found

    def run(self, kernels: Kernels) -> Outcome:
        """Executes the notebook, and adds its report to what it has saved. A failure leaves earlier results alone."""
        try:
            return self._run(kernels)
        except (OSError, ValueError, RuntimeError) as error:
            return Outcome("failed", cause=str(error))

    def run_on_worker(self, wanted: Path) -> Outcome:
        """`run`, for as long as the file `wanted` exists. Dask has no means of stopping a task that has begun."""
        if not wanted.exists():
            return Outcome("failed", cause=f"This worker cannot see {wanted.parent}. It needs a shared file system.")
        with ThreadPoolExecutor(1) as thread, Kernels(self.folder) as kernels:
            future = thread.submit(self.run, kernels)
            while wanted.exists() and not future.done():
                wait([future], timeout=0.5)
        return future.result()

    def _executed(self, kernels: Kernels, kept: str) -> tuple[Any, str]:
        """The notebook with its outputs, and the cause if it failed."""
        notebook, cause = nbformat.from_dict(self.notebook), ""
        for cell in notebook.cells:
            cell.metadata.setdefault("tags", [])
            if cell.cell_type == "code":
                cell.outputs, cell.execution_count = [], None
        notebook.metadata.papermill = {}
        notebook = parameterize_notebook(notebook, dict(self.parameters), kernel_name="python3", language="python")
        try:
            kernels.execute(notebook, {KEEP_EARLIER: kept})
        except CellExecutionError as error:
            cause = f"{error.ename}: {' '.join(error.evalue.split())}"
            cause = re.sub("^(ValueError|OutOfDateError): ", "", cause)
        except DeadKernelError:
            cause = "The kernel died. It may have run out of memory."
        drop_widgets(notebook)
        return notebook, cause

    def _run(self, kernels: Kernels) -> Outcome:
        inputs, kept = self._inputs(), EARLIER + uuid4().hex
        notebook, cause = self._executed(kernels, kept)
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
        notices = [output.metadata.gpnb for output in outputs if "gpnb" in output.get("metadata", {})]
        saves = {self.folder / notice.folder: notice.sha256 for notice in notices}
        folder = next(reversed(saves), self._destination)
        record: dict[str, Any] = {
            "notebook": self.name,
            "complete": True,
            "parameters": self.parameters,
            "inputs": inputs,
        }
        report: dict[str, Any] = {
            "executed.ipynb": partial(nbformat.write, notebook),
            "report.html": partial(Path.write_text, data=as_page(notebook, self.name), encoding="utf-8"),
        }
        try:
            record = read_record(folder) if saves else record
            cause = cause or self._changed(inputs, record["inputs"] if saves else [])
            if not cause:
                # The job's identity goes in last, with the report: only then does the run count as finished.
                write_outputs(folder, report, record | {"job": self.identity}, adding_to=saves.get(folder, ""))
        except OSError as error:
            cause = cause or str(error)
        if cause:
            return _set_aside(folder, saves, kept, report, record | {"complete": False, "error": cause})
        for place in saves:
            shutil.rmtree(place / kept, ignore_errors=True)
        if not record["complete"]:
            return Outcome("failed", folder, record, "The run was interrupted.")
        return Outcome("done", folder, record)

    def _changed(self, inputs: list[dict[str, str]], checked: list[dict[str, str]]) -> str:
        """The notebook has `checked` the inputs that it names itself. One of them may be a journal that it writes."""
        names, now = {entry["file"] for entry in checked}, self._inputs()
        changed = [entry["file"] for entry in inputs if entry["file"] not in names and entry not in now]
        return f"{changed[0]} has changed since it was read. Run again once it is complete." if changed else ""


def _set_aside(folder: Path, saves: Mapping[Path, str], kept: str, report: Writers, record: dict[str, Any]) -> Outcome:
    """Puts back what a failed run has replaced, and moves what it has to show into the subfolder `incomplete`."""
    try:
        with ExitStack() as stack:
            moves: dict[str, Any] = {}
            for place, saved in saves.items():
                withdrawn = stack.enter_context(taken_back(place, saved, kept))
                moves = {name: (withdrawn / name).replace for name in record.get("files", [])}
            write_outputs(folder / "incomplete", {**moves, **report}, record)
    except OSError:  # the disk is full, or the folder is another run's; the first cause is the one to tell
        return Outcome("failed", cause=record["error"])
    return Outcome("failed", folder / "incomplete", record, record["error"])


def job_for(notebook: str) -> Job:
    """From a file, or from the number or name of one of the workbook's notebooks."""
    path = Path(notebook).expanduser()
    path = path if path.is_file() else notebook_path(notebook)
    try:
        return Job(path.stem, nbformat.read(path, as_version=4), Path.cwd())
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise ValueError(f"{path} is not a notebook.") from None
