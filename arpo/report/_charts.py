"""Small charts, as inline SVG. Users' text stays in the HTML around them."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from arpo.report._html import tag

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then three more.
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #8c8c8c #7b52ab #b5a300 #8c564b".split()  # noqa: SIM905
_INK = "#7b8694"  # reads on a light page and on a dark one
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color"), _INK),
    **{"ytick.color": _INK, "axes.spines.top": False, "axes.spines.right": False},
    **{"svg.fonttype": "none", "svg.hashsalt": "arpo", "font.size": 9, "text.usetex": False},
}


class Point(NamedTuple):
    x: float
    y: float
    note: str = ""  # written beside it
    size: float = 3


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
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(series)}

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

    keys = [
        tag("span", tag("i", style=f"background:{own}"), name, class_="key")
        for name, own in colours.items()
        if series[name]
    ]
    return _figure([tag("b", title), keys if len(keys) > 1 else None], draw, x, y)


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


def _figure(
    caption: object, draw: Callable[[Any], None], x: str, y: str, height: float = 2.7
) -> Markup:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure, svg = Figure((4.8, height)), io.StringIO()
        axes = figure.add_axes((0.14, 0.45 / height, 0.83, 1 - 0.55 / height), xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        draw(axes)
        unsigned: Any = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=unsigned)
    drawing = Markup("<svg role='img'" + svg.getvalue().partition("<svg")[2])
    return tag("figure", tag("figcaption", caption), drawing)
