"""The data of each setting, as config keys."""

import random

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from tests.support import SHARED

PRODUCTS = ("apparel", "books", "dvd", "electronics", "magazines")
_HELD_OUT = 100  # rows of each label


def _reviews(domain, part):
    return SHARED / f"fdu_mtl/{domain}.task.{part}"


def _rows(path):
    return [(row.text, row.label) for row in read_file(path, ReadOptions()).examples]


def _table(rows):
    return [{"text": text, "label": label} for text, label in rows]


def sentences():
    names = ("amazon_cells", "imdb", "yelp")
    return {"data.source": [SHARED / f"uci_sentences/{name}_labelled.txt" for name in names]}


def sentences_to_yelp():
    return sentences() | {"data.hold_out": ["yelp_labelled"]}


def products_to_films():
    return {
        "data.source": [_reviews(name, "train") for name in PRODUCTS],
        "data.target": [_reviews("MR", "test")],
        "data.validation": 0.04,
    }


def films_to_products():
    rows = [row for name in PRODUCTS for row in _rows(_reviews(name, "test"))]
    return {"data.source": [_reviews("MR", "train")], "data.target": {"products": _table(rows)}}


def genres():
    return {
        "data.source": [SHARED / "mnli_genres/train.jsonl"],
        "data.domain": "genre",
        "data.hold_out": ["fiction"],
        "data.validation": 0.04,
    }


def shortcut():
    """Apparel is 90% positive and electronics 10%. The target is even, and adds DVDs."""
    rng, source, target = random.Random(0), {}, []
    for name, common in (("apparel", "1"), ("electronics", "0"), ("dvd", None)):
        rows = list(dict.fromkeys(_rows(_reviews(name, "train"))))
        rng.shuffle(rows)
        for label in "01":
            own = [row for row in rows if row[1] == label]
            target += own[:_HELD_OUT]
            if common:
                kept = own[_HELD_OUT:][: 630 if label == common else 70]
                source[name] = source.get(name, []) + _table(kept)
    return {"data.source": source, "data.target": {"even": _table(target)}}
