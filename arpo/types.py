"""The records that cross packages."""

from __future__ import annotations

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
    """Where `part` starts in `text`. Readers and tasks must count `Example.occurrence` alike."""
    return [match.start() for match in re.finditer(f"(?={re.escape(part)})", text)]


@dataclass(frozen=True, slots=True)
class Example:
    """One row of data.

    Attributes:
        text: The user's text.
        label: As the training file spells it, or None.
        domain: The name of where the row comes from.
        pair: A second text, for tasks on pairs.
        template: Wraps `text` when the model reads it, as in "Review: {text}". Never edited.
        protected: Parts of the texts that no operator may touch, such as an answer span.
        choices: For multiple choice. `label` is then the right one's position, from "0".
        answers: Every answer that counts as right, where there are several.
        occurrence: Which occurrence of `label` in the passage `pair` is the answer, from 0.
        tests: A program that fails unless the code before it is right.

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

    def __post_init__(self) -> None:
        require(
            isinstance(self.text, str), f"A text must be a str, got {type(self.text).__name__}."
        )
        require(
            self.template.count("{text}") == 1,
            f"A template needs one {{text}}, got {self.template!r}.",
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
        return self.kind in ("sequence", "span")


class Batch(NamedTuple):
    """Tokenised rows. One row may be several sequences: its choices, or its passage's windows.

    The first four fields are (sequences, tokens), and padded on the right.
    """

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor | None
    editable: Tensor  # True on the user's own text: not a template, special token or padding
    owner: Tensor  # (sequences,): the row of each, in rising order
    targets: Tensor  # whatever the task's loss needs
    answers: Tensor | None = None  # (sequences, answer tokens), for a "tokens" head
    # Of each row's sequences. Counting them on an accelerator would make the host wait for it.
    lengths: list[list[int]] | None = None
    keys: list[bytes] | None = None  # each sequence's tokens as int32, for the same reason


class ModelOutput(NamedTuple):
    """Logits are by sequence, and features (rows, width). Only a split model has DI and DS."""

    logits: Tensor
    z_head: Tensor  # what the head reads
    z_invariant: Tensor | None
    z_specific: Tensor | None


# Called with the name of a stage, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass
