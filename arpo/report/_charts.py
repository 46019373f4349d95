"""Small charts, as inline SVG. Users' text stays in the HTML around them, or is drawn literally."""

import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from arpo.report._html import tag

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then three more.
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #8c8c8c #7b52ab #b5a300 #8c564b".split()  # noqa: SIM905
_MARKERS, _MOST_TICKS, _LONGEST_LABEL = "os^Dv", 6, 32
_UNIT_RANGE = (-0.04, 1.04)
_INK = "#7b8694"  # reads on a light page and on a dark one
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color"), _INK),
    **{"ytick.color": _INK, "axes.spines.top": False, "axes.spines.right": False},
    **{"svg.fonttype": "none", "svg.hashsalt": "arpo", "font.size": 9, "text.usetex": False},
    "text.parse_math": False,
}


class Point(NamedTuple):
    x: float
    y: float
    note: str = ""  # written beside it
    size: float = 3


class Row(NamedTuple):
    name: str
    colour: int  # the place of its series in the other charts
    mean: float
    ends: Sequence[float] = ()
    runs: Sequence[float] = ()


def chart(
    title: str,
    series: Mapping[str, Sequence[Point]],
    x: str,
    y: str,
    *,
    lines: bool = False,
    bands: Sequence[tuple[float, float]] = (),
    diagonal: bool = False,
) -> Markup:
    """A scatter plot, or lines, with a colour for each series. `bands` shade stretches of x."""
    colours = _colours(series)

    def draw(axes: Any) -> None:
        for start, end in bands:
            axes.axvspan(start, end, color="#f0a500", alpha=0.16, linewidth=0)
        if diagonal:
            low = min(min(point[:2]) for points in series.values() for point in points)
            axes.plot([low, 1], [low, 1], "--", color=_INK, linewidth=1)
        for name, points in series.items():
            xs, ys, sizes = ([point[field] for point in points] for field in (0, 1, 3))
            if lines:  # over steps or trials
                axes.locator_params("x", integer=True)
                axes.plot(xs, ys, color=colours[name])
            else:
                areas = [1.5 * size**2 for size in sizes]  # type: ignore[operator]
                axes.scatter(xs, ys, areas, colours[name], alpha=0.75, linewidths=0)
            for point in (own for own in points if own.note):
                axes.annotate(point.note, point[:2], (5, 4), textcoords="offset points")

    return _figure([tag("b", title), _keys(colours, series)], draw, x, y)


def trend(
    title: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    x: str,
    y: str,
    *,
    y_range: Sequence[float] = (),
    log: bool = False,
) -> Markup:
    """Lines through a few measured points. `y_range` is shown whole, to match another chart."""
    colours = _colours(series)

    def draw(axes: Any) -> None:
        for index, (name, points) in enumerate(series.items()):
            marker = _MARKERS[index % len(_MARKERS)]
            axes.plot(*_columns(sorted(points)), color=colours[name], marker=marker, markersize=4)
        ticks = sorted({at for points in series.values() for at, _ in points})
        if log:
            axes.set_xscale("log")
            axes.minorticks_off()
        if log or len(ticks) <= _MOST_TICKS:
            axes.set_xticks(ticks, [f"{at:g}" for at in ticks])
        axes.update_datalim([(ticks[0], end) for end in y_range])
        axes.autoscale_view()

    return _figure([tag("b", title), _keys(colours, series)], draw, x, y)


