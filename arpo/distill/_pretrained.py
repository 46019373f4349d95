"""A Hugging Face CLIP or SigLIP, loaded by name and saved again."""

import json
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo._exporting import new_folder
from arpo._torch import process_state
from arpo.distill._model import ImageTextModel
from arpo.distill._towers import PretrainedTower, read_preprocessing
from arpo.errors import ConfigError, ExportError, require
from arpo.models import load_tokenizer, loading, pinned

_FAMILIES = ("clip", "siglip")


@dataclass(frozen=True)
class Pretrained:
    """A CLIP or SigLIP whose settings have been read, but not its weights. `load` reads those."""

    name: str
    revision: str | None
    config: Any
    tokenizer: Any
    preprocessing: dict[str, Any]
    side: int = 0  # the image size to run at, where 0 is the published one

    @property
    def image_size(self) -> int:
        return self.side or self.config.vision_config.image_size

    @property
    def crops(self) -> bool:
        """Whether it was trained on central squares, as CLIP, or stretched images, as SigLIP."""
        return self.preprocessing.get("do_center_crop") or False

    @property
    def dimension(self) -> int:
        """The width of the text and image embeddings."""
        if self.config.model_type == "clip":
            return self.config.projection_dim
        return self.config.text_config.projection_size

    def load(self, *, tower: nn.Module | None = None, prompts: int = 0) -> "PretrainedModel":
        """Reads the weights, and returns the model in evaluation mode.

        Args:
            tower: A module to use in place of the model's image tower.
            prompts: The number of visual prompt tokens to tune. With any, the tower is frozen.
        """
        import transformers

        require(tower is None or not prompts, "Visual prompts need the model's own image tower.")
        with loading(self.name):
            network = transformers.AutoModel.from_pretrained(
                self.name,
                revision=self.revision,
                dtype=torch.float32,
                trust_remote_code=False,
                use_safetensors=True,
            )
        if tower is None:
            tower = PretrainedTower(
                network,
                mean=self.preprocessing["image_mean"],
                std=self.preprocessing["image_std"],
                prompts=prompts,
                size=self.image_size,
            )
        else:
            del network.vision_model
        device = process_state().device
        return PretrainedModel(self, network.to(device), tower.to(device)).eval()

    def encode(self, network: Any, texts: list[str]) -> Tensor:
        """Returns the text embeddings of a network that `load` has read."""
        # SigLIP reads its last position, so it needs the full padding that it was trained with.
        tokens = self.tokenizer(
            texts,
            padding="max_length" if self.config.model_type == "siglip" else True,
            max_length=self.config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        ).to(network.logit_scale.device)
        features = network.get_text_features(
            input_ids=tokens["input_ids"], attention_mask=tokens.get("attention_mask")
        )
        # transformers 5 returns an output object.
        return features if isinstance(features, Tensor) else features.pooler_output


class PretrainedModel(ImageTextModel):
    """An `ImageTextModel` whose text encoder, scale and bias are those of `source`."""

    def __init__(self, source: Pretrained, network: Any, tower: nn.Module) -> None:
        bias = getattr(network, "logit_bias", torch.zeros(()))
        super().__init__(
            tower,
            lambda texts: source.encode(network, texts),
            scale=network.logit_scale.exp().item(),
            bias=bias.item(),
        )
        self.source = source
        # The network is not a submodule, or its text encoder would be trained with the tower.
        self._save_network = network.save_pretrained
        self._has_published_tower = hasattr(network, "vision_model")

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder for `AutoModel.from_pretrained`, `AutoProcessor` and `pipeline`."""
        tower = self.tower
        if not self._has_published_tower or tower.prompts is not None or tower.is_resized:
            raise ExportError(
                "transformers has no class for visual prompts, another tower or another image "
                "size. Use export_onnx instead."
            )
        settings = json.dumps(self.source.preprocessing, indent=2)
        with new_folder(folder) as staging:
            self._save_network(staging)
            self.source.tokenizer.save_pretrained(staging)
            (staging / "preprocessor_config.json").write_text(settings, encoding="utf-8")

    def _usage_facts(self) -> dict[str, object]:
        source = self.source
        return {"crop": source.crops, "text_model": source.name, "revision": source.revision}


def open_pretrained(name: str, *, revision: str | None = None, image_size: int = 0) -> Pretrained:
    """Finds a CLIP or SigLIP on the Hugging Face Hub, or in a folder.

    Args:
        name: The model's name, or its folder.
        revision: The model's branch, tag or commit.
        image_size: The side in pixels that the tower runs at, with interpolated position
            embeddings. 0 is the published size.

    Example:
        >>> open_pretrained("google/siglip-base-patch16-224").crops
        False
    """
    import transformers

    with loading(name):
        config = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        if config.model_type not in _FAMILIES:
            raise ConfigError(f"{name} is a {config.model_type} model, not a CLIP or a SigLIP.")
        tokenizer = load_tokenizer(name, revision)
        preprocessing = read_preprocessing(name, revision)
    patch = config.vision_config.patch_size
    if image_size < 0 or image_size % patch:
        raise ConfigError(f"image_size must be a multiple of {patch} for {name}, got {image_size}.")
    name, revision = pinned(name, revision)
    return Pretrained(name, revision, config, tokenizer, preprocessing, image_size)
