"""Writes the program in an export's README.md, which gives the run's answers. The tests run it.

It is built from three parts. The format defines `logits_of`, the run's respelling and template
define `prepare`, and the task defines `predict`. The functions here return source code: one block
as a string, or a list of blocks or lines.
"""

import textwrap
from collections.abc import Mapping
from typing import Any

Usage = Mapping[str, Any]

_TEXT = '"Broke after a week."'
_PAIR = f'({_TEXT}, "It works well.")'
_EXAMPLES = {
    "multiple_choice": f'({_TEXT}, ["It works well.", "It is faulty."])',
    "extractive_qa": f'("When did it break?", {_TEXT})',
}


def recipe(usage: Usage) -> str:
    """Returns the program's source, from the contents of usage.json."""
    loading = {"transformers": _transformers, "peft": _peft, "onnx": _onnx}[usage["format"]]
    parts = [
        _opening(usage),
        *loading(usage),
        *_both_ends(usage),
        _prepare(usage),
        *_predict(usage),
        f"print(predict([{example_row(usage)}])[0])",
    ]
    return "\n\n\n".join(parts)


def example_row(usage: Usage) -> str:
    return _EXAMPLES.get(usage["layout"], _PAIR if usage["pairs"] else _TEXT)


def prepared_row(usage: Usage) -> str:
    return "prepare(*row)" if _has_two_texts(usage) else "prepare(row)"


def code(text: str) -> str:
    return textwrap.dedent(text).strip()


def function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")


def _writes_text(usage: Usage) -> bool:
    return "max_new_tokens" in usage


def uses_pipeline(usage: Usage) -> bool:
    return usage["format"] == "transformers" and "Classification" in usage["auto_class"]


def _has_two_texts(usage: Usage) -> bool:
    return usage["pairs"] or usage["layout"] == "multiple_choice"


def _opening(usage: Usage) -> str:
    """Returns the imports, and the lines that read usage.json."""
    packages = [] if _writes_text(usage) else ["numpy as np"]
    if usage["format"] == "onnx":
        packages += ["onnxruntime", "tokenizers"]
    else:
        if usage["format"] == "peft":
            packages.append("peft")
        if usage.get("head_file"):
            packages.append("safetensors.torch")
        if not uses_pipeline(usage):
            packages.append("torch")
        if usage.get("text_tokens"):
            packages.append("tokenizers")
        packages.append("transformers")
    lines = ["import json"]
    if usage["respelling"]:
        lines.append("import sys")
    lines += ["", *(f"import {package}" for package in packages), ""]
    lines += [
        'folder = "."',
        'with open(f"{folder}/usage.json") as file:',
        "    usage = json.load(file)",
    ]
    if usage["respelling"]:
        lines += ["sys.path.insert(0, folder)", "from respell import respell"]
    return "\n".join(lines)


def _transformers(usage: Usage) -> list[str]:
    if not uses_pipeline(usage):
        loading = f"""
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            model = transformers.{usage["auto_class"]}.from_pretrained(folder)
        """
        return [code(loading), *_forward(usage)]
    lines = []
    if _has_two_texts(usage):
        lines.append('rows = [{"text": first, "text_pair": second} for first, second in rows]')
    lines += [
        'answers = classify(rows, top_k=None, function_to_apply="none")',
        'scores = [{entry["label"]: entry["score"] for entry in row} for row in answers]',
        "names = [name for _, name in sorted(classify.model.config.id2label.items())]",
        "return np.array([[row[name] for name in names] for row in scores])",
    ]
    return [
        'classify = transformers.pipeline("text-classification", model=folder, truncation=True)',
        function("logits_of(rows)", lines),
    ]


def _peft(usage: Usage) -> list[str]:
    arguments = ['usage["base_model"]', 'revision=usage["revision"]']
    if usage["base_folder"]:
        arguments = [f'f"{{folder}}/{usage["base_folder"]}"']
    arguments.append("dtype=torch.float32")
    if "Classification" in usage["auto_class"]:
        arguments += [
            'num_labels=usage["num_labels"]',
            "ignore_mismatched_sizes=True",
            "pad_token_id=tokenizer.pad_token_id",
        ]
    lines = [
        "tokenizer = transformers.AutoTokenizer.from_pretrained(folder)",
        f"base = transformers.{usage['auto_class']}.from_pretrained(",
        *(f"    {argument}," for argument in arguments),
        ")",
        "model = peft.PeftModel.from_pretrained(base, folder).eval()",
    ]
    if usage["head_file"]:
        lines.append(f'head = safetensors.torch.load_file(f"{{folder}}/{usage["head_file"]}")')
    return ["\n".join(lines), *_forward(usage)]


