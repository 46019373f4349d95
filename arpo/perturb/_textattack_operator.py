from collections.abc import Iterable, Sequence
from typing import Any

from arpo.errors import require, unknown
from arpo.perturb import _textattack
from arpo.perturb._base import LEVELS
from arpo.perturb._text import EditContext, WordOperator
from arpo.perturb._words import Word, stretches
from arpo.types import Example


class TextAttackOperator(WordOperator):
    """Any TextAttack transformation as an operator.

    The transformation is called on one chosen word at a time, inside a window of the text. That
    keeps the cost linear, and keeps templates, special tokens and numbers from it.

    Args:
        transformation: A `textattack.transformations.Transformation`.
        strength: The share of words that it is called on.
        constraints: TextAttack constraints of either kind. They judge each window.
        level: Where a `Strategy` applies it.
        window: The most words that the transformation sees at once.
        choose: "random", "worst" or "salient".
        candidates: For "worst".

    Example:
        >>> swap = textattack.transformations.WordSwapRandomCharacterDeletion()
        >>> len(TextAttackOperator(swap, 1.0)(["great"])[0])
        4
    """

    def __init__(
        self,
        transformation: Any,
        strength: float = 0.1,
        *,
        constraints: Sequence[Any] = (),
        level: str = "token",
        window: int = 16,
        choose: str = "random",
        candidates: int = 4,
    ) -> None:
        super().__init__(strength, choose=choose, candidates=candidates)
        textattack = _textattack.load_textattack()
        require(
            isinstance(transformation, textattack.transformations.Transformation),
            f"Expected a TextAttack transformation, got {transformation!r}.",
        )
        require(level in LEVELS, unknown("level", level, LEVELS))
        require(window >= 1, f"window must be at least 1, got {window}.")
        early = textattack.constraints.PreTransformationConstraint
        self.transformation, self.level, self.window = transformation, level, window
        self._before = [c for c in constraints if isinstance(c, early)]
        self._after = [c for c in constraints if not isinstance(c, early)]
        self._attacked_text = textattack.shared.AttackedText

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[tuple[int, int, str]]:
        chosen = set(self._pick(text, words, context))
        if not chosen:
            return []
        edits = []
        with _textattack.seeded_globally(context.rng.getrandbits(32)):
            for stretch in stretches(words, self.window):
                start, end = words[stretch[0]].start, words[stretch[-1]].end
                if offsets := [words[i].start - start for i in stretch if i in chosen]:
                    edits.append((start, end, self._transform(text[start:end], offsets, context)))
        return edits

    def _transform(self, window: str, offsets: list[int], context: EditContext) -> str:
        original = current = self._attacked_text(window)
        ends = [0]
        for word in original.words:
            ends.append(window.find(word, ends[-1]) + len(word))
        indices = {sum(end <= offset for end in ends[1:]) for offset in offsets}
        # From the right, so that an edit which adds or drops a word moves no index still to come.
        for index in sorted(indices, reverse=True):
            options = self._options(current, index) if index < current.num_words else []
            for constraint in self._after:
                reference = original if constraint.compare_against_original else current
                options = constraint.call_many(options, reference) if options else []
            if options:
                # Some transformations list their results in hash order.
                current = context.rng.choice(sorted(options, key=lambda option: option.text))
        return current.text

    def _options(self, text: Any, index: int) -> list[Any]:
        return self.transformation(text, self._before, [index])
