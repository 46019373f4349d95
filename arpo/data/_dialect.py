"""What stands between a file's cells, and what wraps them."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from arpo.data._header import MOST_TITLE_ROWS, known_names
from arpo.data._labels import label_key
from arpo.data._table import ReadOptions
from arpo.errors import DataError, notify, unknown

# A tie goes to the first, which is the rarest in prose.
_DELIMITERS = "\t|;,"
# The quote and the escape character, for each value of data.quoting.
_QUOTINGS = {"double": ('"', ""), "backslash": ('"', "\\"), "single": ("'", ""), "none": ("", "")}
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _LINE_CHARACTERS = 200, 2**16, 2**12
# The library's time grows with the square of a cell's length, and its start is enough.
_LONG_RUN = re.compile(r"""([^\t|;,"'\\\n]{40})[^\t|;,"'\\\n]+""")
_QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class Dialect:
    delimiter: str  # empty where each row is one text
    quote: str
    escape: str


def find_dialect(text: str, path: Path, options: ReadOptions, *, labelled: bool) -> Dialect:
    if options.quoting not in (None, *_QUOTINGS):
        raise DataError(unknown("value of data.quoting", options.quoting, _QUOTINGS))
    sample = "\n".join(text.lstrip("\n")[:_SAMPLE_CHARACTERS].split("\n")[:_SAMPLE_LINES])
    delimiters = _candidates(sample, path, options, labelled)
    quotings = {d: options.quoting or _quoting(text, d, path) for d in delimiters}
    dialects = [Dialect(d, *_QUOTINGS[quoting]) for d, quoting in quotings.items()]
    best = dialects[0] if len(dialects) == 1 else _most_consistent(sample, dialects)
    if not options.quoting and (quoting := quotings[best.delimiter]) in ("backslash", "single"):
        notify(f"{path} was read with data.quoting={quoting}. Set that key if it is wrong.")
    return best


def _most_consistent(sample: str, dialects: list[Dialect]) -> Dialect:
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    ours = {SimpleDialect(d.delimiter, d.quote, d.escape): d for d in dialects}
    sample = "\n".join(line[:_LINE_CHARACTERS] for line in _LONG_RUN.sub(r"\1", sample).split("\n"))
    scores = ConsistencyDetector().compute_consistency_scores(sample, list(ours))
    return ours[max(ours, key=lambda dialect: scores[dialect].Q or 0)]


def _candidates(sample: str, path: Path, options: ReadOptions, labelled: bool) -> list[str]:
    """The delimiters that make sense of this as a file of texts. "" is one text a row."""
    if options.delimiter:
        delimiter = options.delimiter.replace("\\t", "\t")
        if delimiter != "none" and (len(delimiter) != 1 or delimiter in '"\n\r'):
            raise DataError(f"data.delimiter must be one character, or none. Got {delimiter!r}.")
        return ["" if delimiter == "none" else delimiter]
    top = [line for line in sample.split("\n") if line.strip()][: MOST_TITLE_ROWS + 1]
    names = {d: max((_names(line, d, options) for line in top), default=0) for d in _DELIMITERS}
    if most := max(names.values()):
        return [d for d in _DELIMITERS if names[d] == most]
    if top and known_names([top[0].strip('"')], options):
        return [""]
    lines = [line for line in _QUOTED.sub("x", sample).split("\n") if line.strip()]
    if any(2 * sum("\t" in line.lstrip() for line in own) > len(own) for own in (top, lines)):
        return ["\t"]
    present = [d for d in _DELIMITERS if d in sample]
    if not labelled:
        present = [d for d in present if _parts_cells(lines, d, path, options)]
    return present or [""]


def _names(line: str, delimiter: str, options: ReadOptions) -> int:
    """How many known column names the line has. "Comment, please" is prose."""
    cells = [cell.strip().strip("\"'") for cell in line.split(delimiter)]
    names = known_names(cells, options) if len(cells) > 1 else 0
    return 0 if names == 1 and delimiter != "\t" and f"{delimiter} " in line else names


def _parts_cells(lines: list[str], delimiter: str, path: Path, options: ReadOptions) -> bool:
    """Whether, among texts with no known header, this is a delimiter and not punctuation."""
    tight = re.compile(re.escape(delimiter) + "(?! )")
    classes = set(map(label_key, options.classes))
    has_classes = all(
        delimiter in line and not classes.isdisjoint(map(label_key, line.split(delimiter)))
        for line in lines
    )
    if is_table_file(path):
        return has_classes or 2 * sum(bool(tight.search(line)) for line in lines) > len(lines)
    counts = {(line.count(delimiter), len(tight.findall(line))) for line in lines}
    if len(counts) != 1:
        return False
    count, tights = counts.pop()
    if not count or tights < count:
        return False
    like = [o for o in options.earlier if (o.delimiter, len(o.columns)) == (delimiter, count + 1)]
    if any(has_classes if classes else not own.header for own in like):
        return True
    if delimiter != "\t":  # which only indents these lines
        notify(
            f"{path}: took each line as one text. If it is a table, set "
            f"data.delimiter={shlex.quote(delimiter)}"
        )
    return False


def is_table_file(path: Path) -> bool:
    return not {".csv", ".tsv"}.isdisjoint(suffix.lower() for suffix in path.suffixes)


def _quoting(text: str, delimiter: str, path: Path) -> str:
    """Quotes are markup where they stand as a CSV writer puts them, and otherwise text.

    All of the text is asked, since the first quote may come long after any sample.
    """
    if not delimiter and not is_table_file(path):
        return "none"
    edge = re.escape(delimiter) + r"\n"

    def unquoted(text: str, quote: str) -> tuple[str, int]:
        """Without its well-quoted cells, and their number."""
        cell = rf"(?<![^{edge}]) *+{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}(?![^{edge}])"
        return re.subn(cell, "x", text) if quote in text else (text, 0)

    def widths(text: str) -> int:
        return len({line.count(delimiter) for line in text.split("\n") if line})

    rest, quoted = unquoted(text, '"')
    if '"' not in rest and quoted:
        return "double"
    if "\\" in rest:
        bare = unquoted(re.sub(rf'\\["\\{edge}]', "x", text), '"')[0]
        mends = '"' in rest or (delimiter and widths(bare) < widths(rest))
        if mends and "\\" not in bare and '"' not in bare:
            return "backslash"
    bare, singles = unquoted(text, "'")
    if singles > max(1, quoted) and "'" not in bare:
        return "single"
    if '"' not in rest:
        return "double"
    if delimiter in ("\t", ""):  # these often have no quoting, so any loose quote counts against it
        return "double" if quoted > 2 * len(re.findall(r'"[^\n]*', rest)) else "none"
    return "double" if quoted >= len(re.findall(rf'(?<![^{edge}]) *+"', rest)) else "none"
