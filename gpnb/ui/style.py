"""One look for each concept, in colours that colour-blind readers can tell apart (Okabe & Ito)."""

from typing import Any

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from gpnb.arrays import FloatArray
from gpnb.ui.lineage import check_before_drawing

BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
CYCLE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, "black", "0.55")

DATA: dict[str, Any] = {"fmt": "o", "color": "black", "markersize": 4, "elinewidth": 1, "zorder": 3}
MEAN: dict[str, Any] = {"color": BLUE, "linewidth": 1.8, "zorder": 4}
TRUTH: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 1.3, "zorder": 5}
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8}
DENSE_DATA: dict[str, Any] = DATA | {
    "markersize": 2.5,
    "elinewidth": 0.6,
    "ecolor": "0.65",
    "color": "0.2",
    "zorder": 1,
}
WIDTH = 8.0
#: Pale enough at both ends for black numbers.
DIVERGING = LinearSegmentedColormap.from_list("gpnb", ["#3d9bd4", "white", "#e8833a"])


def panels(rows: int = 1, columns: int = 1, height: float = 3.0, **options: Any) -> Any:
    """Axes on a new figure of the workbook's width."""
    check_before_drawing()
    return plt.subplots(rows, columns, figsize=(WIDTH, height), layout="constrained", **options)[1]


def axes(ax: Axes | None, height: float = 3.0) -> Axes:
    return panels(height=height) if ax is None else ax


def stacked(ax: Axes, heights: list[int]) -> list[Axes]:
    """Divides the place of `ax` into panels that share x. It keeps the first."""
    grid = ax.get_subplotspec().subgridspec(len(heights), 1, height_ratios=heights)  # type: ignore[union-attr]
    ax.set_subplotspec(grid[0])
    panels = [ax, *(ax.figure.add_subplot(grid[i], sharex=ax) for i in range(1, len(heights)))]
    for panel in panels[:-1]:
        panel.tick_params(which="both", labelbottom=False)
    return panels


def as_text(label: str) -> str:
    """A user's text for a label: matplotlib would read $...$ as mathematics."""
    return label.replace("$", r"\$")


def band(ax: Axes, x: Any, mean: FloatArray, std: FloatArray, label: str = "mean") -> None:
    ax.plot(x, mean, label=label, **MEAN)
    for sigmas, opacity in (1, 0.3), (2, 0.13):
        ax.fill_between(
            x, mean - sigmas * std, mean + sigmas * std, color=BLUE, alpha=opacity, lw=0, label=f"±{sigmas}σ"
        )


def legend(ax: Axes) -> None:
    """In one row above the axes, where it hides no data."""
    options = {"frameon": False, "fontsize": "small", "borderaxespad": 0.1, "columnspacing": 1.2, "handlelength": 1.6}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=7, **options)


def pull_panel(ax: Axes, x: Any, pulls: FloatArray) -> Axes:
    """Pulls in a strip under `ax`, which takes over its x axis."""
    strip: Any = ax.child_axes[0] if ax.child_axes else ax.inset_axes((0, -0.3, 1, 0.26), sharex=ax)
    strip.axhspan(-2, 2, color="0.9", lw=0)
    strip.axhline(0, **GUIDE)
    strip.plot(x, pulls, ".", color="black", markersize=4 if len(pulls) < 2000 else 1, rasterized=True)
    reach = max(3.5, 1.1 * float(abs(pulls).max()))
    strip.set(ylabel="pull (σ)", ylim=(-reach, reach), xlabel=ax.get_xlabel())
    ax.set_xlabel("")
    ax.tick_params(labelbottom=False)
    return strip


def date_axis(ax: Axes) -> None:
    locator = mdates.AutoDateLocator(tz="UTC")
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, tz="UTC"))
    ax.set_xlabel("time (UTC)")


def wipe(ax: Axes) -> None:
    """Removes what was plotted. Unlike `ax.clear()` it keeps the ticks, whose making is most of a redraw."""
    for artist in [*ax.lines, *ax.collections, *ax.patches]:
        artist.remove()
    ax.containers.clear()
    ax.relim()
    for child in ax.child_axes:
        wipe(child)  # type: ignore[arg-type]
