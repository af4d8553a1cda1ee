"""Runs notebooks with their defaults, and stores their outputs without what only a live kernel can use."""

import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=600, record_timing=False, store_widget_state=False).execute(cwd=folder)
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        # An explorer is a cell's result, and leaves a line of text. A progress bar leaves nothing.
        cell.outputs = [out for out in cell.outputs if out.output_type != "display_data" or WIDGET not in out.data]
        for output in cell.outputs:
            output.get("data", {}).pop(WIDGET, None)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
