"""Writes the folder of an exported adapter."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from arpo.composer._new_rows import NewRows
from arpo.errors import ExportError, notify
from arpo.evaluation._predictor import Predictor
from arpo.models._export import to_peft
from arpo.types import Example

_SAMPLE = "It works well."
_HEAD_FILE = "head.safetensors"
_RESPELLING = (
    "The run respells unknown words before its model reads them, and the adapter leaves that out, "
    "so it withstands typos less well. arpo.spelling.Respeller, given words.json, does the same."
)


def write_adapter(
    predictor: Predictor, rows: NewRows, record: Mapping[str, Any], out: Path
) -> None:
    """The folder is whole or absent. Its usage.json has what PEFT's format has no place for."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ExportError(f"{out} is not empty. Choose another folder, or remove this one.")
    task, backbone = predictor.task, predictor.model.backbone
    sample = Example(_SAMPLE, pair=_SAMPLE if rows.pairs else None, choices=(_SAMPLE,))
    adapted, auto_class, separate_head = to_peft(
        predictor.model, predictor.head, task.encode([sample])
    )
    usage = {
        "base_model": backbone.name,
        "revision": backbone.revision,
        "auto_class": auto_class,
        "num_labels": task.head.outputs if task.head.is_trained else None,
        "task": record["task"],
        **record["facts"],
        "label_token_ids": list(task.head.words) or None,
        "template": backbone.input_prefix + rows.config.data.template,
        "before_second_text": task.tokeniser.separator,
        "max_length": task.tokeniser.max_length,
        "head_file": _HEAD_FILE if separate_head else None,
        "pooling": backbone.pooling if separate_head else None,
        "respelling": _RESPELLING if predictor.respeller else None,
    }
    if predictor.respeller:
        notify(_RESPELLING)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            folder = Path(scratch, "adapter")
            adapted.save_pretrained(str(folder), save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
            (folder / "usage.json").write_text(json.dumps(usage, indent=2) + "\n")
            if separate_head:
                safetensors.torch.save_file(separate_head, folder / _HEAD_FILE)
            if predictor.respeller:
                (folder / "words.json").write_text(json.dumps(predictor.respeller.frequencies))
            folder.replace(out)
    except OSError as error:
        raise ExportError(f"Cannot write {out}: {error.strerror or error}.") from error
