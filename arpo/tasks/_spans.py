"""Extractive question answering, in which the answer is a span of the passage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from arpo.tasks._metrics import exact_match, token_f1
from arpo.tasks._task import Model, Task, by_row, tasks
from arpo.tasks._tokeniser import Tokeniser, Tokens
from arpo.types import Batch, Example, Head, occurrences

# What the targets say of a token, as a start or as an end of the answer.
_OUTSIDE = 0
_PASSAGE = 1
_GOLD = 2
_MASKED = -1e4  # a logit that has no weight in a softmax, and unlike -inf gives no NaN


class _Span(NamedTuple):
    score: float
    first: int  # the indices of its first and last token
    last: int


@tasks.register("extractive_qa")
class ExtractiveQA(Task):
    """Finds the answer to the question `text` in the passage `pair`.

    A long passage is read in windows. One softmax spans them all, so their scores can be compared.
    """

    layout = "extractive_qa"
    metric = "f1"
    head = Head("span")

    def __init__(self, tokeniser: Tokeniser, *, max_answer_length: int = 30) -> None:
        super().__init__(tokeniser)
        self._max_answer_length = max_answer_length

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        return [self.tokeniser.windows(tokens) for tokens in self.tokeniser.whole(examples)]

    def encode(self, examples: Sequence[Example]) -> Batch:
        # PEFT's question answering drops the token types, so an export must not depend on them.
        return super().encode(examples)._replace(token_type_ids=None)

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """Returns (sequences, tokens, 2) marks of the passage and the answer's start and end."""
        marks = []
        wholes = self.tokeniser.whole(examples)
        for row, whole, windows in zip(examples, wholes, self.sequences(examples), strict=True):
            answer_ends = _answer_tokens(row, whole)
            marks += [_marks(tokens, answer_ends) for tokens in windows]
        return torch.nn.utils.rnn.pad_sequence(marks, batch_first=True, padding_value=_OUTSIDE)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the mean cross-entropy of the start and the end, over all of a row's windows."""
        passage = _masked_by_row(logits, batch, batch.targets >= _PASSAGE).logsumexp((1, 2))
        gold = _masked_by_row(logits, batch, batch.targets == _GOLD).logsumexp((1, 2))
        # A row whose answer no token covers has nothing to teach.
        answered = by_row(batch.targets, batch.owner, _OUTSIDE).amax((1, 2)) == _GOLD
        return ((passage - gold) * answered).mean(-1)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the mean headroom of the start and the end, each a choice among the tokens."""
        gold = _masked_by_row(logits, batch, batch.targets == _GOLD).flatten(1, 2)
        others = _masked_by_row(logits, batch, batch.targets == _PASSAGE).flatten(1, 2)
        slopes = (others.logsumexp(1) - gold.logsumexp(1)).sigmoid()
        return ((gold.amax(1) - others.amax(1)).clamp_min(0) * slopes).mean(-1)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[str]:
        batch = self.encode(examples)
        logits = model(batch).logits.masked_fill(batch.targets == _OUTSIDE, -torch.inf)
        best_spans = iter(_best_spans(logits.cpu(), self._max_answer_length))
        answers = []
        for row, windows in zip(examples, self.sequences(examples), strict=True):
            spans = [next(best_spans) for _ in windows]
            best = max(spans, key=lambda span: span.score)
            tokens = windows[spans.index(best)]
            text = (row.pair or "")[tokens["start"][best.first] : tokens["end"][best.last]]
            answers.append(text.strip() if best.score > -torch.inf else "")
        return answers

    def score(self, prediction: str, example: Example) -> float:
        return max(token_f1(prediction, answer) for answer in _answers(example))

    def metrics(self, predictions: Sequence[str], examples: Sequence[Example]) -> dict[str, float]:
        exact = sum(
            any(exact_match(prediction, answer) for answer in _answers(row))
            for prediction, row in zip(predictions, examples, strict=True)
        )
        return super().metrics(predictions, examples) | {"exact_match": exact / len(examples)}


def _marks(tokens: Tokens, answer_ends: Tokens) -> Tensor:
    """Returns one window's (tokens, 2) targets."""
    marks = np.full((len(tokens), 2), _PASSAGE)
    if len(answer_ends):
        marks[tokens[:, None] == answer_ends] = _GOLD
    marks[tokens["part"] != 1] = _OUTSIDE
    return torch.tensor(marks)


def _masked_by_row(logits: Tensor, batch: Batch, kept: Tensor) -> Tensor:
    """Returns (rows, windows, tokens, 2) logits, in which all but the `kept` ones are masked."""
    return by_row(logits.masked_fill(~kept, _MASKED), batch.owner, _MASKED)


def _best_spans(logits: Tensor, longest: int) -> list[_Span]:
    """Returns each sequence's best span of at most `longest` tokens."""
    starts, ends = logits.unbind(-1)  # (sequences, tokens)
    padded_ends = torch.nn.functional.pad(ends, (0, longest - 1), value=-torch.inf)
    ends_after_start = padded_ends.unfold(1, longest, 1)  # (sequences, tokens, longest)
    scores, indices = (starts[..., None] + ends_after_start).flatten(1).max(1)
    spans = []
    for score, index in zip(scores.tolist(), indices.tolist(), strict=True):
        first, offset = divmod(index, longest)
        spans.append(_Span(score, first, first + offset))
    return spans


def _answers(row: Example) -> tuple[str, ...]:
    return row.answers or (row.label or "",)


def _answer_tokens(row: Example, whole: Tokens) -> Tokens:
    """Returns the answer's first and last token, or no token if the passage lacks it.

    The answer is searched for each time, since an edit to the passage moves it.
    """
    places = occurrences(row.label, row.pair or "") if row.label else []
    if not places:
        return whole[:0]
    start = places[min(row.occurrence, len(places) - 1)]
    end = start + len(row.label or "")
    inside = whole[(whole["part"] == 1) & (whole["end"] > start) & (whole["start"] < end)]
    return inside[[0, -1]] if len(inside) else inside
