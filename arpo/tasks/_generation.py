"""The task of writing a free-text answer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ConfigError, DataWarning, notify, require
from arpo.tasks._metrics import final_answer_match
from arpo.tasks._task import Model, Task, tasks
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import NO_TOKEN, Batch, Example, Head


@tasks.register("generation")
class Generation(Task):
    """Writes the text `label`. It is right if the final answer is: see `final_answer_match`.

    Args:
        max_new_tokens: The longest answer, in training and in generation.
        beams: 1 is greedy.
    """

    layout = "generation"
    head = Head("tokens")

    def __init__(self, tokeniser: Tokeniser, *, max_new_tokens: int = 256, beams: int = 1) -> None:
        super().__init__(tokeniser)
        require(min(max_new_tokens, beams) >= 1, "max_new_tokens and beams must be at least 1.")
        if tokeniser.family == "encoder":
            raise ConfigError(
                "An encoder cannot write text. Choose a causal or encoder-decoder model, as in "
                "--model HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self._beams = beams
        self.max_new_tokens = min(max_new_tokens, tokeniser.room)
        if tokeniser.family == "causal":  # the answer shares its positions with the text
            spare = max(tokeniser.room - tokeniser.max_length, tokeniser.room // 2)
            self.max_new_tokens = min(max_new_tokens, spare)
            tokeniser.max_length = min(tokeniser.max_length, tokeniser.room - self.max_new_tokens)
        self._cached_answers: dict[str, list[int]] = {}

    @property
    def longest_sequence(self) -> int:
        return self.tokeniser.max_length + self.max_new_tokens

    def encode(self, examples: Sequence[Example]) -> Batch:
        answers = [self._answer_tokens(row)[: self.max_new_tokens] for row in examples]
        return self.tokeniser.batch(self.sequences(examples), torch.empty(0), answers)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the mean negative log-probability of each row's answer tokens."""
        assert batch.answers is not None
        return -logits.sum(1) / (batch.answers != NO_TOKEN).sum(1)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the mean headroom of each row's answer tokens.

        A token is sure to be chosen until its probability p falls to one half.
        """
        assert batch.answers is not None
        others = -logits.expm1()  # 1 - p, since the logits are log p
        room = (logits * others - others.xlogy(others)).clamp_min(0)  # (1 - p) log(p / (1 - p))
        return room.sum(1) / (batch.answers != NO_TOKEN).sum(1)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[Any]:
        return [text.strip() for text in self._generate(model, examples)]

    def score(self, prediction: Any, example: Example) -> float:
        return float(final_answer_match(prediction, example.label or ""))

    def notify_of_cuts(self, examples: Sequence[Example]) -> None:
        super().notify_of_cuts(examples)
        cut = sum(len(self._answer_tokens(row)) > self.max_new_tokens for row in examples)
        if cut:
            notify(
                f"{cut} of {len(examples)} answers are longer than {self.max_new_tokens} tokens "
                "(task.options.max_new_tokens).",
                DataWarning,
            )

    def _generate(self, model: Model, examples: Sequence[Example], **options: Any) -> list[str]:
        return model.generate(
            self.encode(examples),
            max_new_tokens=self.max_new_tokens,
            num_beams=self._beams,
            **options,
        )

    def _continuation(self, row: Example) -> str:
        """Returns the text to write. In a causal model a space must part it from the prompt."""
        answer = row.label or ""
        if self.tokeniser.family == "causal" and not row.template[-1].isspace():
            return f" {answer}"
        return answer

    def _answer_tokens(self, row: Example) -> list[int]:
        text = self._continuation(row)
        tokenizer = self.tokeniser.tokenizer
        if text not in self._cached_answers:
            tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
            self._cached_answers[text] = [*tokens, tokenizer.eos_token_id]
        return self._cached_answers[text]
