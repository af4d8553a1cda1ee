"""One notebook over many files, or many values of any parameter."""

import glob
import os
import re
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from gpnb.batch.job import Job, Outcome
from gpnb.batch.kernels import Kernels, usable_cores
from gpnb.batch.summary import summary_table
from gpnb.io.outputs import short_hash, write_csv, write_outputs
from gpnb.io.source import locate
from gpnb.parallel import workers
from gpnb.progress import progress_bar
from gpnb.ui.campaign import plot_campaign

MAX_RUNS = 100_000


def expanded(values: Sequence[str]) -> list[str]:
    """Patterns that a shell leaves alone, such as scans/*.root:events, without repeats."""
    found = []
    for value in values:
        pattern, member = re.fullmatch(r"(.*?)((?<=\w\w):[^:*?]*)?", value, re.DOTALL).groups("")  # type: ignore[union-attr]
        files = sorted(glob.glob(os.path.expanduser(pattern))) if "*" in pattern or "?" in pattern else []  # noqa: PTH111, PTH207
        found += [file + member for file in files] or [value]
    return list(dict.fromkeys(found))


def _whereabouts(value: str) -> tuple[str, str]:
    """The folder of a file, and the rest of its name. For any other value, no folder."""
    with suppress(OSError):
        source = locate(value)
        return str(source.path.parent.resolve()), source.name
    return "", value


def _subfolder(value: str) -> str:
    place = _whereabouts(value)
    readable = re.sub(r"[^\w.-]+", "_", place[1])[-80:].lstrip(".-")
    return f"{readable}-{short_hash(place)}"


def campaign_folder(job: Job, name: str) -> Path:
    """By default named after the other parameters alone, so that it stays the same as files are added."""
    if folder := job.parameters.get("output_dir"):
        return Path(folder).expanduser()
    return Path("results", f"{job.name}-each-{short_hash([repr(sorted(job.parameters.items())), name])}")


def _outcomes(
    jobs: Mapping[str, Job], count: int, scheduler: str | None, folder: Path
) -> Generator[tuple[str, Outcome], None, None]:
    """As the runs end. When it is left, for whatever reason, those under way are stopped."""
    with ExitStack() as stack:
        if scheduler:
            executor = stack.enter_context(workers(scheduler=scheduler))
            wanted = stack.enter_context(TemporaryDirectory(prefix=".running-", dir=folder))
            run = partial(Job.run_on_worker, wanted=Path(wanted).absolute())
        else:
            # The work is done in the kernels' processes, so threads are enough to drive them.
            executor = stack.enter_context(ThreadPoolExecutor(count))
            threads = max(1, usable_cores() // min(count, len(jobs)))
            run = partial(Job.run, kernels=stack.enter_context(Kernels(Path.cwd(), threads)))
        assert executor is not None
        futures = {executor.submit(run, job): value for value, job in jobs.items()}
        stack.callback(lambda: [future.cancel() for future in futures])
        for future in as_completed(futures):
            if not future.cancelled():
                lost = future.exception()
                yield futures[future], Outcome("failed", cause=repr(lost)) if lost else future.result()


def _run_all(jobs: Mapping[str, Job], count: int, scheduler: str | None, folder: Path) -> dict[str, Outcome]:
    outcomes = {value: outcome for value, job in jobs.items() if (outcome := job.finished())}
    lost = Outcome("failed", cause=f"The scheduler at {scheduler} did not answer. Run the same command to resume.")
    if waiting := {value: job for value, job in jobs.items() if value not in outcomes}:
        try:
            with closing(_outcomes(waiting, count, scheduler, folder)) as ending:
                for value, outcome in progress_bar(ending, initial=len(outcomes), total=len(jobs), unit="runs"):
                    outcomes[value] = outcome
        except (OSError, RuntimeError):
            if not scheduler:
                raise
    for value in jobs.keys() - outcomes.keys():  # a run may have finished without word getting through
        found = jobs[value].finished()
        outcomes[value] = replace(found, status="done") if found else lost
    return {value: outcomes[value] for value in jobs}


def run_campaign(
    job: Job, name: str, values: Sequence[str], count: int = 1, scheduler: str | None = None
) -> tuple[Path, dict[str, Outcome]]:
    """Runs `job` with each value of the parameter `name`, unless that is finished, and writes the summary."""
    if len(values) > MAX_RUNS:
        raise ValueError(f"A campaign takes at most {MAX_RUNS:,} runs.")
    if "output_dir" not in job.kinds:
        raise ValueError(f"A campaign needs a notebook with the parameter output_dir, and {job.name} has none.")
    folder = campaign_folder(job, name)
    distinct = {_subfolder(value): value for value in values}
    jobs = {v: job.with_parameters({name: v, "output_dir": str(folder / place)}) for place, v in distinct.items()}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            record = {"notebook": job.name, "parameters": job.parameters, "each": name}
            # From here on, an earlier summary would be out of date.
            write_outputs(folder, {}, record | {"complete": False})
            outcomes = _run_all(jobs, count, scheduler, folder)
            table = summary_table(name, outcomes)
            writers: dict[str, Any] = {
                "summary.csv": partial(write_csv, table),
                "summary.png": plot_campaign(table).savefig,
            }
            write_outputs(folder, writers, record | {"complete": bool((table["status"] == "done").all())})
    except Timeout:
        raise RuntimeError(f"Another campaign is writing to {folder}.") from None
    return folder, outcomes
