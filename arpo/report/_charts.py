"""Small charts, as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from arpo.report._html import tag

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then three more.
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
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _EDGE = 480, 260, 64, 38, 8


class Point(NamedTuple):
    x: float
    y: float
    note: str = ""  # shown on hover
    size: float = 3


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        low, high = min(values, default=0), max(values, default=1)
        margin = 0.05 * (high - low) or 0.05 * abs(low) or 0.5
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(
            self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1
        )

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
        return [
            i * step for i in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]


def chart(
    title: str,
    series: Mapping[str, Sequence[Point]],
    x: str,
    y: str,
    *,
    lines: bool = False,
    bands: Sequence[tuple[float, float]] = (),
) -> Markup:
    """A scatter plot, or lines, with a colour for each series. `bands` shade stretches of x."""
    every = [point for points in series.values() for point in points]
    across = _Axis.over([point.x for point in every], _LEFT, _WIDTH - _EDGE)
    up = _Axis.over([point.y for point in every], _HEIGHT - _BOTTOM, _EDGE)
    marks = [
        tag(
            "rect",
            x=across(a),
            width=round(across(b) - across(a), 1),
            y=up.end,
            height=up.start - up.end,
            class_="band",
        )
        for a, b in bands
    ]
    keys = []
    for index, (name, points) in enumerate(series.items()):
        colour = _COLOURS[index % len(_COLOURS)]
        keys.append(tag("span", tag("i", style=f"background:{colour}"), name, class_="key"))
        if lines:
            path = " ".join(f"{across(point.x)},{up(point.y)}" for point in points)
            marks.append(tag("polyline", points=path, fill="none", stroke=colour, stroke_width=1.8))
        else:
            marks += [_dot(point, across, up, colour) for point in points]
    drawing = tag(
        "svg",
        _frame(across, up, x, y),
        marks,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=title,
    )
    return tag(
        "figure", tag("figcaption", tag("b", title), keys if len(keys) > 1 else None), drawing
    )


def _dot(point: Point, across: _Axis, up: _Axis, colour: str) -> Markup:
    note = tag("title", point.note) if point.note else None
    place = {"cx": across(point.x), "cy": up(point.y), "r": point.size}
    return tag(
        "circle", note, **place, fill=colour, fill_opacity=0.75, class_="noted" if note else ""
    )


def _frame(across: _Axis, up: _Axis, x: str, y: str) -> list[Markup]:
    middle = (up.start + up.end) / 2
    parts = [
        tag("text", x, x=(across.start + across.end) / 2, y=_HEIGHT - 4, text_anchor="middle"),
        tag("text", y, transform=f"translate(11,{middle}) rotate(-90)", text_anchor="middle"),
    ]
    for value in up.ticks():
        parts.append(
            tag("line", x1=across.start, x2=across.end, y1=up(value), y2=up(value), class_="grid")
        )
        parts.append(
            tag("text", f"{value:.4g}", x=across.start - 5, y=up(value) + 4, text_anchor="end")
        )
    for value in across.ticks():
        parts.append(
            tag("text", f"{value:.4g}", x=across(value), y=up.start + 16, text_anchor="middle")
        )
    return parts


def smoothed(values: Sequence[tuple[float, float]], most: int = 100) -> list[Point]:
    """The means of runs of (x, y) values, so that a long noisy curve has up to `most` points."""
    size = max(1, math.ceil(len(values) / most))
    runs = (values[start : start + size] for start in range(0, len(values), size))
    return [Point(*(sum(column) / len(run) for column in zip(*run, strict=True))) for run in runs]  # type: ignore[arg-type]
