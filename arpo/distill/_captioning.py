"""The task of writing an image's caption."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from arpo.distill._captioner import Captioner, CaptionerSource, CaptionScorer
from arpo.distill._images import ImageSet
from arpo.distill._tasks import ImageTask, draw_one
from arpo.errors import DataError, require


class Captioning(ImageTask):
    """Images with their captions, for a model that writes them. It is scored by CIDEr.

    Args:
        images: The result of `read_images` on a table of captions.
        source: The result of `open_captioner`. A teacher must tokenise captions in the same way.

    Example:
        >>> try:
        ...     Captioning(read_images("photos", size=32), None)
        ... except arpo.errors.DataError as error:
        ...     print(error)
        An image-to-text model needs a table of captions, not classes.
    """

    def __init__(self, images: ImageSet, source: CaptionerSource) -> None:
        if images.kind != "captions":
            raise DataError(f"An image-to-text model needs a table of captions, not {images.kind}.")
        super().__init__(images, images.names, "{}")
        self._source = source

    def classifier(self, model: Any, names: Sequence[str]) -> Any:
        """Returns a module from images to token logits. `names` has a caption for each image."""
        require(isinstance(model, Captioner), "Captioning needs a model from open_captioner.")
        scorer = CaptionScorer(model, names)
        require(
            scorer.tokens.tolist() == self._source.tokens(names).tolist(),
            f"{model.source.name} and {self._source.name} have different tokens, so one cannot "
            "teach the other.",
        )
        return scorer

    def question(self, rows: Sequence[int]) -> tuple[list[str], Tensor]:
        """Draws a caption for each image, and returns the captions and their tokens."""
        captions = [draw_one(self.images.texts[row]) for row in rows]
        return captions, self._source.tokens(captions)
