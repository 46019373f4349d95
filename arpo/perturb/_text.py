"""The base classes of operators that edit text."""

import functools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

from arpo.errors import InputError, require, unknown
from arpo.perturb._base import Operator
from arpo.perturb._pool import Pool
from arpo.perturb._saliency import Saliency, deletion_saliency
from arpo.perturb._words import Edit, Word, editable_words, splice
from arpo.types import Example

Row = TypeVar("Row", str, Example)
# Takes a version of each row, in order, and returns the model's loss on each.
RowLoss = Callable[[list[Any]], Sequence[float] | Tensor]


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
        """Returns a random row from another domain than that of `like`, if there is one."""
        return self._pool.draw(like, self.rng, same_label=same_label)


class TextOperator(Operator):
    """Edits rows of text. A subclass writes `edit`.

    Args:
        strength: The share of rows, or of words, that are edited.
        choose: "random", or "worst": the one of `candidates` random edits with the highest loss.
        candidates: How many random edits "worst" compares.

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
        self.choose = choose
        self.candidates = candidates

    def edit(self, example: Example, context: EditContext) -> Example:
        """Returns an edited copy of one row."""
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
            rows: Strings or `Example`s. Each plain string counts as a separate domain.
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
        losses = functools.partial(self._losses, loss, rows)
        if saliency is None and self.choose == "salient":
            saliency = deletion_saliency(examples, losses)
        if saliency is None:
            saliency = [{} for _ in rows]
        rng = random.Random(seed)
        contexts = [EditContext(rng, pool, scores) for scores in saliency]

        if self.choose != "worst":
            return _in_the_form_of(rows, self._edit_all(examples, contexts))
        versions = [self._edit_all(examples, contexts) for _ in range(self.candidates)]
        return _in_the_form_of(rows, _worst(versions, losses))

    def _edit_all(
        self, examples: Sequence[Example], contexts: Sequence[EditContext]
    ) -> list[Example]:
        return [self.edit(row, context) for row, context in zip(examples, contexts, strict=True)]

    def _losses(
        self, loss: RowLoss | None, rows: Sequence[str | Example], edited: Sequence[Example]
    ) -> list[float]:
        """Returns the caller's loss on an edited version of each of `rows`."""
        if loss is None:
            raise InputError(f"choose={self.choose!r} needs the model's loss: pass loss=.")
        values = [float(value) for value in loss(_in_the_form_of(rows, edited))]
        require(
            len(values) == len(rows), f"loss must return one value for each of {len(rows)} rows."
        )
        return values


def _as_examples(rows: Iterable[str | Example], origin: str) -> list[Example]:
    return [
        row if isinstance(row, Example) else Example(row, domain=f"{origin} {index}")
        for index, row in enumerate(rows)
    ]


def _in_the_form_of(rows: Sequence[str | Example], edited: Sequence[Example]) -> list[Any]:
    """Returns the edited rows, each as a string in its template if it was given as a string."""
    return [
        example.template.replace("{text}", example.text) if isinstance(row, str) else example
        for row, example in zip(rows, edited, strict=True)
    ]


def _worst(
    versions: Sequence[list[Example]], losses: Callable[[Sequence[Example]], list[float]]
) -> list[Example]:
    """Returns each row's version of the highest loss. `versions` is (candidates, rows)."""
    losses_by_row = zip(*map(losses, versions), strict=True)
    worst = []
    for row, row_losses in enumerate(losses_by_row):
        candidate = row_losses.index(max(row_losses))
        worst.append(versions[candidate][row])
    return worst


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
        """Returns the replacement for one word."""
        raise NotImplementedError

    def edit(self, example: Example, context: EditContext) -> Example:
        text = self._edit_text(example.text, example, context)
        pair = example.pair
        if pair:
            pair = self._edit_text(pair, example, context)
        return replace(example, text=text, pair=pair)

    def _edit_text(self, text: str, example: Example, context: EditContext) -> str:
        words = editable_words(text, example.protected)
        if not words:
            return text
        return splice(text, self._edits(text, words, example, context))

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[Edit]:
        """Gives the edits to one text of `example`, whose editable words are `words`."""
        for index in self._pick(text, words, context):
            start, end, _ = words[index]
            yield Edit(start, end, self.rewrite(text[start:end], context))

    def _pick(self, text: str, spans: Sequence[Word], context: EditContext) -> list[int]:
        """Returns the indices of the words or phrases to edit."""
        # Rounding at random keeps the rate on short texts.
        count = int(self.strength * len(spans) + context.rng.random())
        if self.choose != "salient":
            return context.rng.sample(range(len(spans)), count)
        scores = [_saliency_of(text[span.start : span.end], context.saliency) for span in spans]
        return sorted(range(len(spans)), key=scores.__getitem__, reverse=True)[:count]


def _saliency_of(phrase: str, saliency: Saliency) -> float:
    """Returns the score of the phrase's most salient word. A word with no score ranks last."""
    words = (phrase[word.start : word.end] for word in editable_words(phrase))
    return max((saliency.get(word, -math.inf) for word in words), default=-math.inf)
