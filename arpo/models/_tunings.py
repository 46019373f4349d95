"""What is trained beside the head."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import ExportError
from arpo.registry import Registry
from arpo.types import Head

# Runs the backbone, and returns the text's pooled state after each layer: (layers, sequences,
# width). Its argument is called with each state in turn, and stops the pass by returning True.
LayerReader = Callable[[Callable[[Tensor], bool] | None], Tensor]


class Tuning(Component, nn.Module):
    """A subclass writes `prefix` for vectors before the text, or `adapt` to change the body.

    Args:
        backbone: The frozen Hugging Face model. Read it, but do not keep it as an attribute.
        length: The number of vectors before the text.
        seed: For the first values of what is trained.

    Attributes:
        learning_rate: The default peak rate. A change to the body needs less than a prompt does.
        head_lr_factor: The default for the head's rate, as a multiple of that.
        fewest_rows: With fewer training rows, a closed-form head is by default left untuned.
        frozen_layers: How many of the lowest layers it leaves alone, with all that is below them.
            An encoder's states after those are cached, and attacks in training aim at them.
        replaces_head: Whether `answer` gives the logits, in place of every task's head.
        saves_buffers: Whether a run stores its buffers too, in whatever shapes they have by then.

    Example:
        >>> class OneVector(Tuning):
        ...     def __init__(self, backbone):
        ...         super().__init__(backbone, length=1)
        ...         self.vector = torch.nn.Parameter(torch.zeros(1, backbone.config.hidden_size))
        ...     def prefix(self):
        ...         return self.vector
        >>> backbone = transformers.AutoModel.from_pretrained("intfloat/e5-small-v2")
        >>> len(OneVector(backbone).prefix())
        1
    """

    _inputs: ClassVar[tuple[str, ...]] = ("backbone",)
    learning_rate: ClassVar[float] = 0.01
    head_lr_factor: ClassVar[float] = 1.0
    fewest_rows: ClassVar[int] = 0
    saves_buffers: ClassVar[bool] = False
    replaces_head: ClassVar[bool] = False
    frozen_layers = 0

    def __init__(self, backbone: nn.Module, *, length: int = 0, seed: int = 0) -> None:
        super().__init__()
        self.length = length
        self.seed = seed

    @property
    def has_row_prefix(self) -> bool:
        """Whether the subclass has written `row_prefix`."""
        return type(self).row_prefix is not Tuning.row_prefix

    def prefix(self) -> Tensor:
        """Returns (length, embedding width). It is not called where the length is 0."""
        raise NotImplementedError

    def row_prefix(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Returns (sequences, length, width). Write it for a prefix that depends on the text."""
        raise NotImplementedError

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns the DI and DS parts of (..., length, width), or None if it has no such split."""
        return None

    def shift(self, embeddings: Tensor) -> Tensor:
        """Returns what the model reads in place of the (sequences, tokens, width) embeddings."""
        return embeddings

    def adapt(self, body: nn.Module) -> None:
        """Adds hooks or layers to the model's own copy of the body, or unfreezes its weights.

        The copy shares its memory with the frozen model, so clone a weight before training it.
        """

    def answer(self, read_layers: LayerReader, head: Head) -> tuple[Tensor, Tensor]:
        """Returns the logits, and the (sequences, width) features that they came from.

        Write it for a tuning that `replaces_head`.

        Args:
            read_layers: Call it with None to get the text's pooled state after every layer, as
                (layers, sequences, width). Or pass a function, which gets each state in turn and
                returns True to skip the layers above.
            head: What the task reads.
        """
        raise NotImplementedError

    def rates(self) -> dict[nn.Parameter, float]:
        """Returns each parameter that learns at a multiple of `train.lr`, with that multiple."""
        return {}

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        """Builds the equal PEFT model on `base`, a stock copy of the backbone, for any export.

        Args:
            model: The `PromptedModel` that holds this tuning.
            base: It may be changed.
            **options: For PEFT's config.
        """
        raise ExportError(f"PEFT does not know {type(self).__name__}")


tunings: Registry[Tuning] = Registry("tuning", "arpo.tunings")
