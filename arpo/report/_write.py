from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arpo.errors import RunError
from arpo.report import _audit, _distill, _run
from arpo.report._html import page
from arpo.runs import METRICS, REPORT, RunFolder


def write_report(folder: RunFolder) -> Path:
    sections = _distill.sections if folder.manifest().get("kind") == "distill" else _run.sections
    if not folder.has(METRICS):
        raise RunError(f"{folder.path} is not finished. Run its command again to finish it.")
    try:
        html = page(folder.path.resolve().name, sections(folder))
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise RunError(f"{folder.path} is damaged: its figures do not read ({error!r}).") from None
    folder.write(REPORT, html.encode(errors="replace"))
    return folder.path / REPORT


def write_audit(path: Path, title: str, scores: Mapping[str, Any]) -> None:
    html = page(f"Audit of {title}", _audit.sections(scores))
    RunFolder(path.parent).write(path.name, html.encode(errors="replace"))
