"""A table that a library wrote comes back equal, or is refused with the line and the key."""

import csv
import io
import os
import random
import re

import pandas as pd
import pytest

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import DataError
from tests.data.test_formats import spreadsheet
from tests.data.test_reader import written

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
TABLES = int(os.environ.get("ARPO_TABLES", "150"))
PIECES = [*"ab ,;|\t\"'\\\n\x85é😀#[{", "\r\n", "good film ", ", ", '""', "NA", "text", "pos", "1"]


def table(rng):
    pieces = rng.sample(PIECES, rng.randint(2, len(PIECES)))
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 8))) for _ in range(rng.randint(4, 9))]
    rows = [(text if text.strip() else "x", ["pos", "neg"][i % 2]) for i, text in enumerate(texts)]
    return rows, rng.choice([1, -1])


def by_csv(rng, rows):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    ends = rng.choice(["\n", "\r\n"])
    text = written(rows, delimiter=rng.choice(",;|\t"), quoting=quoting, lineterminator=ends)
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def by_csv_with_other_quotes(rng, rows):
    style = rng.choice([{"quotechar": "'"}, {"doublequote": False, "escapechar": "\\"}])
    return written(rows, delimiter=rng.choice(",;|\t"), quoting=csv.QUOTE_ALL, **style).encode()


def by_pandas(rng, rows):
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    file = io.BytesIO()
    if rng.random() < 0.3:
        frame.to_json(file, orient=rng.choice(["records", "columns", "split"]), force_ascii=False)
    else:
        frame.to_csv(file, sep=rng.choice(",;|\t"), index=rng.random() < 0.5)
    return file.getvalue()


def by_openpyxl(rng, rows):
    return spreadsheet(one=rows)


def normal(text):
    return text.replace("\r\n", "\n").strip()


@pytest.mark.parametrize(
    ("write", "share"),
    [(by_csv, 1), (by_csv_with_other_quotes, 1), (by_pandas, 1), (by_openpyxl, 0.1)],
)
def test_a_written_table_comes_back(tmp_path, write, share):
    path = tmp_path / "table"
    refusals = []
    tables = round(TABLES * share)
    for seed in range(tables):
        rng = random.Random(seed)
        rows, order = table(rng)
        if write is by_csv_with_other_quotes:  # with no quote to escape, nothing shows the style
            rows.append(('say "so" then', "pos"))
        path.write_bytes(write(rng, [row[::order] for row in [("text", "label"), *rows]]))
        try:
            examples = read_file(path, ReadOptions()).examples
        except DataError as error:
            refusals.append(str(error))
            continue
        assert [(normal(row.text), row.label) for row in examples] == [
            (normal(text), label) for text, label in rows
        ], path.read_bytes()
    assert [text for text in refusals if not re.search(r"line \d+.*data\.\w+", text)] == []
    # The library often misses a backslash or a single quote among such noise.
    assert len(refusals) <= tables / (6 if write is by_csv_with_other_quotes else 50), refusals


def test_sentences_with_no_header_come_back(tmp_path):
    words = ["good", "film,", "so;", '"so"', "it's", "a|b", "12", "Yes,", "très", 'a 5" screen']
    for seed in range(TABLES // 3):
        rng = random.Random(seed)
        texts = [" ".join(rng.choices(words, k=rng.randint(3, 9))) for _ in range(8)]
        rows = [(text, str(i % 2)) for i, text in enumerate(texts)]
        order = rng.choice([1, -1])
        (tmp_path / "table").write_bytes(by_csv(rng, [row[::order] for row in rows]))
        examples = read_file(tmp_path / "table", ReadOptions()).examples
        assert [(row.text, row.label) for row in examples] == rows, seed
