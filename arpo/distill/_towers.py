"""Image towers. Each takes pixels from 0 to 1 and normalises them itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arpo.errors import ConfigError, require


class ConvTower(nn.Sequential):
    """A small convolutional network, quick enough to train adversarially on a CPU.

    It is made for images of about 32 pixels, and takes any image of 4 pixels or more.

    Args:
        dimension: The width of the text embeddings.
        width: The channels of the first layer. The number of parameters grows about as its square.

    Example:
        >>> ConvTower(64)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 64])
    """

    def __init__(self, dimension: int, *, width: int = 32) -> None:
        require(width >= 1, f"width must be at least 1, got {width}.")
        super().__init__(
            *_block(3, width, kernel=4, stride=4),
            *_block(width, width, kernel=3, stride=1),
            *_block(width, 2 * width, kernel=3, stride=2),
            _PoolToGrid(4),
            nn.Flatten(),
            nn.Linear(32 * width, width),
            nn.Linear(width, dimension),
        )
        # A large shared offset starts every cosine near 0. Without it, a scale of 100 makes the
        # first logits huge.
        nn.init.normal_(self[-1].bias)  # type: ignore[arg-type]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        return super().forward((images - 0.5).contiguous(memory_format=torch.channels_last))


class _PoolToGrid(nn.AdaptiveAvgPool2d):
    """Adaptive average pooling that does no work on features of the right size."""

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[-2:] == (self.output_size, self.output_size):
            return features
        return super().forward(features)


def _block(inputs: int, outputs: int, *, kernel: int, stride: int) -> list[nn.Module]:
    padding = 0 if kernel == stride else kernel // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class PretrainedTower(nn.Module):
    """The vision half of a CLIP or SigLIP. With visual prompts, only the prompts are tuned."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: Any, *, mean: Sequence[float], std: Sequence[float], prompts: int, size: int
    ) -> None:
        super().__init__()
        require(prompts >= 0, f"prompts cannot be negative, got {prompts}.")
        self.vision = network.vision_model
        self.projection = getattr(network, "visual_projection", nn.Identity())
        self.size = size
        self.is_resized: bool = size != network.config.vision_config.image_size
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        self.requires_grad_(not prompts)
        self.prompts = None
        if prompts:
            width = network.config.vision_config.hidden_size
            self.prompts = nn.Parameter(0.02 * torch.randn(prompts, width))
            self.vision.embeddings.register_forward_hook(self._append_prompts)

    def forward(self, images: Tensor) -> Tensor:
        pixels = (resized(images, self.size) - self.mean) / self.std
        states = self.vision(pixel_values=pixels, interpolate_pos_encoding=self.is_resized)
        return self.projection(states.pooler_output)

    def _append_prompts(self, module: nn.Module, inputs: object, patches: Tensor) -> Tensor:
        # The prompts go last, since CLIP reads its answer from the first token.
        assert self.prompts is not None
        prompts = self.prompts.to(patches).expand(patches.shape[0], -1, -1)
        return torch.cat([patches, prompts], 1)


def resized(images: Tensor, side: int) -> Tensor:
    """Resizes a batch to a square, differentiably."""
    if images.shape[-2:] == (side, side):
        return images
    return functional.interpolate(images, side, mode="bicubic", antialias=True)


def read_preprocessing(name: str, revision: str | None) -> dict[str, Any]:
    """Returns the settings of a model's image processor, with `image_mean` and `image_std`.

    The processor itself is not used: a tower normalises in torch, where attacks get gradients.
    """
    import transformers

    reader = transformers.ImageProcessingMixin
    preprocessing, _ = reader.get_image_processor_dict(name, revision=revision)
    if not {"image_mean", "image_std"} <= preprocessing.keys():
        raise ConfigError(f"{name} does not give image_mean and image_std for its images.")
    return preprocessing
