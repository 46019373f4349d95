"""Reads what a page shows, renders the page, and writes it."""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from arpo.errors import RunError
from arpo.report import _audit, _check, _comparison, _distill, _run, _stored
from arpo.report._stored import COMPARISON, COMPARISON_PAGE
from arpo.report._templates import render_page
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder


def write_report(folder: RunFolder) -> Path:
    """Writes the page of the run, distillation or comparison in a folder, and returns its path."""
    if folder.has(COMPARISON) and not folder.has(MANIFEST):
        return write_comparison(folder)
    kind = folder.manifest().get("kind")
    if not folder.has(METRICS):
        raise RunError(f"{folder.path} is not finished. Run its command again to finish it.")
    if kind == "distill":
        sections = _distill.sections(_stored.read_distillation(folder))
    else:
        sections = _run.sections(_stored.read_run(folder))
    return _write_in_folder(folder, REPORT, sections)


def write_comparison(folder: RunFolder) -> Path:
    results = _stored.read_comparison(folder)
    return _write_in_folder(folder, COMPARISON_PAGE, _comparison.sections(results))


def write_audit(path: Path, title: str, scores: Mapping[str, Any]) -> None:
    _write_at(path, f"Audit of {title}", _audit.sections(scores))


def write_check(path: Path, title: str, check: Mapping[str, Any]) -> None:
    _write_at(path, f"Check of {title}", _check.sections(check))


def _write_in_folder(folder: RunFolder, name: str, sections: Iterable[Markup]) -> Path:
    html = render_page(folder.path.resolve().name, sections)
    folder.write(name, html.encode(errors="replace"))
    return folder.path / name


def _write_at(path: Path, title: str, sections: Iterable[Markup]) -> None:
    """Writes a page to a path that the user chose."""
    html = render_page(title, sections)
    # The folder is the user's, so the temporary file takes a name that no file of theirs has.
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
