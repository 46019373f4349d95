"""What `arpo distill` needs beside `compose_distillation`."""

import json
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arpo.composer._distill import DistillJob
from arpo.composer._distill_models import load_student
from arpo.composer._distill_schema import DISTILL, DistillConfig
from arpo.composer._job import Run
from arpo.composer._yaml import read_settings
from arpo.distill._pretrained import require_unused
from arpo.errors import ExportError
from arpo.types import Progress


def run_command(
    flags: Mapping[str, Any],
    config: Path | None,
    overrides: Sequence[str],
    export: Path | None,
    progress: Progress,
) -> Run:
    """The file's settings, then the flags and the overrides. A later one wins."""
    layers = (
        read_settings(config) if config else {},
        {name: value for name, value in flags.items() if value},
        DISTILL.parse_overrides(overrides),
    )
    if export:
        _check_export(DISTILL.resolve(*layers)[0], export)
    run = DistillJob(*layers).fit(progress)
    if export:
        load_student(run).save_pretrained(export)
    return run


def key_rows() -> list[tuple[str, str, str]]:
    """Each key, its default and its meaning."""
    defaults = DistillConfig()
    return [
        (name, _shown(operator.attrgetter(name)(defaults)), field.metadata["about"])
        for name, field in DISTILL.keys.items()
    ]


def _shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else json.dumps(value)


def _check_export(config: DistillConfig, folder: Path) -> None:
    """Refuses before the training, and not after it."""
    if (config.model.tower, config.model.tuning) != ("pretrained", "full"):
        raise ExportError(
            "--export needs the model's own tower, tuned in full: transformers has no class for "
            "the others. Open the run with arpo.load_student instead."
        )
    if config.out and folder.resolve() == Path(config.out).resolve():
        raise ExportError("--export needs a folder other than --out.")
    require_unused(folder)
