import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from arpo.errors import RunError
from arpo.report import _audit, _comparison, _distill, _run
from arpo.report._html import page
from arpo.report._outputs import COMPARISON, COMPARISON_PAGE
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder


def write_report(folder: RunFolder) -> Path:
    if folder.has(COMPARISON) and not folder.has(MANIFEST):
        return write_comparison(folder)
    sections = _distill.sections if folder.manifest().get("kind") == "distill" else _run.sections
    if not folder.has(METRICS):
        raise RunError(f"{folder.path} is not finished. Run its command again to finish it.")
    return _write(folder, REPORT, sections(folder))


def write_comparison(folder: RunFolder) -> Path:
    return _write(folder, COMPARISON_PAGE, _comparison.sections(folder.read_json(COMPARISON)))


def write_audit(path: Path, title: str, scores: Mapping[str, Any]) -> None:
    html = page(f"Audit of {title}", _audit.sections(scores))
    # The folder is the user's, so the unfinished page takes a name that no file of theirs has.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(html.encode(errors="replace"))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error


def _write(folder: RunFolder, name: str, sections: Iterable[Markup]) -> Path:
    try:
        html = page(folder.path.resolve().name, sections)
    except (KeyError, TypeError, IndexError, AttributeError, ValueError) as error:
        raise RunError(f"{folder.path} is damaged: its figures do not read ({error!r}).") from None
    folder.write(name, html.encode(errors="replace"))
    return folder.path / name
