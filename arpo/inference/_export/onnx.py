"""The run as one ONNX graph, from tokens to logits."""

import contextlib
import copy
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arpo._patching import replaced
from arpo.errors import ExportError, MissingDependencyError
from arpo.inference._export.subject import Subject, relative_gap
from arpo.models import PromptedModel, open_backbone

_FILE = "model.onnx"
_MOST_INT8_GAP = 0.25


class _Graph(nn.Module):
    def __init__(self, model: PromptedModel, head: int) -> None:
        super().__init__()
        self.model, self._head = model, head

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self.model.logits_of_tokens(input_ids, attention_mask, token_type_ids, self._head)


def write_onnx(subject: Subject, folder: Path) -> dict[str, Any]:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError:
        raise MissingDependencyError(
            'The onnx format needs its extra. Install it, as in: pip install ".[onnx]"'
        ) from None
    if subject.model.backbone.family != "encoder":
        raise ExportError("Only a run on an encoder exports to ONNX. Try --format transformers.")
    batch, path = subject.batch, folder / _FILE
    inputs = {name: getattr(batch, name).cpu() for name in subject.inputs(0)}
    if batch.token_type_ids is not None:
        inputs["token_type_ids"] = batch.token_type_ids.cpu()
    _trace(_Graph(_merged_copy(subject.model), subject.index).eval(), inputs, path)
    if subject.int8:
        _quantise(path, subject.task.head.outputs)

    # On other shapes than those that were traced.
    session, gaps = onnxruntime.InferenceSession(str(path)), []
    for rows in ([0], [1, 3], [0, 1, 2]):
        width = int(batch.attention_mask[rows].sum(1).max())
        (logits,) = session.run(None, {k: own[rows, :width].numpy() for k, own in inputs.items()})
        ours = subject.logits[rows][:, :width] if logits.ndim == 3 else subject.logits[rows]
        real = inputs["attention_mask"][rows, :width, None] if logits.ndim == 3 else 1
        gaps.append(relative_gap(ours * real, torch.from_numpy(logits) * real))
    if not max(gaps) <= (_MOST_INT8_GAP if subject.int8 else subject.tolerance):
        raise ExportError(
            f"The graph's logits differ from the run's by {max(gaps):.1%}, so it was not written."
            + " Try it without int8." * subject.int8
        )
    baked = subject.tokenizer()
    (baked or subject.model.backbone.tokenizer).save_pretrained(folder)
    return {
        "inputs": list(inputs),
        "int8": subject.int8,
        "gap_from_the_run": round(max(gaps), 5),
        "has_tokenizer": baked is not None,
    }


@torch.no_grad()
def _merged_copy(model: PromptedModel) -> PromptedModel:
    """In float32 on the CPU, and on weights of its own, so that LoRA can be merged into them."""
    own = model.backbone
    settings = own.pooling, own.input_prefix, "float32", own.scales_embeddings
    backbone = open_backbone(own.name, own.revision, *settings, device="cpu")
    twin = model.untrained(backbone=backbone)
    twin.load_trained_weights(model.trained_weights())
    for part in list(twin.body.modules()):
        if hasattr(part, "get_delta_weight"):
            part.merge()
    return twin.requires_grad_(False)


def _trace(graph: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    shapes = {name: {0: "rows", 1: "tokens"} for name in inputs}
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
        replaced(logging.root.manager, "disable", logging.ERROR),
    ):
        try:
            program: Any = torch.onnx.export(
                graph,
                kwargs=copy.deepcopy(inputs),
                output_names=["logits"],
                dynamic_shapes=shapes,
                dynamo=True,
                verbose=False,
            )
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ExportError(f"torch cannot trace this run to ONNX: {cause}") from error
    program.save(path)


def _quantise(path: Path, outputs: int) -> None:
    """The head stays in float32: it magnifies small differences between states."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(path)
    del graph.graph.value_info[:]
    narrow = {
        own.name for own in graph.graph.initializer if min(own.dims, default=0) <= 2 * outputs
    }
    head = [node.name for node in graph.graph.node if not narrow.isdisjoint(node.input)]
    with replaced(logging.root.manager, "disable", logging.WARNING):
        quantize_dynamic(
            graph,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            nodes_to_exclude=head,
        )
