"""From a path to text, through any compression and encoding."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from arpo.data._limits import MOST_ROW_CHARACTERS, check_bytes
from arpo.errors import DataError, notify

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
HEAD_BYTES = 4096


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, after any gzip."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if zipped else file  # type: ignore[type-var]
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {cause}.") from error


def read_all(stream: BinaryIO, path: Path) -> bytes:
    if isinstance(getattr(stream, "raw", None), io.FileIO):
        check_bytes(path.stat().st_size, path)
    content = io.BytesIO()
    while piece := stream.read(2**22):
        content.write(piece)
        check_bytes(content.tell(), path)
    return content.getvalue()


class TextFile:
    """Reads text with plain line feeds.

    Attributes:
        encoding: The one in use. It turns from utf-8 to cp1252 at the first stray byte.
    """

    def __init__(self, stream: io.BufferedReader, path: Path, encoding: str | None) -> None:
        stated = encoding or _evident_encoding(stream.peek(HEAD_BYTES)[:HEAD_BYTES])
        self.encoding, self._path, self._at_start = stated or "utf-8", path, True
        with self._explained():
            errors = "strict" if stated else "surrogateescape"
            self._text = io.TextIOWrapper(stream, self.encoding, errors, newline="")

    @classmethod
    def of(cls, content: bytes, path: Path, encoding: str | None) -> "TextFile":
        return cls(io.BufferedReader(cast(io.RawIOBase, io.BytesIO(content))), path, encoding)

    def read(self, size: int = -1) -> str:
        """About `size` characters, up to the end of a line that is not inside quotes."""
        with self._explained():
            pieces = [self._text.read(size)]
            quotes, extra = pieces[0].count('"'), 0
            while extra < MOST_ROW_CHARACTERS and (
                line := self._text.readline(MOST_ROW_CHARACTERS)
            ):
                pieces.append(line)
                quotes, extra = quotes + line.count('"'), extra + len(line)
                if quotes % 2 == 0:
                    break
        text = self._mended("".join(pieces))
        if "\0" in text:
            raise DataError(
                f"{self._path} is not text in {self.encoding}: it has NULs. Set data.encoding."
            )
        text, self._at_start = text.removeprefix("\ufeff" * self._at_start), False
        return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

    def _mended(self, text: str) -> str:
        """Falls back byte by byte, because joined files often mix the two encodings."""
        text, strays = _STRAY_BYTE.subn(_as_windows, text)
        if strays and self.encoding == "utf-8":
            self.encoding = "cp1252"
            notify(
                f"{self._path} is not UTF-8, so it was read as Windows-1252 (cp1252). Set "
                "data.encoding if that is wrong."
            )
        return text

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{self._path} does not read as {self.encoding}: {error}. Set data.encoding."
            ) from error


def _evident_encoding(head: bytes) -> str | None:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    for zeros, name in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return name
    return None


def _as_windows(match: re.Match[str]) -> str:
    byte = ord(match[0]) - 0xDC00
    return bytes([byte]).decode("cp1252", "ignore") or chr(byte)
