"""A suite's chart: a bar for each job, from 1x to its speed-up."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import Comparison, Speeds
from benchmarks.harness import format_ratio, milliseconds

STYLE = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "",  # the same figures give the same bytes
}
WIN, LOSS, FAINT = "#2b6cb0", "#c2570c", "#555555"
ROW_INCHES = 0.19
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


def draw(groups: list[Speeds], path: Path) -> None:
    """The background is opaque, so that the chart reads on a dark page too."""
    rows = [row for group in groups for row in (group.title, *group.drawn())]
    ratios = [1, *(row.ratio for row in rows if isinstance(row, Comparison))]
    with rc_context(STYLE):
        figure = Figure(figsize=(2.2, ROW_INCHES * len(rows)))
        axes = figure.add_axes((0, 0, 1, 1), xscale="log", yticks=[], frame_on=False)
        axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS], color=FAINT)
        axes.set(xlim=(min(ratios) / 1.2, max(3, *ratios) * 1.2), ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(which="both", length=0)
        axes.minorticks_off()
        axes.grid(axis="x", color="#dddddd", zorder=0)
        axes.axvline(1, color=FAINT, linewidth=1, zorder=3)
        for place, row in enumerate(rows):
            _draw_row(axes, place, row)
        figure.savefig(path, bbox_inches="tight", facecolor="white", metadata={"Date": None})


def _draw_row(axes: Axes, place: int, row: Comparison | str) -> None:
    def write(x: float, text: str, **style) -> None:
        text = text.replace("`", "")
        axes.text(x, place, text, transform=axes.get_yaxis_transform(), va="center", **style)

    if isinstance(row, str):
        write(-0.03, row, ha="right", weight="bold")
        return
    color = LOSS if row.is_loss else WIN
    axes.barh(place, row.ratio - 1, left=1, height=0.7, color=color, zorder=2)
    write(-0.03, row.job, ha="right")
    write(1.2, format_ratio(row.ratio), ha="right", weight="bold", color=color)
    times = f"{milliseconds(row.seconds)} ms, {row.peer} {milliseconds(row.peer_seconds)} ms"
    write(1.25, f"{times}; {row.quality}".rstrip("; "), color=LOSS if row.is_worse else FAINT)
