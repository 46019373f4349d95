"""Checks before a page is written. It never replaces an input, or unasked a file of the user's."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from arpo.errors import InputError, RunError
from arpo.report._stored import COMPARISON, COMPARISON_PAGE
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder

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
    _check(page, _is_audit, inputs, overwrite)


def check_report(folder: RunFolder, *, overwrite: bool) -> None:
    """Raises `InputError` if the page of a run or a comparison may not be written again."""
    if folder.has(MANIFEST):
        _check(folder.path / REPORT, _is_page, [folder.path / METRICS], overwrite)
    elif folder.has(COMPARISON):
        _check(folder.path / COMPARISON_PAGE, _is_page, [folder.path / COMPARISON], overwrite)


def check_comparison(folder: RunFolder, inputs: Iterable[File], *, overwrite: bool) -> None:
    """Raises `InputError` if `compare` may not write its two files. The folder may hold others."""
    inputs = list(inputs)
    _check(folder.path / COMPARISON, _is_comparison, inputs, overwrite)
    _check(folder.path / COMPARISON_PAGE, _is_page, inputs, overwrite)


def _check(
    target: Path, is_ours: Callable[[Path], bool], inputs: Iterable[File], overwrite: bool
) -> None:
    try:
        if target.is_dir():
            raise InputError(f"{target} is a folder, and a file is to be written there.")
        if target.exists() and not target.is_file():
            raise InputError(f"{target} is not an ordinary file, so it cannot be written.")
        if target.exists():
            _check_existing(target, is_ours(target), inputs, overwrite)
        nearest = next(folder for folder in target.absolute().parents if folder.exists())
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    if not nearest.is_dir():
        raise InputError(f"Cannot write {target}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {target}: {nearest} is read-only.")


def _check_existing(target: Path, is_ours: bool, inputs: Iterable[File], overwrite: bool) -> None:
    for given in inputs:
        source = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises on an unknown ~user)
        if source.is_dir():
            # An earlier page that was kept beside the model is no part of it.
            if not is_ours and any(map(target.samefile, _files_in(source))):
                raise InputError(
                    f"{target} belongs to {source}, and no output replaces an input. Write to "
                    "another path."
                )
        elif source.exists() and target.samefile(source):
            raise InputError(
                f"{target} is the input {source}, and no output replaces an input. Write to "
                "another path."
            )
    if not (is_ours or overwrite):
        raise InputError(
            f"{target} exists, and is not an earlier output of this command. Write to another "
            "path, or pass --overwrite (in Python, overwrite=True) to replace it."
        )


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file())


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
