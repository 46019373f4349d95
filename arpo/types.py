"""The records that cross packages."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from arpo.errors import require

__all__ = ["Example"]

# Tasks key saliency by word and operators look it up, so both must split a text alike.
WORD = re.compile(r"[^\W\d_]++(?:['\u2019][^\W\d_]++)*+")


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
    """

    text: str
    label: str | None = None
    domain: str = ""
    pair: str | None = None
    template: str = "{text}"
    protected: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(
            isinstance(self.text, str), f"A text must be a str, got {type(self.text).__name__}."
        )
        require(
            self.template.count("{text}") == 1,
            f"A template needs one {{text}}, got {self.template!r}.",
        )


class Batch(NamedTuple):
    """Tokenised rows, padded on the right. The first four are (rows, tokens)."""

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor | None
    editable: Tensor  # True on the user's own text: not a template, special token or padding
    labels: Tensor  # (rows,), -1 where there is none


class ModelOutput(NamedTuple):
    """The features are (rows, hidden). A tuning with no split has no DI and DS features."""

    logits: Tensor
    z_head: Tensor  # what the head reads
    z_invariant: Tensor | None
    z_specific: Tensor | None


# Called with the name of a stage, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass
