"""From a path to text, through any compression and encoding."""

import codecs
import contextlib
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from arpo.data._limits import MOST_ROW_CHARACTERS, check_bytes, check_expansion
from arpo.errors import DataError, notify

# In order of preference. The first two need a byte-order mark. Given every code page, the library
# takes English with a few accents for Czech or Korean.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_OTHER_ARCHIVE = re.compile(rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a")
_QUOTED = re.compile(r'"[^"]*"')


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, after any gzip."""
    try:
        with path.open("rb") as file:
            if _OTHER_ARCHIVE.match(file.peek(10)):
                raise DataError(f"{path} is compressed, and not with gzip. Unpack it first.")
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
        check_expansion(content.tell(), path)
    return content.getvalue()


class TextFile:
    """A file's text, in one encoding, which the first block that is not ASCII settles."""

    def __init__(self, stream: BinaryIO, path: Path, encoding: str | None) -> None:
        self._stream, self._path, self._encoding = stream, path, encoding
        self._decoder: codecs.IncrementalDecoder | None = None
        self._lines = 0

    @property
    def encoding(self) -> str:
        return self._encoding or "utf-8"

    def blocks(self, size: int) -> Iterator[str]:
        """Whole lines, each ending in a line feed, from about `size` bytes. -1 is all."""
        rest, returns = "", None
        for piece in self._pieces(size):
            text = rest + self._decoded(piece)
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
            returns = _ends_lines_with_returns(text) if returns is None else returns
            text = text.replace("\r", "\n") if returns else text
            text += "\n" if text and not piece else ""
            end = text.rfind("\n") + 1 if size > 0 or not piece else 0
            text, rest = text[:end], text[end:]
            check_bytes(len(rest), self._path)
            if text:
                self._lines += text.count("\n")
                # Files that were joined keep their byte-order marks.
                yield text.replace("\n\ufeff", "\n").removeprefix("\ufeff")

    def _pieces(self, size: int) -> Iterator[bytes]:
        """They end between characters, as far as can be told. The last one is empty."""
        total = 0
        while piece := self._stream.read(size):
            piece += self._stream.readline(MOST_ROW_CHARACTERS)
            piece += self._stream.read(-len(piece) % 4 if b"\0" in piece else 0)
            total += len(piece)
            check_expansion(total, self._path)
            yield piece
        yield b""

    def _decoded(self, piece: bytes) -> str:
        if self._encoding is None:
            if piece.isascii() and b"\0" not in piece:
                return piece.decode()
            self._encoding = _detected(piece)
            if self._encoding in ("cp1252", "iso8859-1"):
                notify(
                    f"{self._path} is not UTF-8 at line {self._first_fault(piece, 'utf-8')}, so "
                    f"all of it was read as {self._encoding}. Set data.encoding if that is wrong."
                )
        try:
            self._decoder = self._decoder or codecs.getincrementaldecoder(self._encoding)()
            text = self._decoder.decode(piece, final=not piece)
        except UnicodeDecodeError as error:
            raise DataError(
                f"{self._path}, line {self._first_fault(piece, self._encoding)}, does not read as "
                f"{self._encoding}: {error.reason}. Set data.encoding."
            ) from error
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{self._path} does not read as {self._encoding}: {error}. Set data.encoding."
            ) from error
        if "\0" in text:
            line = self._lines + text.count("\n", 0, text.index("\0")) + 1
            raise DataError(
                f"{self._path}, line {line}, is not text in {self._encoding}: it has NULs. "
                "Set data.encoding."
            )
        return text

    def _first_fault(self, piece: bytes, encoding: str) -> int:
        return (
            self._lines + piece.decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        )


def _detected(content: bytes) -> str:
    from charset_normalizer import from_bytes

    wide = 4 * content.count(0) > len(content)
    # With no threshold, since tweets and code are rightly as messy as a wrong decoding.
    matches = from_bytes(
        content,
        cp_isolation=_WIDE_ENCODINGS if wide else _ENCODINGS,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    best = matches.best() if wide else min(matches, key=lambda m: _ENCODINGS.index(m.encoding))
    return codecs.lookup(best.encoding if best else "utf-8").name


def _ends_lines_with_returns(text: str) -> bool:
    """As on old Macs. In any other file, a lone carriage return is part of its text."""
    bare = _QUOTED.sub("", text) if "\r" in text else ""
    return bare.count("\r") > bare.count("\n")
