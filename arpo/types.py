"""The records that pass between packages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from arpo.errors import require

if TYPE_CHECKING:  # so that reading a file does not wait for torch
    from torch import Tensor

__all__ = ["Example"]

# Tasks key saliency by word and operators look it up, so both must split a text alike.
WORD = re.compile(r"[^\W\d_]++(?:['\u2019][^\W\d_]++)*+")


def occurrences(part: str, text: str) -> list[int]:
    """Returns each offset at which `part` starts in `text`, overlapping matches included.

    Readers and tasks both use this, so that they count `Example.occurrence` alike.
    """
    return [match.start() for match in re.finditer(f"(?={re.escape(part)})", text)]


@dataclass(frozen=True, slots=True)
class Example:
    """One row of data.

    Attributes:
        text: The user's text.
        label: The label as the training file spells it, or None.
        domain: The name of the domain that the row comes from.
        pair: A second text, for tasks on pairs.
        template: Wraps `text` when the model reads it, as in "Review: {text}". Never edited.
        protected: Parts of the texts that no operator may touch, such as an answer span.
        choices: The options of a multiple-choice row. `label` is the right one's index, from "0".
        answers: Every answer that counts as right, where there are several.
        occurrence: Which occurrence of `label` in the passage `pair` is the answer, from 0.
        tests: For code generation, a program that fails unless the code before it is right.
        weight: How much the row counts in training, beside the others. Scores ignore it.

    Example:
        >>> Example("Broke after a week.", "negative", domain="kitchen").label
        'negative'
    """

    text: str
    label: str | None = None
    domain: str = ""
    pair: str | None = None
    template: str = "{text}"
    protected: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    occurrence: int = 0
    tests: str = ""
    weight: float = 1.0

    def __post_init__(self) -> None:
        require(
            isinstance(self.text, str), f"A text must be a str, got {type(self.text).__name__}."
        )
        require(
            self.template.count("{text}") == 1,
            f"A template needs one {{text}}, got {self.template!r}.",
        )
        require(
            isinstance(self.weight, int | float) and 0 < self.weight < math.inf,
            f"A weight must be a finite float above 0, got {self.weight!r}.",
        )


Family = Literal["encoder", "encoder_decoder", "causal"]
NO_TOKEN = -100  # pads `Batch.answers`


class Head(NamedTuple):
    """What a task reads from the model. For each sequence, the logits of each kind are:

    - "sequence": `outputs` numbers from a trained layer.
    - "span": (tokens, 2) from a trained layer, for where an answer starts and ends.
    - "words": the language model's logits for the tokens `words`.
    - "tokens": the language model's log-probability of each of the batch's answer tokens.
    """

    kind: Literal["sequence", "span", "words", "tokens"]
    outputs: int = 2
    words: tuple[int, ...] = ()

    @property
    def is_trained(self) -> bool:
        """Whether the logits come from a new layer, and not from the language model's head."""
        return self.kind in ("sequence", "span")


class Batch(NamedTuple):
    """Tokenised rows. One row may be several sequences: its choices, or its passage's windows.

    Attributes:
        input_ids: (sequences, tokens), padded on the right.
        attention_mask: (sequences, tokens).
        token_type_ids: (sequences, tokens), if the model takes them.
        editable: (sequences, tokens). True on the user's text, and false on a template, a special
            token or padding.
        owner: (sequences,). The row that each sequence belongs to, in rising order.
        targets: Whatever the task's loss needs.
        answers: (sequences, answer tokens), for a "tokens" head.
        lengths: The lengths of each row's sequences. They are kept on the host, since counting
            them on an accelerator would make the host wait for it.
        keys: Each sequence's token ids as int32 bytes, on the host for the same reason.
    """

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor | None
    editable: Tensor
    owner: Tensor
    targets: Tensor
    answers: Tensor | None = None
    lengths: list[list[int]] | None = None
    keys: list[bytes] | None = None


class ModelOutput(NamedTuple):
    """The result of a forward pass.

    Attributes:
        logits: One entry for each sequence. `Head` gives the shapes.
        z_head: (rows, width). The features that the head reads.
        z_invariant: (rows, width). The domain-invariant features, if the model splits them.
        z_specific: (rows, width). The domain-specific features, if the model splits them.
    """

    logits: Tensor
    z_head: Tensor
    z_invariant: Tensor | None
    z_specific: Tensor | None


# Called with the name of a stage, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` callback that shows nothing."""
