"""Tells a list of texts, one a line, from a table. A comma in such a text is no delimiter."""

import re
import shlex
from pathlib import Path

from arpo.data._header import MOST_TITLE_ROWS, count_known_names
from arpo.data._labels import label_key
from arpo.data._table import ReadOptions
from arpo.errors import DataWarning, notify


def is_table_file(path: Path) -> bool:
    return any(suffix.lower() in (".csv", ".tsv") for suffix in path.suffixes)


def has_known_header(lines: list[str], delimiter: str, options: ReadOptions) -> bool:
    return any(_is_header(line, delimiter, options) for line in lines[: MOST_TITLE_ROWS + 1])


def is_one_text_a_line(
    lines: list[str], delimiters: list[str], path: Path, options: ReadOptions, labelled: bool
) -> bool:
    """Returns whether the file is a list of texts.

    `lines` are its first lines, and `delimiters` are the marks that most of those have.
    """
    if lines and count_known_names([lines[0].strip('"')], options):
        return True
    if labelled:
        return False
    return not any(_is_delimiter(lines, delimiter, path, options) for delimiter in delimiters)


def _is_header(line: str, delimiter: str, options: ReadOptions) -> bool:
    """Returns whether the line splits into known column names.

    One name is not enough if a space follows the delimiter: "Comment, please" is prose.
    """
    cells = [cell.strip().strip("\"'") for cell in line.split(delimiter)]
    if len(cells) == 1:
        return False
    needed = 2 if delimiter != "\t" and f"{delimiter} " in line else 1
    return count_known_names(cells, options) >= needed


def _is_delimiter(lines: list[str], delimiter: str, path: Path, options: ReadOptions) -> bool:
    """Returns whether the mark separates cells, and is not punctuation with a space after it."""
    if delimiter == "\t":
        return 2 * sum("\t" in line.lstrip() for line in lines) > len(lines)
    unspaced = re.compile(re.escape(delimiter) + "(?! )")
    unspaced_lines = sum(bool(unspaced.search(line)) for line in lines)
    classes = set(map(label_key, options.classes))
    has_classes = all(
        delimiter in line and not classes.isdisjoint(map(label_key, line.split(delimiter)))
        for line in lines
    )
    if is_table_file(path):
        return has_classes or 2 * unspaced_lines > len(lines)
    if unspaced_lines < len(lines):
        return False
    width = lines[0].count(delimiter) + 1
    for reading in options.earlier:
        if reading.delimiter != delimiter or len(reading.columns) != width:
            continue
        is_like_the_training_file = has_classes if classes else not reading.header
        if is_like_the_training_file:
            return True
    notify(
        f"{path}: took each line as one text. If it is a table, set "
        f"data.delimiter={shlex.quote(delimiter)}",
        DataWarning,
    )
    return False
