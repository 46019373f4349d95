"""Classification, and the base class of the tasks that choose one option."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from arpo.errors import ConfigError, unknown
from arpo.tasks._metrics import f1_and_matthews
from arpo.tasks._task import Model, Task, tasks
from arpo.tasks._tokeniser import Tokeniser, Tokens
from arpo.types import Batch, Example, Head


class Decision(Task):
    """A task with one right option in each row. Its targets are that option's index, or -1."""

    has_margins = True

    def options(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the (rows, options) logits that the loss is taken on."""
        return logits

    def standings(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns (rows, options) scores whose highest is the answer, after any thresholds."""
        return self.options(logits, batch)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        scores = self.options(logits, batch)
        return torch.nn.functional.cross_entropy(scores, batch.targets, reduction="none")

    def margins(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the right option's score less the best other one's. Positive means right."""
        scores = self.standings(logits, batch)
        right = batch.targets[:, None]
        right_score = scores.gather(-1, right)[:, 0]
        best_other_score = scores.scatter(-1, right, -torch.inf).amax(-1)
        return right_score - best_other_score

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        # The loss changes 1 - p times as fast as the margin, where p is the right option's share.
        margins = self.margins(logits, batch)
        slopes = -torch.expm1(-self.losses(logits, batch))
        return margins.clamp_min(0) * slopes

    def merits(self, margins: Tensor) -> Tensor:
        return (margins > 0).float()

    def _decide(self, model: Model, examples: Sequence[Example]) -> list[int]:
        batch = self.encode(examples)
        return self.standings(model(batch).logits, batch).argmax(-1).tolist()


@tasks.register("classification")
class Classification(Decision):
    """One label for a text, or for a pair of texts.

    Args:
        label_words: The word that the language model says for each label, in place of a trained
            head. A label that is left out is its own word. An encoder-decoder always uses words,
            since PEFT cannot put a prompt before its head.

    Attributes:
        shares: The labels' shares that the model's logits include as a prior, if they are known.
        thresholds: If there are any, the answer is argmax(probabilities / thresholds).
    """

    layout = "classification"
    fitted = ("shares", "thresholds")  # the attributes that training sets, and a run stores
    shares: list[float] | None = None
    thresholds: list[float] | None = None

    def __init__(
        self,
        tokeniser: Tokeniser,
        *,
        labels: Sequence[str],
        label_words: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(tokeniser)
        self._name_classes(labels)
        self.untrained_loss = math.log(len(labels))
        if label_words or tokeniser.family == "encoder_decoder":
            self.head = Head("words", words=self._word_tokens(label_words or {}))
        else:
            self.head = Head("sequence", len(labels))

    @classmethod
    def facts(cls, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
        return {"labels": list(labels)}

    def with_labels(self, labels: Sequence[str]) -> Self:
        """Returns a copy that tokenises alike, for logits with a column for each of `labels`."""
        other = copy.copy(self)
        other._name_classes(labels)
        other.shares = None
        other.thresholds = None
        return other

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        if self.head.kind == "words" and self.tokeniser.family == "encoder":
            mask = self.tokeniser.tokenizer.mask_token
            examples = [
                row if mask in row.template else replace(row, template=f"{mask}: {row.template}")
                for row in examples
            ]
        return super().sequences(examples)

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([self._indices.get(row.label, -1) for row in examples])

    def standings(self, logits: Tensor, batch: Batch) -> Tensor:
        return self._over_thresholds(self.options(logits, batch))

    def decode(self, logits: Tensor) -> list[str]:
        return super().decode(self._over_thresholds(logits))

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        return torch.where(batch.targets < 0, logits.argmax(-1), batch.targets)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[str]:
        return [self.labels[index] for index in self._decide(model, examples)]

    def score(self, prediction: str, example: Example) -> float:
        return float(prediction == example.label)

    def metrics(self, predictions: Sequence[str], examples: Sequence[Example]) -> dict[str, float]:
        f1, matthews = f1_and_matthews([row.label for row in examples], predictions)
        return super().metrics(predictions, examples) | {"f1": f1, "matthews": matthews}

    def guessing_score(self, examples: Sequence[Example]) -> float:
        return max(Counter(row.label for row in examples).values()) / len(examples)

    def _over_thresholds(self, logits: Tensor) -> Tensor:
        if self.thresholds is None:
            return logits
        return logits - logits.new_tensor(self.thresholds).log()

    def _name_classes(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self.classes = len(labels)
        self._indices: dict[str | None, int] = {label: index for index, label in enumerate(labels)}

    def _word_tokens(self, words: Mapping[str, str]) -> tuple[int, ...]:
        """Returns each label's first token that is not blank, and that no other's word has."""
        for label in words:
            if label not in self.labels:
                raise ConfigError(f"task.label_words: {unknown('label', label, self.labels)}")
        tokenizer = self.tokeniser.tokenizer
        spelled = {label: str(words.get(label, label)) for label in self.labels}
        pieces = {
            label: tokenizer.encode(f" {word}", add_special_tokens=False)
            for label, word in spelled.items()
        }
        chosen = []
        words_with_token = Counter(token for tokens in pieces.values() for token in set(tokens))
        for label, tokens in pieces.items():
            unique = [token for token in tokens if words_with_token[token] == 1]
            free = [token for token in unique if tokenizer.decode(token).strip()]
            if not free:
                raise ConfigError(
                    f"Every token of the label word {spelled[label]!r} is also in another label's "
                    f"word. Give it another, as in task.label_words.{label}=WORD."
                )
            chosen.append(free[0])
        return tuple(chosen)
