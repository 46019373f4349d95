"""What every export has: its folder, usage.json and a model card."""

import json
import tempfile
from pathlib import Path
from typing import Any

from arpo.errors import ExportError, notify, unknown
from arpo.inference._export.card import model_card
from arpo.inference._export.merged import write_merged
from arpo.inference._export.onnx import write_onnx
from arpo.inference._export.peft import write_adapter
from arpo.inference._export.subject import Subject
from arpo.models import PromptedModel

_RESPELLING = (
    "The run respells unknown words before its model reads them, and the export leaves that out, "
    "so it withstands typos less well. The folder's respell.py does the same, with RapidFuzz alone."
)
_WRITERS = {"peft": write_adapter, "transformers": write_merged, "onnx": write_onnx}


def write_export(model: PromptedModel, task: str, out: Path, format: str, int8: bool) -> None:
    """The folder is whole or absent."""
    if format not in _WRITERS:
        raise ExportError(unknown("format", format, _WRITERS))
    if int8 and format != "onnx":
        raise ExportError("int8 is for the onnx format.")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ExportError(f"{out} is not empty. Choose another folder, or remove this one.")
    subject, respeller = Subject(model, task, out.resolve(), int8), model.respellers.get(task)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            (folder := Path(scratch, "export")).mkdir()
            usage = {"format": format} | _usage(subject) | _WRITERS[format](subject, folder)
            usage["respelling"] = _RESPELLING if respeller else None
            (folder / "usage.json").write_text(json.dumps(usage, indent=2) + "\n")
            (folder / "README.md").write_text(model_card(usage), encoding="utf-8")
            if respeller:
                respeller.save_standalone(folder)
            folder.replace(out)
    except OSError as error:
        raise ExportError(f"Cannot write {out}: {error.strerror or error}.") from error
    if respeller:
        notify(_RESPELLING)


def _usage(subject: Subject) -> dict[str, Any]:
    task, backbone, spec = subject.task, subject.model.backbone, subject.spec
    return {
        "base_model": backbone.name,
        "revision": backbone.revision,
        "num_labels": task.head.outputs if task.head.is_trained else None,
        "task": spec.task,
        **spec.facts,
        "domains": spec.domains,
        "label_token_ids": list(task.head.words) or None,
        "template": backbone.input_prefix + subject.reader.template,
        "before_second_text": task.tokeniser.separator,
        "max_length": task.tokeniser.max_length,
    }
