"""Chooses what to keep of a text that is too long: its start, and more of its end.

An export's recipe does the same to the text itself, so a cut is made at a space where one is near.
"""

from collections.abc import Sequence

_PARTS = 4  # the start gets one of them
_FURTHEST_SPACE = 16  # tokens


def middle_of(text: str, ends: Sequence[int], room: int) -> range:
    """The tokens to leave out, so that at most `room` remain. `ends` are offsets in `text`."""

    def at_a_space(places: range) -> int:
        for place in places:
            if 0 < place < len(ends) and text[ends[place - 1] : ends[place - 1] + 1].isspace():
                return place
        return places[0]

    first = max(1, room // _PARTS)
    first = at_a_space(range(first, first - _FURTHEST_SPACE, -1))
    last = len(ends) - (room - first)
    last = at_a_space(range(last, last + _FURTHEST_SPACE))
    return range(first, last)
