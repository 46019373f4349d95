"""Turns examples into padded batches. Each row is tokenised once, and cached."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arpo.errors import ConfigError
from arpo.tasks._cutting import middle_of
from arpo.types import NO_TOKEN, Batch, Example, Family, occurrences

# A record for each token. `part` is 0 in the user's text, 1 in their pair and -1 elsewhere, and
# `start` and `end` count characters within that part.
Tokens = NDArray[np.void]
_TOKEN = np.dtype(
    [
        ("id", "i4"),
        ("type", "i1"),
        ("part", "i1"),
        ("start", "i4"),
        ("end", "i4"),
        ("editable", "?"),
    ]
)
_MOST_REMEMBERED_TOKENS = 5_000_000
_CHARACTERS_PER_TOKEN = 128  # far more than any token has


class Tokeniser:
    """A Hugging Face tokenizer that knows which tokens come from the user's text.

    Attributes:
        room: How many of the model's positions are left after any trained prefix.
        max_length: The most tokens of input in a sequence.
        input_prefix: The words that the model expects before each text and its template.
        both_ends: Whether a longer text keeps its start and its end, or only its start.

    Example:
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", read_corpus("books.tsv"))
        >>> (tokens,) = model.tasks["main"].tokeniser.whole([Example("great plot")])
        >>> int(tokens["editable"].sum())
        2
    """

    def __init__(
        self,
        tokenizer: Any,
        family: Family,
        room: int,
        max_length: int,
        device: torch.device,
        input_prefix: str = "",
        *,
        both_ends: bool = False,
    ) -> None:
        self.both_ends = both_ends
        self.input_prefix = input_prefix
        self.tokenizer = tokenizer
        self.family = family
        self.device = device
        self.room = room
        self.max_length = min(max_length, room)
        self._unknown_id = tokenizer.unk_token_id
        self._special_ids = [
            token for token in tokenizer.all_special_ids if token != self._unknown_id
        ]
        # A tokenizer that puts no special token between two texts gets a line break there.
        special_in_a_pair = tokenizer.num_special_tokens_to_add(pair=True)
        self.separator = "" if special_in_a_pair > tokenizer.num_special_tokens_to_add() else "\n"
        self._has_types = family == "encoder" and "token_type_ids" in tokenizer.model_input_names
        self._remembered: dict[object, Tokens] = {}
        self._remembered_tokens = 0

    def share_memory(self, other: "Tokeniser") -> None:
        """Uses the cache of another tokeniser, which must be for the same backbone."""
        self._remembered = other._remembered

    def leading(self, examples: Sequence[Example]) -> list[Tokens]:
        """Returns what `whole` does, but stops early in a very long text.

        Such a text still has more tokens than `cut` will keep.
        """
        return self.whole(list(map(self._shortened, examples)))

    def kept(self, examples: Sequence[Example]) -> list[Tokens]:
        """Returns the tokens that the model reads of each row, at most `max_length`."""
        rows = list(map(self._shortened, examples))
        sequences = []
        for row, tokens in zip(rows, self.whole(rows), strict=True):
            if self.both_ends and row.pair is None and len(tokens) > self.max_length:
                sequences.append(self._without_the_middle(tokens, row.text))
            else:
                sequences.append(self.cut(tokens))
        return sequences

    def whole(self, examples: Sequence[Example]) -> list[Tokens]:
        """Returns every token of each row, however many there are."""
        if self._remembered_tokens > _MOST_REMEMBERED_TOKENS:
            self._remembered = {}
            self._remembered_tokens = 0
        keys = [(row.text, row.pair, row.template, row.protected) for row in examples]
        new = {
            key: row for key, row in zip(keys, examples, strict=True) if key not in self._remembered
        }
        if new:
            inputs = [self._input(row) for row in new.values()]
            encodings = self.tokenizer(inputs, verbose=False).encodings
            for (key, row), encoding in zip(new.items(), encodings, strict=True):
                self._remembered[key] = self._records(row, encoding)
                self._remembered_tokens += len(encoding)
        return [self._remembered[key] for key in keys]

    def unreadable(self, examples: Sequence[Example]) -> list[Example]:
        """Returns the rows whose texts give no token, or mostly the unknown one."""
        rows = zip(examples, self.leading(examples), strict=True)
        return [row for row, tokens in rows if not self._is_readable(row, tokens)]

    def cut(self, tokens: Tokens) -> Tokens:
        """Cuts a sequence to `max_length`, the longer of its texts first. A template stays."""
        if len(tokens) <= self.max_length:
            return tokens
        text = np.flatnonzero(tokens["part"] == 0)
        pair = np.flatnonzero(tokens["part"] == 1)
        budget = self._budget(len(tokens) - len(text) - len(pair))
        text_length = min(len(text), max(budget - len(pair), (budget + 1) // 2))
        return np.delete(tokens, np.concatenate([text[text_length:], pair[budget - text_length :]]))

    def windows(self, tokens: Tokens) -> list[Tokens]:
        """Returns sequences that each hold the text and a stretch of the pair.

        The stretches overlap by a third, and the text takes at most half of a sequence.
        """
        if len(tokens) <= self.max_length:
            return [tokens]
        text = np.flatnonzero(tokens["part"] == 0)
        pair = np.flatnonzero(tokens["part"] == 1)
        budget = self._budget(len(tokens) - len(text) - len(pair))
        text_length = min(len(text), budget // 2)
        size = budget - text_length
        overlap = size // 3
        windows = []
        for start in range(0, max(1, len(pair) - overlap), size - overlap):
            left_out = np.concatenate([text[text_length:], pair[:start], pair[start + size :]])
            windows.append(np.delete(tokens, left_out))
        return windows

    def batch(
        self,
        rows: Sequence[Sequence[Tokens]],
        targets: Tensor,
        answers: Sequence[Sequence[int]] | None = None,
    ) -> Batch:
        """Pads the sequences of each row. `answers` has the answer tokens of each sequence."""
        sequences = [tokens for row in rows for tokens in row]
        lengths = torch.tensor(list(map(len, sequences)))
        table = np.zeros((len(sequences), int(lengths.max())), _TOKEN)
        table["id"] = self.tokenizer.pad_token_id or 0
        for line, tokens in zip(table, sequences, strict=True):
            line[: len(tokens)] = tokens

        def column(name: str, dtype: type) -> Tensor:
            return torch.from_numpy(table[name].astype(dtype)).to(self.device)

        attention_mask = (torch.arange(table.shape[1]) < lengths[:, None]).long()
        owner = torch.repeat_interleave(torch.tensor([len(row) for row in rows]))
        return Batch(
            input_ids=column("id", np.int64),
            attention_mask=attention_mask.to(self.device),
            token_type_ids=column("type", np.int64) if self._has_types else None,
            editable=column("editable", np.bool_),
            owner=owner.to(self.device),
            targets=targets.to(self.device),
            answers=None if answers is None else padded(answers, NO_TOKEN).to(self.device),
            lengths=[list(map(len, row)) for row in rows],
            keys=[tokens["id"].tobytes() for tokens in sequences],
        )

    def _shortened(self, row: Example) -> Example:
        """Drops characters that are sure to be cut, so that a huge text is cheap to tokenise."""
        most = _CHARACTERS_PER_TOKEN * self.max_length
        if len(row.text) + len(row.pair or "") <= most:
            return row
        text = _start(row.text, most)
        if row.pair is not None:
            return replace(row, text=text, pair=_start(row.pair, most))
        if self.both_ends:
            text += _end(row.text[len(text) :], most)
        return replace(row, text=text)

    def _without_the_middle(self, tokens: Tokens, text: str) -> Tokens:
        places = np.flatnonzero(tokens["part"] == 0)
        room = self._budget(len(tokens) - len(places))
        middle = middle_of(text, tokens["end"][places].tolist(), room)
        return np.delete(tokens, places[middle.start : middle.stop])

    def _is_readable(self, row: Example, tokens: Tokens) -> bool:
        is_users = tokens["part"] >= 0
        if not is_users.any() or not (row.text.strip() or (row.pair or "").strip()):
            return False
        is_unknown = is_users & (tokens["id"] == self._unknown_id)
        if not is_unknown.any():
            return True
        if 2 * is_unknown.sum() > is_users.sum():
            return False
        # One unknown token may stand for a whole sentence of Thai, so characters count as well.
        lost = 0
        letters_read = 0
        for part, text in enumerate((row.text, row.pair or "")):
            in_part = tokens["part"] == part
            characters = list(text[: tokens["end"][in_part].max(initial=0)])
            for start, end in tokens[in_part & is_unknown][["start", "end"]].tolist():
                lost += len(text[start:end].strip())
                characters[start:end] = " " * (end - start)
            letters_read += sum(map(str.isalnum, characters))
        return letters_read >= lost

    def _budget(self, fixed: int) -> int:
        """Returns how many tokens are left for the texts, beside `fixed` other ones."""
        if fixed + 2 > self.max_length:
            raise ConfigError(
                f"The template and special tokens take {fixed} of the {self.max_length} tokens of "
                "a row, which leaves none for its text. Raise data.max_length."
            )
        return self.max_length - fixed

    def _input(self, row: Example) -> str | tuple[str, str]:
        first = self.input_prefix + row.template.replace("{text}", row.text)
        return first if row.pair is None else (first, self.separator + row.pair)

    def _records(self, row: Example, encoding: Any) -> Tokens:
        """Turns the tokenizer's `Encoding` of a row into `Tokens`."""
        tokens = np.zeros(max(1, len(encoding)), _TOKEN)
        tokens["part"] = -1
        if not len(encoding):  # an empty text, and a tokenizer that adds nothing to it
            tokens["id"] = self.tokenizer.eos_token_id or 0
            return tokens
        tokens["id"] = encoding.ids
        tokens["type"] = encoding.type_ids
        segment = np.array([-1 if index is None else index for index in encoding.sequence_ids])
        # The tokenizer's offsets also count the prefix, the template and the separator.
        before_text = len(self.input_prefix) + row.template.index("{text}")
        shifts = np.where(segment == 0, before_text, len(self.separator))
        start, end = np.array(encoding.offsets).T - shifts
        tokens["start"] = start.clip(0)
        tokens["end"] = end
        for part, text in enumerate((row.text, row.pair or "")):
            inside = (segment == part) & (end > 0) & (start < len(text))
            tokens["part"][inside] = part
            for phrase in filter(None, row.protected):
                for offset in occurrences(phrase, text):
                    inside &= (end <= offset) | (start >= offset + len(phrase))
            tokens["editable"] |= inside
        tokens["editable"] &= ~np.isin(tokens["id"], self._special_ids)
        return tokens


def _start(text: str, most: int) -> str:
    """Returns the text up to its `most`-th non-blank character. A tokenizer may skip blanks."""
    if len(text) <= most:
        return text
    match = re.match(rf"(?:\s*+\S){{{most}}}", text)
    return match[0] if match else text


def _end(text: str, most: int) -> str:
    return _start(text[::-1], most)[::-1]


def padded(lists: Sequence[Sequence[int]], fill: int) -> Tensor:
    width = max(map(len, lists))
    return torch.tensor([list(values) + [fill] * (width - len(values)) for values in lists])
