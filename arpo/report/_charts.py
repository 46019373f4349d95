"""Small charts, as inline SVG. Users' text stays in the HTML around them, or is drawn literally."""

import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Seven of Okabe and Ito's colours, which colour-blind readers can tell apart, and then three more.
_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#8c8c8c",
    "#7b52ab",
    "#b5a300",
    "#8c564b",
)
_INK = "#7b8694"  # reads on a light page and on a dark one
_MARKERS = "os^Dv"
_MOST_TICKS = 6
_MOST_POINTS_OF_A_CURVE = 60
_LONGEST_LABEL = 32
_UNIT_RANGE = (-0.04, 1.04)
_STYLE: Any = {
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "arpo",  # the same data gives the same file
    "text.usetex": False,
    "text.parse_math": False,  # a user's "$" is no formula
}
_NO_METADATA: Any = {"Creator": None, "Date": None, "Format": None, "Type": None}


class Chart(NamedTuple):
    """What the macros `ui.figure` and `ui.figures` show."""

    title: str
    svg: Markup
    legend: Mapping[str, str]  # each series' colour


class Point(NamedTuple):
    x: float
    y: float
    note: str = ""  # written beside it
    size: float = 3


class Row(NamedTuple):
    """One row of `dots`."""

    name: str
    colour: int  # the index of its series in the other charts
    mean: float
    interval: Sequence[float] | None = None
    runs: Sequence[float] = ()


def scatter(
    title: str, series: Mapping[str, Sequence[Point]], x: str, y: str, *, diagonal: bool = False
) -> Chart:
    """A scatter plot with a colour for each series. `x` and `y` are the axes' labels."""

    def draw(axes: "Axes") -> None:
        if diagonal:
            low = min(min(point.x, point.y) for points in series.values() for point in points)
            axes.plot([low, 1], [low, 1], "--", color=_INK, linewidth=1)
        for index, points in enumerate(series.values()):
            areas = [1.5 * point.size**2 for point in points]
            axes.scatter(*_coordinates(points), areas, _colour(index), alpha=0.75, linewidths=0)
            for point in points:
                if point.note:
                    axes.annotate(
                        point.note, (point.x, point.y), (5, 4), textcoords="offset points"
                    )

    return Chart(title, _svg(draw, x, y), _legend(series))


def curves(
    title: str,
    series: Mapping[str, Sequence[Point]],
    x: str,
    y: str,
    *,
    bands: Sequence[tuple[float, float]] = (),
) -> Chart:
    """A line for each series, over steps or trials. `bands` shade stretches of x."""

    def draw(axes: "Axes") -> None:
        for start, end in bands:
            axes.axvspan(start, end, color="#f0a500", alpha=0.16, linewidth=0)
        axes.locator_params("x", integer=True)
        for index, points in enumerate(series.values()):
            axes.plot(*_coordinates(points), color=_colour(index))

    return Chart(title, _svg(draw, x, y), _legend(series))


def trend(
    title: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    x: str,
    y: str,
    *,
    y_range: Sequence[float] = (),
    log: bool = False,
) -> Chart:
    """Lines through a few marked points. The y axis also covers `y_range`, to match others."""

    def draw(axes: "Axes") -> None:
        for index, pairs in enumerate(series.values()):
            points = [Point(*pair) for pair in sorted(pairs)]
            marker = _MARKERS[index % len(_MARKERS)]
            axes.plot(*_coordinates(points), color=_colour(index), marker=marker, markersize=4)
        ticks = sorted({tick for pairs in series.values() for tick, _ in pairs})
        if log:
            axes.set_xscale("log")
            axes.minorticks_off()
        if log or len(ticks) <= _MOST_TICKS:
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.update_datalim([(ticks[0], value) for value in y_range])
        axes.autoscale_view()

    return Chart(title, _svg(draw, x, y), _legend(series))


