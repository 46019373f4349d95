"""Rows that are cut, or that the tokenizer cannot read."""

import warnings
from collections import Counter

import pytest
import tokenizers
import torch
import transformers

from arpo.errors import ArpoWarning
from arpo.tasks import Tokeniser
from arpo.types import Example

THAI = "อาหารอร่อยมากและบริการดี"
UNREADABLE = ["😀😀", THAI, f"{THAI} ! ! !", "😀 😀 😀 great", "", "  ", "\u200b"]
READABLE = ["the plot was great", "great plot 😀", "!"]
LONG = "great " * 200


def test_unreadable_rows_are_those_of_mostly_unknown_tokens_or_none(build):
    task = build("bert").task
    for template in ("{text}", "was it great ? the plot was {text}"):
        rows = [Example(text, template=template) for text in READABLE + UNREADABLE]
        assert [row.text for row in task.tokeniser.unreadable(rows)] == UNREADABLE


def test_a_tokenizer_of_bytes_reads_every_script():
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    of_bytes = tokenizers.ByteLevelBPETokenizer({byte: at for at, byte in enumerate(alphabet)}, [])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=of_bytes._tokenizer)
    tokeniser = Tokeniser(tokenizer, "causal", 128, 128, torch.device("cpu"))
    rows = [Example(text) for text in ("😀😀", THAI, "")]
    assert tokeniser.unreadable(rows) == rows[2:]


def test_counts_are_exact_and_add_up_over_blocks(build):
    task = build("bert").task
    rows = [Example(f"great plot {'!' * (number % 7)}") for number in range(5000)]
    rows[1] = Example(LONG)
    rows[2500] = Example(THAI)
    rows[4999] = Example("😀")
    counts = task.reading_faults(rows[:3000]) + task.reading_faults(rows[3000:])
    assert counts == task.reading_faults(rows)
    assert [counts[key] for key in ("rows", "cut", "unreadable")] == [5000, 1, 2]
    with pytest.warns(ArpoWarning) as caught:
        task.notify_of_reading(counts)
    cut, unreadable = (str(warning.message) for warning in caught)
    assert cut.startswith("1 of 5000 rows are cut")
    assert unreadable.startswith(f"2 of 5000 rows are unreadable, such as '{THAI}', '😀'.")
    with warnings.catch_warnings(action="error"):
        task.notify_of_cuts(rows[2:100])
        task.notify_of_reading(Counter())


def test_a_passage_that_is_read_in_windows_is_not_cut(build):
    counts = build("bert", "extractive_qa").task.reading_faults([Example("plot", pair=LONG)])
    assert counts == Counter(rows=1)
