"""Measures how much each word of a row matters to a model, by deleting one word at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from arpo.perturb._words import editable_words
from arpo.types import Example

Saliency = Mapping[str, float]  # by word. A higher score matters more.


class _Deletion(NamedTuple):
    word: str
    remainder: Example


def deletion_saliency(
    examples: Sequence[Example], losses: Callable[[Sequence[Example]], list[float]]
) -> list[dict[str, float]]:
    """Returns, for each row, its loss without each of its words. A repeated word takes the highest.

    `losses` must be given one version of every row. So call i deletes word i of each, and passes
    whole any row that has fewer words.
    """
    deletions_by_row = [list(_deletions(example)) for example in examples]
    saliency: list[dict[str, float]] = [{} for _ in examples]
    for index in range(max(map(len, deletions_by_row))):
        batch = [
            deletions[index] if index < len(deletions) else _Deletion("", example)
            for deletions, example in zip(deletions_by_row, examples, strict=True)
        ]
        batch_losses = losses([deletion.remainder for deletion in batch])
        for scores, deletion, loss in zip(saliency, batch, batch_losses, strict=True):
            scores[deletion.word] = max(loss, scores.get(deletion.word, loss))
    return saliency


def _deletions(row: Example) -> Iterator[_Deletion]:
    for start, end, _ in editable_words(row.text, row.protected):
        yield _Deletion(row.text[start:end], replace(row, text=row.text[:start] + row.text[end:]))
    pair = row.pair or ""
    for start, end, _ in editable_words(pair, row.protected):
        yield _Deletion(pair[start:end], replace(row, pair=pair[:start] + pair[end:]))
