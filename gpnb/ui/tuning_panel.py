"""The panel for a search whose readings are taken by hand."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd

from gpnb.bo.history import Evaluation
from gpnb.bo.optimizer import Optimizer
from gpnb.results import Estimate, rounded
from gpnb.ui import style
from gpnb.ui.explorer import STYLE, Explorer, button, row
from gpnb.ui.search_plots import plot_history
from gpnb.verdicts import as_html

#: A second click within this many seconds of the panel's answer to the first belongs to a double click.
DOUBLE_CLICK = 0.6
#: A reading asks for a second look if it is this many standard deviations from what the model expected.
SURPRISE = 3.0
NEW = 0


class TuningPanel(Explorer):
    """Shows the setting to try, takes what was measured there, and lets any earlier reading be corrected.

    All that it knows is in the optimiser's journal.

    Parameters
    ----------
    optimizer
        Of one value per setting.
    simulate
        A function from a setting to a reading. It adds a button that fills in the fields.
    """

    def __init__(self, optimizer: Optimizer, simulate: Callable[[Any], Estimate] | None = None) -> None:
        super().__init__(height=2.4)
        if optimizer.history.has_tradeoffs or optimizer.history.goal == "least squares":
            raise ValueError("The panel takes one value per setting. For more, use ask and tell.")
        self._optimizer = optimizer
        self._bounds = optimizer.history.bounds
        self._last_click: tuple[object, float] = (None, 0.0)
        self._message = ""
        self._draft: dict[str, str] = {}
        # Plain text, since a number field would pass off its initial 0 as a measurement.
        self.fields = {
            name: widgets.Text(description=name, style=STYLE, layout={"width": "220px"})
            for name in (*self._bounds.names, "value", "error")
        }
        self.reading = widgets.Dropdown(description="reading", style=STYLE, layout={"width": "220px"})
        self.table = widgets.HTML(layout={"max_height": "200px", "overflow": "auto"})
        actions: dict[str, tuple[str, Callable[[], object]]] = {
            "tell": ("Record", self._record),
            "failed": ("This setting failed", partial(self._record, failed=True)),
            "strike": ("Strike out", self._strike),
            "undo": ("Undo the last", self._undo),
        }
        if simulate:
            actions["simulate"] = ("Measure (simulated)", lambda: self._fill(simulate(self._setting())))
        for name, (text, action) in actions.items():
            self.controls[name] = button(text)
            self.controls[name].on_click(partial(self._click, action))
        self._ax = self.figure.subplots()
        self.figure.subplots_adjust(0.09, 0.2, 0.98, 0.88)
        self._start_next()
        self.reading.observe(lambda change: self.update(partial(self._turn_from, change.old)), "value")
        *knobs, value, error = self.fields.values()
        self.start(row(self.reading), row(*knobs), row(value, error), row(*self.controls.values()))
        # Messages belong beside the buttons that cause them.
        self.widget.children = (*self.widget.children[:4], self.status, self.table, self.image, self.footer)

    def _click(self, action: Callable[[], object], pressed: widgets.Button) -> None:
        """The second half of a double click waits in the kernel's queue, so the time counts from the first's end."""
        state, when = self._last_click
        if state != (pressed, self._typed()) or time.monotonic() - when > DOUBLE_CLICK:
            self.update(action)
        self._last_click = (pressed, self._typed()), time.monotonic()

    def _typed(self) -> list[object]:
        return [self.reading.value, *(field.value for field in self.fields.values())]

    def _number(self, name: str) -> float:
        text = self.fields[name].value
        if not np.isfinite(pd.to_numeric(text.strip(), errors="coerce")):
            raise ValueError(f"{name} must be a number, such as 1.5; got {text!r}.")
        return float(text)

    def _setting(self) -> dict[str, float]:
        """As typed, since an instrument may not reach the proposed one."""
        return {name: self._number(name) for name in self._bounds.names}

    def _fill(self, reading: Estimate) -> None:
        self.fields["value"].value = f"{reading.value:.6g}"
        self.fields["error"].value = f"{reading.error:.6g}"

    def _turn_from(self, earlier: int) -> None:
        """What was typed for a new reading is still there after a look at an old one."""
        if earlier == NEW:
            self._draft = {name: field.value for name, field in self.fields.items()}
        self._load()

    def _load(self) -> None:
        """Fills the fields with the chosen reading, or with the setting to try."""
        is_new = self.reading.value == NEW
        if is_new:
            x = self._optimizer.history.evaluations[self._number_asked].x
            digits = 6 + np.log10(np.maximum(np.abs(x) / np.ptp(self._bounds.limits, axis=0), 1)).astype(int)
            short = [float(f"{value:.{count}g}") for value, count in zip(x, digits, strict=True)]
            numbers = np.clip(short, *self._bounds.limits).tolist()  # rounding must not pass a bound
        else:
            chosen = self._chosen()
            numbers = np.concatenate([chosen.x, chosen.values, chosen.errors]).tolist()
        texts = [repr(number).removesuffix(".0") for number in numbers]
        for field, text in zip(self.fields.values(), [*texts, "", ""], strict=False):
            field.value = text
        if is_new:
            for name, text in self._draft.items():
                self.fields[name].value = text
            self._draft = {}
        self.controls["tell"].description = "Record, and propose the next" if is_new else "Record the correction"
        self.controls["strike"].disabled = is_new

    def _chosen(self) -> Evaluation:
        return self._optimizer.study.finished[self.reading.value - 1]

    def _start_next(self) -> None:
        # Cleared first: if the next point cannot be written, another click must not record this reading twice.
        self.fields["value"].value = ""
        self._optimizer.waiting()
        self._number_asked = self._optimizer.pending[0]
        rows = range(len(self._optimizer.study.finished), 0, -1)
        self.reading.options = [("a new one", NEW), *((f"number {number}", number) for number in rows)]
        self.reading.value = NEW
        self._load()

    def _record(self, failed: bool = False) -> None:
        optimizer, setting = self._optimizer, self._setting()
        reading = None
        if not failed:
            reading = Estimate(
                self._number("value"), self._number("error") if self.fields["error"].value.strip() else 0
            )
        before = optimizer.study
        if self.reading.value == NEW:
            # A cell may have answered this proposal meanwhile, and its result must not be overwritten.
            number = self._number_asked if self._number_asked in optimizer.pending else len(optimizer.history)
            optimizer.finish(number, self._bounds.read(setting), reading, message="Marked as failed by hand." * failed)
        else:
            has_moved = list(setting.values()) != self._chosen().x.tolist()
            optimizer.correct(self.reading.value, reading, x=setting if has_moved else None)
            reading = None  # the model still holds the mistake, so it cannot judge the correction
        self._message = ""
        self._start_next()
        if reading and abs(sigmas := before.surprise(setting, reading)) > SURPRISE:
            self._message = (
                f"⚠ {reading.value:g} is recorded, but lies {abs(sigmas):.0f}σ from what the model expected. "
                "Take a second look. If it is wrong, undo it, or choose its number above and correct it.<br>"
            )

    def _strike(self) -> None:
        self._optimizer.strike(self.reading.value)
        self._message = ""
        self._start_next()

    def _undo(self) -> None:
        before = self._optimizer.study.finished
        self._optimizer.undo()
        now = self._optimizer.study.finished
        (undone,) = (reading for reading in before if reading not in now)
        said = f"{undone.values[0]:g}" if undone.status == "ok" else undone.status
        self._message = f"Taken back: reading {before.index(undone) + 1} was {said}.<br>"
        self._start_next()

    def draw(self) -> None:
        """The readings as a table, latest first, and as a plot."""
        study = self._optimizer.study
        style.wipe(self._ax)
        plot_history(study, "simulated" if "simulate" in self.controls else "measured", self._ax)
        readings = study.history.drop(columns=["best", "message"]).rename_axis("reading").reset_index()[::-1]
        page = readings.to_html(index=False, na_rep="", float_format="{:.6g}".format, border=0)
        self.table.value = f'<div class="jp-RenderedHTMLCommon">{page.replace("$", as_html("$"))}</div>'
        task = "Measure the setting shown above."
        if self.reading.value != NEW:
            task = f"Correct reading {self.reading.value}, or strike it out."
        if study.record.feasible.any():
            task += f" Best so far: {rounded(study.fun, study.best.errors[0])}."
        self.status.value = self._message + task
