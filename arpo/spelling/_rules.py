"""Respells a text by a noisy-channel model, in which "this is an unknown word" is a reading."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from arpo.spelling._language import foreign_language
from arpo.spelling._lexicon import PER, Lexicon
from arpo.spelling._negation import (
    are_opposed,
    is_negated,
    joining_changes_negation,
    may_add_negation,
)
from arpo.spelling._slips import CHANCE_OF_A_DISGUISE, undisguised
from arpo.spelling._spans import Glossary, Token, tokens_of
from arpo.spelling._words import Words

# A row is tidy or careless, with these shares of its words mistyped.
_TIDY_RATE = 0.002
_CARELESS_RATE = 0.15
_SHARE_OF_CARELESS_ROWS = 0.02
_SHORTEST = 3  # letters
_LONGEST_ACRONYM = 4
# How many times likelier an unknown word is to be meant, given its capitals.
_ODDS_OF_A_NAME = 300
_ODDS_OF_OTHER_CAPITALS = 20
# How often each stands between two words that are meant as two.
_SEPARATORS = {" ": 1.0, "-": 0.03, ".": 0.003}
# How many times likelier a reading must be than those that differ from it in negation.
_ODDS_TO_NEGATE = 10
_ODDS_NOT_TO_NEGATE = 100
_END_OF_A_SENTENCE = re.compile(r"(?:^|[.!?:\n])\W*$")


class Edit(NamedTuple):
    """A proposal to replace `text[start:end]`."""

    start: int
    end: int
    replacement: str
    evidence: float  # the likelihood of the text if this is a typo, over that if it is meant


class Rules:
    """Proposes edits to a text, and makes those that are likelier right than wrong."""

    def __init__(
        self, frequencies: Mapping[str, int], glossary: Iterable[str], lexicon: Lexicon
    ) -> None:
        self._words = Words(frequencies, lexicon)
        self._glossary = Glossary(glossary)
        self._lexicon = lexicon

    def respell(self, text: str, protected: Sequence[str] = ()) -> str:
        """Returns one text, respelt. Each of `protected` stays as it is, wherever it occurs."""
        tokens = tokens_of(text, protected, self._glossary)
        edits = _likely_edits(self._possible_edits(text, tokens), len(tokens))
        if edits and self._words.is_english:  # any other list is meant for foreign rows
            # Broken and disguised words look foreign, so the language is read without them.
            mechanical = [edit for edit in edits if _is_mechanical(text, edit)]
            language = foreign_language(_edited(text, mechanical), self._words)
            if language is not None:
                edits = [edit for edit in mechanical if self._suits_language(language, text, edit)]
        return _edited(text, edits)

    def _suits_language(self, language: str, text: str, edit: Edit) -> bool:
        """Returns whether the edit makes a word of the language from something that was not."""
        pieces = re.split(r"\W", text[edit.start : edit.end])
        if all(self._is_in_language(language, piece) for piece in pieces):
            return False
        return self._is_in_language(language, edit.replacement)

    def _is_in_language(self, language: str, word: str) -> bool:
        """Returns whether the word is in the language's list, or was learnt and is not English."""
        word = word.lower()
        if word in self._lexicon.languages.get(language, ()):
            return True
        return self._words.frequency(word) > 100 * self._lexicon.english.get(word, 10)

    def _possible_edits(self, text: str, tokens: Sequence[Token]) -> list[Edit]:
        """Returns the candidate edits in the text's order. None overlaps another."""
        joins = [self._join(text, tokens, index) for index in range(len(tokens))]
        edits: list[Edit] = []
        for index, token in enumerate(tokens):
            if edits and token.start < edits[-1].end:
                continue
            join = joins[index]
            if join and _evidence(join) > max(1, _evidence(joins[index + 1])):
                edits.append(join)
                continue
            correction = self._correction(text, tokens, index)
            if correction is not None:
                is_half_of_a_word = _evidence(join) + _evidence(joins[index - 1]) > 1
                if not is_half_of_a_word:
                    edits.append(correction)
        return edits

    def _join(self, text: str, tokens: Sequence[Token], index: int) -> Edit | None:
        """Returns the edit that joins a token to the next, as the halves of a broken word."""
        if index + 1 == len(tokens):
            return None
        first = tokens[index]
        second = tokens[index + 1]
        whole = first.lower + second.lower
        words = self._words
        if whole not in words.frequencies or first.is_fixed or second.is_fixed:
            return None
        separator = text[first.end : second.start]
        if separator not in _SEPARATORS or len(whole) < _SHORTEST or not whole.isalpha():
            return None
        if second.typed[0].isupper() and not (first.typed + second.typed).isupper():
            return None
        if len(second.typed) == 1 and separator == " " and text.startswith("-", second.end):
            return None  # as in "a t-shirt"
        can_be_negated = words.is_known if separator == " " else words.is_word
        if joining_changes_negation(first.lower, second.lower, words.is_word, can_be_negated):
            return None
        apart = self._as_two_words(first.lower, separator, second.lower)
        before = _neighbour(text, tokens, index, -1)
        after = _neighbour(text, tokens, index + 1, 1)
        apart *= self._context_lift(before, first.lower, "") * self._context_lift(
            "", second.lower, after
        )
        joined = words.frequency(whole) * self._context_lift(before, whole, after)
        joined *= CHANCE_OF_A_DISGUISE / len(whole)
        return Edit(first.start, second.end, first.typed + second.typed, joined / apart)

    def _as_two_words(self, first: str, separator: str, second: str) -> float:
        """Returns how often, in `PER` words, the two are typed like this and meant as two."""
        words = self._words
        weight = self._lexicon.lift(first, second) / PER
        for half in (first, second):
            weight *= words.frequency(half) + words.as_new_word(half)
        is_compound = separator == "-" and words.is_word(second)
        if is_compound and (len(second) > 3 or words.is_word(first)):
            return weight  # "re-sign" is not "resign"
        return weight * _SEPARATORS[separator]

    def _correction(self, text: str, tokens: Sequence[Token], index: int) -> Edit | None:
        """Returns the edit that replaces an unknown token by its likeliest reading."""
        token = tokens[index]
        if token.is_fixed or len(token.typed) < _SHORTEST or self._words.is_known(token.lower):
            return None
        is_short = len(token.typed) <= _LONGEST_ACRONYM
        if token.typed.isupper() and (is_short or not token.typed.isalpha()):
            return None  # an acronym or a code
        readings = self._words.readings(token.lower)
        if not readings.mistyped:
            return None
        before = _neighbour(text, tokens, index, -1)
        after = _neighbour(text, tokens, index, 1)
        weights = {
            word: weight * self._context_lift(before, word, after)
            for word, weight in readings.mistyped.items()
        }
        best = max(weights, key=lambda word: (weights[word], word))
        if self._negation_is_in_doubt(best, weights):
            return None
        as_typed = readings.as_typed
        if best not in undisguised(token.lower):
            if len(best) < _SHORTEST:
                return None  # every abbreviation is an edit from some such word
            as_typed = self._given_capitals(as_typed, text, token)
            if may_add_negation(token.lower, best, self._words.is_word):
                as_typed *= _ODDS_TO_NEGATE
        return Edit(token.start, token.end, _cased_as(token.typed, best), weights[best] / as_typed)

    def _negation_is_in_doubt(self, best: str, weights: Mapping[str, float]) -> bool:
        is_word = self._words.is_word
        opposed = sum(weights[word] for word in weights if are_opposed(word, best, is_word))
        odds = _ODDS_TO_NEGATE if is_negated(best, is_word) else _ODDS_NOT_TO_NEGATE
        return weights[best] < odds * opposed

    def _given_capitals(self, as_typed: float, text: str, token: Token) -> float:
        """Raises the weight of "meant as typed" for a token whose capitals suggest a name."""
        if token.typed == token.lower:
            return as_typed
        if token.typed[0].islower() or token.typed.isupper():
            return as_typed * _ODDS_OF_OTHER_CAPITALS
        preceding = text[max(0, token.start - 20) : token.start]
        if token.typed.istitle() and _END_OF_A_SENTENCE.search(preceding):
            return as_typed * _ODDS_OF_OTHER_CAPITALS
        # A name may be spelt as a common misspelling is.
        return as_typed * _ODDS_OF_A_NAME + self._lexicon.english.get(token.lower, 0)

    def _context_lift(self, before: str, word: str, after: str) -> float:
        """Returns how many times likelier the word is between these two than anywhere.

        The counts of pairs come from books, so they are trusted only in part.
        """
        return (self._lexicon.lift(before, word) * self._lexicon.lift(word, after)) ** 0.7


