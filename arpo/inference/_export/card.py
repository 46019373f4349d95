"""Writes the model card: an export's README.md."""

import json
import re
from collections.abc import Mapping
from typing import Any

from arpo import spelling
from arpo.inference._export.agreement import MAX_NOVELTY_GAP
from arpo.inference._export.decide_recipe import decide_recipe
from arpo.inference._export.recipe import recipe


def model_card(usage: Mapping[str, Any]) -> str:
    """Returns the card's Markdown, from the contents of usage.json."""
    facts = {
        "Task": usage["task"],
        "Backbone": usage["base_model"],
        "Labels": usage.get("labels"),
        "Thresholds": usage["thresholds"],
        "Label shares": usage.get("shares"),
        "Trained on": usage["domains"],
        "Tokens read": usage["max_length"],
    }
    parts = [
        f"# A {usage['task'].replace('_', ' ')} model, exported by arpo",
        "\n".join(f"- {name}: {_as_code(value)}" for name, value in facts.items() if value),
        "## Use",
        "This gives the run's answers, with no `arpo`. Set `folder` to this folder's place.",
        f"```python\n{recipe(usage)}\n```",
        *_notes(usage),
        *_deciding(usage),
        "## Checks",
        *_checks(usage),
        "## What it holds of the training data",
        *_holdings(usage),
    ]
    return "\n\n".join(parts) + "\n"


def _as_code(value: Any) -> str:
    """Returns the value as JSON in inline code, so that no label is taken for Markdown."""
    text = json.dumps(value, ensure_ascii=False)
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence}{text}{fence}"  # JSON neither starts nor ends with a backtick


def _notes(usage: Mapping[str, Any]) -> list[str]:
    """Returns a paragraph for each thing that a user of this export could get wrong."""
    notes = []
    if usage["respelling"]:
        notes.append(
            "The run respells unknown words before its model reads them, as `respell` does here. "
            "It needs RapidFuzz. Without it, the model gives other answers on text with typos."
        )
    if usage.get("text_tokens"):
        notes.append(
            f"Of a text that has over {usage['text_tokens']} tokens, the run reads the start and "
            "the end, as `both_ends` does here. The tokenizer alone keeps only the start."
        )
    if usage["thresholds"] and usage["layout"] == "multi_label":
        notes.append("A label applies where its probability is above its threshold.")
    elif usage["thresholds"]:
        notes.append(
            "The answer is the label with the largest ratio of probability to threshold, which "
            "need not be the likeliest. The model alone does not apply the thresholds."
        )
    if usage["template"] != "{text}":
        if usage["has_tokenizer"]:
            notes.append("The tokenizer adds the `template` of usage.json by itself.")
        else:
            notes.append("The tokenizer does not add the `template` of usage.json; `prepare` does.")
    if not usage["has_tokenizer"] and not usage["template"].endswith("{text}"):
        notes.append("Where a text is too long, the run cuts the text, and this cuts the template.")
    if usage["format"] == "peft" and usage["num_labels"]:
        notes.append(
            "As the base loads, transformers may warn that its head is newly initialised. The "
            "adapter then replaces that head."
        )
    if usage.get("base_folder"):
        notes.append(
            f"`{usage['base_folder']}` is a copy of the backbone, which was a local folder."
        )
    if usage["layout"] == "extractive_qa":
        notes.append("The run reads a long passage in windows. This reads only its beginning.")
    if usage["layout"] == "code":
        notes.append("The run cuts a completion where its function ends, and may draw several.")
    return notes


def _deciding(usage: Mapping[str, Any]) -> list[str]:
    """Returns the section on passing rows to a person. A task with no labels has none."""
    if "novelty_file" not in usage:
        return []
    if usage["novelty_file"] is None:
        return ["## Deciding", f"This export has no `decide`, because {usage['why_no_decide']}."]
    cut_offs = usage["least_confidence"]
    held = [accuracy for accuracy, confidence in cut_offs.items() if confidence is not None]
    reach = "The run's rows support no cut-off, so `decide` passes on every row."
    if held:
        reach = (
            f"The highest accuracy that has a cut-off is {held[-1]}. At one that has none, "
            "`decide` passes on every row."
        )
    return [
        "## Deciding",
        "This continues the code above, and needs safetensors. `decide` gives None where a person "
        "should look: for the rows that the model is unsure of, and those unlike the training "
        "rows. `accuracy` is the share of its answers that is to be right, on rows like the "
        f"training rows. {reach}",
        "`novelty` is the share of the training rows that are more ordinary than a row. Above "
        f"{usage['most_novelty']}, the row is new in kind.",
        f"```python\n{decide_recipe(usage)}\n```",
    ]


def _checks(usage: Mapping[str, Any]) -> list[str]:
    rows = "rows that its maker gave"
    if usage["checked_on"] == "demo":
        rows = "arpo's demo sentences, which are model-written reviews"
    lines = []
    for precision, result in usage["checks"].items():
        if result is None:
            lines.append(f"- {precision}: it gives no finite logits. Do not use this precision.")
        elif "changed_labels" in result:
            line = (
                f"- {precision}: {result['changed_labels']} of {result['rows']} labels change, and "
                f"no probability by more than {result['probability_gap']:.4f}."
            )
            if usage["novelty_file"]:
                line += f" {_novelty_check(result)}"
            lines.append(line)
        else:
            lines.append(
                f"- {precision}: the logits of {result['rows']} sequences differ by at most "
                f"{result['logit_gap']:.2%}."
            )
    return [
        f"It was compared with its run on {rows}. The run's report has its scores.",
        "\n".join(lines),
    ]


def _novelty_check(result: Mapping[str, Any]) -> str:
    text = (
        f"A novelty changes by up to {result['novelty_gap']:.3f}, and {result['changed_novel']} of "
        "the rows cross its limit."
    )
    if result["novelty_gap"] > MAX_NOVELTY_GAP:
        text += " Do not rely on `novelty` or `decide` in this precision."
    return text


def _holdings(usage: Mapping[str, Any]) -> list[str]:
    """Returns the paragraphs on what the export reveals of the training data."""
    held = ["The trained weights. Like any model's, they can reveal something of the rows."]
    if usage.get("labels"):
        held.append("The names of the labels.")
    if usage.get("shares"):
        held.append("The share of each label.")
    if usage["thresholds"]:
        held.append("The thresholds.")
    if usage.get("novelty_file"):
        held += [
            "For `decide`, the least confidence that is answered at each accuracy.",
            f"For `novelty`, in `{usage['novelty_file']}`: the mean of the labelled rows' "
            "embeddings, the mean for each label, the covariance within labels, and quantiles of "
            "the rows' distances from those means. The mean of a label with one or two rows is "
            "close to those rows' embeddings, and an embedding can reveal much of its text.",
        ]
    if usage["layout"] == "regression":
        held.append("The mean and the standard deviation of the targets.")
    held.append("The names of the domains, which come from the files' names or from a column.")
    held.append("The template.")
    if usage["respelling"]:
        held.append(
            f"For respelling, the words that at least {spelling.FEWEST_ROWS} training or "
            "unlabelled rows have, with their frequencies, and the whole glossary if the run has "
            "one. The other words of its lists are from public dictionaries. `lexicon.json.gz` is "
            "under CC BY-SA 4.0, and carries its credit."
        )
    return [
        "\n".join(f"- {item}" for item in held),
        "It holds no training row, and no path of the machine that made it.",
    ]
