"""Opens a model by name, whether it is a CLIP, a SigLIP or an image-to-text model."""

from arpo.distill._captioner import CaptionerSource
from arpo.distill._open_captioner import open_captioner, writes_captions
from arpo.distill._pretrained import Pretrained, open_pretrained
from arpo.errors import ConfigError

Source = Pretrained | CaptionerSource


def open_source(name: str, revision: str | None, *, prompt: str | None, image_size: int) -> Source:
    """Reads a model's settings with `open_pretrained` or `open_captioner`, whichever fits it."""
    if writes_captions(name, revision):
        return open_captioner(name, revision=revision, prompt=prompt, image_size=image_size)
    if prompt:
        raise ConfigError(f"model.prompt is for an image-to-text model, and {name} is none.")
    return open_pretrained(name, revision=revision, image_size=image_size)
