"""Refuses a file in which two stray quotes make one valid cell of all the rows between them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from arpo.data._labels import holds_labels, is_number, is_numeric, label_key
from arpo.errors import DataError

# For each row that spans several lines: the number of its first line, and the lines themselves.
Spans = dict[int, list[str]]


class StrayQuotes:
    """Recognises lines that look like a table's rows, by their width and labels or numbers."""

    def __init__(
        self, sample: list[list[str]], width: int, delimiter: str, classes: Sequence[str]
    ) -> None:
        self._width = width
        self._delimiter = delimiter
        self._tests: dict[int, Callable[[str], bool]] = {}
        known = set(map(label_key, classes))
        columns = zip(*(cells for cells in sample if len(cells) == width), strict=True)
        for index, cells in enumerate(columns):
            keys = set(map(label_key, set(cells))) - {""}
            if is_numeric(cells):
                self._tests[index] = is_number
            elif holds_labels(cells) or (keys and keys <= known):
                self._tests[index] = _is_among(keys | known)

    def check(self, spans: Spans, path: Path) -> None:
        """Raises `DataError` if most lines inside a quoted cell look like rows."""
        for start, lines in spans.items():
            filled_lines = [line for line in lines if line.strip()]
            row_count = sum(self._is_row(line) for line in filled_lines)
            if row_count > 1 and 2 * row_count > len(filled_lines):
                raise DataError(
                    f"{path}: a quote on line {start} runs to line {start + len(lines) - 1}, over "
                    "lines that look like rows. If they are, set data.quoting=none. If they are "
                    "one text, set data.quoting=double."
                )

    def _is_row(self, line: str) -> bool:
        cells = line.split(self._delimiter)
        if not self._tests:  # in prose, a space follows the comma
            is_prose = self._delimiter != "\t" and f"{self._delimiter} " in line
            return len(cells) == self._width and not is_prose
        if len(cells) < self._width:
            return False
        # Its text may hold the delimiter, which leaves the cells on one side in place.
        return self._fits(cells) or self._fits(cells[-self._width :])

    def _fits(self, cells: Sequence[str]) -> bool:
        return all(test(cells[index]) for index, test in self._tests.items())


def _is_among(keys: set[str]) -> Callable[[str], bool]:
    return lambda cell: label_key(cell) in keys
