"""Image-text models: an image tower that is trained, beside a text encoder that is frozen."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from arpo.distill._classifier import ZeroShotClassifier
from arpo.distill._export import write_onnx
from arpo.errors import require

TEMPLATE = "This is a photo of {}."
_TEXT_BATCH_SIZE = 64


class TunedModel(nn.Module):
    """A model of which only the image tower is trained and saved."""

    tower: nn.Module

    @property
    def device(self) -> torch.device:
        """The device of the model's tensors, or torch's default device if it has none."""
        tensors = itertools.chain(self.parameters(), self.buffers())
        return next(tensors, torch.empty(0)).device

    def tuned_state(self) -> dict[str, Tensor]:
        """Returns a copy of the tower's state on the CPU, without its frozen parameters."""
        return {
            name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, value in self._tuned_tensors().items()
        }

    def load_tuned_state(self, state: Mapping[str, Tensor]) -> None:
        """Loads the `tuned_state()` of a model with the same kind of tower."""
        expected = {name: value.shape for name, value in self._tuned_tensors().items()}
        given = {name: value.shape for name, value in state.items()}
        differing = sorted({name for name, _ in expected.items() ^ given.items()})
        require(
            not differing,
            f"The weights are another tower's: {len(differing)} differ in name or shape, such as "
            f"{differing[:3]}.",
        )
        self.tower.load_state_dict(state, strict=False)

    def _tuned_tensors(self) -> dict[str, Tensor]:
        """Returns what training can change: the tower's buffers and trainable parameters."""
        return {
            name: value
            for name, value in self.tower.state_dict(keep_vars=True).items()
            if value.requires_grad or not isinstance(value, nn.Parameter)
        }


class ImageTextModel(TunedModel):
    """Scores an image against a text as scale * cosine + bias.

    Args:
        tower: A module from images in [0, 1] to embeddings. Training changes those of its
            parameters that require a gradient.
        text_encoder: A function from a list of texts to embeddings of the same width. Its results
            are cached, so it sees each text once.
        scale: The inverse temperature.
        bias: A constant that is added to every logit, as in SigLIP.

    Example:
        >>> model = ImageTextModel(ConvTower(8), lambda texts: torch.randn(len(texts), 8))
        >>> model.classifier(["cat", "dog"])(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 2])
    """

    def __init__(
        self,
        tower: nn.Module,
        text_encoder: Callable[[list[str]], Tensor],
        *,
        scale: float = 100.0,
        bias: float = 0.0,
    ) -> None:
        super().__init__()
        require(isinstance(tower, nn.Module), f"tower must be an nn.Module, got {tower!r}.")
        self.tower = tower
        self.scale = scale
        self.bias = bias
        # Wrapped, or an encoder that is a module would be trained and saved with the tower.
        self._encode = torch.no_grad()(lambda texts: text_encoder(texts))
        self._text_cache: dict[str, Tensor] = {}

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Returns embeddings of unit length, with shape (texts, width)."""
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._text_cache]
        for start in range(0, len(new_texts), _TEXT_BATCH_SIZE):
            batch = new_texts[start : start + _TEXT_BATCH_SIZE]
            vectors = functional.normalize(self._encode(batch).float(), dim=-1).cpu()
            self._text_cache.update(zip(batch, vectors, strict=True))
        return torch.stack([self._text_cache[text] for text in texts]).to(self.device)

    def classifier(
        self, names: Sequence[str], *, template: str = TEMPLATE, absent: str | None = None
    ) -> ZeroShotClassifier:
        """Returns a module from images to a logit for each name. It shares this model's tower.

        Args:
            names: The classes or labels. The tower need not have been trained on them.
            template: The prompt for a name, which takes the place of "{}".
            absent: The prompt for a name's absence. With it, each logit is the score of the first
                prompt minus the score of this one, so that each label is decided independently.
        """
        require(
            len(names) > 0 and not isinstance(names, str), f"names must be a list, got {names!r}."
        )
        texts = self.embed_texts(_prompts(template, names))
        if absent is None:
            return ZeroShotClassifier(self.tower, self.scale * texts, self.bias)
        contrast = texts - self.embed_texts(_prompts(absent, names))
        return ZeroShotClassifier(self.tower, self.scale * contrast, 0.0)

    def export_onnx(
        self,
        folder: str | os.PathLike[str],
        names: Sequence[str],
        *,
        size: int,
        template: str = TEMPLATE,
        absent: str | None = None,
    ) -> None:
        """Writes the tower as a graph that needs only onnxruntime. Its README.md says how.

        Args:
            folder: A new or empty folder.
            names: The classes or labels that the graph has logits for. It also returns the image
                embeddings, to compare with any other text.
            size: The side in pixels of the images that the graph takes.
            template: The prompt for a name, as in `classifier`.
            absent: The prompt for a name's absence, as in `classifier`.
        """
        require(size >= 1, f"size must be at least 1 pixel, got {size}.")
        classifier = self.classifier(names, template=template, absent=absent)
        usage = {
            "size": size,
            "scale": self.scale,
            "bias": self.bias,
            **self._usage_facts(),
            "names": list(names),
        }
        write_onnx(classifier, folder, usage)

    def _usage_facts(self) -> dict[str, object]:
        """Returns what an export's usage.json says of the preprocessing and the text model."""
        return {"crop": True}


def _prompts(template: str, names: Sequence[str]) -> list[str]:
    require("{}" in template, f"A template needs {{}} where the name goes, got {template!r}.")
    return [template.replace("{}", name) for name in names]
