"""A Hugging Face image-to-text model, before its weights are read: its pixels and its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from arpo._torch import process_state
from arpo.distill._captioner import Captioner
from arpo.distill._losses import PADDING
from arpo.errors import ConfigError
from arpo.models import load_tokenizer, loading, pinned

_CHAT_PROMPT = "Describe this image in one short sentence."
_STAND_IN = "A cat"
_MOST_TOKENS = 64


@dataclass(frozen=True)
class CaptionerSource:
    """`inputs` are the processor's for one blank image. `start` and `end` go round a caption."""

    name: str
    revision: str | None
    processors: tuple[Any, ...]
    tokenizer: Any
    images: Any
    inputs: dict[str, Tensor]
    start: list[int]
    end: int
    space: str

    @property
    def image_size(self) -> int:
        return self.inputs["pixel_values"].shape[-1]

    @property
    def crops(self) -> bool:
        return bool(getattr(self.images, "do_center_crop", False))

    def load(self) -> Captioner:
        """Reads the weights."""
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
        """(captions, tokens), each with its end token, and padded."""
        texts = [self.space + caption for caption in captions]
        rows = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        # A caption that spells a special token must not ask for another image.
        special = {*self.tokenizer.all_special_ids} - {self.tokenizer.unk_token_id}
        rows = [[token for token in row if token not in special][:_MOST_TOKENS] for row in rows]
        ended = [torch.tensor([*row, self.end]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(ended, batch_first=True, padding_value=PADDING)


def writes_captions(name: str, revision: str | None) -> bool:
    import transformers

    with loading(name):
        config = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def open_captioner(
    name: str, *, revision: str | None = None, prompt: str | None = None, image_size: int = 0
) -> CaptionerSource:
    """Finds an image-to-text model on the Hugging Face Hub, or in a folder.

    Image splitting is turned off. The result's `load()` gives a model for `Distiller`, whose
    `caption(images)` writes captions.

    Args:
        name: Its name, or its folder.
        revision: Its branch, tag or commit.
        prompt: What it is asked. By default a chat model is asked for one short sentence.
        image_size: Runs SmolVLM or Idefics3 at a smaller side, on fewer tokens. 0 is its own.

    Example:
        >>> try:
        ...     open_captioner("google/siglip-base-patch16-224")
        ... except arpo.errors.ConfigError as error:
        ...     print(error)
        google/siglip-base-patch16-224 is not an image-to-text model.
    """
    import transformers

    if not writes_captions(name, revision):
        raise ConfigError(f"{name} is not an image-to-text model.")
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if config.model_type == "vision-encoder-decoder":
            images = transformers.AutoImageProcessor.from_pretrained(name, **options)
            tokenizer = load_tokenizer(name, revision)
            processors: tuple[Any, ...] = images, tokenizer
        else:
            processors = (transformers.AutoProcessor.from_pretrained(name, **options),)
            images, tokenizer = processors[0].image_processor, processors[0].tokenizer
    if hasattr(images, "do_image_splitting"):
        images.do_image_splitting = False
    if image_size:
        _resize(processors[0], config, image_size)

    processor, blank = processors[0], Image.new("RGB", (64, 64))
    if getattr(processor, "chat_template", None):
        text, space, end = _chat(processor, prompt or _CHAT_PROMPT)
        bos = tokenizer.bos_token
        inputs = processor(
            images=[blank],
            text=[text],
            add_special_tokens=not (bos and text.startswith(bos)),
            return_tensors="pt",
        )
        start = inputs["input_ids"][0].tolist()
    else:
        inputs, start = _plain(processor, tokenizer, config, blank, prompt)
        space = ""
        end = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    pixels = inputs.get("pixel_values", torch.empty(0, 0, 0))
    if (
        pixels.shape[-3:] != (3, pixels.shape[-1], pixels.shape[-1])
        or pixels.shape[:-3].numel() > 1
    ):
        raise ConfigError(
            f"{name} cuts an image into tiles or patches before its model sees it, so an attack "
            "cannot reach the pixels. Choose a model that takes an image whole."
        )
    tensors = {key: value for key, value in inputs.items() if isinstance(value, Tensor)}
    return CaptionerSource(
        *pinned(name, revision), processors, tokenizer, images, tensors, start, end, space
    )


def _resize(processor: Any, config: Any, side: int) -> None:
    if config.model_type not in ("idefics3", "smolvlm"):
        raise ConfigError(f"A {config.model_type} model runs only at its own image_size.")
    unit = config.vision_config.patch_size * config.scale_factor
    if side < 0 or side % unit:
        raise ConfigError(f"image_size must be a multiple of {unit} for this model, got {side}.")
    processor.image_seq_len = (side // unit) ** 2
    processor.image_processor.size = {"longest_edge": side}
    processor.image_processor.max_image_size = {"longest_edge": side}


def _chat(processor: Any, prompt: str) -> tuple[str, str, int]:
    """The question in the model's template, what parts it from the answer, and the answer's end."""
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    answer = {"role": "assistant", "content": [{"type": "text", "text": _STAND_IN}]}
    question = processor.apply_chat_template([asked], add_generation_prompt=True)
    before, _, after = processor.apply_chat_template([asked, answer]).rpartition(_STAND_IN)
    tokenizer = processor.tokenizer
    closing = tokenizer(after.strip(), add_special_tokens=False)["input_ids"]
    space = before[len(question) :] if before.startswith(question) else ""
    return question, space, closing[0] if closing else tokenizer.eos_token_id


def _plain(
    processor: Any, tokenizer: Any, config: Any, blank: Image.Image, prompt: str | None
) -> tuple[Any, list[int]]:
    """The inputs of a model that holds no chat, and the tokens that it writes on from."""
    if config.is_encoder_decoder:
        if prompt:
            raise ConfigError(f"A {config.model_type} model takes no prompt.")
        first = config.decoder_start_token_id
        start = [tokenizer.bos_token_id if first is None else first]
        return processor(images=blank, return_tensors="pt"), start
    inputs = dict(processor(images=blank, text=prompt or "", return_tensors="pt"))
    start = inputs["input_ids"][0].tolist()
    if len(start) > 1 and start[-1] == tokenizer.sep_token_id:
        start.pop()
        if config.model_type == "blip":  # its generate() drops the separator, and swaps the first
            start[0] = config.text_config.bos_token_id
        else:
            texts = inputs.keys() - {"pixel_values"}
            inputs |= {key: inputs[key][:, :-1] for key in texts}
    return inputs, start
