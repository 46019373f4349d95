"""Operators on phrases: stretches of up to three words. Strength is the share of phrases."""

from collections.abc import Iterable, Sequence

from arpo.perturb._base import operators
from arpo.perturb._text import EditContext, WordOperator
from arpo.perturb._words import Word, editable_words, stretches
from arpo.types import Example

Edits = Iterable[tuple[int, int, str]]


def _phrases(words: Sequence[Word], context: EditContext) -> list[Word]:
    return [
        words[stretch[0]]._replace(end=words[stretch[-1]].end)
        for stretch in stretches(words, context.rng.randint(2, 3))
    ]


@operators.register("phrase_swap")
class PhraseSwap(WordOperator):
    """Exchanges a phrase with the one beside it."""

    level = "phrase"

    def _edits(self, text: str, words: list[Word], example: Example, context: EditContext) -> Edits:
        phrases = _phrases(words, context)
        if len(phrases) < 2:
            return
        contents = [text[start:end] for start, end, _ in phrases]
        moved: set[int] = set()
        for index in self._pick(text, phrases, context):
            other = index + 1 if index + 1 < len(phrases) else index - 1
            if moved.isdisjoint((index, other)):
                moved |= {index, other}
                yield phrases[index].start, phrases[index].end, contents[other]
                yield phrases[other].start, phrases[other].end, contents[index]


@operators.register("domain_phrase_swap")
class DomainPhraseSwap(WordOperator):
    """Replaces phrases by those of a text with the same label from another domain."""

    level = "phrase"
    cross_domain = True

    def _edits(self, text: str, words: list[Word], example: Example, context: EditContext) -> Edits:
        donor = context.donor(example)
        offered = _phrases(editable_words(donor.text, donor.protected), context) if donor else []
        if donor is None or not offered:
            return
        phrases = _phrases(words, context)
        for index in self._pick(text, phrases, context):
            start, end, _ = context.rng.choice(offered)
            yield phrases[index].start, phrases[index].end, donor.text[start:end]


@operators.register("span_deletion")
class SpanDeletion(WordOperator):
    """Deletes phrases, but never the last one left."""

    level = "phrase"

    def _edits(self, text: str, words: list[Word], example: Example, context: EditContext) -> Edits:
        phrases = _phrases(words, context)
        for index in self._pick(text, phrases, context)[: len(phrases) - 1]:
            start, end, _ = phrases[index]
            between_spaces = text[end : end + 1] == " " and text[start - 1 : start] in ("", " ")
            yield start, end + between_spaces, ""
