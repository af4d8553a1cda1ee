"""What all explorers share: one figure that is sent to an image widget, and callbacks whose errors are seen."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gpnb.results import as_html
from gpnb.threads import one_thread
from gpnb.ui.style import WIDTH

STYLE = {"description_width": "90px"}


def button(text: str) -> widgets.Button:
    return widgets.Button(description=text, layout={"width": "auto"})


def row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap"})


class Explorer:
    """Subclasses make their `controls`, implement `draw`, and call `start`. No result passes through an explorer.

    One reused figure in an `Image` neither flickers nor leaks, as figures in an `Output` do.
    """

    def __init__(self, height: float) -> None:
        self.figure = Figure(figsize=(WIDTH, height))
        self._canvas = FigureCanvasAgg(self.figure)
        self.image = widgets.Image(format="png", layout={"width": f"{100 * WIDTH:.0f}px", "max_width": "100%"})
        self.status, self.command = widgets.HTML(), widgets.HTML()
        self.controls: dict[str, Any] = {}
        self._moving: Sequence[Artist] = ()
        self._busy = False

    def draw(self) -> None:
        raise NotImplementedError

    def start(self, *rows: widgets.Widget, moving: Sequence[Artist] = ()) -> None:
        """With `moving` artists, the rest of the figure is drawn only once."""
        self.widget = widgets.VBox([*rows, self.image, self.status, self.command])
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

    def show_command(self, command: str) -> None:
        self.command.value = (
            f'<div style="line-height: 1.4"><code style="user-select: all">{as_html(command)}</code></div>'
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        bundle: dict[str, Any] = self.widget._repr_mimebundle_(**options)
        return bundle | {"text/plain": "(An explorer with sliders: run this notebook in JupyterLab to use it.)"}
