"""Times rivals in turn within one run, and prints each comparison as a Markdown table."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pytest

from arpo.benchmarks._timing import Call, interleaved

_tables: dict[str, list[dict[str, Any]]] = defaultdict(list)


@pytest.fixture
def record() -> Callable[[str, dict[str, Any]], None]:
    """Returns a function that adds a row, given as a dict of cells, to the table of a title."""
    return lambda title, row: _tables[title].append(row)


@pytest.fixture
def race(benchmark: Any) -> Callable[[dict[str, Call]], dict[str, float]]:
    """Returns a function that gives each contender's median seconds, and records them too."""

    def run(contenders: dict[str, Call]) -> dict[str, float]:
        seconds = interleaved(contenders)
        benchmark.extra_info["seconds"] = seconds
        benchmark.pedantic(next(iter(contenders.values())), rounds=5)
        return seconds

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    for title, rows in _tables.items():
        terminalreporter.write_line(f"\n{title}\n")
        for line in _as_markdown(rows):
            terminalreporter.write_line(line)


def _as_markdown(rows: list[dict[str, Any]]) -> list[str]:
    """Returns the lines of a table that has every column of any row."""
    columns = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        lines.append([str(row.get(column, "")) for column in columns])
    return ["| " + " | ".join(map(str, cells)) + " |" for cells in lines]
