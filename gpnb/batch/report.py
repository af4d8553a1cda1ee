"""An executed notebook as one HTML file that needs no network and no scripts."""

from html import escape
from typing import Any

from jinja2 import pass_context
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode

_WIDGET = "application/vnd.jupyter.widget-view+json"
_TEMPLATE = """
{% extends "lab/index.html.j2" %}
{% block html_head_js %}
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{% endblock %}
{% block jupyter_widgets %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
"""


def drop_widgets(notebook: NotebookNode) -> None:
    """An explorer leaves its still picture. A progress bar, which ends as an empty output, leaves nothing."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            for output in cell.outputs:
                output.get("data", {}).pop(_WIDGET, None)
            cell.outputs = [output for output in cell.outputs if output.get("data") != {"text/plain": ""}]


def _as_mathml(formula: str, display: str) -> str:
    try:
        return convert(formula, display=display)
    except Exception:  # Its errors share no base class, and a typo in a formula must not cost a finished run.
        return escape(f"${formula}$")


class _MathRenderer(IPythonRenderer):
    """Browsers typeset MathML themselves, where MathJax would have to be downloaded."""

    def block_math(self, body: str) -> str:
        return _as_mathml(body, "block")

    def inline_math(self, body: str) -> str:
        return _as_mathml(body, "inline")


class _Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, _: Any, source: str) -> str:
        return str(MarkdownWithMath(renderer=_MathRenderer(escape=False, exclude_anchor_links=True)).render(source))


def as_page(notebook: NotebookNode, title: str) -> str:
    return str(_Exporter(raw_template=_TEMPLATE).from_notebook_node(notebook, {"metadata": {"name": title}})[0])
