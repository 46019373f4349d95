"""Two stray quotes make one valid cell of all the rows between them. This refuses such a file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from arpo.data._labels import holds_labels, is_number, is_numeric, label_key
from arpo.errors import DataError

# The lines of each row that takes up several, by the number of its first.
Spans = dict[int, list[str]]


class StrayQuotes:
    """Knows a table's rows by their width, and by its columns of labels or numbers."""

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
        for start, lines in spans.items():
            rows = [self._is_row(line) for line in lines if line.strip()]
            if sum(rows) > 1 and 2 * sum(rows) > len(rows):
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
