"""Which words a respeller knows, and how common each is."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arpo.spelling._lexicon import PER
from arpo.spelling._sources import WORD, dictionary

FEWEST_ROWS = 5  # that must have a word for it to be in a run or an export
_TOKEN_FREQUENCY = 50
_GLOSSARY_FREQUENCY = 100_000
# Small corpora have typos of their own, and each would outweigh most real words.
_DISCOUNT = 0.9
_FEWEST_WORDS = 20_000
# Runs of format 2 counted uses, not rows, and a row may repeat a word or have copies.
_FEWEST_USES = 5 * FEWEST_ROWS
_LETTERS = re.compile(r"\b[^\W\d_]+\b")
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")


def public_frequencies(tokenizer: Any, *, english: bool) -> dict[str, int]:
    """Returns the words of the English dictionary and of the tokenizer, with frequencies."""
    frequencies = dict(dictionary()) if english else {}
    if tokenizer is not None:
        for word in _whole_words(tokenizer):
            frequencies.setdefault(word, _TOKEN_FREQUENCY)
    return frequencies


def learnt_frequencies(rows: Iterable[Sequence[str]]) -> tuple[dict[str, int], set[str]]:
    """Returns what the rows add to each word's frequency, and the words that few rows have.

    A row is one text or a pair. The copies of a text count as one row, however they differ in case,
    spacing, punctuation or numbers.
    """
    uses: Counter[str] = Counter()
    rows_with: Counter[str] = Counter()
    seen = set()
    for row in rows:
        in_row = set()
        for text in map(str.lower, row):
            words = _words_of(text)
            uses.update(words)
            letters = " ".join(_LETTERS.findall(text))
            if letters not in seen:
                seen.add(letters)
                in_row.update(words)
        rows_with.update(in_row)
    total = max(uses.total(), _FEWEST_WORDS)
    added = {word: round(PER * (count - _DISCOUNT) / total) for word, count in uses.items()}
    return added, {word for word in added if rows_with[word] < FEWEST_ROWS}


def glossary_frequencies(glossary: Iterable[str]) -> dict[str, int]:
    words = (word for entry in glossary for word in _words_of(entry.lower()))
    return dict.fromkeys(words, _GLOSSARY_FREQUENCY)


def without_rare_words(mixed: Mapping[str, int], tokenizer: Any) -> dict[str, int]:
    """Returns the word list of a format-2 run, less what it learnt of seldom used words.

    That list added `learnt_frequencies` of every word to the public ones. The smallest addition is
    that of one use or more, which bounds the uses of every other word from below.
    """
    public = public_frequencies(tokenizer, english=True)
    additions = [mixed[word] for word in mixed.keys() - public if mixed[word] != _TOKEN_FREQUENCY]
    one_use = min([PER / _FEWEST_WORDS, *(added / (1 - _DISCOUNT) for added in additions)])
    frequencies = {}
    for word, frequency in mixed.items():
        added = frequency - public.get(word, 0)
        if word.isalpha() and added >= one_use * (_FEWEST_USES - 1):
            frequencies[word] = frequency
        elif word in public:
            frequencies[word] = public[word]
    return frequencies


def _words_of(text: str) -> list[str]:
    runs = _LETTERS_AND_DIGITS.findall(text)
    return [run for run in runs if run.isascii() and not run.isdigit()]


def _whole_words(tokenizer: Any) -> list[str]:
    """Returns the tokens that can start a word: they have no "##", or they carry a space."""
    tokens = sorted(tokenizer.get_vocab())
    spaced = [token[1:] for token in tokens if token[:1] in ("\u0120", "\u2581")]
    return [token.lower() for token in spaced or tokens if WORD.fullmatch(token.lower())]
