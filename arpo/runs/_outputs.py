"""The check before an output is written. It never replaces an input, or unasked a user's file."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from arpo.errors import ArpoError, DataError, InputError

File = str | os.PathLike[str]


def check_output(
    target: Path,
    is_ours: Callable[[Path], bool],
    inputs: Iterable[File],
    *,
    overwrite: bool,
    error: type[ArpoError] = InputError,
) -> None:
    """Raises `error` if `target` may not be written.

    Args:
        is_ours: Whether an existing file is an earlier output of the same kind.
        inputs: The files that are read, and the folders that a model is read from.
        overwrite: Lets it replace any other file.
    """
    try:
        objection = _objection(target, is_ours, inputs, overwrite)
    except OSError as cause:
        raise error(f"Cannot write {target}: {cause.strerror or cause}.") from cause
    if objection:
        raise error(objection)


def check_table_output(target: Path, inputs: Iterable[File], *, overwrite: bool) -> None:
    """As `check_output`, for a table. Call `mark_as_ours` once it is written.

    The columns cannot show whose a table is, as a user may have corrected the labels in them. So a
    hidden file beside each table holds its checksum.
    """
    check_output(target, _is_unchanged, inputs, overwrite=overwrite, error=DataError)


def mark_as_ours(table: Path) -> None:
    """Stores a table's checksum. If that fails, replacing the table just needs `overwrite`."""
    mark = _mark_of(table)
    with contextlib.suppress(OSError):
        mark.unlink(missing_ok=True)  # so that nothing is written through a link
        mark.write_bytes(_checksum(table))


def _objection(
    target: Path, is_ours: Callable[[Path], bool], inputs: Iterable[File], overwrite: bool
) -> str | None:
    if target.is_dir():
        return f"{target} is a folder, and a file is to be written there."
    if target.exists():
        if not target.is_file():
            return f"{target} is not an ordinary file, so it cannot be written."
        is_earlier_output = is_ours(target)
        clash = _clash_with_inputs(target, is_earlier_output, inputs)
        if clash:
            return f"{target} {clash}, and no output replaces an input. Write to another path."
        if target.stat().st_size and not (is_earlier_output or overwrite):
            return (
                f"{target} exists, and is not an earlier output of this command, or was changed "
                "since. Write to another path, or pass --overwrite (in Python, overwrite=True)."
            )
    nearest = next(folder for folder in target.absolute().parents if folder.exists())
    if not nearest.is_dir():
        return f"Cannot write {target}: {nearest} is not a folder."
    if not os.access(nearest, os.W_OK):
        return f"Cannot write {target}: {nearest} is read-only."
    return None


def _clash_with_inputs(target: Path, is_earlier_output: bool, inputs: Iterable[File]) -> str | None:
    for given in inputs:
        source = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises on an unknown ~user)
        if source.is_dir():
            # An earlier output that was kept beside the model is no part of it.
            if not is_earlier_output and any(map(target.samefile, _files_in(source))):
                return f"belongs to {source}"
        elif source.exists() and target.samefile(source):
            return f"is the input {source}"
    return None


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file())


def _is_unchanged(table: Path) -> bool:
    mark = _mark_of(table)
    return mark.is_file() and mark.read_bytes() == _checksum(table)


def _mark_of(table: Path) -> Path:
    return table.with_name(f".{table.name}.arpo")


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
