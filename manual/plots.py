"""A plot for each plugin, of its speed beside the fastest peer."""

import hashlib
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .comparisons import comparisons

_WIN, _LOSS = "#2a7ab0", "#d1603d"


def _digest(plugin: str) -> str:
    """A plot holds this, since its own bytes change with Matplotlib's version."""
    return hashlib.sha256(repr(comparisons(plugin)).encode()).hexdigest()


def is_current(plugin: str, path: Path) -> bool:
    return path.exists() and _digest(plugin) in path.read_text()


@matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
def draw(plugin: str, path: Path) -> None:
    found = comparisons(plugin)
    ratios = [each.ratio for each in found]
    figure = Figure(figsize=(8.5, 0.9 + 0.24 * len(found)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    # Bars start at equal speed, so that a loss points the other way.
    colours = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
    axes.barh(range(len(found)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, each in enumerate(found):
        text = f"{each.ratio:.3g}x {each.peer}{' (recorded)' if each.recorded else ''}"
        axes.annotate(
            text, (max(each.ratio, 1), row), (4, 0), textcoords="offset points", va="center"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(found)), [each.label for each in found])
    axes.set_ylim(len(found) - 0.5, -0.5)
    axes.set_xlim(0.9 * min(*ratios, 1), 1.5 * max(ratios) ** 1.45)  # with room for the texts
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    machines = " and ".join(sorted({each.result["machine"] for each in found}))
    axes.set_xlabel(f"The fastest peer's time over ours ({machines})")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Identifier": _digest(plugin)})
