"""Writes the folder of an exported adapter."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arpo.composer._new_rows import NewRows
from arpo.errors import ExportError
from arpo.evaluation._predictor import Predictor
from arpo.models._export import to_peft
from arpo.types import Example

_SAMPLE = "It works well."


def write_adapter(
    predictor: Predictor, rows: NewRows, record: Mapping[str, Any], out: Path
) -> None:
    """The folder is whole or absent. Its usage.json has what PEFT's format has no place for."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ExportError(f"{out} is not empty. Choose another folder, or remove this one.")
    task, backbone = predictor.task, predictor.model.backbone
    sample = Example(_SAMPLE, pair=_SAMPLE if rows.pairs else None, choices=(_SAMPLE,))
    adapted, auto_class = to_peft(predictor.model, predictor.head, task.encode([sample]))
    usage = {
        "base_model": backbone.name,
        "revision": backbone.revision,
        "auto_class": auto_class,
        "num_labels": task.head.outputs if task.head.is_trained else None,
        "task": record["task"],
        **record["facts"],
        "label_token_ids": list(task.head.words) or None,
        "template": rows.config.data.template,
        "before_second_text": task.tokeniser.separator,
        "max_length": task.tokeniser.max_length,
    }
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            folder = Path(scratch, "adapter")
            adapted.save_pretrained(str(folder), save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
            (folder / "usage.json").write_text(json.dumps(usage, indent=2) + "\n")
            folder.replace(out)
    except OSError as error:
        raise ExportError(f"Cannot write {out}: {error.strerror or error}.") from error
