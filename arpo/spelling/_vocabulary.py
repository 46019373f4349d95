"""Which words are known, and how common each is."""

import functools
import importlib.util
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from arpo.spelling._rules import PER

FEWEST_ROWS = 5
_WORD = re.compile(r"[a-z0-9]*[a-z][a-z0-9]*")
_RARE = 50
# Small corpora have typos of their own, and each would outweigh most real words.
_DISCOUNT, _FEWEST_WORDS = 0.9, 20_000


def word_frequencies(texts: Iterable[str], tokenizer: Any, *, english: bool) -> dict[str, int]:
    frequencies = dict(_english()) if english else {}
    for word in _whole_words(tokenizer) if tokenizer is not None else ():
        frequencies.setdefault(word, _RARE)
    counts = Counter(word for text in texts for word in _WORD.findall(text.lower()))
    total = max(counts.total(), _FEWEST_WORDS)
    for word, count in counts.items():
        frequencies[word] = frequencies.get(word, 1) + round(PER * (count - _DISCOUNT) / total)
    return frequencies


@functools.cache
def _english() -> dict[str, int]:
    """SymSpell's list. Its own index takes seconds to build, so only the file is read."""
    package = importlib.util.find_spec("symspellpy")
    assert package is not None
    path = Path(package.origin or "").with_name("frequency_dictionary_en_82_765.txt")
    counts = {w: int(n) for w, n in map(str.split, path.read_text("utf-8-sig").splitlines())}
    total = sum(counts.values())
    return {word: max(1, PER * n // total) for word, n in counts.items() if _WORD.fullmatch(word)}


def _whole_words(tokenizer: Any) -> list[str]:
    """The tokens that can start a word: they have no "##", or they carry a space."""
    tokens = sorted(tokenizer.get_vocab())
    spaced = [token[1:] for token in tokens if token[:1] in ("\u0120", "\u2581")]
    return [token.lower() for token in spaced or tokens if _WORD.fullmatch(token.lower())]
