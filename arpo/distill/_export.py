"""Writes a student as an ONNX graph that runs without arpo."""

import copy
import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arpo._exporting import new_folder, public_name, trace_to_onnx
from arpo.distill._classifier import ZeroShotClassifier
from arpo.errors import ExportError, MissingDependencyError

_TOLERANCE = 1e-3  # of the graph's embeddings, against the tower's
_README = """# An image student in ONNX

`model.onnx` takes `images`, float32 of shape (n, 3, size, size) from 0 to 1. It returns `logits`,
one for each of the `names` in `usage.json`, and `embeddings` of unit length. For another text, the
logit is `scale` times the cosine with that text's embedding by the text model, plus `bias`.

```python
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

with open("usage.json", encoding="utf-8") as file:
    usage = json.load(file)
image, size = Image.open("photo.png").convert("RGB"), (usage["size"], usage["size"])
image = ImageOps.fit(image, size) if usage["crop"] else image.resize(size)
images = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
logits, embeddings = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
print(usage["names"][logits.argmax()])
```
"""


def require_onnx() -> None:
    """Raises `MissingDependencyError` unless the `onnx` extra is installed."""
    packages = ("onnx", "onnxscript", "onnxruntime")
    if not all(importlib.util.find_spec(package) for package in packages):
        raise MissingDependencyError(
            'This student is exported as ONNX. Install the extra, as in: pip install ".[onnx]"'
        )


def write_onnx(
    classifier: ZeroShotClassifier, folder: str | os.PathLike[str], usage: Mapping[str, Any]
) -> None:
    """Writes model.onnx, usage.json and a README, but only if the graph matches the classifier."""
    require_onnx()
    if "text_model" in usage:
        usage = {**usage, "text_model": public_name(usage["text_model"])}
    module = _LogitsAndEmbeddings(copy.deepcopy(classifier)).cpu().eval()

    # The two batches differ in size, so the check also shows that the batch size is dynamic.
    generator = torch.Generator().manual_seed(0)
    images = torch.rand((5, 3, usage["size"], usage["size"]), generator=generator)
    tracing_images, checking_images = images.split([2, 3])

    with new_folder(folder) as staging:
        program = trace_to_onnx(
            module,
            "this tower",
            args=(tracing_images,),
            input_names=["images"],
            output_names=["logits", "embeddings"],
            dynamic_shapes=({0: "n"},),
        )
        program.save(staging / "model.onnx")
        _require_same_embeddings(staging / "model.onnx", module, checking_images)
        (staging / "usage.json").write_text(json.dumps(usage, indent=2), encoding="utf-8")
        (staging / "README.md").write_text(_README, encoding="utf-8")


def _require_same_embeddings(graph_file: Path, module: nn.Module, images: Tensor) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(graph_file))
    _, exported = session.run(None, {"images": images.numpy()})
    with torch.no_grad():
        _, expected = module(images)
    gap = (expected - torch.from_numpy(exported)).abs().max()
    if not gap < _TOLERANCE:  # also true for NaN
        raise ExportError(f"The ONNX graph's embeddings differ from the tower's by {gap:.2g}.")


class _LogitsAndEmbeddings(nn.Module):
    """The module that is traced: a classifier that also returns its image embeddings."""

    def __init__(self, classifier: ZeroShotClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = functional.normalize(self.classifier.tower(images), dim=-1)
        logits = embeddings @ self.classifier.texts.T + self.classifier.bias
        return logits, embeddings
