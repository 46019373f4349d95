"""How reading grows from 100,000 rows to a million."""

import json

import pytest

from tests.support import python

LINES = {
    "csv": lambda i: f'"review {i}, in which a few more words follow",{i % 2}\n',
    "jsonl": lambda i: (
        json.dumps({"text": f"review {i}, in which a few more words follow", "label": i % 2}) + "\n"
    ),
}
MEASURE = """
    import pathlib, time
    from arpo.data._reader import read_file
    from arpo.data._stream import stream_tables
    from arpo.data._table import ReadOptions
    from tests.support import megabytes

    path, before, start = pathlib.Path({path!r}), megabytes("VmRSS"), time.perf_counter()
    if {whole}:
        read_file(path, ReadOptions())
    else:
        sum(len(table.rows) for table in stream_tables(path, ReadOptions(), None))
    print(f"{{time.perf_counter() - start:.1f}} s, {{megabytes('VmHWM') - before}} MB")
"""


@pytest.mark.parametrize("kind", LINES)
def test_time_and_memory(kind, record, tmp_path):
    rows = {
        whole: {"File": kind, "Read": "whole" if whole else "streamed"} for whole in (True, False)
    }
    for count in (10**5, 10**6):
        path = tmp_path / f"{count}.{kind}"
        path.write_text("".join(map(LINES[kind], range(count))))
        for whole, row in rows.items():
            row[f"{count:,} rows"] = python(MEASURE.format(path=str(path), whole=whole))
    for row in rows.values():
        record("Reading", row)
