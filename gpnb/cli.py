"""The command line. It imports the rest only when it is needed, so that --help is instant."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

import gpnb
from gpnb.io.samples import NOTEBOOKS, notebook_path

if TYPE_CHECKING:
    from gpnb.batch.job import Job


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gpnb.__version__)
def main() -> None:
    """A workbook on Gaussian processes and Bayesian optimisation for precision experiments."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page has no σ
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, NameError, SyntaxError, RuntimeError, ImportError) as error:
        raise click.ClickException(str(error)) from None


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[DIR] [JUPYTERLAB OPTIONS]")
def lab(arguments: tuple[str, ...]) -> None:
    """Put the notebooks into DIR (default: gpnb-workbook), and open them. Your edits are kept."""
    options = list(arguments)
    folder = Path(options.pop(0) if options and not options[0].startswith("-") else "gpnb-workbook").expanduser()
    with _without_traceback():
        folder.mkdir(parents=True, exist_ok=True)
        for original in map(notebook_path, NOTEBOOKS):
            if not os.path.lexists(copy := folder / original.name):
                shutil.copyfile(original, copy)
            elif copy.is_file() and copy.read_bytes() != original.read_bytes():
                click.echo(f"Kept your {copy}. Move it away to get the one of gpnb {gpnb.__version__}.")
    options += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    os.chdir(folder)
    sys.stdout.flush()
    # Otherwise a user's own python3 kernel would shadow the environment's.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    os.environ.pop("MPLBACKEND", None)  # with a backend for scripts, the kernels would show no figures
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *options, f"{NOTEBOOKS[0]}.ipynb"])


@main.command()
@click.argument("notebook")
@click.argument("values", nargs=-1)
@click.option("-p", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("--each", metavar="NAME VALUES...", help="Run once for each value of this parameter.")
@click.option("--jobs", type=click.IntRange(1, 1024), default=1, help="Runs at a time, on this machine.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--parameters", "show", is_flag=True, help="List the notebook's parameters, and stop.")
def run(
    notebook: str,
    values: tuple[str, ...],
    parameters: tuple[tuple[str, str], ...],
    each: str | None,
    jobs: int,
    scheduler: str | None,
    show: bool,
) -> None:
    """Run NOTEBOOK, a number or a file, without a browser.

    \b
    gpnb run 02 -p data peaks.csv
    gpnb run 03 --each data scans/*.root --jobs 2
    """
    if bool(values) != bool(each):
        raise click.UsageError("Give one value with -p NAME VALUE, or several with --each NAME VALUES...")
    if each in ("output_dir", *dict(parameters)):
        raise click.UsageError(f"{each} cannot be the parameter of --each: it is set for the whole campaign.")
    with _without_traceback():
        from gpnb.batch.job import job_for

        job = job_for(notebook).with_parameters(dict(parameters))
        if show:
            cells = job.notebook.cells
            click.echo("\n".join(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])))
        elif each:
            _campaign(job, each, values, jobs, scheduler)
        else:
            _once(job, jobs, scheduler)


def _once(job: "Job", jobs: int, scheduler: str | None) -> None:
    from gpnb.batch.kernels import Kernels
    from gpnb.batch.summary import result_lines
    from gpnb.parallel import workers

    # A notebook with runs or toys of its own spreads those.
    for option, name, value in (
        ("--jobs", "workers", jobs if jobs > 1 else None),
        ("--scheduler", "scheduler", scheduler),
    ):
        if value and name not in job.kinds:
            raise ValueError(f"{option} needs --each: {job.name} has no runs or toys of its own to spread.")
        job = job.with_parameters({name: str(value)} if value else {})
    # On the main thread, nbclient would take over Ctrl-C.
    # The connection to the cluster is only there to say so, here on the terminal, while it has no workers.
    with workers(scheduler=scheduler), ThreadPoolExecutor(1) as thread, Kernels(job.folder) as kernels:
        outcome = thread.submit(job.run, kernels).result()
    report = f"Report: {os.path.relpath(outcome.folder / 'report.html')}" if outcome.folder else ""
    if outcome.cause:
        raise click.ClickException(f"{outcome.cause}\n{report}".strip())
    click.echo("\n".join([*result_lines(outcome.record), report]))


def _campaign(job: "Job", name: str, values: tuple[str, ...], jobs: int, scheduler: str | None) -> None:
    from gpnb.batch.campaign import expanded, run_campaign

    folder, outcomes = run_campaign(job, name, expanded(values), jobs, scheduler)
    statuses = [outcome.status for outcome in outcomes.values()]
    for value, outcome in outcomes.items():
        if outcome.cause:
            click.echo(f"{value}: {outcome.cause}", err=True)
    warned = sum(not outcome.record.get("verdict", {"ok": True})["ok"] for outcome in outcomes.values())
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("done", "skipped", "failed"))
    click.echo(f"{counts}; {warned} verdict(s) need attention.\nSummary: {folder / 'summary.csv'}")
    sys.exit(int("failed" in statuses))
