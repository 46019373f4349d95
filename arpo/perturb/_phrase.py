"""Operators on phrases: stretches of up to three words. Strength is the share of phrases."""

from collections.abc import Iterable, Sequence

from arpo.perturb._base import operators
from arpo.perturb._text import EditContext, WordOperator
from arpo.perturb._words import Edit, Word, editable_words, stretches
from arpo.types import Example


def _phrases(words: Sequence[Word], context: EditContext) -> list[Word]:
    """Joins neighbouring words into phrases. Their greatest length, 2 or 3, is drawn once."""
    return [
        words[stretch[0]]._replace(end=words[stretch[-1]].end)
        for stretch in stretches(words, context.rng.randint(2, 3))
    ]


@operators.register("phrase_swap")
class PhraseSwap(WordOperator):
    """Exchanges a phrase with the one beside it."""

    level = "phrase"

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[Edit]:
        phrases = _phrases(words, context)
        if len(phrases) < 2:
            return
        contents = [text[phrase.start : phrase.end] for phrase in phrases]
        moved: set[int] = set()
        for index in self._pick(text, phrases, context):
            neighbour = index + 1 if index + 1 < len(phrases) else index - 1
            if moved.isdisjoint((index, neighbour)):
                moved |= {index, neighbour}
                yield Edit(phrases[index].start, phrases[index].end, contents[neighbour])
                yield Edit(phrases[neighbour].start, phrases[neighbour].end, contents[index])


@operators.register("domain_phrase_swap")
class DomainPhraseSwap(WordOperator):
    """Replaces phrases by those of a text with the same label from another domain."""

    level = "phrase"
    cross_domain = True

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[Edit]:
        donor = context.donor(example)
        if donor is None:
            return
        donor_phrases = _phrases(editable_words(donor.text, donor.protected), context)
        if not donor_phrases:
            return
        phrases = _phrases(words, context)
        for index in self._pick(text, phrases, context):
            borrowed = context.rng.choice(donor_phrases)
            replacement = donor.text[borrowed.start : borrowed.end]
            yield Edit(phrases[index].start, phrases[index].end, replacement)


@operators.register("span_deletion")
class SpanDeletion(WordOperator):
    """Deletes phrases, but never the last one left."""

    level = "phrase"

    def _edits(
        self, text: str, words: list[Word], example: Example, context: EditContext
    ) -> Iterable[Edit]:
        phrases = _phrases(words, context)
        for index in self._pick(text, phrases, context)[: len(phrases) - 1]:
            start, end, _ = phrases[index]
            if text[start - 1 : start] in ("", " ") and text[end : end + 1] == " ":
                end += 1  # or a space too many would be left
            yield Edit(start, end, "")
