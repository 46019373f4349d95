"""Writes a student as an ONNX graph that runs without arpo."""

import copy
import importlib.util
import json
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arpo._exporting import new_folder as new_folder
from arpo._exporting import public_name, trace_to_onnx
from arpo._exporting import require_unused as require_unused
from arpo.errors import ExportError, MissingDependencyError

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
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise MissingDependencyError(
            'This student is exported as ONNX. Install the extra, as in: pip install ".[onnx]"'
        )


def write_onnx(classifier: Any, folder: str | os.PathLike[str], usage: Mapping[str, Any]) -> None:
    """Nothing is written unless the graph answers as the classifier does."""
    require_onnx()
    import onnxruntime

    if "text_model" in usage:
        usage = {**usage, "text_model": public_name(usage["text_model"])}
    graph = _Graph(copy.deepcopy(classifier)).cpu().eval()
    shape = (5, 3, usage["size"], usage["size"])
    traced, tried = torch.rand(shape, generator=torch.Generator().manual_seed(0)).split([2, 3])
    with new_folder(folder) as whole:
        program = trace_to_onnx(
            graph,
            "this tower",
            args=(traced,),
            input_names=["images"],
            output_names=["logits", "embeddings"],
            dynamic_shapes=({0: "n"},),
        )
        program.save(whole / "model.onnx")
        session = onnxruntime.InferenceSession(str(whole / "model.onnx"))
        _, embeddings = session.run(None, {"images": tried.numpy()})
        with torch.no_grad():
            gap = (graph(tried)[1] - torch.from_numpy(embeddings)).abs().max()
        if not gap < 1e-3:
            raise ExportError(f"The ONNX graph's embeddings differ from the tower's by {gap:.2g}.")
        (whole / "usage.json").write_text(json.dumps(usage, indent=2), encoding="utf-8")
        (whole / "README.md").write_text(_README, encoding="utf-8")


class _Graph(nn.Module):
    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = functional.normalize(self.classifier.tower(images), dim=-1)
        return embeddings @ self.classifier.texts.T + self.classifier.bias, embeddings
