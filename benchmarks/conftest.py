"""Times rivals in turn within one run, and prints each comparison as a Markdown table."""

from collections import defaultdict

import pytest
import torch

from benchmarks.timing import interleaved

_tables = defaultdict(list)


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True, scope="session")
def _two_threads():
    torch.set_num_threads(2)


@pytest.fixture
def record():
    """Adds a row, given as a dict of cells, to the table of that title."""
    return lambda title, row: _tables[title].append(row)


@pytest.fixture
def race(benchmark):
    """Returns the median seconds of each contender. pytest-benchmark keeps them too."""

    def run(contenders):
        seconds = interleaved(contenders)
        benchmark.extra_info["seconds"] = seconds
        benchmark.pedantic(next(iter(contenders.values())), rounds=5)
        return seconds

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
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
