"""An image-to-text model whose image tower is tuned, and whose language model is frozen."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from arpo._exporting import new_folder
from arpo._torch import process_state
from arpo.distill._losses import PADDING
from arpo.distill._model import TunedModel
from arpo.distill._modes import evaluating
from arpo.distill._towers import resized
from arpo.errors import ConfigError, require
from arpo.models import loading

_TOWER_NAMES = ("vision_model", "vision_tower", "image_encoder", "encoder")
_MAX_CAPTION_TOKENS = 64


@dataclass(frozen=True, kw_only=True)
class CaptionFormat:
    """How a model is asked for a caption, and which tokens surround the caption.

    Attributes:
        inputs: The processor's tensors for the prompt and one blank image.
        start: The tokens that come before a caption.
        end: The token that ends a caption.
        separator: The text between the prompt and a caption, such as a space.
    """

    inputs: dict[str, Tensor]
    start: list[int]
    end: int
    separator: str = ""


@dataclass(frozen=True, kw_only=True)
class CaptionerSource:
    """An image-to-text model whose processor has been read, but not its weights.

    `open_captioner` makes one. `processors` are the objects that an export saves beside the model.
    """

    name: str
    revision: str | None
    processors: tuple[Any, ...]
    tokenizer: Any
    image_processor: Any
    format: CaptionFormat

    @property
    def image_size(self) -> int:
        return self.format.inputs["pixel_values"].shape[-1]

    @property
    def crops(self) -> bool:
        """Whether the model was trained on central squares, and not on stretched images."""
        return bool(getattr(self.image_processor, "do_center_crop", False))

    def load(self) -> "Captioner":
        """Reads the weights, and returns the model in evaluation mode."""
        import transformers

        with loading(self.name):
            network = transformers.AutoModelForImageTextToText.from_pretrained(
                self.name,
                revision=self.revision,
                dtype=torch.float32,
                trust_remote_code=False,
                use_safetensors=True,
            )
        return Captioner(self, network).to(process_state().device).eval()

    def tokens(self, captions: Sequence[str]) -> Tensor:
        """Returns each caption's tokens and the end token, padded to shape (captions, tokens)."""
        texts = [self.format.separator + caption for caption in captions]
        # Special tokens are dropped: a caption that spells one must not ask for another image.
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        rows = []
        for tokens in self.tokenizer(texts, add_special_tokens=False)["input_ids"]:
            kept = [token for token in tokens if token not in special]
            rows.append(torch.tensor([*kept[:_MAX_CAPTION_TOKENS], self.format.end]))
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)


class Captioner(TunedModel):
    """Writes captions for images in [0, 1]. `open_captioner(name).load()` makes one."""

    tower: "_CaptionerTower"

    def __init__(self, source: CaptionerSource, network: Any) -> None:
        super().__init__()
        self.source = source
        self.network = network.requires_grad_(False)
        self.tower = _CaptionerTower(source, network).requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        """Sets the mode of the tower. The frozen language model stays in evaluation mode."""
        super().train(False)
        self.training = mode
        self.tower.train(mode)
        return self

    @torch.no_grad()
    def caption(self, images: Tensor, *, max_tokens: int = 30) -> list[str]:
        """Returns a caption for each image, by greedy decoding."""
        with evaluating(self):
            generated = self.network.generate(
                **self._inputs(images),
                do_sample=False,
                num_beams=1,
                max_new_tokens=max_tokens,
            )
        return [self._decode(tokens) for tokens in generated.tolist()]

    def forward(self, images: Tensor, tokens: Tensor) -> Tensor:
        """Returns the logits of each token given the earlier ones: (n, tokens, vocabulary)."""
        inputs = self._inputs(images)
        caption_format = self.source.format
        start = torch.tensor(caption_format.start, device=tokens.device).expand(len(tokens), -1)
        # Padding comes last, where no real token attends to it, so any valid token can replace it.
        previous = tokens[:, :-1]
        ids = torch.cat([start, previous.where(previous >= 0, caption_format.end)], 1)

        if self.network.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = ids
        else:
            inputs["input_ids"] = ids
            inputs["attention_mask"] = torch.ones_like(ids)
            inputs |= self._extended_token_types(inputs, ids.shape[1])
        return self.network(**inputs).logits[:, -tokens.shape[1] :]

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder for `AutoModelForImageTextToText` and `AutoProcessor`."""
        with new_folder(folder) as staging:
            self.network.save_pretrained(staging)
            for processor in self.source.processors:
                processor.save_pretrained(staging)

    def _inputs(self, images: Tensor) -> dict[str, Tensor]:
        """Returns the network's inputs that ask for a caption of each image."""
        inputs = {
            key: value.to(self.device).repeat_interleave(len(images), 0)
            for key, value in self.source.format.inputs.items()
        }
        pixels = self.tower.pixels(images.to(self.device))
        inputs["pixel_values"] = pixels.reshape(inputs["pixel_values"].shape)
        return inputs

    def _extended_token_types(self, inputs: dict[str, Tensor], length: int) -> dict[str, Tensor]:
        """Returns any token type ids among the inputs, extended from the prompt to the caption."""
        # PaliGemma attends in both directions where the type is 0, and causally where it is 1.
        caption_type = 1 if self.network.config.model_type == "paligemma" else 0
        return {
            key: nn.functional.pad(types, (0, length - types.shape[1]), value=caption_type)
            for key, types in inputs.items()
            if key.endswith("token_type_ids")
        }

    def _decode(self, tokens: list[int]) -> str:
        """Returns the text of a generated sequence, without the prompt or what follows the end."""
        start = self.source.format.start
        end = self.source.format.end
        if tokens[: len(start)] == start:
            tokens = tokens[len(start) :]
        if end in tokens:
            tokens = tokens[: tokens.index(end)]
        return self.source.tokenizer.decode(tokens, skip_special_tokens=True).strip()


class CaptionScorer(nn.Module):
    """Maps images to the logits of their captions' tokens. Adversaries take it as a classifier."""

    def __init__(self, model: Captioner, captions: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.tower = model.tower
        self.training = model.training
        self.tokens = model.source.tokens(captions).to(model.device)

    def forward(self, images: Tensor) -> Tensor:
        require(
            len(images) == len(self.tokens),
            "In captioning a batch is attacked whole, so the `mixture` adversary cannot be used.",
        )
        return self.model(images, self.tokens)


class _CaptionerTower(nn.Module):
    """The vision encoder inside an image-to-text network, with the processor's normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, source: CaptionerSource, network: nn.Module) -> None:
        super().__init__()
        self.vision = _find_vision_encoder(source.name, network)
        self.size = source.image_size
        mean = 0.0
        std = 1.0
        if getattr(source.image_processor, "do_normalize", True):
            mean = source.image_processor.image_mean
            std = source.image_processor.image_std
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def pixels(self, images: Tensor) -> Tensor:
        """Resizes and normalises images as the processor would, but differentiably."""
        return (resized(images, self.size) - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        """Returns the states of all the patches as one vector, which is what FARE compares."""
        return self.vision(pixel_values=self.pixels(images)).last_hidden_state.flatten(1)


def _find_vision_encoder(model_name: str, network: nn.Module) -> nn.Module:
    for tower_name in _TOWER_NAMES:
        for path, module in network.named_modules():
            if path.rpartition(".")[2] == tower_name:
                return module
    raise ConfigError(f"{model_name} has no image tower called any of {_TOWER_NAMES}.")
