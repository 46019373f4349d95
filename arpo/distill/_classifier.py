"""The classifier that an image tower and a set of text embeddings make together."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from arpo.errors import require


class ZeroShotClassifier(nn.Module):
    """Maps images in [0, 1] to logits, by comparing them with fixed text embeddings.

    Args:
        tower: A module from images to embeddings.
        texts: The text embeddings times the inverse temperature, with shape (classes, width).
        bias: A constant that is added to every logit.
    """

    texts: Tensor

    def __init__(self, tower: nn.Module, texts: Tensor, bias: float) -> None:
        super().__init__()
        self.tower = tower
        self.bias = bias
        self.register_buffer("texts", texts)
        self.training = tower.training

    def forward(self, images: Tensor) -> Tensor:
        embeddings = self.tower(images)
        expected = (len(images), self.texts.shape[1])
        found = tuple(embeddings.shape) if isinstance(embeddings, Tensor) else type(embeddings)
        require(
            found == expected,
            f"The image tower must return a tensor of shape {expected}, as wide as the text "
            f"embeddings, got {found}.",
        )
        # Scaled by 100, the rounding of a half-precision cosine would swamp small margins.
        with torch.autocast(images.device.type, enabled=False):
            return functional.normalize(embeddings.float(), dim=-1) @ self.texts.T + self.bias
