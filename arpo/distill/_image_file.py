"""Decodes one image file to RGB pixels, whatever its colour mode and orientation."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from arpo.errors import DataError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Pillow hands some other formats to outside programs, whatever the file's suffix says.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def read_pixels(path: Path, size: int, *, crop: bool) -> Tensor:
    """Returns uint8 pixels of shape (3, size, size).

    They show the image's central square if `crop` is true, and otherwise all of it, stretched.
    """
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = _to_rgb(ImageOps.exif_transpose(stored))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error

    width = size
    height = size
    if crop:
        scale = size / min(image.size)
        width = max(size, int(image.width * scale))
        height = max(size, int(image.height * scale))
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    left = (width - size) // 2
    top = (height - size) // 2
    square = image.crop((left, top, left + size, top + size))
    return torch.from_numpy(np.array(square)).permute(2, 0, 1).contiguous()


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which have no fixed range")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey, as in X-rays, at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # The colour stored under a transparent pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
