from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import notify
from arpo.types import WORD, Batch, Example


class Classification:
    """One label for a text, or for a pair of texts."""

    def __init__(
        self, tokenizer: Any, labels: Sequence[str], max_length: int, device: torch.device
    ) -> None:
        self.labels, self.max_length = list(labels), max_length
        self._tokenizer, self._device = tokenizer, device
        self._label_ids: dict[str | None, int] = {
            label: index for index, label in enumerate(labels)
        }
        self._special = torch.tensor(
            [i for i in tokenizer.all_special_ids if i != tokenizer.unk_token_id]
        )

    def encode(self, examples: Sequence[Example]) -> Batch:
        tokens = self._tokenize(examples, self.max_length)
        editable = [
            [
                _is_editable(row, part, span)
                for part, span in zip(encoding.sequence_ids, encoding.offsets, strict=True)
            ]
            for row, encoding in zip(examples, tokens.encodings, strict=True)
        ]
        ids = torch.tensor(tokens["input_ids"])
        types = tokens.get("token_type_ids")
        return Batch(
            ids.to(self._device),
            torch.tensor(tokens["attention_mask"], device=self._device),
            None if types is None else torch.tensor(types, device=self._device),
            (torch.tensor(editable) & ~torch.isin(ids, self._special)).to(self._device),
            self.targets(examples),
        )

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor(
            [self._label_ids.get(row.label, -1) for row in examples], device=self._device
        )

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,)."""
        return torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none")

    def notify_of_cuts(self, examples: Sequence[Example]) -> None:
        chunks = (examples[start : start + 1024] for start in range(0, len(examples), 1024))
        masks = (
            mask
            for chunk in chunks
            for mask in self._tokenize(chunk, self.max_length + 1)["attention_mask"]
        )
        if cut := sum(sum(mask) > self.max_length for mask in masks):
            notify(
                f"{cut} of {len(examples)} rows are cut to {self.max_length} tokens "
                "(data.max_length)."
            )

    def word_scores(
        self, examples: Sequence[Example], token_scores: Tensor
    ) -> list[dict[str, float]]:
        """For each row, its words with the highest of their tokens' (rows, tokens) scores."""
        encodings = self._tokenize(examples, self.max_length).encodings
        result = []
        for row, encoding, scores in zip(examples, encodings, token_scores.tolist(), strict=True):
            words: dict[str, float] = {}
            for part, text in enumerate(_segments(row)):
                for word in WORD.finditer(text):
                    tokens = {encoding.char_to_token(at, part) for at in range(*word.span())} - {
                        None
                    }
                    words[word[0]] = max(
                        [words.get(word[0], 0.0), *(scores[token] for token in tokens)]
                    )
            result.append(words)
        return result

    def _tokenize(self, examples: Sequence[Example], max_length: int) -> Any:
        inputs = [parts if len(parts) == 2 else parts[0] for parts in map(_segments, examples)]
        return self._tokenizer(
            inputs, padding=True, padding_side="right", truncation=True, max_length=max_length
        )


def _segments(example: Example) -> tuple[str, ...]:
    first = example.template.replace("{text}", example.text)
    return (first,) if example.pair is None else (first, example.pair)


def _is_editable(example: Example, part: int | None, span: tuple[int, int]) -> bool:
    if part is None:
        return False
    text, shift = (
        (example.text, example.template.index("{text}")) if part == 0 else (example.pair or "", 0)
    )
    start, end = span[0] - shift, span[1] - shift
    if end <= 0 or start >= len(text):
        return False
    # An occurrence overlaps the token if it fits in this window around it.
    return not any(
        kept and kept in text[max(0, start - len(kept) + 1) : end + len(kept) - 1]
        for kept in example.protected
    )
