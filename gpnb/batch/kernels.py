"""Executing notebooks in kernels that are kept, because importing torch takes longer than most analyses."""

import atexit
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL
from threading import Lock
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_FORGET = """
import os, sys
os.chdir({folder!r})
os.environ.update({variables!r})
if "ipywidgets" in sys.modules:
    sys.modules["ipywidgets"].Widget.close_all()
if "matplotlib.pyplot" in sys.modules:
    sys.modules["matplotlib.pyplot"].close("all")
get_ipython().reset(new_session=True)
"""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Kernels(ExitStack):
    """Kernels of this Python, in `folder`. Each call takes an idle one, or starts one. Leaving the block ends all."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        super().__init__()
        self._folder = folder
        self._environment = dict(os.environ)
        # With a backend for scripts, the kernel would show no figures.
        self._environment.pop("MPLBACKEND", None)
        if threads and not any(map(os.environ.get, _THREAD_SETTINGS)):  # a user's or a batch system's choice stands
            self._environment |= dict.fromkeys(_THREAD_SETTINGS, str(threads))
        self._starting = Lock()
        self._is_closed = False
        self._idle: SimpleQueue[Any] = SimpleQueue()

    def __exit__(self, *exception: Any) -> None:
        with self._starting:  # or a kernel that another thread starts now would be left running
            self._is_closed = True
        super().__exit__(*exception)

    def _start(self) -> Any:
        if self._is_closed:
            raise RuntimeError("The run was stopped.")
        # Without the user's kernel folders, python3 is this environment's.
        manager = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        # With a blocking client, nbclient would not notice a kernel that has died.
        manager.client_class = "jupyter_client.asynchronous.AsyncKernelClient"
        if sys.platform != "win32":  # kernels that start together can pick the same TCP port
            # The path of a socket has room for about 100 characters.
            short = None if len(os.fsencode(tempfile.gettempdir())) < 70 else "/tmp"
            manager.transport = "ipc"
            manager.ip = f"{self.enter_context(tempfile.TemporaryDirectory(dir=short))}/kernel"
        manager.start_kernel(
            extra_arguments=["--HistoryManager.hist_file=:memory:"],
            cwd=str(self._folder),
            env=self._environment,
            stdout=DEVNULL,
            stderr=DEVNULL,
        )
        self.callback(manager.shutdown_kernel, now=True)
        return manager

    def execute(self, notebook: NotebookNode, variables: Mapping[str, str]) -> None:
        """Fills in the outputs, up to the first cell that fails. The `variables` are added to the environment."""
        try:
            manager = self._idle.get_nowait()
        except Empty:
            with self._starting:
                manager = self._start()
        clearing = new_notebook(cells=[new_code_cell(_FORGET.format(folder=str(self._folder), variables=variables))])
        client = NotebookClient(clearing, manager, timeout=None, record_timing=False, store_widget_state=False)
        try:
            client.execute()
            client.nb = notebook
            client.execute()
        finally:
            atexit.unregister(client._cleanup_kernel)  # left behind by a Ctrl-C while the kernel starts
            if client.kc:
                client.kc.stop_channels()
            if manager.is_alive():
                self._idle.put(manager)
