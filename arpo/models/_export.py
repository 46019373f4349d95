"""Rebuilds a trained model as a PEFT adapter, and checks that the two agree."""

import copy
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.errors import ConfigError, ExportError
from arpo.models._adapters import Adapter, BitFit, Full, LoRA, NoTuning
from arpo.models._layers import body_of
from arpo.models._prompted import PromptedModel
from arpo.models._prompts import DecomposedPrompt, DeepPrompt, Prompt, SplitPrefix
from arpo.models._stock_head import as_linear, can_pool, head_weights, make_pooling_layer
from arpo.types import Batch, Head

# PEFT's task type, and transformers' class, for each family and kind of head that PEFT has.
_SEQUENCE = ("SEQ_CLS", "AutoModelForSequenceClassification")
_FORMS = {
    ("encoder", "sequence"): _SEQUENCE,
    ("encoder", "span"): ("QUESTION_ANS", "AutoModelForQuestionAnswering"),
    ("causal", "sequence"): _SEQUENCE,
    ("causal", "words"): ("CAUSAL_LM", "AutoModelForCausalLM"),
    ("causal", "tokens"): ("CAUSAL_LM", "AutoModelForCausalLM"),
    ("encoder_decoder", "words"): ("SEQ_2_SEQ_LM", "AutoModelForSeq2SeqLM"),
    ("encoder_decoder", "tokens"): ("SEQ_2_SEQ_LM", "AutoModelForSeq2SeqLM"),
}
_NO_FORM = {
    "encoder": "PEFT has no task type for a masked language model, which label words need",
    "causal": "transformers has no span head that loads on every causal model",
    "encoder_decoder": "this head reads the encoder, and transformers' own reads the decoder",
}
_NO_TUNING: dict[type, str] = {
    DecomposedPrompt: "PEFT has no DePT: a prompt cannot shift the text's embeddings",
    DeepPrompt: "PEFT's deep prefixes are cached keys, and only a causal model's are constant",
    Adapter: "PEFT has no bottleneck adapters",
    BitFit: "a PEFT adapter cannot hold biases alone",
    Full: "every weight has changed, so there is no adapter",
}


class Exported(NamedTuple):
    model: Any  # PEFT's
    auto_class: str  # the name of the class that its base loads with
    # Where that class cannot hold the head: the "weight" and "bias" that read the pooled state.
    separate_head: dict[str, Tensor] | None = None


def to_peft(model: PromptedModel, index: int, sample: Batch) -> Exported:
    """The PEFT model for one head."""
    head, family, tuning = model.heads[index], model.backbone.family, model.tuning
    if (family, head.kind) not in _FORMS:
        raise ExportError(f"This run cannot be exported to PEFT: {_NO_FORM[family]}.")
    if not _is_deep(model) and type(tuning) not in (Prompt, SplitPrefix, LoRA, NoTuning):
        reason = _NO_TUNING.get(type(tuning), f"PEFT does not know {type(tuning).__name__}")
        raise ExportError(f"This run cannot be exported to PEFT: {reason}.")

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        ours, gap = model(sample, head=index).logits, math.inf
        for exported in _candidates(model, index):
            gap = _gap(ours, exported, head, sample, model.backbone.pooling)
            if gap <= max(1e-3, 16 * torch.finfo(model.body.dtype).eps):
                return exported
    raise ExportError(
        f"This run cannot be exported to PEFT: on this architecture, PEFT's logits differ from "
        f"the run's by {gap:.1%}."
    )


def _candidates(model: PromptedModel, index: int) -> Iterator[Exported]:
    """The forms that may be equal to the run, the most convenient first."""
    backbone, head, readout = model.backbone, model.heads[index], model.readout(index)
    task_type, auto_class = _FORMS[backbone.family, head.kind]

    def read(kind: str) -> Any:
        try:
            return backbone.read(kind, torch.float32, head.outputs)[0]
        except ConfigError as error:
            raise ExportError(
                f"This run cannot be exported to PEFT: the model does not load as {kind}."
            ) from error

    base = read(auto_class)
    if readout is None:
        yield Exported(
            _adapted(model, base, task_type, _head_weights(model, index, base)), auto_class
        )
        return
    pools = backbone.family == "encoder" and backbone.pooling == "mean"
    if not pools or model.skips_last_layer or (can_pool(base.config) and not model.tuning.length):
        for weights in head_weights(readout, base):
            adapted = _adapted(model, copy.deepcopy(base), task_type, weights, pools=pools)
            yield Exported(adapted, auto_class)
    if backbone.family == "encoder":
        separate = dict(zip(("weight", "bias"), as_linear(readout), strict=True))
        adapted = _adapted(model, read("AutoModel"), "FEATURE_EXTRACTION", {})
        yield Exported(adapted, "AutoModel", separate)


