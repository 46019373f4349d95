"""Finds a delimited file's delimiter and quoting, from the user's options or with CleverCSV."""

import re
from dataclasses import dataclass
from pathlib import Path

from arpo.data._prose import has_known_header, is_one_text_a_line, is_table_file
from arpo.data._table import ReadOptions
from arpo.errors import DataError, DataWarning, notify, unknown

_DELIMITERS = "\t|;,"
_MARKS = re.compile(r"[\t|;,\n]")
# The quote and the escape character, for each value of data.quoting.
_QUOTINGS = {"double": ('"', ""), "backslash": ('"', "\\"), "single": ("'", ""), "none": ("", "")}
_SAMPLE_LINES = 50
_SAMPLE_CHARACTERS = 2**15
# The library's time grows with the square of a cell's length, and its start is enough.
_LONG_RUN = re.compile(r"""([^\t|;,"'\\\n]{40})[^\t|;,"'\\\n]+""")


@dataclass(frozen=True)
class Dialect:
    delimiter: str  # empty where each row is one text
    quote: str
    escape: str
    padded: bool = False  # spaces come before an opening quote, as in: 1, "a text"


@dataclass(frozen=True)
class _Quotes:
    """Counts of how a text uses double quotes, judged by CSV's standard."""

    quoted_cells: int
    loose_lines: int  # those with a quote that wraps no cell
    padded: bool

    @property
    def are_markup(self) -> bool:
        """Whether the quotes mostly wrap cells, and so are not part of the texts."""
        return self.quoted_cells >= 2 * self.loose_lines


def find_dialect(text: str, path: Path, options: ReadOptions, *, labelled: bool) -> Dialect:
    """Returns the dialect of a file that starts with `text`.

    It refuses where CleverCSV is unsure. A wrong answer shows later, as rows of unequal length.
    """
    given_delimiter = _given_delimiter(options)
    quoting = options.quoting
    if quoting is not None and quoting not in _QUOTINGS:
        raise DataError(unknown("value of data.quoting", quoting, _QUOTINGS))
    sample = _sample(text)
    if given_delimiter is None:
        candidates = _candidates(sample, path, options, labelled)
    else:
        candidates = [given_delimiter] if given_delimiter else []

    if not candidates:
        if quoting is None:
            is_quoted = is_table_file(path) and _quotes_in(text, "").are_markup
            quoting = "double" if is_quoted else "none"
        quote, escape = _QUOTINGS[quoting]
        return Dialect("", quote, escape)

    delimiter, sniffed_quoting = _sniffed(sample, candidates, path)
    quotes = _quotes_in(text, delimiter)
    if quoting is None:
        quoting = _quoting(sniffed_quoting, quotes, delimiter, path)
    quote, escape = _QUOTINGS[quoting]
    return Dialect(delimiter, quote, escape, padded=quoting == "double" and quotes.padded)


def _quoting(sniffed: str, quotes: _Quotes, delimiter: str, path: Path) -> str:
    """Returns the value of data.quoting, after checking CleverCSV's guess against `quotes`.

    CleverCSV sees only a sample, and it forgives a loose quote, which `csv` does not.
    """
    if quotes.quoted_cells and not quotes.loose_lines:
        return "double"
    if sniffed in ("backslash", "single"):
        notify(
            f"{path} was read with data.quoting={sniffed}. Set that key if it is wrong.",
            DataWarning,
        )
        return sniffed
    # Tab-separated files come in two standards: with CSV's quoting, and with quotes as text.
    return "double" if delimiter != "\t" or quotes.are_markup else "none"


def _sniffed(sample: str, candidates: list[str], path: Path) -> tuple[str, str]:
    """Returns CleverCSV's guess at the delimiter, and at the value of data.quoting."""
    import clevercsv

    found = clevercsv.Detector().detect(sample, delimiters=candidates)
    if found and found.delimiter in candidates:
        names = {marks: name for name, marks in _QUOTINGS.items()}
        quoting = names.get((found.quotechar or "", found.escapechar or ""), "double")
        return found.delimiter, quoting
    if len(candidates) == 1:
        return candidates[0], "double"
    raise DataError(
        f"Cannot tell which of {candidates} parts the cells of {path}. Set data.delimiter to it, "
        "or to none if each line is one text."
    )


def _given_delimiter(options: ReadOptions) -> str | None:
    """Returns the user's delimiter: "" if they said that there is none, and None if unset."""
    if not options.delimiter:
        return None
    if options.delimiter == "none":
        return ""
    delimiter = options.delimiter.replace("\\t", "\t")
    if len(delimiter) != 1 or delimiter in '"\n\r':
        raise DataError(f"data.delimiter must be one character, or none. Got {delimiter!r}.")
    return delimiter


def _sample(text: str) -> str:
    start = _LONG_RUN.sub(r"\1", text.lstrip("\n")[:_SAMPLE_CHARACTERS])
    lines = start.split("\n")[:-1] or [start]
    return "\n".join(lines[:_SAMPLE_LINES]) + "\n"


def _candidates(sample: str, path: Path, options: ReadOptions, labelled: bool) -> list[str]:
    """Returns the delimiters that most lines have, or none if the file is a list of texts.

    A delimiter that splits a header into known names is preferred to any other.
    """
    unquoted = _quoted_cell(_DELIMITERS).sub(lambda cell: _MARKS.sub("", cell[0]), sample)
    lines = [line for line in unquoted.split("\n") if line.strip()]
    in_header = [mark for mark in _DELIMITERS if has_known_header(lines, mark, options)]
    counts = {mark: sum(mark in line for line in lines) for mark in in_header or _DELIMITERS}
    most_lines = max(counts.values())
    candidates = [mark for mark, count in counts.items() if count > 0 and count == most_lines]
    if "\t" in candidates:  # texts have commas, but no tabs
        candidates = ["\t"]
    if not in_header and is_one_text_a_line(lines, candidates, path, options, labelled):
        return []
    return candidates


def _quoted_cell(delimiters: str) -> re.Pattern[str]:
    edge = re.escape(delimiters) + r"\n"
    return re.compile(rf'(?<![^{edge}]) *+"(?:[^"]++|"")*+"(?![^{edge}])')


def _quotes_in(text: str, delimiter: str) -> _Quotes:
    pattern = _quoted_cell(delimiter)
    cells = pattern.findall(text) if '"' in text else []
    outside_cells = pattern.sub("x", text) if cells else text
    return _Quotes(
        quoted_cells=len(cells),
        loose_lines=len(re.findall(r'"[^\n]*', outside_cells)),
        padded=any(cell.startswith(" ") for cell in cells),
    )
