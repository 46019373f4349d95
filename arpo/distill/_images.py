"""Image files with their classes, labels or captions. Pixels are read only when needed."""

import functools
import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from arpo.distill._image_file import read_pixels
from arpo.errors import DataError, require, unknown

Kind = Literal["classes", "labels", "captions"]
_CACHE_BYTES = 2**28


@dataclass(frozen=True)
class ImageSet:
    """A list of image files and their texts. `read_images` makes one.

    Attributes:
        paths: The file of each image.
        texts: The texts of each image: one class, any number of labels, or one or more captions.
        kind: Which of those the texts are: "classes", "labels" or "captions".
        size: The side in pixels of the square that each image is resized to.
        crop: Whether the central square is kept. Otherwise the whole image is stretched.

    Example:
        >>> read_images("photos", size=32).load([0, 1]).shape
        torch.Size([2, 3, 32, 32])
    """

    paths: Sequence[Path] = field(repr=False)
    texts: Sequence[tuple[str, ...]] = field(repr=False)
    kind: Kind
    size: int
    crop: bool = True

    def __post_init__(self) -> None:
        require(self.size >= 1, f"size must be at least 1 pixel, got {self.size}.")
        require(
            len(self.paths) == len(self.texts) > 0,
            f"Need images, and texts for each, got {len(self.paths)} and {len(self.texts)}.",
        )

    def __len__(self) -> int:
        return len(self.paths)

    @functools.cached_property
    def names(self) -> list[str]:
        """The distinct classes, labels or captions, sorted."""
        return sorted(set().union(*self.texts))

    def load(self, rows: Iterable[int]) -> Tensor:
        """Returns the pixels of those rows, from 0 to 1, with shape (rows, 3, size, size)."""
        return torch.stack([self._read(self.paths[row]) for row in rows]) / 255

    def subset(self, rows: Sequence[int]) -> "ImageSet":
        """Returns the images at those rows, in that order."""
        paths = [self.paths[row] for row in rows]
        texts = [self.texts[row] for row in rows]
        return replace(self, paths=paths, texts=texts)

    def without(self, names: Sequence[str]) -> "ImageSet":
        """Returns the images that have none of those classes or labels."""
        for name in names:
            if name not in self.names:
                raise DataError(unknown("class", name, self.names))
        kept = [row for row, texts in enumerate(self.texts) if set(names).isdisjoint(texts)]
        if not kept:
            raise DataError(f"No image is left without {', '.join(names)}.")
        return self.subset(kept)

    def split(self, share: float, *, seed: int = 0) -> tuple["ImageSet", "ImageSet"]:
        """Holds out a share of the images, and returns the rest and the held-out images.

        Classes are split one by one. Each keeps at least one image, and if it has more than one,
        gives at least one.
        """
        groups = defaultdict(list)
        for row, texts in enumerate(self.texts):
            stratum = texts if self.kind == "classes" else ()
            groups[stratum].append(row)

        rng = random.Random(seed)
        held_out: set[int] = set()
        for rows in groups.values():
            wanted = max(1, round(share * len(rows)))
            held_out.update(rng.sample(rows, min(wanted, len(rows) - 1)))
        if not held_out:
            raise DataError(f"{len(self)} image(s) are too few to hold some out for validation.")
        rest = [row for row in range(len(self)) if row not in held_out]
        return self.subset(rest), self.subset(sorted(held_out))

    def fingerprint(self) -> str:
        """Returns a hash of the files' names and lengths, and of the texts. No image is read."""
        files = [(path.name, path.stat().st_size) for path in self.paths]
        return hashlib.sha256(json.dumps([files, list(self.texts)]).encode()).hexdigest()

    @functools.cached_property
    def _read(self) -> Callable[[Path], Tensor]:
        # For a small network, decoding a batch again costs as much as a pass over it.
        images_in_cache = _CACHE_BYTES // (3 * self.size**2)
        read = functools.partial(read_pixels, size=self.size, crop=self.crop)
        return functools.lru_cache(images_in_cache)(read)
