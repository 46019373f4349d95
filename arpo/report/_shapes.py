"""Checks that stored JSON has the shape that its reader expects.

A shape looks like the JSON that it describes:

    float                           any number
    int, str                        a value of that type
    object                          anything
    [float]                         a list of numbers
    (int, float)                    a list of exactly these two
    {str: float}                    numbers, under any names
    {"rows": int, "note?": str}     these keys, of which "note" may be absent. Others are ignored.
    OrNone(float)                   a number, or null
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from arpo.errors import RunError

_TYPE_NAMES = {
    float: "a number",
    int: "a whole number",
    str: "a text",
    list: "a list",
    dict: "a mapping",
}


@dataclass(frozen=True)
class OrNone:
    shape: Any


def check_shape(value: Any, shape: Any, file: Path, place: str = "") -> None:
    """Raises `RunError` if `value`, which was read from `place` in `file`, has another shape."""
    if isinstance(shape, OrNone):
        if value is not None:
            check_shape(value, shape.shape, file, place)
    elif isinstance(shape, type):
        allowed = (int, float) if shape is float else shape
        if not isinstance(value, allowed):
            _refuse(file, place, f"is not {_TYPE_NAMES[shape]}")
    elif isinstance(shape, dict):
        check_shape(value, dict, file, place)
        _check_keys(value, shape, file, place)
    else:
        check_shape(value, list, file, place)
        shapes = shape if isinstance(shape, tuple) else shape * len(value)
        if len(value) != len(shapes):
            _refuse(file, place, f"does not have {len(shapes)} items")
        for index, item in enumerate(value):
            check_shape(item, shapes[index], file, f"{place}/{index}")


def _check_keys(value: dict[str, Any], shape: dict[Any, Any], file: Path, place: str) -> None:
    if str in shape:
        for name, item in value.items():
            check_shape(item, shape[str], file, f"{place}/{name}")
        return
    for key, item_shape in shape.items():
        name = key.removesuffix("?")
        if name in value:
            check_shape(value[name], item_shape, file, f"{place}/{name}")
        elif not key.endswith("?"):
            _refuse(file, place, f"has no {name!r}")


def _refuse(file: Path, place: str, fault: str) -> NoReturn:
    subject = place.removeprefix("/") if place else "it"
    raise RunError(f"{file} is damaged: {subject} {fault}.")
