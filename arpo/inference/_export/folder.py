"""Writes what every export has: its folder, usage.json and a model card."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from arpo._exporting import new_folder, public_name
from arpo.errors import ExportError, ReliabilityWarning, notify, unknown
from arpo.inference._export.agreement import MAX_NOVELTY_GAP
from arpo.inference._export.card import model_card
from arpo.inference._export.limits import write_limits
from arpo.inference._export.merged import write_merged
from arpo.inference._export.onnx import write_onnx
from arpo.inference._export.peft import write_adapter
from arpo.inference._export.subject import Subject
from arpo.models import PromptedModel
from arpo.types import Example

_RESPELLING = (
    "The run respells unknown words before its model reads them, and the exported model alone "
    "leaves that out. The first recipe in the folder's README.md does both."
)
_WRITERS = {"peft": write_adapter, "transformers": write_merged, "onnx": write_onnx}


def write_export(
    model: PromptedModel,
    task: str,
    out: Path,
    format: str,
    int8: bool,
    rows: Sequence[Example] | None = None,
) -> None:
    """Exports one task of the model to the folder `out`. A failure leaves no folder.

    The export is compared with the model on `rows`, or on the demo's. It stores only the counts.
    """
    if format not in _WRITERS:
        raise ExportError(unknown("format", format, _WRITERS))
    if int8 and format != "onnx":
        raise ExportError("int8 is for the onnx format.")
    if rows is not None and len(rows) == 0:
        raise ExportError("There are no rows to check the export on.")
    subject = Subject(model, task, int8=int8, rows=rows)
    respeller = model.respellers.get(task)
    with new_folder(out) as folder:
        usage: dict[str, Any] = {"format": format, **_usage(subject)}
        usage.update(_WRITERS[format](subject, folder))
        if subject.task.labels:
            usage.update(write_limits(subject, folder, usage))
        usage["respelling"] = _RESPELLING if respeller else None
        (folder / "usage.json").write_text(json.dumps(usage, indent=2) + "\n")
        (folder / "README.md").write_text(model_card(usage), encoding="utf-8")
        if respeller:
            respeller.save_standalone(folder)
    if respeller:
        notify(_RESPELLING, ReliabilityWarning)
    _notify_of_checks(usage["checks"])


def _usage(subject: Subject) -> dict[str, Any]:
    """Returns the entries of usage.json that all formats share."""
    task = subject.task
    backbone = subject.model.backbone
    spec = subject.spec
    usage = {
        "base_model": public_name(backbone.name),
        "revision": backbone.revision,
        "num_labels": task.head.outputs if task.head.is_trained else None,
        "task": spec.task,
        "layout": task.layout,
        **spec.facts,
        "thresholds": subject.thresholds,
        "domains": list(map(_without_folders, spec.domains)),
        "label_token_ids": list(task.head.words) if task.head.words else None,
        "template": backbone.input_prefix + subject.reader.template,
        "pairs": subject.takes_pairs,
        "before_second_text": task.tokeniser.separator,
        "max_length": task.tokeniser.max_length,
        "checked_on": "demo" if subject.rows is None else "given rows",
    }
    if task.tokeniser.both_ends:
        (tokens,) = task.sequences(subject.reader.templated([Example("a")]))[0]
        tokens_around_the_text = int((tokens["part"] < 0).sum())
        usage["text_tokens"] = task.tokeniser.max_length - tokens_around_the_text
    if task.head.kind == "span":
        usage["max_answer_length"] = task.get_config()["max_answer_length"]
    if task.head.kind == "tokens":
        usage["max_new_tokens"] = getattr(task, "max_new_tokens", None)
        usage["beams"] = task.get_config().get("beams", 1)
    return usage


def _without_folders(domain: str) -> str:
    """Strips the folders from a domain's name. It is a path if two training files had one name."""
    path = PurePath(domain)
    return path.name if path.is_absolute() or path.suffix else domain


def _notify_of_checks(checks: dict[str, Any]) -> None:
    for precision, result in checks.items():
        if result is None:
            notify(
                f"The export gives no finite logits in {precision}. Load it in float32.",
                ReliabilityWarning,
            )
        elif precision == "int8" and result.get("changed_labels"):
            notify(
                f"int8 changes the labels of {result['changed_labels']} of {result['rows']} rows, "
                f"and probabilities by up to {result['probability_gap']:.3f}.",
                ReliabilityWarning,
            )
    novelty_gap = checks.get("int8", {}).get("novelty_gap", 0.0)
    if novelty_gap > MAX_NOVELTY_GAP:
        notify(
            f"int8 changes a novelty by up to {novelty_gap:.2f}. For `decide`, export without it.",
            ReliabilityWarning,
        )