def _forward(usage: Usage) -> list[str]:
    """Returns the source of `encode` and `logits_of`, for a model in PyTorch."""
    encode = function(
        "encode(rows)",
        ['return tokenizer(rows, padding=True, truncation=True, return_tensors="pt")'],
    )
    if _writes_text(usage):
        return [encode]
    lines = ["inputs = encode(rows)"]
    if usage.get("head_file"):
        lines += ["states = model(**inputs).last_hidden_state", *pooling_lines(usage)]
        lines.append("logits = torch.nn.functional.linear(pooled, **head)")
    elif "Seq2Seq" in usage["auto_class"]:
        lines += [
            "start = torch.full((len(rows), 1), model.config.decoder_start_token_id)",
            "next_token = model(**inputs, decoder_input_ids=start).logits[:, 0]",
            'logits = next_token[:, usage["label_token_ids"]]',
        ]
    elif usage["label_token_ids"]:
        lines += [
            'padding = (1 - inputs["attention_mask"]).sum(1)',
            "next_token = model(**inputs).logits[torch.arange(len(rows)), -1 - padding]",
            'logits = next_token[:, usage["label_token_ids"]]',
        ]
    elif "Question" in usage["auto_class"]:
        lines += [
            "out = model(**inputs)",
            'width = inputs["input_ids"].shape[1]  # without any prompt',
            "logits = torch.stack([out.start_logits, out.end_logits], -1)[:, -width:]",
        ]
    else:
        lines.append("logits = model(**inputs).logits")
    lines.append("return logits.float().numpy()")
    return [encode, "@torch.no_grad()\n" + function("logits_of(rows)", lines)]


def pooling_lines(usage: Usage) -> list[str]:
    if usage["pooling"] != "mean":
        return ["pooled = states[:, 0]"]
    return [
        'prompt_length = states.shape[1] - inputs["input_ids"].shape[1]',
        'mask = torch.nn.functional.pad(inputs["attention_mask"], (prompt_length, 0), value=1)',
        "mean = (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)",
        "pooled = torch.nn.functional.layer_norm(mean, mean.shape[1:], eps=1e-12)",
    ]


def _onnx(usage: Usage) -> list[str]:
    loading = """
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        tokenizer.enable_truncation(usage["max_length"])
        tokenizer.enable_padding()
    """
    forward = """
        def logits_of(rows):
            encodings = encode(rows)
            tokens = {
                "input_ids": [row.ids for row in encodings],
                "attention_mask": [row.attention_mask for row in encodings],
                "token_type_ids": [row.type_ids for row in encodings],
            }
            return session.run(None, {name: tokens[name] for name in usage["inputs"]})[0]
    """
    encode = function("encode(rows)", ["return tokenizer.encode_batch(rows)"])
    return [code(loading), encode, code(forward)]


def _both_ends(usage: Usage) -> list[str]:
    if not usage.get("text_tokens"):
        return []
    loading = """
        counter = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        counter.no_truncation()
    """
    return [code(loading), code(_BOTH_ENDS)]


def _prepare(usage: Usage) -> str:
    """Returns the source of `prepare`, which turns a row into what the tokenizer takes."""
    first = "text"
    second = "second"
    if usage["respelling"]:
        first = "respell(text)"
        if usage["layout"] != "multiple_choice":  # a choice is not respelt
            second = "respell(second)"
    if usage.get("text_tokens"):
        first = f"both_ends({first})"
    if not usage["has_tokenizer"]:
        first = f'usage["template"].replace("{{text}}", {first})'
        second = f'usage["before_second_text"] + {second}'
    if _has_two_texts(usage):
        return function("prepare(text, second)", [f"return {first}, {second}"])
    return function("prepare(text)", [f"return {first}"])


