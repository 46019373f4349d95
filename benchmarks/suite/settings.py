"""The rows of each setting."""

import json
import random
from typing import NamedTuple

from arpo.data import read_corpus
from arpo.types import Example
from benchmarks.reviews import reviews
from tests.support import SHARED

SUITE = (
    "emotions_8shot",
    "news_8shot",
    "intents_5shot",
    "questions",
    "emotions",
    "five_stars",
    "finance",
    "rare_label",
    "multi_label",
    "long_reviews",
    "products_to_films",
    "films_to_finance",
    "german",
    "pairs",
)
SHORTCUTS = {"shortcut_90": 0.9, "shortcut_98": 0.98}
_SHORTCUT_WORDS = 30


class Setting(NamedTuple):
    """Each row is a dict with a "label", and a "text" or a "premise" and a "hypothesis"."""

    train: list[dict]
    test: list[dict]
    unlabelled: list[dict]

    def config(self):
        config = {"data.source": self.train}
        if "domain" in self.train[0]:
            config["data.domain"] = "domain"
        if self.unlabelled:
            config["data.unlabelled"] = self.unlabelled
        return config


def setting(name, seed):
    if name in SHORTCUTS:
        return _shortcut(SHORTCUTS[name], seed)
    if name == "rte":
        return Setting(_rte("train"), _rte("dev"), [])
    return Setting(*(lines_of(name, part) for part in Setting._fields))


def texts_of(rows):
    return [row["text"] if "text" in row else (row["premise"], row["hypothesis"]) for row in rows]


def examples_of(rows):
    examples = []
    for text, row in zip(texts_of(rows), rows, strict=True):
        first, second = (text, None) if isinstance(text, str) else text
        label = row["label"] if isinstance(row["label"], str) else json.dumps(row["label"])
        examples.append(Example(first, label, pair=second))
    return examples


def lines_of(name, part):
    path = SHARED / "suite" / name / f"{part}.jsonl"
    if not path.exists():
        return []
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _rte(part):
    corpus = read_corpus(SHARED / "rte" / f"{part}.tsv")
    rows = [*corpus.train, *corpus.validation]
    if part == "train":
        rows = random.Random(0).sample(rows, 500)
    return [{"premise": row.text, "hypothesis": row.pair, "label": row.label} for row in rows]


def _shortcut(share, seed):
    """That share of 400 apparel reviews is positive, and of 400 DVD reviews negative.

    The test has 100 unseen reviews from each of the four groups. Each keeps its first 30 words.
    """
    rng = random.Random(seed)
    train = []
    test = []
    for domain, common in (("apparel", "1"), ("dvd", "0")):
        for label in "01":
            count = round(400 * (share if label == common else 1 - share))
            train += rng.sample(_group(domain, "train", label), count)
            test += _group(domain, "test", label)[:100]
    return Setting(train, test, [])


def _group(domain, part, label):
    texts = [row["text"] for row in reviews(domain, part) if row["label"] == label]
    starts = [" ".join(text.split()[:_SHORTCUT_WORDS]) for text in texts]
    return [{"text": text, "label": label, "domain": domain} for text in starts]
