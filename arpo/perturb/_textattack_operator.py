"""The adapter from a TextAttack transformation to an operator."""

from collections.abc import Iterable, Sequence
from typing import Any

from arpo.errors import require, unknown
from arpo.perturb._base import LEVELS
from arpo.perturb._text import EditContext, WordOperator
from arpo.perturb._textattack import load_textattack, seeded_globally
from arpo.perturb._words import Edit, Word, stretches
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
        candidates: How many random edits "worst" compares.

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
        textattack = load_textattack()
        require(
            isinstance(transformation, textattack.transformations.Transformation),
            f"Expected a TextAttack transformation, got {transformation!r}.",
        )
        require(level in LEVELS, unknown("level", level, LEVELS))
        require(window >= 1, f"window must be at least 1, got {window}.")
        self.transformation = transformation
        self.level = level
        self.window = window
        self._pre_constraints = []
        self._post_constraints = []
        for constraint in constraints:
            if isinstance(constraint, textattack.constraints.PreTransformationConstraint):
                self._pre_constraints.append(constraint)
            else:
                self._post_constraints.append(constraint)
        self._attacked_text = textattack.shared.AttackedText

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[Edit]:
        chosen = set(self._pick(text, words, context))
        if not chosen:
            return []
        edits = []
        with seeded_globally(context.rng.getrandbits(32)):
            for stretch in stretches(words, self.window):
                start = words[stretch[0]].start
                end = words[stretch[-1]].end
                offsets = [words[index].start - start for index in stretch if index in chosen]
                if offsets:
                    transformed = self._transform(text[start:end], offsets, context)
                    edits.append(Edit(start, end, transformed))
        return edits

    def _transform(self, window: str, offsets: list[int], context: EditContext) -> str:
        """Returns the window with each word that starts at one of `offsets` transformed."""
        original = self._attacked_text(window)
        current = original
        # From the right, so that an edit which adds or drops a word moves no index still to come.
        for index in sorted(_word_indices(window, original.words, offsets), reverse=True):
            if index >= current.num_words:
                continue
            options = self._options(current, index)
            for constraint in self._post_constraints:
                if options:
                    reference = original if constraint.compare_against_original else current
                    options = constraint.call_many(options, reference)
            if options:
                # Some transformations list their results in hash order.
                current = context.rng.choice(sorted(options, key=lambda option: option.text))
        return current.text

    def _options(self, text: Any, index: int) -> list[Any]:
        """Returns the transformed versions of an `AttackedText` at its word `index`."""
        return self.transformation(text, self._pre_constraints, [index])


def _word_indices(text: str, words: Sequence[str], offsets: Sequence[int]) -> set[int]:
    """Returns the indices, among TextAttack's `words` of the text, of these character offsets."""
    ends = []
    end = 0
    for word in words:
        end = text.find(word, end) + len(word)
        ends.append(end)
    return {sum(end <= offset for end in ends) for offset in offsets}