def dots(title: str, rows: Sequence[Row], x: str, *, origin: float | None = None) -> Chart:
    """A named row for each mean, with its interval as a line and its runs as faint dots."""
    labels = [_tick_label(row.name) for row in rows]

    def draw(axes: "Axes") -> None:
        if origin is not None:
            axes.axvline(origin, linestyle="--", color=_INK, linewidth=1)
        for y, row in enumerate(rows):
            colour = _colour(row.colour)
            if row.interval:
                axes.plot(row.interval, [y, y], color=colour)
            axes.scatter(row.runs, [y] * len(row.runs), 14, colour, alpha=0.35, linewidths=0)
            axes.scatter(row.mean, y, 48, colour, linewidths=0)
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(axis="y", color=_INK, alpha=0.15)

    height = 0.7 + 0.26 * len(rows)
    left = 0.05 + 0.0145 * max(len(label) for label in labels)
    return Chart(title, _svg(draw, x, "", height=height, left=left), legend={})


def reliability(label: str, points: Sequence[Point]) -> Chart:
    """How often rows have a label, against the probability that they were given."""

    def draw(axes: "Axes") -> None:
        axes.plot([0, 1], [0, 1], "--", color=_INK, linewidth=1)
        axes.scatter(*_coordinates(points), 36, _colour(0))
        for point in points:
            position = (point.x, point.y)
            axes.annotate(point.note, position, (0, 6), textcoords="offset points", ha="center")
        axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)

    return Chart(label, _svg(draw, "probability", "share of rows with the label"), legend={})


def precision_recall(
    label: str,
    recall: Sequence[float],
    precision: Sequence[float],
    chance: float,
    answers: Point | None,
) -> Chart:
    """The curve as steps, whose area is the average precision, and the point of the answers."""

    def draw(axes: "Axes") -> None:
        axes.axhline(chance, linestyle="--", color=_INK, linewidth=1)
        axes.step([0, *recall], [precision[0], *precision], where="pre", color=_colour(0))
        if answers:
            axes.scatter(answers.x, answers.y, 60, _colour(1), zorder=3)
        axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)

    legend = {"any threshold": _colour(0)}
    if answers:
        legend["the model's answers"] = _colour(1)
    return Chart(label, _svg(draw, "recall", "precision"), legend)


def heat_map(title: str, shares: Sequence[Sequence[float]], x: str, y: str) -> Chart:
    """A square matrix of shares, whose rows and columns are numbered from 1."""

    def draw(axes: "Axes") -> None:
        end = len(shares) + 0.5
        extent = (0.5, end, end, 0.5)
        axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none", extent=extent)

    return Chart(title, _svg(draw, x, y, height=4.2), legend={})


def smoothed(pairs: Sequence[tuple[float, float]]) -> list[Point]:
    """Shortens a long noisy curve of (x, y) pairs to the means of consecutive windows."""
    size = max(1, math.ceil(len(pairs) / _MOST_POINTS_OF_A_CURVE))
    points = []
    for start in range(0, len(pairs), size):
        xs, ys = zip(*pairs[start : start + size], strict=True)
        points.append(Point(sum(xs) / len(xs), sum(ys) / len(ys)))
    return points


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _legend(series: Mapping[str, Sequence[object]]) -> dict[str, str]:
    """The colour of each series that has points. A single series needs no legend."""
    if len(series) == 1:
        return {}
    return {name: _colour(index) for index, name in enumerate(series) if series[name]}


def _coordinates(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    return [point.x for point in points], [point.y for point in points]


def _tick_label(name: str) -> str:
    """A short form in ASCII, which the font has. The table beside the chart has the whole name."""
    name = re.sub(r"[^ -~]", "?", name)
    if len(name) <= _LONGEST_LABEL:
        return name
    start = name[:9] + "\N{HORIZONTAL ELLIPSIS}"
    return start + name[-(_LONGEST_LABEL - len(start)) :]


def _svg(
    draw: Callable[["Axes"], None], x: str, y: str, height: float = 2.7, left: float = 0.14
) -> Markup:
    """`height` is in inches, and the `left` margin is a share of the width."""
    import matplotlib
    from matplotlib.figure import Figure

    file = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.8, height))
        box = (left, 0.45 / height, 0.97 - left, 1 - 0.55 / height)
        axes = figure.add_axes(box, xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        draw(axes)
        figure.savefig(file, format="svg", transparent=True, metadata=_NO_METADATA)
    # matplotlib has escaped the texts. What precedes the <svg> tag is for a file, not for a page.
    after_the_tag = file.getvalue().partition("<svg")[2]
    return Markup("<svg role='img'" + after_the_tag)
