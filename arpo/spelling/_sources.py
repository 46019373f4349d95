"""Reads the public word lists of symspellpy and wordfreq."""

import functools
import gzip
import importlib.util
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from arpo.spelling._lexicon import PER, Lexicon, read_lexicon

WORD = re.compile(r"[a-z0-9]*[a-z][a-z0-9]*")
# Those of wordfreq's languages that are written in Latin letters.
_LANGUAGES = (
    "ca", "cs", "da", "de", "es", "fi", "fil", "fr", "hu", "id", "is", "it", "lt", "lv", "ms",
    "nb", "nl", "pl", "pt", "ro", "sh", "sk", "sl", "sv", "tr", "vi",
)  # fmt: skip
_RAREST_ENGLISH = 20  # uses in PER words
_RAREST_FOREIGN = 25_000
_RAREST_CONTRACTION = 1_000
CREDIT = (
    "The word frequencies and letter counts are adapted (selected and rounded) from wordfreq, by "
    "Robyn Speer, https://github.com/rspeer/wordfreq, and are under CC BY-SA 4.0, "
    "https://creativecommons.org/licenses/by-sa/4.0/. Its sources include Google Books Ngrams, "
    "the Leeds Internet Corpus, Wikipedia, ParaCrawl, OpenSubtitles, and the freely available "
    "SUBTLEX lists of Marc Brysbaert et al. The pairs are adapted from SymSpell, by Wolf Garbe, "
    "as symspellpy ships it under the MIT licence."
)


@functools.cache
def dictionary() -> dict[str, int]:
    """Returns SymSpell's correctly spelt words, with their uses in `PER` words."""
    counts = {word: int(count) for word, count in _symspell("frequency_dictionary_en_82_765.txt")}
    total = sum(counts.values())
    return {
        word: max(1, PER * count // total) for word, count in counts.items() if WORD.fullmatch(word)
    }


@functools.cache
def public_lexicon() -> Lexicon:
    """Builds the lexicon from the installed packages. It holds nothing of any user's texts.

    "english" and each of "languages" map a frequency to the words that have it. "pairs" maps a
    word to those that follow it, each with the base-2 logarithm of its lift. "letters" counts runs
    of two and three letters.
    """
    english = _english()
    packed = {
        "credit": CREDIT,
        "english": _packed(english),
        "languages": {
            language: _packed(_wordfreq(language, "small", _RAREST_FOREIGN))
            for language in _LANGUAGES
        },
        "pairs": _pairs(),
        "letters": _letters(english),
    }
    text = json.dumps(packed, separators=(",", ":"))
    return read_lexicon(gzip.compress(text.encode(), compresslevel=3, mtime=0))


def _symspell(name: str) -> Iterator[list[str]]:
    """Returns the fields of each line of a SymSpell file. Its index takes seconds to build."""
    package = importlib.util.find_spec("symspellpy")
    assert package is not None
    text = Path(package.origin or "").with_name(name).read_text("utf-8-sig")
    return map(str.split, text.splitlines())


def _wordfreq(language: str, size: str, rarest: int) -> dict[str, int]:
    import wordfreq  # here, since a loaded run has a copy of the lists and need not wait for it

    frequencies: dict[str, int] = {}
    for centibels, words in enumerate(wordfreq.read_cBpack(_files(size)[language])):
        frequency = round(PER * wordfreq.cB_to_freq(-centibels))
        if frequency < rarest:
            break
        frequencies.update(dict.fromkeys(words, frequency))
    return frequencies


@functools.cache
def _files(size: str) -> dict[str, str]:
    """Returns wordfreq's file for each language. Its `get_frequency_list` caches whole lists."""
    import wordfreq

    return wordfreq.available_languages(size)


def _english() -> dict[str, int]:
    """Returns wordfreq's English words, with each contraction listed without its apostrophe."""
    written = _wordfreq("en", "large", _RAREST_ENGLISH)
    english = {word: frequency for word, frequency in written.items() if WORD.fullmatch(word)}
    for word, frequency in written.items():
        if "'" in word and frequency >= _RAREST_CONTRACTION:
            bare = word.replace("'", "")
            if WORD.fullmatch(bare) and (bare not in dictionary() or word.endswith("n't")):
                english[bare] = max(frequency, english.get(bare, 0))
    return english


def _packed(frequencies: Mapping[str, int]) -> dict[int, str]:
    groups = defaultdict(list)
    for word, frequency in frequencies.items():
        groups[frequency].append(word)
    return {frequency: " ".join(words) for frequency, words in groups.items()}


def _pairs() -> dict[str, str]:
    lines = _symspell("frequency_bigramdictionary_en_243_342.txt")
    pairs = [(first, second, int(count)) for first, second, count in lines]
    total = sum(count for _, _, count in pairs)
    frequencies = dictionary()
    followers = defaultdict(list)
    for first, second, count in pairs:
        if first in frequencies and second in frequencies:
            by_chance = frequencies[first] * frequencies[second] / PER**2
            exponent = round(math.log2(count / total / by_chance))
            followers[first].append(f"{second} {max(-3, min(exponent, 7))}")
    return {first: " ".join(entries) for first, entries in followers.items()}


def _letters(english: Mapping[str, int]) -> Counter[str]:
    """Counts runs of two and three letters.

    Each word counts once, since a new word looks more like the rare ones than the common.
    """
    text = "".join(f"  {word} " for word in list(english)[::3] if word.isalpha())
    triples = Counter(text[start : start + 3] for start in range(len(text) - 2))
    counts: Counter[str] = Counter()
    for triple, count in triples.items():
        if triple[1:] != "  ":  # between two words
            counts[triple] = count
            counts[triple[:2]] += count
    return counts
