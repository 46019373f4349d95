"""A sequence classifier of transformers, or a PEFT adapter on one."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo._torch import chosen_device
from arpo.auditing._queries import Classifier
from arpo.errors import ConfigError, InputError, ReliabilityWarning, notify
from arpo.evaluation import Predictor
from arpo.models import REFUSALS, agree, load_tokenizer, loading, positions_of
from arpo.tasks import Task, Tokeniser
from arpo.types import Batch, Example, ModelOutput

_BATCH_TOKENS, _MOST_TOKENS = {"cpu": 1024}, 512
_BATCH_TOKENS_ON_ACCELERATORS = 16_384
_SAMPLE = [Example("It works."), Example("The second one came late, and was dull.")]


class HuggingFace(Classifier):
    """Runs the model's own forward pass. `Predictor` takes it in place of one of ours."""

    is_split = False
    _pads_embeddings = True

    def __init__(self, network: Any, tokenizer: Any = None) -> None:
        import transformers

        config = network.config
        if tokenizer is None:
            with loading(config.name_or_path or "of this object. Pass tokenizer="):
                tokenizer = load_tokenizer(config.name_or_path)
        if not tokenizer.is_fast:
            raise ConfigError("The model needs a fast tokenizer. Or pass a function of texts.")
        self._network = network
        self.device = network.device
        self.sources = [config.name_or_path, tokenizer.name_or_path]
        self.labels = [config.id2label[index] for index in sorted(config.id2label)]
        self.multi_label = config.problem_type == "multi_label_classification"
        prompt = getattr(getattr(network, "active_peft_config", None), "num_virtual_tokens", 0)
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        positions = positions_of(config, "encoder" if is_encoder else "causal")
        room = min(positions - prompt, tokenizer.model_max_length)
        limit = room if room < 10**5 else _MOST_TOKENS
        self.tokeniser = Tokeniser(tokenizer, "encoder", limit, limit, self.device)
        self.tokeniser.separator = ""
        self._merge: Callable[[Tensor], Tensor] = lambda logits: logits

        batch = self._encode(_SAMPLE)
        with torch.no_grad():
            alone = self._one_by_one(batch, None).logits
            if alone.ndim != 2 or alone.shape[1] < 2:
                raise InputError(
                    f"This {type(network).__name__} does not give a logit for each class."
                )
            # A causal classifier may take padding for its last token.
            self._pads = self._agrees(lambda: self._together(batch, None), alone)
            self._reads_embeddings = self._agrees(lambda: self(batch, self.embed(batch)), alone)
            if self._pads and not self._reads_embeddings:
                self._reads_embeddings = self._agrees(
                    lambda: self._one_by_one(batch, self.embed(batch)), alone
                )
                self._pads_embeddings = False

    @torch.no_grad()
    def logits(self, rows: Sequence[Example]) -> Tensor:
        sequences = [self.tokeniser.cut(own) for own in self.tokeniser.leading(rows)]
        order = sorted(range(len(rows)), key=lambda index: len(sequences[index]))
        most, parts, group = (
            _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS_ON_ACCELERATORS),
            [],
            [],
        )
        for place, index in enumerate(order, 1):
            group.append([sequences[index]])
            if place == len(order) or len(group) * len(sequences[index]) >= most:
                parts.append(
                    self(self.tokeniser.batch(group, torch.empty(0)), merged=False).logits.cpu()
                )
                group = []
        return torch.cat(parts)[torch.tensor(order).argsort()]

    def white_box(self, task: Task, merge: Any) -> Predictor | None:
        self._merge = merge
        return Predictor(self, task) if self._reads_embeddings else None  # type: ignore[arg-type]

    def readout(self, head: int) -> None:
        return None

    def embed(self, batch: Batch) -> Tensor:
        return self._network.get_input_embeddings()(batch.input_ids).float()

    def __call__(
        self, batch: Batch, embeddings: Tensor | None = None, head: int = 0, merged: bool = True
    ) -> ModelOutput:
        pads = self._pads and (embeddings is None or self._pads_embeddings)
        out = (self._together if pads else self._one_by_one)(batch, embeddings)
        return out._replace(logits=self._merge(out.logits)) if merged else out

    def _encode(self, rows: Sequence[Example]) -> Batch:
        return self.tokeniser.batch([[own] for own in self.tokeniser.whole(rows)], torch.empty(0))

    def _agrees(self, run: Callable[[], ModelOutput], stock: Tensor) -> bool:
        try:
            return agree(run().logits + 1, stock + 1, self._network.dtype)
        except REFUSALS:
            return False

    def _one_by_one(self, batch: Batch, embeddings: Tensor | None) -> ModelOutput:
        outputs = []
        for row, length in enumerate(batch.attention_mask.sum(1).tolist()):
            ids, mask, types, own = (
                None if field is None else field[row : row + 1, :length]
                for field in (*batch[:3], embeddings)
            )
            alone = Batch(ids, mask, types, *batch[3:6])  # type: ignore[arg-type]
            outputs.append(self._together(alone, own)[:2])
        logits, features = map(torch.cat, zip(*outputs, strict=True))
        return ModelOutput(logits, features, None, None)

    def _together(self, batch: Batch, embeddings: Tensor | None) -> ModelOutput:
        mask, inputs = batch.attention_mask, {"input_ids": batch.input_ids}
        if embeddings is not None:
            inputs = {"inputs_embeds": embeddings.to(self._network.dtype)}
        if batch.token_type_ids is not None:
            inputs["token_type_ids"] = batch.token_type_ids
        out = self._network(**inputs, attention_mask=mask, output_hidden_states=True)
        if getattr(out, "logits", None) is None:
            raise InputError(f"A {type(self._network).__name__} has no classification head.")
        states = (out.get("hidden_states") or out["encoder_hidden_states"])[-1][:, -mask.shape[1] :]
        mean = (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return ModelOutput(out.logits.float(), mean, None, None)


def load_classifier(name: str, device: Any) -> HuggingFace:
    from transformers.utils import find_adapter_config_file

    usage = _usage_of_an_export(name)
    if usage.get("format") == "onnx":
        raise ConfigError(
            f"{name} is an ONNX graph, which arpo does not load. Audit its run, or in Python pass "
            "arpo.audit a function from texts to the graph's probabilities."
        )
    with loading(name):
        adapter = find_adapter_config_file(name)
        network = _with_adapter(name, usage) if adapter else _whole(name)
        has_tokenizer = not adapter or Path(adapter).with_name("tokenizer_config.json").exists()
        tokenizer = load_tokenizer(name if has_tokenizer else network.config.name_or_path)
    network.requires_grad_(False).to(chosen_device(device)).eval()
    if usage.get("respelling"):
        notify(
            f"{name} is scored without the respelling of its run, so typos hurt it more. To score "
            "the two together, audit the run.",
            ReliabilityWarning,
        )
    classifier = HuggingFace(network, tokenizer)
    classifier.thresholds = usage.get("thresholds")
    return classifier


def _usage_of_an_export(name: str) -> dict[str, Any]:
    """The usage.json of `arpo export`. It is empty for any other model."""
    try:
        usage = json.loads(Path(name, "usage.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return usage if isinstance(usage, dict) and "base_model" in usage else {}


def _whole(name: str) -> Any:
    network, report = _read(name)
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(
            f"{name} has no trained classification head: it lacks {', '.join(missing[:3])}. To "
            f"train one on it, run: arpo fit --model {name}"
        )
    return network


def _with_adapter(name: str, usage: dict[str, Any]) -> Any:
    import peft
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    config, file = peft.PeftConfig.from_pretrained(name), "adapter_model.safetensors"
    path = Path(name, file) if Path(name).is_dir() else hf_hub_download(name, file)
    with safe_open(path, "pt") as weights:
        shapes = {key: weights.get_slice(key).get_shape() for key in weights.keys()}  # noqa: SIM118
    heads = [
        shape[0]
        for key, shape in shapes.items()
        if key.endswith(
            ("classifier.weight", "out_proj.weight", "score.weight", "logits_proj.weight")
        )
        and "pre_classifier" not in key
        and ".layer" not in key
    ]
    base_name, options = config.base_model_name_or_path, {"revision": config.revision}
    if usage.get("head_file") or usage.get("label_token_ids"):
        raise ConfigError(
            f"The adapter {name} is no sequence classifier: its README.md says how its labels are "
            "read. Audit its run, or in Python pass arpo.audit a function of texts."
        )
    if usage.get("base_folder"):  # the export may have moved
        base_name = str(Path(name, usage["base_folder"]))
    if heads:
        options |= {"num_labels": heads[0], "ignore_mismatched_sizes": True}
    else:
        notify(
            f"The adapter {name} holds no head, so that of its base is used.", ReliabilityWarning
        )
    base = _read(base_name, **options)[0] if heads else _whole(base_name)
    if usage.get("labels"):
        base.config.id2label = dict(enumerate(usage["labels"]))
    if usage.get("task") == "multi_label":
        base.config.problem_type = "multi_label_classification"
    return peft.PeftModel.from_pretrained(base, name)


def _read(name: str, **options: Any) -> tuple[Any, dict[str, Any]]:
    from transformers import AutoModelForSequenceClassification as Auto

    read = functools.partial(Auto.from_pretrained, use_safetensors=True, trust_remote_code=False)
    return read(name, output_loading_info=True, **options)
