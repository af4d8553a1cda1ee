"""What notebook 08 shows and takes: knobs from a parameter, the panel, and the plots of a search."""

from collections.abc import Sequence

from gpnb.ui.search_plots import FrontExplorer, plot_front, plot_history, plot_race, plot_slices
from gpnb.ui.tuning_panel import TuningPanel

__all__ = ["FrontExplorer", "TuningPanel", "parse_bounds", "plot_front", "plot_history", "plot_race", "plot_slices"]


def parse_bounds(entries: Sequence[str]) -> dict[str, list[str]]:
    """From a notebook's parameter: name:low:high, and perhaps :log or :int."""
    bounds = {name.strip(): [part.strip() for part in rest] for name, *rest in (entry.split(":") for entry in entries)}
    if len(bounds) < len(entries):
        raise ValueError("Two parameters in bounds have the same name.")
    return bounds
