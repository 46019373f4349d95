"""Writes the card's second program, which continues the first with `novelty` and `decide`."""

from arpo.inference._export.recipe import (
    Usage,
    code,
    example_row,
    function,
    pooling_lines,
    prepared_row,
    uses_pipeline,
)


def decide_recipe(usage: Usage) -> str:
    """Returns the program's source, from the contents of usage.json."""
    parts = [
        _opening(usage),
        code(_ONNX_FORWARD) if usage["format"] == "onnx" else _torch_forward(usage),
        code(_NOVELTY_OF),
        code(_LOGITS_AND_NOVELTIES.format(prepared=prepared_row(usage))),
        code(_NOVELTY),
        _answer_of(usage),
        code(_DECIDE),
        f"print(decide([{example_row(usage)}])[0])",
    ]
    return "\n\n\n".join(parts)


def _opening(usage: Usage) -> str:
    lines = ["import warnings", "", "import safetensors.numpy"]
    if uses_pipeline(usage):
        lines.append("import torch")
    path = f'f"{{folder}}/{usage["novelty_file"]}"'
    lines += ["", f"statistics = safetensors.numpy.load_file({path})"]
    if uses_pipeline(usage):
        lines += ["tokenizer = classify.tokenizer", "model = classify.model"]
    return "\n".join(lines)


def _torch_forward(usage: Usage) -> str:
    """Returns the source of `logits_and_features`, for a model in PyTorch."""
    lines = [
        'inputs = tokenizer(rows, padding=True, truncation=True, return_tensors="pt")',
        "inputs = inputs.to(model.device)",
    ]
    if usage["features"] == "pooled":
        lines += [
            "states = model(**inputs).last_hidden_state",
            *pooling_lines(usage),
            "features = pooled.float().cpu()",
            "logits = torch.nn.functional.linear(features, **head)",
        ]
    elif usage["features"] == "decoder":
        lines += [
            "start_token = model.config.decoder_start_token_id",
            'start = inputs["input_ids"].new_full((len(rows), 1), start_token)',
            "out = model(**inputs, decoder_input_ids=start, output_hidden_states=True)",
            'features = out.decoder_hidden_states[-1][:, 0] * usage["feature_scale"]',
            'logits = out.logits[:, 0, usage["label_token_ids"]]',
        ]
    elif usage["features"] == "last_token":
        logits = "out.logits"
        if usage["label_token_ids"]:
            logits += '[last_token][:, usage["label_token_ids"]]'
        lines += [
            "out = model(**inputs, output_hidden_states=True)",
            'padding_at_end = inputs["attention_mask"].flip(1).argmax(1)',
            "last_token = (torch.arange(len(rows)), -1 - padding_at_end)",
            "features = out.hidden_states[-1][last_token]",
            f"logits = {logits}",
        ]
    else:
        lines += [
            "out = model(**inputs, output_hidden_states=True)",
            "features = out.hidden_states[-1][:, 0]",
            "logits = out.logits",
        ]
    lines.append("return logits.float().cpu().numpy(), features.float().cpu().numpy()")
    return "@torch.no_grad()\n" + function("logits_and_features(rows)", lines)


def _answer_of(usage: Usage) -> str:
    """Returns the source of `answer_of`, which gives one row's answer and its probability."""
    if usage["layout"] == "multi_label":
        return code(_SEVERAL_LABELS)
    scores = 'chances / usage["thresholds"]' if usage["thresholds"] else "chances"
    return code(_ONE_LABEL.format(scores=scores))


_ONNX_FORWARD = """
    def logits_and_features(rows):
        encodings = encode(rows)
        tokens = {
            "input_ids": [row.ids for row in encodings],
            "attention_mask": [row.attention_mask for row in encodings],
            "token_type_ids": [row.type_ids for row in encodings],
        }
        return session.run(["logits", "features"], {name: tokens[name] for name in usage["inputs"]})
"""
_NOVELTY_OF = """
    def novelty_of(features):
        # The Mahalanobis distance to the nearest label's mean, ranked among the training rows.
        whitened = (features - statistics["centre"]) @ statistics["whitener"]
        distances = np.square(whitened[:, None] - statistics["class_means"]).sum(2).min(1)
        return statistics["novelties"][np.searchsorted(statistics["distances"], distances)]
"""
_LOGITS_AND_NOVELTIES = """
    def logits_and_novelties(rows):
        logits = np.empty((len(rows), len(usage["labels"])))
        novelties = np.empty(len(rows))
        for start in range(0, len(rows), 32):
            batch = slice(start, start + 32)
            logits[batch], features = logits_and_features([{prepared} for row in rows[batch]])
            novelties[batch] = novelty_of(features)
        return logits, novelties
"""
_NOVELTY = """
    def novelty(rows):
        return logits_and_novelties(rows)[1]
"""
_ONE_LABEL = """
    def answer_of(logits):
        weights = np.exp(logits - logits.max())
        chances = weights / weights.sum()
        index = np.argmax({scores})
        return usage["labels"][index], chances[index]
"""
_SEVERAL_LABELS = """
    def answer_of(logits):
        chances = 1 / (1 + np.exp(-logits))
        applies = chances > usage["thresholds"]
        labels = [usage["labels"][index] for index in np.flatnonzero(applies)]
        return labels, np.where(applies, chances, 1 - chances).prod()
"""
_DECIDE = """
    def decide(rows, accuracy=0.95):
        if f"{accuracy:g}" not in usage["least_confidence"]:
            raise ValueError(f"accuracy must be one of 0.5, 0.51, ... 0.99. Got {accuracy}.")
        least_confidence = usage["least_confidence"][f"{accuracy:g}"]
        if least_confidence is None:
            warnings.warn(f"Every row is passed to a person, as no cut-off holds {accuracy:g}.")
            return [None] * len(rows)
        answers = []
        for row_logits, row_novelty in zip(*logits_and_novelties(rows)):
            answer, confidence = answer_of(row_logits)
            is_answered = confidence >= least_confidence and row_novelty <= usage["most_novelty"]
            answers.append(answer if is_answered else None)
        return answers
"""
