"""A pretrained image model, such as a ResNet or DINOv2, as the tower beside a text encoder."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from arpo.distill._towers import read_preprocessing
from arpo.errors import ConfigError
from arpo.models import loading

_TIMM_RESNETS = re.compile(r"resnet(18|34|50|101|152)")
# Applied in order, these turn the name of a weight in timm into its name in transformers.
_TIMM_RENAMINGS = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


class _Backbone(NamedTuple):
    """A network, and the mean and standard deviation that its pixels are normalised by."""

    network: Any
    mean: Sequence[float]
    std: Sequence[float]


class BackboneTower(nn.Module):
    """A pretrained image model, and a new projection to the width of the text embeddings.

    It runs at the size of the images that it is given. `align` fits the projection.

    Args:
        name: A Hugging Face image model or one of timm's plain ResNets, or the folder of one.
        dimension: The width of the text embeddings.
        revision: The model's branch, tag or commit.

    Example:
        >>> config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        >>> transformers.ResNetModel(config).save_pretrained("resnet")
        >>> _ = transformers.ConvNextImageProcessor().save_pretrained("resnet")
        >>> BackboneTower("resnet", 64)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 64])
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, dimension: int, *, revision: str | None = None) -> None:
        super().__init__()
        with loading(name):
            self.backbone, mean, std = _load(name, revision)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        self._forward_options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.backbone.forward).parameters:
            self._forward_options["interpolate_pos_encoding"] = True  # for any image size

        config = self.backbone.config
        width = config.hidden_sizes[-1] if hasattr(config, "hidden_sizes") else config.hidden_size
        self.projection = nn.Linear(width, dimension)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()

    def features(self, images: Tensor) -> Tensor:
        """Returns what the projection reads: the pooled output, or the first token's state."""
        pixels = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        output = self.backbone(pixel_values=pixels, **self._forward_options)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            return output.last_hidden_state[:, 0]
        return pooled.flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.features(images))


def _load(name: str, revision: str | None) -> _Backbone:
    from transformers.utils import cached_file

    config = json.loads(Path(cached_file(name, "config.json", revision=revision)).read_bytes())
    if "pretrained_cfg" in config:
        return _load_from_timm(name, revision, config)
    return _load_from_transformers(name, revision, config)


def _load_from_transformers(
    name: str, revision: str | None, config: Mapping[str, Any]
) -> _Backbone:
    import transformers

    network, report = transformers.AutoModel.from_pretrained(
        name,
        revision=revision,
        dtype=torch.float32,
        trust_remote_code=False,
        use_safetensors=True,
        output_loading_info=True,
    )
    if network.main_input_name != "pixel_values":
        raise ConfigError(f"{name} is a {config.get('model_type')} model, not one of images alone.")
    if any(key.startswith("pooler.") for key in report["missing_keys"]):
        network.pooler = None  # a ViT that was saved as a classifier has none
    preprocessing = read_preprocessing(name, revision)
    return _Backbone(network, preprocessing["image_mean"], preprocessing["image_std"])


def _load_from_timm(name: str, revision: str | None, config: Mapping[str, Any]) -> _Backbone:
    """Reads a timm ResNet into the ResNet class of transformers, since timm needs torchvision."""
    import transformers
    from transformers.utils import cached_file

    if not _TIMM_RESNETS.fullmatch(config.get("architecture", "")):
        raise ConfigError(
            f"Of timm's models only the plain ResNets are read, and {name} is none. Build it "
            "with timm, and pass the module as the tower."
        )
    weights = safetensors.torch.load_file(cached_file(name, "model.safetensors", revision=revision))
    network = transformers.ResNetModel(_resnet_config(weights))
    without_head = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    network.load_state_dict({_renamed(key): value for key, value in without_head.items()})
    preprocessing = config["pretrained_cfg"]
    return _Backbone(network, preprocessing["mean"], preprocessing["std"])


def _resnet_config(weights: Mapping[str, Tensor]) -> Any:
    """Infers a ResNet's architecture from timm's weights, named as in "layer1.0.conv2.weight"."""
    import transformers

    is_bottleneck = "layer1.0.conv3.weight" in weights
    last_convolution = "conv3" if is_bottleneck else "conv2"
    widths = []
    depths = []
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        widths.append(len(weights[f"{stage}.0.{last_convolution}.weight"]))
        blocks = {key.split(".")[1] for key in weights if key.startswith(stage)}
        depths.append(len(blocks))
    return transformers.ResNetConfig(
        embedding_size=len(weights["conv1.weight"]),
        hidden_sizes=widths,
        depths=depths,
        layer_type="bottleneck" if is_bottleneck else "basic",
    )


def _renamed(key: str) -> str:
    for pattern, replacement in _TIMM_RENAMINGS.items():
        key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key
