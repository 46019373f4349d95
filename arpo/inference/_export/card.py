"""An export's README.md. Its code is run by the tests."""

import json
import re
from collections.abc import Mapping
from typing import Any

_PIPELINES = {"QuestionAnswering": "question-answering", "Classification": "text-classification"}
_TEXT = '"Broke after a week."'


def model_card(usage: Mapping[str, Any]) -> str:
    facts = {
        "Task": usage["task"],
        "Backbone": usage["base_model"],
        "Labels": usage.get("labels"),
        "Thresholds": usage.get("thresholds"),
        "Trained on": usage["domains"],
        "Tokens read": usage["max_length"],
    }
    parts = [
        f"# A {usage['task'].replace('_', ' ')} model, exported by arpo",
        "\n".join(f"- {name}: {_as_code(value)}" for name, value in facts.items() if value),
        "## Use",
        "In this folder, with no `arpo`:",
        f"```python\n{_RECIPES[usage['format']](usage)}\n```",
        *_notes(usage),
        "It was checked against its run on a few texts. The run's report has its scores.",
    ]
    if usage["respelling"]:
        parts += [
            "## Respelling",
            "The run respells unknown words first. Without that step, this model withstands typos "
            "less well. Pass each text through `respell`, which needs RapidFuzz:",
            "```python\nfrom respell import respell\n\n"
            'print(respell("It is a graet bat-tery."))\n```',
        ]
    return "\n\n".join(parts) + "\n"


def _as_code(value: Any) -> str:
    """A label stays text, whatever marks it holds."""
    text = json.dumps(value, ensure_ascii=False)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{text}{fence}"  # JSON neither starts nor ends with a backtick


def _notes(usage: Mapping[str, Any]) -> list[str]:
    notes = {
        "Pass each text as it is: this tokenizer adds the `template` of usage.json by itself.": (
            usage.get("has_tokenizer", True) and usage["template"] != "{text}"
        ),
        "Wrap each text in the `template` of usage.json, which this tokenizer does not add.": (
            usage.get("has_tokenizer") is False and usage["template"] != "{text}"
        ),
        "As the base loads, transformers may warn that its head is newly initialised. The adapter "
        "then replaces that head.": usage["format"] == "peft" and usage["num_labels"],
        "`base` is the backbone with a head of the right size. If you move this folder, give its "
        "new place as `base_model_name_or_path` in adapter_config.json.": usage.get("base_folder"),
        "The prediction is `mean + deviation * logit`, from usage.json.": usage.get("deviation"),
        "A label applies where the sigmoid of its logit is above its threshold.": usage.get(
            "thresholds"
        ),
        "The labels' logits are the `label_token_ids` of the next token's.": usage[
            "label_token_ids"
        ],
    }
    return [note for note, applies in notes.items() if applies]


def _transformers(usage: Mapping[str, Any]) -> str:
    kind = next((v for k, v in _PIPELINES.items() if k in usage["auto_class"]), None)
    if kind != "text-classification":
        return (
            "import transformers\n\n"
            f'model = transformers.{usage["auto_class"]}.from_pretrained(".")\n'
            'tokenizer = transformers.AutoTokenizer.from_pretrained(".")'
        )
    every = ", top_k=None" * (usage["task"] == "multi_label")
    return (
        "from transformers import pipeline\n\n"
        f'classify = pipeline("{kind}", model=".", truncation=True{every})\n'
        f"print(classify({_TEXT}))"
    )


def _peft(usage: Mapping[str, Any]) -> str:
    loader = usage["auto_class"].replace("AutoModel", "AutoPeftModel")
    origin = '"."' if usage["has_tokenizer"] else 'usage["base_model"], revision=usage["revision"]'
    loader += "ForFeatureExtraction" * bool(usage["head_file"])
    for_the_head = "safetensors.torch, " * bool(usage["head_file"])
    lines = [
        f"import json, peft, {for_the_head}torch, transformers\n",
        'usage = json.load(open("usage.json"))',
        f'model = peft.{loader}.from_pretrained(".").eval()',
        f"tokenizer = transformers.AutoTokenizer.from_pretrained({origin})",
        f'inputs = tokenizer({_text(usage)}, truncation=True, return_tensors="pt")',
    ]
    if "Seq2Seq" in loader:
        lines += [
            'inputs["decoder_input_ids"] = torch.tensor([[model.config.decoder_start_token_id]])'
        ]
    if usage["head_file"]:
        mean = "torch.nn.functional.layer_norm(states.mean(0), states.shape[1:])"
        lines += [
            "states = model(**inputs).last_hidden_state[0]",
            f"pooled = {mean if usage['pooling'] == 'mean' else 'states[0]'}",
            "logits = torch.nn.functional.linear(pooled, "
            '**safetensors.torch.load_file(usage["head_file"]))',
        ]
    elif usage["label_token_ids"]:
        lines += ['logits = model(**inputs).logits[0, -1, usage["label_token_ids"]]']
    else:
        lines += [f"logits = model(**inputs).{'start_' * ('Question' in loader)}logits[0]"]
    return "\n".join([*lines, _answer(usage)])


def _onnx(usage: Mapping[str, Any]) -> str:
    return f"""import json, onnxruntime, tokenizers

usage = json.load(open("usage.json"))
session = onnxruntime.InferenceSession("model.onnx")
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
tokenizer.enable_truncation(usage["max_length"])
row = tokenizer.encode({_text(usage)})
tokens = dict(input_ids=row.ids, attention_mask=row.attention_mask, token_type_ids=row.type_ids)
logits = session.run(None, {{name: [tokens[name]] for name in usage["inputs"]}})[0][0]
{_answer(usage)}"""


def _answer(usage: Mapping[str, Any]) -> str:
    is_one_label = usage["task"] == "classification"
    return 'print(usage["labels"][logits.argmax()])' if is_one_label else "print(logits)"


def _text(usage: Mapping[str, Any]) -> str:
    return _TEXT if usage["has_tokenizer"] else f'usage["template"].replace("{{text}}", {_TEXT})'


_RECIPES = {"transformers": _transformers, "peft": _peft, "onnx": _onnx}
