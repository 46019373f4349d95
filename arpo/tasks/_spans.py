from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from arpo.tasks._metrics import exact_match, token_f1
from arpo.tasks._task import Model, Task, by_row, tasks
from arpo.tasks._tokeniser import Tokeniser, Tokens
from arpo.types import Batch, Example, Head, occurrences

_OUTSIDE, _PASSAGE, _GOLD = 0, 1, 2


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
        self._longest = max_answer_length

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        return [self.tokeniser.windows(tokens) for tokens in self.tokeniser.whole(examples)]

    def encode(self, examples: Sequence[Example]) -> Batch:
        # PEFT's question answering drops the token types, so an export must not depend on them.
        return super().encode(examples)._replace(token_type_ids=None)

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """(sequences, tokens, 2): which tokens are in the passage, and start or end the answer."""
        marks = []
        wholes = self.tokeniser.whole(examples)
        for row, whole, windows in zip(examples, wholes, self.sequences(examples), strict=True):
            ends = _answer_tokens(row, whole)
            for tokens in windows:
                gold = (tokens[:, None] == ends) if len(ends) else np.zeros((len(tokens), 2), bool)
                marks.append(torch.tensor((tokens["part"] == 1)[:, None] * (_PASSAGE + gold)))
        return torch.nn.utils.rnn.pad_sequence(marks, batch_first=True, padding_value=_OUTSIDE)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        def total(least: int) -> Tensor:
            kept = logits.masked_fill(batch.targets < least, -1e4)
            return by_row(kept, batch.owner, -1e4).logsumexp((1, 2))

        # A row whose answer no token covers has nothing to teach.
        answered = by_row(batch.targets, batch.owner, _OUTSIDE).amax((1, 2)) == _GOLD
        return ((total(_PASSAGE) - total(_GOLD)) * answered).mean(-1)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """The mean over the start and the end, each of which is a choice among the tokens."""

        def scores(kept: Tensor) -> Tensor:
            return by_row(logits.masked_fill(~kept, -1e4), batch.owner, -1e4).flatten(1, 2)

        gold, others = scores(batch.targets == _GOLD), scores(batch.targets == _PASSAGE)
        slopes = (others.logsumexp(1) - gold.logsumexp(1)).sigmoid()
        return ((gold.amax(1) - others.amax(1)).clamp_min(0) * slopes).mean(-1)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[str]:
        batch = self.encode(examples)
        logits = model(batch).logits.masked_fill(batch.targets == _OUTSIDE, -torch.inf)
        starts, ends = logits.cpu().unbind(-1)
        # For each start, the ends from there to the longest answer.
        reach = torch.nn.functional.pad(ends, (0, self._longest - 1), value=-torch.inf)
        scores, spans = (starts[..., None] + reach.unfold(1, self._longest, 1)).flatten(1).max(1)
        best = iter(zip(scores.tolist(), spans.tolist(), strict=True))
        answers = []
        for row, windows in zip(examples, self.sequences(examples), strict=True):
            tokens, (score, span) = max(zip(windows, best, strict=False), key=lambda w: w[1][0])
            first, more = divmod(span, self._longest)
            text = (row.pair or "")[tokens["start"][first] : tokens["end"][first + more]]
            answers.append(text.strip() if score > -torch.inf else "")
        return answers

    def score(self, prediction: str, example: Example) -> float:
        return max(token_f1(prediction, answer) for answer in _answers(example))

    def metrics(self, predictions: Sequence[str], examples: Sequence[Example]) -> dict[str, float]:
        exact = sum(
            any(exact_match(prediction, answer) for answer in _answers(row))
            for prediction, row in zip(predictions, examples, strict=True)
        )
        return super().metrics(predictions, examples) | {"exact_match": exact / len(examples)}


def _answers(row: Example) -> tuple[str, ...]:
    return row.answers or (row.label or "",)


def _answer_tokens(row: Example, whole: Tokens) -> Tokens:
    """The answer's first and last token, or none. Edits move an answer, so it is found anew."""
    places = occurrences(row.label, row.pair or "") if row.label else []
    if not places:
        return whole[:0]
    start = places[min(row.occurrence, len(places) - 1)]
    end = start + len(row.label or "")
    inside = whole[(whole["part"] == 1) & (whole["end"] > start) & (whole["start"] < end)]
    return inside[[0, -1]] if len(inside) else inside
