"""Finds a Hugging Face image-to-text model, and works out how it is asked for a caption."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from arpo.distill._captioner import CaptionerSource, CaptionFormat
from arpo.errors import ConfigError
from arpo.models import load_tokenizer, loading, pinned

_CHAT_PROMPT = "Describe this image in one short sentence."
_SAMPLE_CAPTION = "A cat"


def writes_captions(name: str, revision: str | None) -> bool:
    """Returns whether that Hugging Face model is an image-to-text model."""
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
        name: The model's name, or its folder.
        revision: The model's branch, tag or commit.
        prompt: What the model is asked. By default a chat model is asked for one short sentence.
        image_size: A smaller side in pixels for SmolVLM or Idefics3, which then run on fewer
            tokens. 0 is the published size.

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
            # This kind has no processor that joins the two parts.
            processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
            image_processor = processor
            tokenizer = load_tokenizer(name, revision)
            processors: tuple[Any, ...] = (processor, tokenizer)
        else:
            processor = transformers.AutoProcessor.from_pretrained(name, **options)
            image_processor = processor.image_processor
            tokenizer = processor.tokenizer
            processors = (processor,)
    if hasattr(image_processor, "do_image_splitting"):
        image_processor.do_image_splitting = False
    if image_size:
        _set_image_size(processor, config, image_size)

    if getattr(processor, "chat_template", None):
        caption_format = _chat_format(processor, prompt or _CHAT_PROMPT)
    elif config.is_encoder_decoder:
        caption_format = _encoder_decoder_format(processor, tokenizer, config, prompt)
    else:
        caption_format = _decoder_format(processor, tokenizer, config, prompt)
    _require_whole_images(name, caption_format)

    name, revision = pinned(name, revision)
    return CaptionerSource(
        name=name,
        revision=revision,
        processors=processors,
        tokenizer=tokenizer,
        image_processor=image_processor,
        format=caption_format,
    )


def _set_image_size(processor: Any, config: Any, side: int) -> None:
    if config.model_type not in ("idefics3", "smolvlm"):
        raise ConfigError(f"A {config.model_type} model runs only at its own image_size.")
    unit = config.vision_config.patch_size * config.scale_factor
    if side < 0 or side % unit:
        raise ConfigError(f"image_size must be a multiple of {unit} for this model, got {side}.")
    processor.image_seq_len = (side // unit) ** 2
    processor.image_processor.size = {"longest_edge": side}
    processor.image_processor.max_image_size = {"longest_edge": side}


def _chat_format(processor: Any, prompt: str) -> CaptionFormat:
    """Renders a sample conversation, to see what the chat template puts around an answer."""
    tokenizer = processor.tokenizer
    user_turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    answer_turn = {"role": "assistant", "content": [{"type": "text", "text": _SAMPLE_CAPTION}]}
    question = processor.apply_chat_template([user_turn], add_generation_prompt=True)
    conversation = processor.apply_chat_template([user_turn, answer_turn])
    before_answer, _, after_answer = conversation.rpartition(_SAMPLE_CAPTION)

    separator = ""
    if before_answer.startswith(question):
        separator = before_answer.removeprefix(question)
    closing_tokens = tokenizer(after_answer.strip(), add_special_tokens=False)["input_ids"]
    end = closing_tokens[0] if closing_tokens else tokenizer.eos_token_id

    has_bos = bool(tokenizer.bos_token) and question.startswith(tokenizer.bos_token)
    inputs = processor(
        images=[_blank_image()],
        text=[question],
        add_special_tokens=not has_bos,
        return_tensors="pt",
    )
    start = inputs["input_ids"][0].tolist()
    return CaptionFormat(inputs=_tensors(inputs), start=start, end=end, separator=separator)


def _encoder_decoder_format(
    processor: Any, tokenizer: Any, config: Any, prompt: str | None
) -> CaptionFormat:
    """Returns the format of a model whose decoder writes from a single start token."""
    if prompt:
        raise ConfigError(f"A {config.model_type} model takes no prompt.")
    start_token = config.decoder_start_token_id
    if start_token is None:
        start_token = tokenizer.bos_token_id
    inputs = processor(images=_blank_image(), return_tensors="pt")
    return CaptionFormat(inputs=_tensors(inputs), start=[start_token], end=_end_token(tokenizer))


def _decoder_format(
    processor: Any, tokenizer: Any, config: Any, prompt: str | None
) -> CaptionFormat:
    """Returns the format of a model that continues its prompt, with no chat template."""
    inputs = _tensors(processor(images=_blank_image(), text=prompt or "", return_tensors="pt"))
    start = inputs["input_ids"][0].tolist()
    if len(start) > 1 and start[-1] == tokenizer.sep_token_id:
        start.pop()  # the caption continues the prompt, so no separator may close it
        if config.model_type == "blip":
            # BLIP's generate() drops the separator itself, and replaces the first token.
            start[0] = config.text_config.bos_token_id
        else:
            for key in inputs.keys() - {"pixel_values"}:
                inputs[key] = inputs[key][:, :-1]
    return CaptionFormat(inputs=inputs, start=start, end=_end_token(tokenizer))


def _require_whole_images(name: str, caption_format: CaptionFormat) -> None:
    pixels = caption_format.inputs.get("pixel_values", torch.empty(0, 0, 0))
    side = pixels.shape[-1]
    is_square_rgb = pixels.shape[-3:] == (3, side, side)
    tiles = pixels.shape[:-3].numel()
    if not is_square_rgb or tiles > 1:
        raise ConfigError(
            f"{name} cuts an image into tiles or patches before its model sees it, so an attack "
            "cannot reach the pixels. Choose a model that takes an image whole."
        )


def _end_token(tokenizer: Any) -> int:
    if tokenizer.eos_token_id is None:
        return tokenizer.sep_token_id
    return tokenizer.eos_token_id


def _blank_image() -> Image.Image:
    return Image.new("RGB", (64, 64))


def _tensors(inputs: Any) -> dict[str, Tensor]:
    return {key: value for key, value in inputs.items() if isinstance(value, Tensor)}
