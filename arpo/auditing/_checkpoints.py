"""Loads a Hugging Face classifier, or a PEFT adapter on one, from its name or folder."""

import json
from pathlib import Path
from typing import Any

from arpo._torch import chosen_device
from arpo.auditing._hugging_face import HuggingFace
from arpo.errors import ConfigError, ReliabilityWarning, notify
from arpo.models import load_tokenizer, loading

_ADAPTER_WEIGHTS = "adapter_model.safetensors"
# What the architectures call the weight of a head's last layer.
_OUTPUT_WEIGHTS = ("classifier.weight", "out_proj.weight", "score.weight", "logits_proj.weight")


def load_classifier(name: str, device: Any) -> HuggingFace:
    """Loads the model frozen and in evaluation mode. An arpo export brings its thresholds."""
    from transformers.utils import find_adapter_config_file

    usage = _export_usage(name)
    if usage.get("format") == "onnx":
        raise ConfigError(
            f"{name} is an ONNX graph, which arpo does not load. Audit its run, or in Python pass "
            "arpo.audit a function from texts to the graph's probabilities."
        )
    with loading(name):
        adapter_config = find_adapter_config_file(name)
        if adapter_config:
            network = _load_adapter(name, usage)
            has_tokenizer = Path(adapter_config).with_name("tokenizer_config.json").exists()
            tokenizer = load_tokenizer(name if has_tokenizer else network.config.name_or_path)
        else:
            network = _load_with_trained_head(name)
            tokenizer = load_tokenizer(name)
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


def _export_usage(name: str) -> dict[str, Any]:
    """Returns the usage.json that `arpo export` wrote. It is empty for any other model."""
    try:
        usage = json.loads(Path(name, "usage.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return usage if isinstance(usage, dict) and "base_model" in usage else {}


def _load_with_trained_head(name: str, **options: Any) -> Any:
    network, loading_info = _from_pretrained(name, **options)
    missing = sorted(loading_info["missing_keys"])
    if missing:
        raise ConfigError(
            f"{name} has no trained classification head: it lacks {', '.join(missing[:3])}. To "
            f"train one on it, run: arpo fit --model {name}"
        )
    return network


def _load_adapter(name: str, usage: dict[str, Any]) -> Any:
    import peft

    config = peft.PeftConfig.from_pretrained(name)
    outputs = _outputs_of_adapter_head(name)
    if usage.get("head_file") or usage.get("label_token_ids"):
        raise ConfigError(
            f"The adapter {name} is no sequence classifier: its README.md says how its labels are "
            "read. Audit its run, or in Python pass arpo.audit a function of texts."
        )
    base_name = config.base_model_name_or_path
    if usage.get("base_folder"):  # the export may have moved
        base_name = str(Path(name, usage["base_folder"]))
    if outputs is None:
        notify(
            f"The adapter {name} holds no head, so that of its base is used.", ReliabilityWarning
        )
        base = _load_with_trained_head(base_name, revision=config.revision)
    else:
        base, _ = _from_pretrained(
            base_name, revision=config.revision, num_labels=outputs, ignore_mismatched_sizes=True
        )
    if usage.get("labels"):
        base.config.id2label = dict(enumerate(usage["labels"]))
    if usage.get("task") == "multi_label":
        base.config.problem_type = "multi_label_classification"
    return peft.PeftModel.from_pretrained(base, name)


def _outputs_of_adapter_head(name: str) -> int | None:
    """Returns the number of outputs of the head that an adapter holds, or None if it holds none."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    if Path(name).is_dir():
        path = Path(name, _ADAPTER_WEIGHTS)
    else:
        path = Path(hf_hub_download(name, _ADAPTER_WEIGHTS))
    with safe_open(path, "pt") as weights:
        for key in weights.keys():  # noqa: SIM118 (it is no dict)
            is_hidden_layer = "pre_classifier" in key or ".layer" in key
            if key.endswith(_OUTPUT_WEIGHTS) and not is_hidden_layer:
                return weights.get_slice(key).get_shape()[0]
    return None


def _from_pretrained(name: str, **options: Any) -> tuple[Any, dict[str, Any]]:
    """Returns the network and transformers' report on loading it. It runs no code of the model."""
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(
        name, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
    )
