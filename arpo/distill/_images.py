"""Image files with what is said of each. Pixels are read when a batch asks for them."""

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
    """Each image has one class, any number of labels, or one or more captions, as `kind` says.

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
        return sorted({text for texts in self.texts for text in texts})

    def load(self, rows: Iterable[int]) -> Tensor:
        """(rows, 3, size, size), from 0 to 1."""
        return torch.stack([self._read(self.paths[row]) for row in rows]) / 255

    def subset(self, rows: Sequence[int]) -> "ImageSet":
        return replace(
            self, paths=[self.paths[row] for row in rows], texts=[self.texts[row] for row in rows]
        )

    def without(self, names: Sequence[str]) -> "ImageSet":
        """Leaves out every image of those classes or labels."""
        for name in names:
            if name not in self.names:
                raise DataError(unknown("class", name, self.names))
        kept = [row for row, texts in enumerate(self.texts) if set(names).isdisjoint(texts)]
        if not kept:
            raise DataError(f"No image is left without {', '.join(names)}.")
        return self.subset(kept)

    def split(self, share: float, *, seed: int = 0) -> tuple["ImageSet", "ImageSet"]:
        """The rest, and that share of the images. Each class gives its share and keeps an image."""
        groups = defaultdict(list)
        for row, texts in enumerate(self.texts):
            groups[texts if self.kind == "classes" else ()].append(row)
        rng, held = random.Random(seed), set[int]()
        for rows in groups.values():
            held.update(rng.sample(rows, min(len(rows) - 1, max(1, round(share * len(rows))))))
        if not held:
            raise DataError(f"{len(self)} image(s) are too few to hold some out for validation.")
        rest = [row for row in range(len(self)) if row not in held]
        return self.subset(rest), self.subset(sorted(held))

    def fingerprint(self) -> str:
        """Changes with the files' names and lengths, and with the texts. No image is read."""
        files = [(path.name, path.stat().st_size) for path in self.paths]
        return hashlib.sha256(json.dumps([files, list(self.texts)]).encode()).hexdigest()

    @functools.cached_property
    def _read(self) -> Callable[[Path], Tensor]:
        # For a small network, decoding a batch again costs as much as a pass over it.
        remember = functools.lru_cache(_CACHE_BYTES // (3 * self.size**2))
        return remember(functools.partial(read_pixels, size=self.size, crop=self.crop))
