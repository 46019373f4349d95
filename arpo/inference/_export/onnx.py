"""Exports a run as one ONNX graph, from tokens to logits, and to features for `decide`."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arpo._exporting import trace_to_onnx
from arpo._patching import replaced
from arpo.errors import ExportError, MissingDependencyError
from arpo.inference._export.agreement import Agreement, agreement_with_run
from arpo.inference._export.quantise import add_to_output, quantise
from arpo.inference._export.samples import Outputs, Sample, without_padding
from arpo.inference._export.subject import Subject
from arpo.inference._export.tokenizer import plain_tokenizer, templated_tokenizer
from arpo.models import PromptedModel
from arpo.types import ModelOutput

_FILE = "model.onnx"
# How far an int8 graph may be from the run: in probability, or else relative to the logits.
_MAX_INT8_GAP = 0.05
_OFFSET_STRIDE = 5  # every fifth demo row sets int8's offset, so most are left for the check


class _Graph(nn.Module):
    def __init__(self, model: PromptedModel, head: int, gives_features: bool) -> None:
        super().__init__()
        self.model = model
        self._head = head
        self._gives_features = gives_features

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        features = []
        read_out = self.model.read_out

        def keep_features(out: ModelOutput, head: int) -> ModelOutput:
            features.append(out.z_head)
            return read_out(out, head)

        tokens = (input_ids, attention_mask, token_type_ids)
        with replaced(self.model, "read_out", keep_features):
            logits = self.model.logits_of_tokens(*tokens, self._head)
        return (logits, features[0]) if self._gives_features else (logits,)


def write_onnx(subject: Subject, folder: Path) -> dict[str, Any]:
    """Saves the graph and its tokenizer, and returns this format's entries of usage.json."""
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError:
        raise MissingDependencyError(
            'The onnx format needs its extra. Install it, as in: pip install ".[onnx]"'
        ) from None
    if subject.model.backbone.family != "encoder":
        raise ExportError("Only a run on an encoder exports to ONNX. Try --format transformers.")
    model = _merged_copy(subject.model)
    inputs = subject.probes.inputs()
    gives_features = subject.limits is not None
    program = trace_to_onnx(
        _Graph(model, subject.index, gives_features).eval(),
        "this run",
        kwargs={name: values.clone() for name, values in inputs.items()},
        output_names=["logits", "features"] if gives_features else ["logits"],
        dynamic_shapes={name: {0: "rows", 1: "tokens"} for name in inputs},
    )
    metadata = {"labels": list(subject.task.labels), "thresholds": subject.thresholds}
    program.model.metadata_props.update(
        {key: json.dumps(value) for key, value in metadata.items() if value}
    )
    if subject.int8:
        _save_in_int8(subject, model, program.model_proto, folder / _FILE)
    else:
        program.save(folder / _FILE)
    result = _checked(subject, folder / _FILE)

    templated = templated_tokenizer(subject)
    tokenizer = plain_tokenizer(subject) if templated is None else templated
    tokenizer.save_pretrained(folder)
    return {
        "inputs": list(inputs),
        "int8": subject.int8,
        "gap_from_the_run": round(result.logit_gap, 5),
        "has_tokenizer": templated is not None,
        "features": "output" if gives_features else None,
        "checks": {"int8" if subject.int8 else "float32": result.record()},
    }


def _save_in_int8(subject: Subject, model: PromptedModel, proto: Any, path: Path) -> None:
    import onnx

    # The head stays in float32: it magnifies small differences between states.
    kept = [*model.head_parameters, *model.tuning.parameters()]
    quantise(proto.graph, [weight.detach().numpy() for weight in kept])
    onnx.save(proto, path)
    if subject.task.head.kind == "span":
        return
    # Rounding moves the outputs of all texts in much the same way. A constant undoes that part.
    outputs_of = _loaded(path)
    errors = defaultdict(list)
    for sample in subject.samples_of(subject.demo_rows[::_OFFSET_STRIDE]):
        outputs = outputs_of(sample)
        errors["logits"].append(sample.logits - outputs.logits)
        if sample.features is not None and outputs.features is not None:
            errors["features"].append(sample.features - outputs.features)
    for name, batches in errors.items():
        add_to_output(proto.graph, name, torch.cat(batches).mean(0).numpy())
    onnx.save(proto, path)


def _loaded(path: Path) -> Callable[[Sample], Outputs]:
    """Returns a function that runs the saved graph on a sample."""
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))

    def outputs_of(sample: Sample) -> Outputs:
        inputs = {name: values.numpy() for name, values in sample.inputs().items()}
        outputs = Outputs(*map(torch.from_numpy, session.run(None, inputs)))
        return outputs._replace(logits=without_padding(outputs.logits, sample.mask))

    return outputs_of


def _checked(subject: Subject, path: Path) -> Agreement:
    """Runs the saved graph on other shapes than it was traced with: alone, and in batches."""
    outputs_of = _loaded(path)
    alone = agreement_with_run(subject, outputs_of, subject.probes.one_by_one())
    batched = agreement_with_run(subject, outputs_of, subject.samples)
    for result in (alone, batched):
        if subject.int8:
            _require_int8_close(result)
        elif result.logit_gap > subject.tolerance:
            raise ExportError(
                f"The graph's logits differ from the run's by {result.logit_gap:.1%}, so it was "
                "not written."
            )
    return batched


def _require_int8_close(result: Agreement) -> None:
    if result.probability_gap is None:
        gap = result.logit_gap
        change = f"the logits by up to {gap:.1%}"
    else:
        gap = result.probability_gap
        change = (
            f"probabilities by up to {gap:.2f}, and {result.changed_labels} of {result.rows} labels"
        )
    if gap > _MAX_INT8_GAP:
        raise ExportError(f"int8 changes {change}, so it was not written. Try it without int8.")


@torch.no_grad()
def _merged_copy(model: PromptedModel) -> PromptedModel:
    """Returns a float32 copy on the CPU, with any LoRA merged. It shares no weight with `model`."""
    merged = model.untrained(backbone=model.backbone.in_float32_on_the_cpu())
    merged.load_trained_weights(model.trained_weights())
    for module in list(merged.body.modules()):
        if hasattr(module, "get_delta_weight"):  # a layer of PEFT's
            module.merge()
    return merged.requires_grad_(False)
