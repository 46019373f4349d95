"""Randomly initialised models, small enough to train in a test."""

import re
import string

import tokenizers
import torch
import transformers

from tests.support import DEMO

_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_USUAL = _SIZES | {
    "intermediate_size": 64,
    "max_position_embeddings": 96,
    "initializer_range": 0.15,
}
_GROUPED = _USUAL | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
_CAUSAL = "AutoModelForCausalLM"
_SEQ2SEQ = "AutoModelForSeq2SeqLM"
FAMILIES = {
    "bert": ("AutoModel", _USUAL),
    "roberta": ("AutoModel", _USUAL),
    "distilbert": ("AutoModel", _USUAL | {"hidden_dim": 64}),
    "bert-mlm": ("AutoModelForMaskedLM", _USUAL),
    "gpt2": (_CAUSAL, _USUAL),
    "llama": (_CAUSAL, _GROUPED),
    "qwen3": (_CAUSAL, _GROUPED),
    "gemma3_text": (_CAUSAL, _GROUPED),
    "opt": (_CAUSAL, _USUAL | {"ffn_dim": 64, "word_embed_proj_dim": 16}),
    "mistral": (_CAUSAL, _GROUPED | {"sliding_window": 16}),
    "bloom": (_CAUSAL, _SIZES | {"initializer_range": 0.15}),
    "t5": (_SEQ2SEQ, {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}),
    "bart": (
        _SEQ2SEQ,
        {
            "d_model": 32,
            "max_position_embeddings": 96,
            "init_std": 0.15,
            "forced_eos_token_id": None,
        }
        | {f"{stack}_layers": 2 for stack in ("encoder", "decoder")}
        | {f"{stack}_attention_heads": 2 for stack in ("encoder", "decoder")}
        | {f"{stack}_ffn_dim": 64 for stack in ("encoder", "decoder")},
    ),
    "gemma2": (_CAUSAL, _GROUPED | {"sliding_window": 8}),
    "mpt": (_CAUSAL, _SIZES | {"max_seq_len": 96, "initializer_range": 0.15}),
    "falcon": (_CAUSAL, _SIZES),
    "xlnet": (_CAUSAL, {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 64, "d_head": 16}),
    "gpt_neo": (
        _CAUSAL,
        _USUAL
        | {"attention_types": [[["global", "local"], 1]], "window_size": 64, "num_layers": 2},
    ),
    "longformer": ("AutoModel", _USUAL | {"attention_window": 8}),
    "mobilebert-mlm": (
        "AutoModelForMaskedLM",
        _USUAL | {"embedding_size": 16, "intra_bottleneck_size": 16},
    ),
}
FAMILIES |= dict.fromkeys(
    ("pegasus", "marian"), (_SEQ2SEQ, FAMILIES["bart"][1] | {"scale_embedding": True})
)


def save_tiny_model(family, folder, **other_sizes):
    kind, sizes = FAMILIES[family]
    tokenizer = _tokenizer(family, kind)
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": 3, "bos_token_id": 2}
    if kind == _SEQ2SEQ:
        ids["decoder_start_token_id"] = 0
    sizes = {"vocab_size": len(tokenizer)} | sizes | other_sizes
    config = transformers.AutoConfig.for_model(family.removesuffix("-mlm"), **ids, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        getattr(transformers, kind).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _tokenizer(family, kind):
    words = {
        w for file in DEMO.glob("*.tsv") for w in re.findall("[a-z]+", file.read_text().lower())
    }
    characters = string.ascii_lowercase + string.digits + string.punctuation
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    vocabulary = [
        *special.values(),
        *sorted(words | set(characters)),
        *(f"##{c}" for c in characters),
    ]
    core = tokenizers.BertWordPieceTokenizer(
        {token: i for i, token in enumerate(vocabulary)}
    )._tokenizer
    if kind == _CAUSAL:  # as GPT-2's: it adds nothing, and has no padding
        core.post_processor = tokenizers.processors.ByteLevel()
        special = {"unk_token": "[UNK]"}
    types = ["token_type_ids"] if family.startswith("bert") else []
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_input_names=["input_ids", "attention_mask", *types],
        eos_token="[SEP]",
        **special,
    )
