"""A notebook in a real kernel, whose cells a test edits and runs in any order, as a user does in JupyterLab."""

import os
import re
from contextlib import contextmanager

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager


class Workbook:
    """A cell is named by any text that only it holds."""

    def __init__(self, notebook, manager, client):
        self.cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
        (self.parameters,) = (cell for cell in self.cells if "parameters" in cell.metadata.get("tags", []))
        self.manager, self.client = manager, client
        self.shown = []
        self.numbered = {}

    def cell(self, text):
        (found,) = (cell for cell in self.cells if text in cell.source)
        return found

    def execute(self, cell):
        """Its error as text, or nothing. Its outputs are then in `shown`."""
        request = {"code": cell.source, "silent": False, "store_history": True, "stop_on_error": False}
        message = self.client.session.msg("execute_request", request, metadata={"cellId": cell.id})
        self.client.shell_channel.send(message)
        self.shown, error = [], ""
        while (answer := self.client.get_iopub_msg(timeout=300))["content"].get("execution_state") != "idle" or (
            answer["parent_header"].get("msg_id") != message["header"]["msg_id"]
        ):
            content = answer["content"]
            if answer["msg_type"] == "execute_input":
                self.numbered[content["execution_count"]] = cell
            elif answer["msg_type"] == "error":
                error = f"{content['ename']}: {content['evalue']}"
            elif answer["msg_type"] in ("stream", "display_data", "execute_result"):
                self.shown.append(content.get("text") or content["data"].get("text/plain", ""))
        return error

    def edit(self, **values):
        """Types into the parameters cell, and runs it."""
        for name, value in values.items():
            pattern = rf"(?m)^({name}: \S+ = ).*"
            self.parameters.source, count = re.subn(pattern, lambda m, v=value: m[1] + repr(v), self.parameters.source)
            assert count == 1, name
        assert not self.execute(self.parameters)

    def run(self, text):
        return self.execute(self.cell(text))

    def run_from(self, text="from __future__", until=None):
        """Goes on after an error, as Shift-Enter does. Returns all errors."""
        stop = self.cells.index(self.cell(until)) if until else None
        return [error for cell in self.cells[self.cells.index(self.cell(text)) : stop] if (error := self.execute(cell))]

    def follow(self, refusal):
        """Reruns from the cell that a refusal names."""
        first = self.numbered[int(re.search(r"Rerun from cell \[(\d+)\]", refusal)[1])]
        return self.run_from(first.source)

    def add(self, source):
        """Runs a new cell."""
        return self.execute(nbformat.v4.new_code_cell(source))

    def value(self, expression):
        assert not (error := self.add(f"print({expression})")), error
        return "".join(self.shown).strip()


@contextmanager
def opened(notebook, folder):
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = os.environ | {"JPY_SESSION_NAME": str(notebook)}
    manager.start_kernel(cwd=str(folder), env=environment, extra_arguments=["--HistoryManager.hist_file=:memory:"])
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield Workbook(notebook, manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
