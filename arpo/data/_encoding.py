"""Detects a file's encoding with chardet. Where that is unsure, the user must name it."""

import codecs
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from arpo.errors import DataError, DataWarning, notify

# chardet's encodings of the modern web, and those of Excel for the Mac and for DOS.
_ENCODINGS = (
    "utf-8", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le",
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258",
    "iso8859-2", "koi8-r", "koi8-u", "cp874", "mac-roman", "cp850", "cp866",
    "cp932", "euc_jis_2004", "iso2022_jp_2", "gb18030", "big5hkscs", "cp949",
)  # fmt: skip
# chardet's confidence grows with the amount of text, so its lead over the runner-up says more.
_LEAST_CONFIDENCE = 0.03
_LEAST_LEAD = 1.1
_SAMPLE_BYTES = 2**16
_JAPANESE_ESCAPE = b"\x1b$"
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff]{3}")
_NOT_ASCII = re.compile(r"\S{0,20}[^\0-\x7f]\S{0,20}")


@dataclass
class _Survey:
    """The lines of a file that are not plain ASCII, since only those tell encodings apart."""

    sample: bytearray = field(default_factory=bytearray)
    utf8_lines: int = 0
    other_lines: int = 0
    first_other_line: int = 0

    def add(self, line: bytes, number: int) -> None:
        if _is_utf8(line):
            self.utf8_lines += 1
        else:
            self.other_lines += 1
            if self.other_lines == 1:
                self.first_other_line = number
        if len(self.sample) < _SAMPLE_BYTES:
            self.sample += line + b"\n"

    @property
    def is_partly_utf8(self) -> bool:
        """Whether more lines or characters are valid UTF-8 than another encoding would give."""
        text = self.sample.decode(errors="ignore")
        valid_characters = len(text) - len(text.encode("ascii", "ignore"))
        bad_bytes = len(self.sample) - len(text.encode())
        return 10 * self.utf8_lines > self.other_lines or valid_characters > bad_bytes


def find_encoding(pieces: Iterator[bytes], path: Path) -> str:
    """Returns one encoding for the whole file, whose bytes come in `pieces` of whole lines."""
    head = next(pieces, b"")
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if b"\0" in head:
        wide = _wide_encoding(head)
        if wide:
            return wide
    survey = _surveyed(itertools.chain([head], pieces))
    if not survey.other_lines:
        return "utf-8"
    fault = f"{path}, line {survey.first_other_line}, is not UTF-8"
    if survey.is_partly_utf8:
        raise DataError(
            f"{fault}, though other text in the file is. Mend that line, or set "
            "data.encoding=utf-8:replace to read each bad byte as \ufffd. If none of the file is "
            "UTF-8, set data.encoding to what it is."
        )
    sample = bytes(survey.sample)
    encoding = _sure_encoding(sample, fault)
    if not encoding.startswith("utf"):
        match = _NOT_ASCII.search(sample.decode(encoding, "replace"))
        word = match[0] if match else None
        notify(
            f"{fault}, so the file was read as {encoding}, which gives {word!r}. "
            "Set data.encoding if that is wrong.",
            DataWarning,
        )
    return encoding


def _ranked(sample: bytes) -> list[tuple[str, float]]:
    """Returns the encodings that can read the sample, with chardet's confidence, best first."""
    import chardet

    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_ENCODINGS,
        compat_names=False,
        no_match_encoding=None,
    )
    return [(result["encoding"], result["confidence"]) for result in results if result["encoding"]]


def _wide_encoding(head: bytes) -> str | None:
    """Detects UTF-16 and UTF-32, whose lines cannot be found until the encoding is known."""
    names = [name for name, _ in _ranked(head[:_SAMPLE_BYTES])]
    return names[0] if names and names[0].startswith(("utf-16", "utf-32")) else None


def _sure_encoding(sample: bytes, fault: str) -> str:
    ranked = _ranked(sample)
    if not ranked:
        raise DataError(f"{fault}, and its encoding is unknown. Set data.encoding.")
    encoding, confidence = ranked[0]
    text = sample.decode(encoding, "replace")
    disagreeing = [score for name, score in ranked if sample.decode(name, "replace") != text]
    runner_up = max(disagreeing, default=0.0)
    is_sure = confidence >= max(_LEAST_CONFIDENCE, _LEAST_LEAD * runner_up)
    # A few accents in English fit many encodings almost alike, and Western is by far the commonest.
    is_western = text == sample.decode("cp1252", "replace") and not _OTHER_SCRIPT.search(sample)
    if is_western:
        return "cp1252"
    if not is_sure:
        likeliest = ", ".join(name for name, _ in ranked[:3])
        raise DataError(
            f"{fault}, and its encoding is not certain (the likeliest are {likeliest}). Save it as "
            "UTF-8, or set data.encoding, as in data.encoding=cp1252 for Western Windows."
        )
    return encoding


def _surveyed(pieces: Iterator[bytes]) -> _Survey:
    survey = _Survey()
    lines_before = 0
    for piece in pieces:
        if not _is_plain(piece):
            for number, line in enumerate(piece.splitlines(), lines_before + 1):
                if not _is_plain(line):
                    survey.add(line, number)
        lines_before += piece.count(b"\n")
    return survey


def _is_plain(content: bytes) -> bool:
    return content.isascii() and _JAPANESE_ESCAPE not in content


def _is_utf8(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return not line.isascii()  # ISO-2022-JP is written in ASCII's bytes
