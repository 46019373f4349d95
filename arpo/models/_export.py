"""Rebuilds a trained model as a PEFT adapter, and checks that the two agree."""

import warnings
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ConfigError, ExportError
from arpo.models._adapters import Adapter, BitFit, Full, LoRA
from arpo.models._layers import body_of
from arpo.models._prompted import PromptedModel
from arpo.models._prompts import DecomposedPrompt, DeepPrompt, Prompt, SplitPrefix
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


def to_peft(model: PromptedModel, index: int, sample: Batch) -> tuple[Any, str]:
    """The PEFT model for one head, and the name of the class that its base loads with."""
    import peft

    head, family, tuning = model.heads[index], model.backbone.family, model.tuning
    if (family, head.kind) not in _FORMS:
        raise ExportError(f"This run cannot be exported to PEFT: {_NO_FORM[family]}.")
    deep = type(tuning) is DeepPrompt and family == "causal"
    if not deep and type(tuning) not in (Prompt, SplitPrefix, LoRA):
        reason = _NO_TUNING.get(type(tuning), f"PEFT does not know {type(tuning).__name__}")
        raise ExportError(f"This run cannot be exported to PEFT: {reason}.")

    task_type, auto_class = _FORMS[family, head.kind]
    try:
        base, _ = model.backbone.read(auto_class, torch.float32, head.outputs)
    except ConfigError as error:
        raise ExportError(
            f"This run cannot be exported to PEFT: the model does not load as {auto_class}."
        ) from error
    head_weights = _head_weights(model, index, base)
    base.load_state_dict(head_weights, strict=False)
    options: dict[str, Any] = {"task_type": task_type, "revision": model.backbone.revision}
    if head_weights:
        options["modules_to_save"] = sorted({_saved_module(name, base) for name in head_weights})
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if isinstance(tuning, LoRA):
            adapted = peft.get_peft_model(base, tuning.peft_config(base, body_of(base), **options))
            updates = {name: w for name, w in model.body.named_parameters() if "lora_" in name}
            body_of(base).load_state_dict(updates, strict=False)
        else:
            kind = peft.PrefixTuningConfig if deep else peft.PromptTuningConfig
            adapted = peft.get_peft_model(base, kind(**_sizes(model), **options))
            vectors = _keys_and_values(model) if deep else tuning.prefix()
            adapted.prompt_encoder["default"].embedding.weight.copy_(vectors)
        _check(model(sample, head=index).logits, adapted.eval(), head, sample, model.body.dtype)
    return adapted, auto_class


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


def _check(ours: Tensor, adapted: Any, head: Head, sample: Batch, dtype: torch.dtype) -> None:
    """Compares the logits of the sample's first sequence."""
    length = int(sample.attention_mask[0].sum())
    ids, ours = sample.input_ids[:1, :length].cpu(), ours[0].cpu()
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if sample.token_type_ids is not None and head.is_trained:
        inputs["token_type_ids"] = sample.token_type_ids[:1, :length].cpu()
    if adapted.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([[adapted.config.decoder_start_token_id]])
    out = adapted(**inputs)
    if head.kind == "sequence":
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
    gap = float((ours - theirs).abs().max() / (1 + ours.abs().max()))
    if not gap <= max(1e-3, 16 * torch.finfo(dtype).eps):
        raise ExportError(
            f"This run cannot be exported to PEFT: on this architecture, PEFT's logits differ from "
            f"the run's by {gap:.1%}."
        )
