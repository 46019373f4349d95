"""From a path to text, through any compression and encoding."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from arpo.errors import DataError, notify

MOST_BYTES = 2**30
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            content = bytearray()
            while len(content) <= MOST_BYTES and (piece := stream.read(2**22)):
                content += piece
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error
    if len(content) > MOST_BYTES:
        raise DataError(
            f"{path} holds over {MOST_BYTES >> 20} MiB, which is the most that is read."
        )
    return bytes(content)


def decode(content: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    """The text, with plain line feeds, and the name of its encoding."""
    for magic, kind in _BINARY.items():
        if content.startswith(magic):
            raise DataError(f"{path} is {kind}. Save it as CSV, TSV or JSON Lines.")
    encoding = encoding or _evident_encoding(content)
    if encoding is None:
        text, encoding = _utf8_or_windows(content, path)
    else:
        try:
            text = content.decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{path} does not read as {encoding}: {error}. Set data.encoding."
            ) from error
    if "\0" in text:
        raise DataError(f"{path} is not text in {encoding}: it holds NUL bytes. Set data.encoding.")
    return text.removeprefix("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace(
        "\r", "\n"
    ), encoding


def _evident_encoding(content: bytes) -> str | None:
    for mark, name in _MARKS:
        if content.startswith(mark):
            return name
    head = content[:4096]
    for zeros, name in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return name
    return None


def _utf8_or_windows(content: bytes, path: Path) -> tuple[str, str]:
    """Falls back byte by byte, because joined files often mix the two."""

    def as_windows(match: re.Match[str]) -> str:
        byte = ord(match[0]) - 0xDC00
        return bytes([byte]).decode("cp1252", "ignore") or chr(byte)

    text, strays = _STRAY_BYTE.subn(as_windows, content.decode("utf-8", "surrogateescape"))
    if not strays:
        return text, "utf-8"
    notify(
        f"{path} is not UTF-8, so it was read as Windows-1252 (cp1252). Set data.encoding "
        "if that is wrong."
    )
    return text, "cp1252"