def _predict(usage: Usage) -> list[str]:
    prepared = prepared_row(usage)
    logits = f"logits = logits_of([{prepared} for row in rows])"
    if _writes_text(usage):
        return [function("predict(rows)", _generation(usage, prepared))]
    if usage["layout"] == "extractive_qa":
        return [code(_BEST_SPAN)]
    if usage["layout"] == "multiple_choice":
        return [code(_BEST_CHOICE)]
    if usage["layout"] == "regression":
        number = "logits[:, 0]"
        if usage["deviation"] is not None:
            number = f'(usage["mean"] + usage["deviation"] * {number})'
        return [function("predict(rows)", [logits, f"return {number}.tolist()"])]
    if usage["layout"] == "multi_label":
        probabilities = [logits, "return 1 / (1 + np.exp(-logits))"]
        decision = [
            'applies = probabilities(rows) > usage["thresholds"]',
            'return [[usage["labels"][index] for index in np.flatnonzero(row)] for row in applies]',
        ]
    else:
        probabilities = [
            logits,
            "weights = np.exp(logits - logits.max(1, keepdims=True))",
            "return weights / weights.sum(1, keepdims=True)",
        ]
        scores = "probabilities(rows)"
        if usage["thresholds"]:
            scores += ' / usage["thresholds"]'
        decision = [
            f"scores = {scores}",
            'return [usage["labels"][index] for index in scores.argmax(1)]',
        ]
    return [function("probabilities(rows)", probabilities), function("predict(rows)", decision)]


def _generation(usage: Usage, prepared: str) -> list[str]:
    """Returns the lines of `predict` for a task that writes text."""
    is_causal = "Causal" in usage["auto_class"]
    settings = "model.generation_config"
    if usage["format"] == "peft":
        settings += " = base.generation_config"
    lines = [
        "# The run has none of the backbone's settings, such as a minimum length.",
        f"{settings} = transformers.GenerationConfig(",
        '    max_new_tokens=usage["max_new_tokens"],',
        '    num_beams=usage["beams"],',
        "    eos_token_id=tokenizer.eos_token_id,",
        "    pad_token_id=tokenizer.pad_token_id,",
    ]
    if usage.get("prompt_token_ids"):
        lines += ['    suppress_tokens=usage["prompt_token_ids"],', "    renormalize_logits=True,"]
    if not is_causal:
        lines.append("    decoder_start_token_id=model.config.decoder_start_token_id,")
    start = 'inputs["input_ids"].shape[1] ' if is_causal else "1"
    ending = "" if usage["layout"] == "code" else ".strip()"
    return [
        *lines,
        ")",
        "answers = []",
        "for row in rows:",
        f"    inputs = encode([{prepared}])",
        f"    tokens = model.generate(**inputs)[0, {start}:]",
        "    text = tokenizer.decode(",
        "        tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False",
        "    )",
        f"    answers.append(text{ending})",
        "return answers",
    ]


_BOTH_ENDS = """
    def both_ends(text):
        # A long text keeps its start and its end. Each cut is made at a space, if one is near.
        ends = [end for _, end in counter.encode(text, add_special_tokens=False).offsets]
        room = usage["text_tokens"]
        if len(ends) <= room:
            return text
        spaces = {at for at, end in enumerate(ends[:-1], 1) if text[end : end + 1].isspace()}
        first = max(1, room // 4)
        first = next((at for at in range(first, first - 16, -1) if at in spaces), first)
        last = len(ends) - (room - first)
        last = next((at for at in range(last, last + 16) if at in spaces), last)
        return text[: ends[first - 1]] + text[ends[last - 1] :]
"""
_BEST_CHOICE = """
    def predict(rows):
        answers = []
        for question, choices in rows:
            logits = logits_of([prepare(question, choice) for choice in choices])
            answers.append(choices[logits[:, 0].argmax()])
        return answers
"""
_BEST_SPAN = """
    def predict(rows):
        answers = []
        for row in rows:
            question, passage = prepare(*row)
            tokens = encode([(question, passage)])[0]
            starts, ends = logits_of([(question, passage)])[0].T
            inside = [index for index, text in enumerate(tokens.sequence_ids) if text == 1]
            longest = usage["max_answer_length"]
            spans = [(first, last) for first in inside for last in inside]
            spans = [(first, last) for first, last in spans if 0 <= last - first < longest]
            first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
            answers.append(passage[tokens.offsets[first][0] : tokens.offsets[last][1]].strip())
        return answers
"""
