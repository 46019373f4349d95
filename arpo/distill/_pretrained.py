"""A Hugging Face CLIP or SigLIP, loaded by name and saved again."""

import json
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo._torch import process_state
from arpo.distill._export import new_folder
from arpo.distill._model import ImageTextModel
from arpo.distill._towers import PretrainedTower
from arpo.errors import ConfigError, ExportError, require
from arpo.models import load_tokenizer, loading, pinned

_FAMILIES = ("clip", "siglip")


@dataclass(frozen=True)
class Pretrained:
    """All that is known of an image-text model before its weights are read."""

    name: str
    revision: str | None
    config: Any
    tokenizer: Any
    preprocessing: dict[str, Any]
    side: int = 0

    @property
    def image_size(self) -> int:
        return self.side or self.config.vision_config.image_size

    @property
    def crops(self) -> bool:
        """CLIP was trained on central squares, and SigLIP on whole images, stretched."""
        return self.preprocessing.get("do_center_crop") or False

    @property
    def dimension(self) -> int:
        if self.config.model_type == "clip":
            return self.config.projection_dim
        return self.config.text_config.projection_size

    def load(self, *, tower: nn.Module | None = None, prompts: int = 0) -> "PretrainedModel":
        """Reads the weights.

        Args:
            tower: Takes the place of the model's own image tower.
            prompts: Freezes its own tower, and tunes so many visual prompt tokens instead.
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
            mean, std = self.preprocessing["image_mean"], self.preprocessing["image_std"]
            tower = PretrainedTower(
                network, mean=mean, std=std, prompts=prompts, size=self.image_size
            )
        else:
            del network.vision_model
        device = process_state().device
        return PretrainedModel(self, network.to(device), tower.to(device)).eval()

    def encode(self, network: Any, texts: list[str]) -> Tensor:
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
        self._save_network = network.save_pretrained
        self._has_own_tower = hasattr(network, "vision_model")

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder for `AutoModel.from_pretrained`, `AutoProcessor` and `pipeline`."""
        tower = self.tower
        if not self._has_own_tower or tower.prompts is not None or tower.is_resized:
            raise ExportError(
                "transformers has no class for visual prompts, another tower or another image "
                "size. Use export_onnx instead."
            )
        settings = json.dumps(self.source.preprocessing, indent=2)
        with new_folder(folder) as whole:
            self._save_network(whole)
            self.source.tokenizer.save_pretrained(whole)
            (whole / "preprocessor_config.json").write_text(settings, encoding="utf-8")

    def _origin(self) -> dict[str, object]:
        source = self.source
        return {"crop": source.crops, "text_model": source.name, "revision": source.revision}


def open_pretrained(name: str, *, revision: str | None = None, image_size: int = 0) -> Pretrained:
    """Finds a CLIP or SigLIP on the Hugging Face Hub, or in a folder.

    Args:
        name: Its name, or its folder.
        revision: Its branch, tag or commit.
        image_size: The side that its tower runs at, with interpolated positions. 0 is its own.

    Example:
        >>> open_pretrained("google/siglip-base-patch16-224").crops
        False
    """
    import transformers

    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if config.model_type not in _FAMILIES:
            raise ConfigError(f"{name} is a {config.model_type} model, not a CLIP or a SigLIP.")
        tokenizer = load_tokenizer(name, revision)
        # Only the settings are read: normalising is done in torch, where attacks can see it.
        reader = transformers.ImageProcessingMixin
        preprocessing, _ = reader.get_image_processor_dict(name, revision=revision)
    if not {"image_mean", "image_std"} <= preprocessing.keys():
        raise ConfigError(f"{name} does not give image_mean and image_std for its images.")
    patch = config.vision_config.patch_size
    if image_size < 0 or image_size % patch:
        raise ConfigError(f"image_size must be a multiple of {patch} for {name}, got {image_size}.")
    return Pretrained(*pinned(name, revision), config, tokenizer, preprocessing, image_size)