def _evidence(edit: Edit | None) -> float:
    return edit.evidence if edit else 0.0


def _neighbour(text: str, tokens: Sequence[Token], index: int, step: int) -> str:
    """Returns the word before (`step=-1`) or after a token, or "" unless one space parts them."""
    if not 0 <= index + step < len(tokens):
        return ""
    first = min(index, index + step)
    is_adjacent = text[tokens[first].end : tokens[first + 1].start] == " "
    return tokens[index + step].lower if is_adjacent else ""


def _cased_as(typed: str, word: str) -> str:
    if typed.isupper():
        return word.upper()
    return word.capitalize() if typed[0].isupper() else word


def _is_mechanical(text: str, edit: Edit) -> bool:
    """Returns whether the edit joins two halves or undoes a disguise, and so guesses no letter."""
    typed = text[edit.start : edit.end].lower()
    return not typed.isalnum() or edit.replacement.lower() in undisguised(typed)


def _likely_edits(edits: Sequence[Edit], words: int) -> list[Edit]:
    """Returns the edits that are likelier right than wrong, in a row of so many `words`.

    The row is either tidy or careless, so each typo in it makes the others likelier.
    """

    def log_likelihood(rate: float) -> float:
        mistyped = sum(math.log1p(_odds(edit, rate)) for edit in edits)
        return words * math.log1p(-rate) + mistyped

    log_odds = log_likelihood(_CARELESS_RATE) - log_likelihood(_TIDY_RATE)
    log_odds += math.log(_SHARE_OF_CARELESS_ROWS / (1 - _SHARE_OF_CARELESS_ROWS))
    careless = (1 + math.tanh(log_odds / 2)) / 2  # the logistic function, which cannot overflow

    def chance(edit: Edit, rate: float) -> float:
        return _odds(edit, rate) / (1 + _odds(edit, rate))

    return [
        edit
        for edit in edits
        if careless * chance(edit, _CARELESS_RATE) + (1 - careless) * chance(edit, _TIDY_RATE) > 0.5
    ]


def _odds(edit: Edit, rate: float) -> float:
    """Returns the odds that the edit is right, where the share `rate` of words is mistyped."""
    return edit.evidence * rate / (1 - rate)


def _edited(text: str, edits: Sequence[Edit]) -> str:
    pieces = []
    done = 0
    for edit in edits:
        pieces += [text[done : edit.start], edit.replacement]
        done = edit.end
    return "".join([*pieces, text[done:]])
