"""Tells a row in another language from English with typos."""

import math
import re

from arpo.spelling._lexicon import PER
from arpo.spelling._words import SHARE_OF_NEW_WORDS, Words

_LETTERS_OF_A_WORD = re.compile(r"(?<!\w)[^\W\d_]{1,30}+(?!\w)")
_NO_APOSTROPHES = str.maketrans("", "", "'\u2019")
_MOST_WORDS = 100
_ODDS_OF_A_LANGUAGE = 0.003  # of each one against English, before the row is read
_SHARE_UNLISTED = 0.2  # of another language's words, those that its short list lacks
_SHARE_BORROWED = 0.01  # of another language's words, those that it takes from English
_SHARE_MISTYPED = 0.05  # of English words
_UNLISTED_LANGUAGE = "other"


def foreign_language(text: str, words: Words) -> str | None:
    """Returns the text's likeliest language by naive Bayes, or None if that is English."""
    lexicon = words.lexicon
    languages: dict[str, dict[str, float]] = lexicon.languages | {_UNLISTED_LANGUAGE: {}}
    log_odds = dict.fromkeys(languages, math.log(_ODDS_OF_A_LANGUAGE))
    text_words = _LETTERS_OF_A_WORD.findall(text.lower().translate(_NO_APOSTROPHES))
    for word in text_words[:_MOST_WORDS]:
        # How often English has the word: as it is listed, as a new word, or as a typo.
        as_new = PER * lexicon.chance_of_spelling(word)
        english = lexicon.english.get(word, 0) + SHARE_OF_NEW_WORDS * as_new
        if word.isascii() and not words.is_known(word):
            english += _SHARE_MISTYPED * sum(words.readings(word).mistyped.values())
        # The likelihood ratio against English, for a language whose list lacks the word.
        unlisted = min(_SHARE_UNLISTED * as_new / english, _SHARE_UNLISTED / SHARE_OF_NEW_WORDS)
        log_unlisted = math.log(unlisted + _SHARE_BORROWED)
        for language, frequencies in languages.items():
            if word in frequencies:
                log_odds[language] += math.log(frequencies[word] / english)
            else:
                log_odds[language] += log_unlisted
    likeliest = max(log_odds, key=log_odds.__getitem__)
    return likeliest if log_odds[likeliest] > 0 else None
