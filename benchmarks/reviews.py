"""Reviews from ../shared/data, in a fixed random order and without repeats."""

import functools
import random

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from tests.support import SHARED

PRODUCTS = ("apparel", "books", "dvd", "electronics", "magazines")


def reviews(domain, part):
    return _rows(f"fdu_mtl/{domain}.task.{part}")


def review_sentences(domain):
    return _rows(f"uci_sentences/{domain}_labelled.txt")


@functools.cache
def _rows(path):
    encoding = "utf-8:replace" if path.endswith("dvd.task.train") else None  # it mixes two
    examples = read_file(SHARED / path, ReadOptions(encoding=encoding)).examples
    rows = list(dict.fromkeys((row.text, row.label) for row in examples))
    random.Random(0).shuffle(rows)
    return [{"text": text, "label": label} for text, label in rows]
