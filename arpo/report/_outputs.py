"""Whether a page may be written to a path: never over an input, nor over a stranger's file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from arpo.errors import InputError, RunError
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder

COMPARISON = "comparison.json"
COMPARISON_PAGE = "comparison.html"
File = str | os.PathLike[str]

# How the pages of every release begin.
_PAGE = re.compile(
    rb'<!doctype html>\n<html lang="en"><head>(?:<meta [^<>]*>)+'
    rb"<title>(?P<title>[^<]*) \xc2\xb7 arpo</title><style>"
)
_BYTES_OF_A_HEAD = 8192


def check_audit_page(page: Path, inputs: Iterable[File], *, overwrite: bool) -> None:
    """`inputs` are the data files, and the folders that the model is read from."""
    inputs = list(inputs)
    # A run that was loaded earlier has no path, so the files of any run are kept.
    inputs += [folder for folder in page.resolve().parents[:2] if _is_run(folder)]
    _check(page, _is_audit, inputs, overwrite)


def check_report(folder: RunFolder, *, overwrite: bool) -> None:
    """For the page of a run or of a comparison."""
    if folder.has(MANIFEST):
        _check(folder.path / REPORT, _is_page, [folder.path / METRICS], overwrite)
    elif folder.has(COMPARISON):
        _check(folder.path / COMPARISON_PAGE, _is_page, [folder.path / COMPARISON], overwrite)


def check_comparison(folder: RunFolder, inputs: Iterable[File], *, overwrite: bool) -> None:
    """For the figures and the page of `compare`, whose folder may hold anything else."""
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
        source = Path(os.path.expanduser(given))  # noqa: PTH111 (it takes any name)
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
    """That of a page of ours."""
    with path.open("rb") as file:
        match = _PAGE.match(file.read(_BYTES_OF_A_HEAD))
    return match["title"] if match else None


def _is_page(path: Path) -> bool:
    return _title(path) is not None


def _is_audit(path: Path) -> bool:
    return (_title(path) or b"").startswith(b"Audit of ")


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
