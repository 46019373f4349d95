"""Turns a path into text, whatever the file's compression, encoding and line endings."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from arpo.data._encoding import find_encoding
from arpo.data._limits import MOST_ROW_CHARACTERS, check_bytes, check_expansion
from arpo.errors import DataError, DataWarning, notify

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVE = re.compile(rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a")
_QUOTED = re.compile(r'"[^"]*"')


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """Opens a file for its bytes, and unpacks it on the fly if it is gzipped."""
    try:
        with path.open("rb") as file:
            if _OTHER_ARCHIVE.match(file.peek(10)):
                raise DataError(f"{path} is compressed, and not with gzip. Unpack it first.")
            if file.peek(2).startswith(_GZIP):
                yield io.BufferedReader(gzip.GzipFile(fileobj=file))  # type: ignore[type-var]
            else:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {cause}.") from error


def read_all(stream: BinaryIO, path: Path) -> bytes:
    """Returns all of the stream's bytes. It stops with an error as soon as they pass a limit."""
    if isinstance(getattr(stream, "raw", None), io.FileIO):
        check_bytes(path.stat().st_size, path)
    content = io.BytesIO()
    while piece := stream.read(2**22):
        content.write(piece)
        check_bytes(content.tell(), path)
        check_expansion(content.tell(), path)
    return content.getvalue()


class TextFile:
    """Decodes a file in blocks of whole lines.

    Args:
        stream: The file's bytes.
        path: The file's path, for messages and limits.
        encoding: None detects it. A name that ends in ":replace" lets bad bytes pass.
        size: How many bytes are read at a time, or -1 for the whole file.
    """

    def __init__(self, stream: BinaryIO, path: Path, encoding: str | None, size: int) -> None:
        self._stream = stream
        self._path = path
        self._size = size
        self._lines = 0
        if encoding is None:
            encoding = find_encoding(self._pieces(), path)
            stream.seek(0)
        self.encoding = encoding
        self._decoder = _decoder_of(encoding)

    def blocks(self) -> Iterator[str]:
        """Yields blocks of whole lines, in which every line ends in a line feed."""
        rest = ""
        uses_returns = None
        for piece in self._pieces():
            is_last = not piece
            text = rest + self._decoded(piece)
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
            if uses_returns is None:
                uses_returns = _ends_lines_with_returns(text)
            if uses_returns:
                text = text.replace("\r", "\n")
            if text and is_last:
                text += "\n"
            if self._size < 0 and not is_last:  # a file that is read whole is one block
                end = 0
            else:
                last_line_feed = text.rfind("\n")
                end = last_line_feed + 1
            block = text[:end]
            rest = text[end:]
            check_bytes(len(rest), self._path)
            if block:
                # Files that were joined keep their byte-order marks.
                yield block.replace("\n\ufeff", "\n").removeprefix("\ufeff")

    def _pieces(self) -> Iterator[bytes]:
        """Yields bytes up to the end of a line, unless it is too long. The last piece is empty."""
        total = 0
        while piece := self._stream.read(self._size):
            piece += self._stream.readline(MOST_ROW_CHARACTERS)
            if b"\0" in piece:  # in UTF-16 and UTF-32, a line feed has more bytes to come
                piece += self._stream.read(-len(piece) % 4)
            total += len(piece)
            check_expansion(total, self._path)
            yield piece
        yield b""

    def _decoded(self, piece: bytes) -> str:
        try:
            text = self._decoder.decode(piece, final=not piece)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            line = self._lines + before.count("\n") + 1
            raise DataError(
                f"{self._path}, line {line}, does not read as {self.encoding}: {error.reason}. "
                f"Set data.encoding to another, or to {self.encoding}:replace to read each bad "
                "byte as \ufffd."
            ) from error
        except UnicodeError as error:
            raise DataError(
                f"{self._path} does not read as {self.encoding}: {error}. Set data.encoding."
            ) from error
        if "\0" in text:
            text = self._without_nuls(text)
        self._lines += text.count("\n")
        return text

    def _without_nuls(self, text: str) -> str:
        """Drops NULs, which a database may write for no value.

        A NUL on most lines is an error instead, since that is how misread UTF-16 looks.
        """
        line = self._lines + text.count("\n", 0, text.index("\0")) + 1
        lines = text.removesuffix("\n").split("\n")
        if sum("\0" in line for line in lines) > max(1, len(lines) / 2):
            raise DataError(
                f"{self._path}, from line {line}, has NUL characters on most lines. If it is "
                "UTF-16, set data.encoding=utf-16-le or utf-16-be. Otherwise remove them."
            )
        notify(f"{self._path}: left out its NUL characters, from line {line}.", DataWarning)
        return text.replace("\0", "")


def _decoder_of(encoding: str) -> codecs.IncrementalDecoder:
    name = encoding.removesuffix(":replace")
    try:
        "".encode(name)  # which refuses a codec that is not for text, such as "zip"
    except (LookupError, ValueError):
        raise DataError(
            f"data.encoding must name an encoding, such as utf-8 or cp1252. Got {encoding!r}."
        ) from None
    errors = "strict" if name == encoding else "replace"
    return codecs.getincrementaldecoder(name)(errors)


def _ends_lines_with_returns(text: str) -> bool:
    """Returns whether lines end in a carriage return, as on old Macs.

    In any other file, a lone carriage return is part of its text.
    """
    if "\r" not in text:
        return False
    unquoted = _QUOTED.sub("", text)
    return unquoted.count("\r") > unquoted.count("\n")
