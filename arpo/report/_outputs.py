"""Which existing files a page may replace."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from arpo.errors import RunError
from arpo.report._stored import COMPARISON, COMPARISON_PAGE
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder, check_output

File = str | os.PathLike[str]

# How the pages of every release begin.
_PAGE = re.compile(
    rb'<!doctype html>\s*<html lang="en">\s*<head>\s*(?:<meta [^<>]*>\s*)+'
    rb"<title>(?P<title>[^<]*) \xc2\xb7 arpo</title>\s*<style>"
)
_BYTES_OF_A_HEAD = 8192


def check_audit_page(page: Path, inputs: Iterable[File], *, overwrite: bool) -> None:
    """Raises `InputError` if an audit may not write `page`.

    `inputs` are the data files, and the folders that the model is read from.
    """
    inputs = list(inputs)
    # A model that was loaded earlier is not among the inputs, so every run's files are protected.
    inputs += [folder for folder in page.resolve().parents[:2] if _is_run(folder)]
    check_output(page, _is_audit, inputs, overwrite=overwrite)


def check_drift_page(page: Path, inputs: Iterable[File], *, overwrite: bool) -> None:
    """Raises `InputError` if `arpo check` may not write `page`."""
    check_output(page, _is_drift_page, inputs, overwrite=overwrite)


def check_report(folder: RunFolder, *, overwrite: bool) -> None:
    """Raises `InputError` if the page of a run or a comparison may not be written again."""
    if folder.has(MANIFEST):
        check_output(folder.path / REPORT, _is_page, [folder.path / METRICS], overwrite=overwrite)
    elif folder.has(COMPARISON):
        check_output(
            folder.path / COMPARISON_PAGE, _is_page, [folder.path / COMPARISON], overwrite=overwrite
        )


def check_comparison(folder: RunFolder, inputs: Iterable[File], *, overwrite: bool) -> None:
    """Raises `InputError` if `compare` may not write its two files. The folder may hold others."""
    inputs = list(inputs)
    check_output(folder.path / COMPARISON, _is_comparison, inputs, overwrite=overwrite)
    check_output(folder.path / COMPARISON_PAGE, _is_page, inputs, overwrite=overwrite)


def _title(path: Path) -> bytes | None:
    """The title of a page that arpo wrote, or None for any other file."""
    with path.open("rb") as file:
        match = _PAGE.match(file.read(_BYTES_OF_A_HEAD))
    return match["title"] if match else None


def _is_page(path: Path) -> bool:
    return _title(path) is not None


def _is_audit(path: Path) -> bool:
    title = _title(path)
    return title is not None and title.startswith(b"Audit of ")


def _is_drift_page(path: Path) -> bool:
    title = _title(path)
    return title is not None and title.startswith(b"Check of ")


def _is_comparison(path: Path) -> bool:
    try:
        results = RunFolder(path.parent).read_json(path.name)
    except RunError:
        return False
    return isinstance(results, dict) and results.keys() >= {"baseline", "table", "runs"}


def _is_run(path: Path) -> bool:
    try:
        RunFolder(path).manifest()
    except (RunError, OSError):
        return False
    return True
