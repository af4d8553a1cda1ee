"""What all explorers share: one figure that is sent to an image widget, and callbacks whose errors are seen."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.display import display
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gpnb.threads import one_thread
from gpnb.ui.lineage import check_before_drawing
from gpnb.ui.style import WIDTH
from gpnb.verdicts import as_html

STYLE = {"description_width": "90px"}
#: A saved notebook keeps only a reference to a widget. So an explorer is three outputs: itself, a picture and a hint.
HINT = "A still picture of an explorer. Run the notebook up to this cell in JupyterLab to use its controls."
# Part of the widget, so it hides the other two for just as long as the widget is there.
_HIDE_STILL = """<style>
.jp-OutputArea-child:has(.gpnb-explorer) + .jp-OutputArea-child,
.jp-OutputArea-child:has(.gpnb-explorer) + .jp-OutputArea-child + .jp-OutputArea-child {display: none}
</style>"""
# Part of the hint. Where the widget is gone, it hides JupyterLab's complaint about that.
_HIDE_MISSING_WIDGET = """<style>
.jp-OutputArea-child:has(+ .jp-OutputArea-child + .jp-OutputArea-child .gpnb-hint):not(:has(.gpnb-explorer)) {
display: none}
</style>"""


def button(text: str) -> widgets.Button:
    return widgets.Button(description=text, layout={"width": "auto"})


def row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap"})


class Explorer:
    """Subclasses make their `controls`, implement `draw`, and call `start`. No result passes through an explorer.

    One reused figure in an `Image` neither flickers nor leaks, as figures in an `Output` do.
    """

    def __init__(self, height: float) -> None:
        check_before_drawing()
        self.figure = Figure(figsize=(WIDTH, height))
        self._canvas = FigureCanvasAgg(self.figure)
        self.image = widgets.Image(format="png", layout={"width": f"{100 * WIDTH:.0f}px", "max_width": "100%"})
        self.status = widgets.HTML()
        self.command = widgets.HTML()
        self.footer = widgets.VBox([self.command, widgets.HTML(_HIDE_STILL, layout={"display": "none"})])
        self.controls: dict[str, Any] = {}
        self._moving: Sequence[Artist] = ()
        self._busy = False

    def draw(self) -> None:
        raise NotImplementedError

    def start(self, *rows: widgets.Widget, moving: Sequence[Artist] = ()) -> None:
        """With `moving` artists, the rest of the figure is drawn only once."""
        self.widget = widgets.VBox([*rows, self.image, self.status, self.footer]).add_class("gpnb-explorer")
        if moving:
            for artist in moving:
                artist.set_animated(True)
            self._canvas.draw()
            self._moving, self._background = moving, self._canvas.copy_from_bbox(self.figure.bbox)
        for control in self.controls.values():
            if not isinstance(control, widgets.Button):
                control.observe(lambda _: self.update(), "value")
        self._render()

    def on_click(self, name: str, action: Callable[[], object]) -> None:
        self.controls[name].on_click(lambda _: self.update(action))

    def update(self, action: Callable[[], object] = lambda: None) -> None:
        """Runs `action`, which may set other controls, and then redraws once."""
        if self._busy:
            return
        self._busy = True
        try:
            action()
            self._render()
        except Exception as error:
            # JupyterLab would hide it in its log console, and leave a stale picture that looks right.
            self.image.layout.visibility = "hidden"
            self.status.value = f"⚠ {as_html(str(error))}"
            if not isinstance(error, ValueError):
                raise
        finally:
            self._busy = False

    def _render(self) -> None:
        if self.image.layout.visibility:
            self.status.value = ""
        with one_thread():
            self.draw()
        if self._moving:
            self._canvas.restore_region(self._background)
            for artist in self._moving:
                self.figure.draw_artist(artist)
        else:
            self._canvas.draw()
        png = io.BytesIO()
        Image.frombuffer("RGBA", self._canvas.get_width_height(), self._canvas.buffer_rgba()).convert("RGB").save(
            png, "png", compress_level=1
        )
        self.image.value, self.image.layout.visibility = png.getvalue(), None

    def show_command(self, command: str, purpose: str) -> None:
        """Offers a `command` that repeats the notebook with the present settings, and says what for."""
        self.command.value = (
            f'<div style="line-height: 1.4">{purpose}, paste this into a terminal:<br>'
            f'<code style="user-select: all">{as_html(command)}</code></div>'
        )

    def _ipython_display_(self) -> None:
        display(self.widget._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        still = io.BytesIO()
        Image.open(io.BytesIO(self.image.value)).quantize().save(still, "png")  # a third of the size
        display({"image/png": b64encode(still.getvalue()).decode(), "text/plain": f"<{type(self).__name__}>"}, raw=True)
        page = f'<p class="gpnb-hint"><em>{HINT}</em></p>{_HIDE_MISSING_WIDGET}'
        display({"text/html": page, "text/plain": HINT}, raw=True)
