"""Chooses what to keep of a text that is too long: its start, and more of its end.

An export's recipe does the same to the text itself, so a cut is made at a space where one is near.
"""

from collections.abc import Sequence

_PARTS = 4  # the start gets one of them
_FURTHEST_SPACE = 16  # tokens


def middle_of(text: str, ends: Sequence[int], room: int) -> range:
    """Returns the tokens to leave out, so that at most `room` remain.

    `ends` has the offset in `text` at which each token ends.
    """

    def first_at_a_space(cuts: range) -> int:
        for cut in cuts:
            if 0 < cut < len(ends):
                offset = ends[cut - 1]
                if text[offset : offset + 1].isspace():
                    return cut
        return cuts[0]

    start = max(1, room // _PARTS)
    start = first_at_a_space(range(start, start - _FURTHEST_SPACE, -1))
    stop = len(ends) - (room - start)
    stop = first_at_a_space(range(stop, stop + _FURTHEST_SPACE))
    return range(start, stop)
