"""Decides which files a table of answers may replace.

It may replace an earlier table of answers that is unchanged. The columns cannot show that, because
a user may have corrected the labels in them. So a hidden file beside each table holds its checksum.
"""

import contextlib
import hashlib
from pathlib import Path

from arpo.errors import DataError


def require_replaceable(out: Path, source: Path, run: Path | None, *, overwrite: bool) -> None:
    """Raises `DataError` if writing `out` would lose an input, or a file of the user's."""
    try:
        if not out.exists():
            return
        if source.exists() and out.samefile(source):
            raise DataError(f"{out} is the file that is being read. Write the answers to another.")
        if not out.is_file():
            raise DataError(f"{out} is not a file. Give the answers a file's name.")
        if _holds_our_answers(out):
            return
        if run is not None and _is_inside(out, run):
            raise DataError(f"{out} is a file of the run {run}. Write the answers to another.")
        if out.stat().st_size and not overwrite:
            raise DataError(
                f"{out} exists, and arpo did not write it, or it was changed since. Write the "
                "answers to another file, or pass --overwrite (overwrite=True in Python)."
            )
    except OSError as error:
        raise DataError(f"Cannot write {out}: {error.strerror or error}.") from error


def mark_as_ours(out: Path) -> None:
    """Stores the checksum of `out`, so that later answers may replace it.

    A failure is ignored: without the checksum, replacing the file just needs `overwrite`.
    """
    mark = _mark_of(out)
    with contextlib.suppress(OSError):
        mark.unlink(missing_ok=True)  # so that nothing is written through a link
        mark.write_bytes(_checksum(out))


def _holds_our_answers(out: Path) -> bool:
    mark = _mark_of(out)
    return mark.is_file() and mark.read_bytes() == _checksum(out)


def _mark_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.arpo")


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _is_inside(file: Path, folder: Path) -> bool:
    """Returns whether it is a file of the folder. A link to or from one counts too."""
    return any(file.samefile(other) for other in folder.rglob("*") if other.is_file())