def dots(title: str, rows: Sequence[Row], x: str, *, origin: float | None = None) -> Markup:
    """A named row for each mean, with its range as a line and its runs as faint dots."""

    def draw(axes: Any) -> None:
        if origin is not None:
            axes.axvline(origin, linestyle="--", color=_INK, linewidth=1)
        for at, row in enumerate(rows):
            colour = _COLOURS[row.colour % len(_COLOURS)]
            axes.plot(row.ends, [at] * len(row.ends), color=colour)
            axes.scatter(row.runs, [at] * len(row.runs), 14, colour, alpha=0.35, linewidths=0)
            axes.scatter(row.mean, at, 48, colour, linewidths=0)
        axes.set_yticks(range(len(rows)), [_label(row.name) for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(axis="y", color=_INK, alpha=0.15)

    left = 0.05 + 0.0145 * max(len(_label(row.name)) for row in rows)
    return _figure(tag("b", title), draw, x, "", height=0.7 + 0.26 * len(rows), left=left)


def reliability(label: str, points: Sequence[Point]) -> Markup:
    """How often rows have a label, against the probability that they were given."""

    def draw(axes: Any) -> None:
        axes.plot([0, 1], [0, 1], "--", color=_INK, linewidth=1)
        axes.scatter([point.x for point in points], [point.y for point in points], 36, _COLOURS[0])
        for point in points:
            axes.annotate(point.note, point[:2], (0, 6), textcoords="offset points", ha="center")
        axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)

    return _figure(tag("b", label), draw, "probability", "share of rows with the label")


def precision_recall(
    label: str,
    recall: Sequence[float],
    precision: Sequence[float],
    chance: float,
    answers: Point | None,
) -> Markup:
    """The curve as steps, whose area is the average precision, and the point of the answers."""

    def draw(axes: Any) -> None:
        axes.axhline(chance, linestyle="--", color=_INK, linewidth=1)
        axes.step([0, *recall], [precision[0], *precision], where="pre", color=_COLOURS[0])
        if answers:
            axes.scatter(answers.x, answers.y, 60, _COLOURS[1], zorder=3)
        axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)

    series = {"any threshold": recall, "the model's answers": answers}
    return _figure([tag("b", label), _keys(_colours(series), series)], draw, "recall", "precision")


def heat_map(title: str, shares: Sequence[Sequence[float]], x: str, y: str) -> Markup:
    def draw(axes: Any) -> None:
        size = len(shares) + 0.5
        axes.imshow(
            shares, "Blues", vmin=0, vmax=1, interpolation="none", extent=(0.5, size, size, 0.5)
        )

    return _figure(tag("b", title), draw, x, y, height=4.2)


def smoothed(values: Sequence[tuple[float, float]], most: int = 100) -> list[Point]:
    """The means of runs of (x, y) values, so that a long noisy curve has up to `most` points."""
    size = max(1, math.ceil(len(values) / most))
    runs = (values[start : start + size] for start in range(0, len(values), size))
    return [Point(*(sum(column) / len(run) for column in zip(*run, strict=True))) for run in runs]  # type: ignore[arg-type]


def _colours(series: Mapping[str, object]) -> dict[str, str]:
    return {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(series)}


def _keys(colours: Mapping[str, str], series: Mapping[str, object]) -> list[Markup] | None:
    keys = [
        tag("span", tag("i", style=f"background:{own}"), name, class_="key")
        for name, own in colours.items()
        if series[name]
    ]
    return keys if len(colours) > 1 else None


def _columns(points: Sequence[tuple[float, float]]) -> tuple[list[float], list[float]]:
    return [x for x, _ in points], [y for _, y in points]


def _label(name: str) -> str:
    """Short, and in letters that the font has. The table beside it has the whole name."""
    name = re.sub(r"[^ -~]", "?", name)
    return name if len(name) <= _LONGEST_LABEL else f"{name[:9]}\u2026{name[10 - _LONGEST_LABEL :]}"


def _figure(
    caption: object,
    draw: Callable[[Any], None],
    x: str,
    y: str,
    height: float = 2.7,
    left: float = 0.14,
) -> Markup:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure, svg = Figure((4.8, height)), io.StringIO()
        box = left, 0.45 / height, 0.97 - left, 1 - 0.55 / height
        axes = figure.add_axes(box, xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        draw(axes)
        unsigned: Any = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=unsigned)
    drawing = Markup("<svg role='img'" + svg.getvalue().partition("<svg")[2])
    return tag("figure", tag("figcaption", caption), drawing)
