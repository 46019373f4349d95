"""The bases of operators that edit text."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

from arpo.errors import require, unknown
from arpo.perturb._base import Operator
from arpo.perturb._pool import Pool
from arpo.perturb._words import Word, editable_words, splice
from arpo.types import Example

Row = TypeVar("Row", str, Example)
# Takes a version of each row, in order, and returns the model's loss on each.
RowLoss = Callable[[list[Any]], Sequence[float] | Tensor]
Saliency = Mapping[str, float]


@dataclass(frozen=True)
class EditContext:
    """What an edit may draw on. All its randomness must come from `rng`.

    Example:
        >>> class Shuffle(WordOperator):
        ...     def rewrite(self, word, context):
        ...         return "".join(context.rng.sample(word, len(word)))
        >>> Shuffle(1.0)(["great"], seed=3) == Shuffle(1.0)(["great"], seed=3)
        True
    """

    rng: random.Random
    _pool: Pool
    saliency: Saliency  # how much each word of this row matters, where that is known

    def donor(self, like: Example, *, same_label: bool = True) -> Example | None:
        """A random row from another domain, if there is one."""
        return self._pool.draw(like, self.rng, same_label=same_label)


class TextOperator(Operator):
    """Edits rows of text. A subclass writes `edit`.

    Args:
        strength: The share of rows, or of words, that are edited.
        choose: "random", or "worst": the one of `candidates` random edits with the highest loss.
        candidates: For "worst".

    Example:
        >>> class Sign(TextOperator):
        ...     def edit(self, example, context):
        ...         return dataclasses.replace(example, text=f"{example.text} Regards.")
        >>> Sign()(["It broke."])
        ['It broke. Regards.']
    """

    _CHOICES: tuple[str, ...] = ("random", "worst")

    def __init__(
        self, strength: float = 0.1, *, choose: str = "random", candidates: int = 4
    ) -> None:
        super().__init__(strength)
        require(strength <= 1, f"A text operator's strength is a share, at most 1. Got {strength}.")
        require(choose in self._CHOICES, unknown("value of choose", choose, self._CHOICES))
        require(candidates >= 1, f"candidates must be at least 1, got {candidates}.")
        self.choose, self.candidates = choose, candidates

    def edit(self, example: Example, context: EditContext) -> Example:
        raise NotImplementedError

    def __call__(
        self,
        rows: Sequence[Row],
        *,
        seed: int = 0,
        pool: Iterable[Row] | Pool | None = None,
        loss: RowLoss | None = None,
        saliency: Sequence[Saliency] | None = None,
    ) -> list[Row]:
        """Returns an edited copy of each row.

        Args:
            rows: Strings or `Example`s. Each plain string counts as a domain of its own.
            seed: The same seed gives the same edits.
            pool: Rows that cross-domain operators borrow from. The default is `rows`.
            loss: Maps a list with a version of each row to the model's loss on each.
            saliency: For each row, how much each of its words matters. Without it, "salient"
                asks `loss` what deleting each word costs.
        """
        require(not isinstance(rows, str | Example), "Pass a list of rows, as in operator([text]).")
        require(
            saliency is None or len(saliency) == len(rows), "saliency needs one entry for each row."
        )
        if self.strength == 0 or len(rows) == 0:
            return list(rows)
        examples = _as_examples(rows, "row")
        if not isinstance(pool, Pool):
            pool = Pool(examples if pool is None else _as_examples(pool, "pool"))

        def like_input(edited: Sequence[Example]) -> list[Any]:
            return [
                _rendered(new) if isinstance(old, str) else new
                for old, new in zip(rows, edited, strict=True)
            ]

        def losses(edited: Sequence[Example]) -> list[float]:
            require(loss is not None, f"choose={self.choose!r} needs the model's loss: pass loss=.")
            values = [float(value) for value in loss(like_input(edited))] if loss else []
            require(
                len(values) == len(rows),
                f"loss must return one value for each of {len(rows)} rows.",
            )
            return values

        if saliency is None:
            saliency = (
                _deletion_costs(examples, losses) if self.choose == "salient" else [{}] * len(rows)
            )
        rng = random.Random(seed)
        contexts = [EditContext(rng, pool, scores) for scores in saliency]

        def version() -> list[Example]:
            return [
                self.edit(row, context) for row, context in zip(examples, contexts, strict=True)
            ]

        if self.choose != "worst":
            return like_input(version())
        versions = [version() for _ in range(self.candidates)]
        scores = zip(*map(losses, versions), strict=True)
        return like_input([versions[row.index(max(row))][i] for i, row in enumerate(scores)])


def _as_examples(rows: Iterable[str | Example], origin: str) -> list[Example]:
    return [
        row if isinstance(row, Example) else Example(row, domain=f"{origin} {i}")
        for i, row in enumerate(rows)
    ]


def _rendered(example: Example) -> str:
    return example.template.replace("{text}", example.text)


def _without_each_word(row: Example) -> Iterator[tuple[str, Example]]:
    for start, end, _ in editable_words(row.text, row.protected):
        yield row.text[start:end], replace(row, text=row.text[:start] + row.text[end:])
    pair = row.pair or ""
    for start, end, _ in editable_words(pair, row.protected):
        yield pair[start:end], replace(row, pair=pair[:start] + pair[end:])


def _deletion_costs(
    examples: Sequence[Example], losses: Callable[[Sequence[Example]], list[float]]
) -> list[dict[str, float]]:
    """The loss of each row without each of its words, a word of every row at a time."""
    versions = [list(_without_each_word(row)) for row in examples]
    costs: list[dict[str, float]] = [{} for _ in examples]
    for index in range(max(map(len, versions))):
        turn = [
            own[index] if index < len(own) else ("", row)
            for own, row in zip(versions, examples, strict=True)
        ]
        for cost, (word, _), value in zip(
            costs, turn, losses([row for _, row in turn]), strict=True
        ):
            cost[word] = max(value, cost.get(word, value))
    return costs


class WordOperator(TextOperator):
    """Edits the share `strength` of a text's words. A subclass writes `rewrite`.

    It never sees a template, a special token, a number, code or a protected span. `choose` may
    also be "salient", which aims at the words that matter most.

    Example:
        >>> class Shout(WordOperator):
        ...     def rewrite(self, word, context):
        ...         return word.upper()
        >>> Shout(1.0)(["great plot, 10/10"])
        ['GREAT PLOT, 10/10']
    """

    max_strength = 0.3
    _CHOICES = ("random", "worst", "salient")

    def rewrite(self, word: str, context: EditContext) -> str:
        raise NotImplementedError

    def edit(self, example: Example, context: EditContext) -> Example:
        def edited(text: str) -> str:
            words = editable_words(text, example.protected)
            return splice(text, self._edits(text, words, example, context)) if words else text

        return replace(
            example, text=edited(example.text), pair=example.pair and edited(example.pair)
        )

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[tuple[int, int, str]]:
        for start, end, _ in (words[index] for index in self._pick(text, words, context)):
            yield start, end, self.rewrite(text[start:end], context)

    def _pick(self, text: str, spans: Sequence[Word], context: EditContext) -> list[int]:
        """The indices of the spans to edit. Rounding at random keeps the rate on short texts."""
        count = int(self.strength * len(spans) + context.rng.random())
        if self.choose != "salient":
            return context.rng.sample(range(len(spans)), count)

        def weight(index: int) -> float:
            phrase = text[spans[index].start : spans[index].end]
            inside = (phrase[word.start : word.end] for word in editable_words(phrase))
            return max(
                (context.saliency.get(word, -float("inf")) for word in inside),
                default=-float("inf"),
            )

        return sorted(range(len(spans)), key=weight, reverse=True)[:count]
