"""A row whose answer an edit changed, and the choice of those that a report shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from arpo.evaluation._answers import display_rank, display_text
from arpo.types import Example


class Flip(NamedTuple):
    """A row, an edited version of it, and the model's answers to the two."""

    attack: str
    row: Example
    attacked: Example
    was: Any
    predicted: Any

    def as_record(self) -> dict[str, Any]:
        """Returns it in the form that the scores hold, where a long text is cut."""
        return {
            "text": display_text(self.row),
            "attacked": display_text(self.attacked),
            "was": self.was,
            "predicted": self.predicted,
        }


# Called with all the flips of an attack, or of a suite of them.
OnFlips = Callable[[Sequence[Flip]], None]


class _HasRow(Protocol):
    @property
    def row(self) -> Example: ...


T = TypeVar("T", bound=_HasRow)


class ExamplePicker:
    """Picks examples for one attack after another, so that they show different rows.

    It prefers the rows that it has picked least often, and of those the ones about a line long.
    """

    def __init__(self) -> None:
        self._times_picked: Counter[str] = Counter()

    def pick(self, candidates: Iterable[T], count: int) -> list[T]:
        """Returns up to `count` of the candidates, with no text twice."""
        by_text = {display_text(candidate.row): candidate for candidate in candidates}
        ranked = sorted(by_text, key=lambda text: (self._times_picked[text], display_rank(text)))
        self._times_picked.update(ranked[:count])
        return [by_text[text] for text in ranked[:count]]

    def pick_in_turns(self, flips: Mapping[str, Sequence[Flip]], count: int) -> list[Flip]:
        """Returns up to `count` flips of each attack, in the order that they were picked.

        The attacks take turns. The one with the fewest flips goes first, as it has least choice.
        """
        remaining = sorted(flips.values(), key=len)
        picked = []
        for _ in range(count):
            for index, candidates in enumerate(remaining):
                for chosen in self.pick(candidates, 1):
                    picked.append(chosen)
                    text = display_text(chosen.row)
                    remaining[index] = [
                        flip for flip in candidates if display_text(flip.row) != text
                    ]
        return picked