def _adapted(
    model: PromptedModel, base: Any, task_type: str, head: dict[str, Tensor], *, pools: bool = False
) -> Any:
    """With `pools`, the last layer gives the mean state. It is new, unless the run skips it."""
    import peft

    base.load_state_dict(head, strict=False)
    tuning, saved = model.tuning, {_saved_module(name, base) for name in head}
    options: dict[str, Any] = {"task_type": task_type, "revision": model.backbone.revision}
    if pools:
        count = len(model.body.encoder.layer)
        saved.add(f"encoder.layer.{count}")
        if not model.skips_last_layer:
            options["layer_replication"] = [(0, count), (count - 1, count)]
    if saved:
        options["modules_to_save"] = sorted(saved)
    if tuning.length:
        kind = peft.PrefixTuningConfig if _is_deep(model) else peft.PromptTuningConfig
        adapted = peft.get_peft_model(base, kind(**_sizes(model), **options))
        vectors = _keys_and_values(model) if _is_deep(model) else tuning.prefix()
        adapted.prompt_encoder["default"].embedding.weight.copy_(vectors)
    else:  # with no tuning, the updates stay at 0
        lora = tuning if isinstance(tuning, LoRA) else LoRA(base, rank=1)
        adapted = peft.get_peft_model(base, lora.peft_config(base, body_of(base), **options))
        updates = {name: w for name, w in model.body.named_parameters() if "lora_" in name}
        body_of(base).load_state_dict(updates, strict=False)
    if pools:
        make_pooling_layer(body_of(base).encoder.layer[-1].modules_to_save["default"])
    return adapted.eval()


def _is_deep(model: PromptedModel) -> bool:
    return type(model.tuning) is DeepPrompt and model.backbone.family == "causal"


def _head_weights(model: PromptedModel, index: int, base: Any) -> dict[str, Tensor]:
    if str(index) in model.linears:
        body = set(body_of(base).parameters())
        names = [name for name, weight in base.named_parameters() if weight not in body]
        return dict(zip(names, model.linears[str(index)].parameters(), strict=False))
    own = set(model.head_parameters)
    return {name: w for name, w in model.networks[index].named_parameters() if w in own}


def _saved_module(name: str, base: Any) -> str:
    """A head as a whole, or a new layer of the body, such as a pooler that its files lacked."""
    inside = name.startswith(f"{base.base_model_prefix}.")
    return name.rpartition(".")[0] if inside else name.partition(".")[0]


def _sizes(model: PromptedModel) -> dict[str, int]:
    config = model.backbone.config
    return {
        "num_virtual_tokens": model.tuning.length,
        "num_transformer_submodules": 1,
        "token_dim": model.tuning.prefix().shape[1],
        "num_layers": config.num_hidden_layers,
        "num_attention_heads": getattr(config, "num_attention_heads", 1),
    }


def _keys_and_values(model: PromptedModel) -> Tensor:
    """A causal prefix never sees the text, so its cache is all there is to it."""
    prefix = model.tuning.prefix()[None].to(model.body.dtype)
    cache = model.body(inputs_embeds=prefix, use_cache=True).past_key_values
    stacked = torch.cat([part for layer in cache.layers for part in (layer.keys, layer.values)])
    return stacked.permute(2, 0, 1, 3).flatten(1)


def _gap(ours: Tensor, exported: Exported, head: Head, sample: Batch, pooling: str) -> float:
    """The relative difference in the logits of the sample's first sequence."""
    adapted, length = exported.model, int(sample.attention_mask[0].sum())
    ids, ours = sample.input_ids[:1, :length].cpu(), ours[0].cpu()
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if sample.token_type_ids is not None and head.is_trained:
        inputs["token_type_ids"] = sample.token_type_ids[:1, :length].cpu()
    if adapted.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([[adapted.config.decoder_start_token_id]])
    out = adapted(**inputs)
    if exported.separate_head:
        states = out.last_hidden_state[0]
        mean = torch.nn.functional.layer_norm(states.mean(0), states.shape[1:], eps=1e-12)
        pooled = mean if pooling == "mean" else states[0]
        theirs = torch.nn.functional.linear(pooled, **exported.separate_head)
    elif head.kind == "sequence":
        theirs = out.logits[0]
    elif head.kind == "span":
        ours, theirs = (
            ours[:length],
            torch.stack([out.start_logits, out.end_logits], -1)[0, -length:],
        )
    elif sample.answers is None:
        theirs = out.logits[0, -1, list(head.words)]
    else:
        ours, theirs = ours[0], out.logits[0, -1].log_softmax(-1)[int(sample.answers[0, 0])]
    return float((ours - theirs).abs().max() / (1 + ours.abs().max()))
