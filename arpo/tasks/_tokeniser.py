"""From examples to padded batches. Each row is tokenised once, and remembered."""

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
    """A Hugging Face tokenizer that knows which tokens are the user's own.

    Attributes:
        room: The positions that the prefix leaves.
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
        self.tokenizer, self.family, self.device = tokenizer, family, device
        self.room, self.max_length = room, min(max_length, room)
        self._special = [i for i in tokenizer.all_special_ids if i != tokenizer.unk_token_id]
        self._unknown = tokenizer.unk_token_id
        marks_pairs = (
            tokenizer.num_special_tokens_to_add(True) > tokenizer.num_special_tokens_to_add()
        )
        self.separator = "" if marks_pairs else "\n"
        self._has_types = family == "encoder" and "token_type_ids" in tokenizer.model_input_names
        self._remembered: dict[object, Tokens] = {}
        self._remembered_tokens = 0

    def share_memory(self, other: "Tokeniser") -> None:
        """Takes over what another has tokenised, on the same backbone."""
        self._remembered = other._remembered

    def leading(self, examples: Sequence[Example]) -> list[Tokens]:
        """As `whole`, but of a very long text only more than `cut` will keep."""
        return self.whole(list(map(self._shortened, examples)))

    def kept(self, examples: Sequence[Example]) -> list[Tokens]:
        """The tokens that the model reads of each row."""
        rows = list(map(self._shortened, examples))
        sequences = []
        for row, tokens in zip(rows, self.whole(rows), strict=True):
            if self.both_ends and row.pair is None and len(tokens) > self.max_length:
                sequences.append(self._without_the_middle(tokens, row.text))
            else:
                sequences.append(self.cut(tokens))
        return sequences

    def whole(self, examples: Sequence[Example]) -> list[Tokens]:
        """Every token of each row."""
        if self._remembered_tokens > _MOST_REMEMBERED_TOKENS:
            self._remembered, self._remembered_tokens = {}, 0
        keys = [(row.text, row.pair, row.template, row.protected) for row in examples]
        new = {
            key: row for key, row in zip(keys, examples, strict=True) if key not in self._remembered
        }
        if new:
            encodings = self.tokenizer(
                list(map(self._input, new.values())), verbose=False
            ).encodings
            for (key, row), encoding in zip(new.items(), encodings, strict=True):
                self._remembered[key] = self._records(row, encoding)
                self._remembered_tokens += len(encoding)
        return [self._remembered[key] for key in keys]

    def unreadable(self, examples: Sequence[Example]) -> list[Example]:
        """The rows whose own texts give no token, or mostly the unknown one."""
        rows = zip(examples, self.leading(examples), strict=True)
        return [row for row, tokens in rows if not self._reads(row, tokens)]

    def cut(self, tokens: Tokens) -> Tokens:
        """Shortens the longer of the user's texts first. The template stays whole."""
        if len(tokens) <= self.max_length:
            return tokens
        first, second = (np.flatnonzero(tokens["part"] == part) for part in (0, 1))
        budget = self._budget(len(tokens) - len(first) - len(second))
        kept = min(len(first), max(budget - len(second), (budget + 1) // 2))
        return np.delete(tokens, np.concatenate([first[kept:], second[budget - kept :]]))

    def windows(self, tokens: Tokens) -> list[Tokens]:
        """Sequences that each hold the text and a stretch of the pair. They overlap by a third."""
        if len(tokens) <= self.max_length:
            return [tokens]
        first, second = (np.flatnonzero(tokens["part"] == part) for part in (0, 1))
        budget = self._budget(len(tokens) - len(first) - len(second))
        kept = min(len(first), budget // 2)
        size = budget - kept
        return [
            np.delete(tokens, np.concatenate([first[kept:], second[:at], second[at + size :]]))
            for at in range(0, max(1, len(second) - size // 3), size - size // 3)
        ]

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
        ids, types, editable = (
            torch.from_numpy(table[name].astype(np.int64)) for name in ("id", "type", "editable")
        )
        fields = (
            ids,
            (torch.arange(ids.shape[1]) < lengths[:, None]).long(),
            types if self._has_types else None,
            editable.bool(),
            torch.repeat_interleave(torch.tensor(list(map(len, rows)))),
            targets,
            None if answers is None else padded(answers, NO_TOKEN),
        )
        moved: Any = (None if field is None else field.to(self.device) for field in fields)
        return Batch(*moved)._replace(
            lengths=[list(map(len, row)) for row in rows],
            keys=[tokens["id"].tobytes() for tokens in sequences],
        )

    def _shortened(self, row: Example) -> Example:
        most = _CHARACTERS_PER_TOKEN * self.max_length
        if len(row.text) + len(row.pair or "") <= most:
            return row
        text = _start(row.text, most)
        if self.both_ends and row.pair is None:
            text += _start(row.text[len(text) :][::-1], most)[::-1]
        return replace(row, text=text, pair=_start(row.pair, most))

    def _without_the_middle(self, tokens: Tokens, text: str) -> Tokens:
        places = np.flatnonzero(tokens["part"] == 0)
        room = self._budget(len(tokens) - len(places))
        middle = middle_of(text, tokens["end"][places].tolist(), room)
        return np.delete(tokens, places[middle.start : middle.stop])

    def _reads(self, row: Example, tokens: Tokens) -> bool:
        is_users = tokens["part"] >= 0
        if not is_users.any() or not (row.text.strip() or (row.pair or "").strip()):
            return False
        is_unknown = is_users & (tokens["id"] == self._unknown)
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
        tokens = np.zeros(max(1, len(encoding)), _TOKEN)
        tokens["part"] = -1
        if not len(encoding):  # an empty text, and a tokenizer that adds nothing to it
            tokens["id"] = self.tokenizer.eos_token_id or 0
            return tokens
        tokens["id"], tokens["type"] = encoding.ids, encoding.type_ids
        segment = np.array([-1 if index is None else index for index in encoding.sequence_ids])
        before_text = len(self.input_prefix) + row.template.index("{text}")
        shifts = np.where(segment == 0, before_text, len(self.separator))
        start, end = np.array(encoding.offsets).T - shifts
        tokens["start"], tokens["end"] = start.clip(0), end
        for part, text in enumerate((row.text, row.pair or "")):
            inside = (segment == part) & (end > 0) & (start < len(text))
            tokens["part"][inside] = part
            for kept in filter(None, row.protected):
                for at in occurrences(kept, text):
                    inside &= (end <= at) | (start >= at + len(kept))
            tokens["editable"] |= inside
        tokens["editable"] &= ~np.isin(tokens["id"], self._special)
        return tokens


def _start(text: Any, most: int) -> Any:
    """With so many characters that are not blank, since a tokenizer may skip those."""
    found = text and len(text) > most and re.match(rf"(?:\s*+\S){{{most}}}", text)
    return found[0] if found else text


def padded(lists: Sequence[Sequence[int]], fill: int) -> Tensor:
    width = max(map(len, lists))
    return torch.tensor([[*values, *[fill] * (width - len(values))] for values in lists])
