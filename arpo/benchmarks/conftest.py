"""Times rivals in turn within one run, and prints each comparison as a Markdown table."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pytest

from arpo.benchmarks._timing import Call, interleaved

_tables: dict[str, list[dict[str, Any]]] = defaultdict(list)


@pytest.fixture
def record() -> Callable[[str, dict[str, Any]], None]:
    """Adds a row, given as a dict of cells, to the table of that title."""
    return lambda title, row: _tables[title].append(row)


@pytest.fixture
def race(benchmark: Any) -> Callable[[dict[str, Call]], dict[str, float]]:
    """Returns the median seconds of each contender. pytest-benchmark keeps them too."""

    def run(contenders: dict[str, Call]) -> dict[str, float]:
        seconds = interleaved(contenders)
        benchmark.extra_info["seconds"] = seconds
        benchmark.pedantic(next(iter(contenders.values())), rounds=5)
        return seconds

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    for title, rows in _tables.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [
            columns,
            ["---"] * len(columns),
            *([row.get(c, "") for c in columns] for row in rows),
        ]
        terminalreporter.write_line(f"\n{title}\n")
        for line in lines:
            terminalreporter.write_line("| " + " | ".join(map(str, line)) + " |")
