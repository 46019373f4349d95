"""The data of each setting. Only `development` scores rows on which a default was chosen."""

import functools
import random
from typing import NamedTuple

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from tests.support import SHARED

PRODUCTS = ("apparel", "books", "dvd", "electronics", "magazines")
SENTENCES = ("amazon_cells", "imdb", "yelp")


class Setting(NamedTuple):
    source: dict[str, list]
    target: dict[str, list]
    unlabelled: list = ()  # other rows of the target's domain
    keys: tuple = (("data.max_length", 64),)

    def config(self):
        return {"data.source": self.source, "data.target": self.target, **dict(self.keys)}

    def skewed(self, label):
        """With 85% of the target, and of the unlabelled rows, in that label."""

        def skew(rows):
            common = [row for row in rows if row["label"] == label]
            rare = [row for row in rows if row["label"] != label]
            return common + rare[: round(len(common) * 15 / 85)]

        target = {name: skew(rows) for name, rows in self.target.items()}
        return self._replace(target=target, unlabelled=skew(self.unlabelled))


@functools.cache
def _rows(path):
    encoding = "utf-8:replace" if path.endswith("dvd.task.train") else None  # it mixes two
    examples = read_file(SHARED / path, ReadOptions(encoding=encoding)).examples
    rows = list(dict.fromkeys((row.text, row.label) for row in examples))
    random.Random(0).shuffle(rows)
    return [{"text": text, "label": label} for text, label in rows]


def reviews(domain, part):
    return _rows(f"fdu_mtl/{domain}.task.{part}")


def review_sentences(domain):
    return _rows(f"uci_sentences/{domain}_labelled.txt")


def development(seed):
    source = {name: review_sentences(name)[:500] for name in ("amazon_cells", "yelp")}
    return Setting(source, {"films": reviews("MR", "train")[:600]})


def sentences(seed):
    """Each seed holds out another domain."""
    held_out = SENTENCES[seed]
    source = {name: review_sentences(name)[:500] for name in SENTENCES if name != held_out}
    return Setting(
        source, {held_out: review_sentences(held_out)[500:]}, review_sentences(held_out)[:500]
    )


def products_to_films(seed):
    source = {name: reviews(name, "train")[:180] for name in PRODUCTS}
    target, unlabelled = {"films": reviews("MR", "test")}, reviews("MR", "train")[:500]
    return Setting(source, target, unlabelled, (("data.max_length", 48),))


def films_to_products(seed):
    target, unlabelled = (
        [row for name in PRODUCTS for row in reviews(name, part)[:80]] for part in ("test", "train")
    )
    return Setting({"films": reviews("MR", "train")[:1000]}, {"products": target}, unlabelled)


def genres(seed):
    def by_genre(part, rows):
        examples = read_file(SHARED / f"mnli_genres/{part}.jsonl", ReadOptions(domain="genre"))
        genres = {}
        for row in random.Random(0).sample(examples.examples, len(examples.examples)):
            pair = {"premise": row.text, "hypothesis": row.pair, "label": row.label}
            genres.setdefault(row.domain, []).append(pair)
        return {name: own[:rows] for name, own in genres.items()}

    source = {name: rows for name, rows in by_genre("train", 650).items() if name != "fiction"}
    return Setting(source, {"fiction": by_genre("dev", 600)["fiction"]})


def questions(seed):
    """XQuAD lists its questions by article, so the two ends share no passage."""
    examples = read_file(SHARED / "xquad_en/xquad.en.json", ReadOptions()).examples
    rows = [{"question": row.text, "context": row.pair, "answer": row.label} for row in examples]
    keys = (("data.max_length", 192), ("train.batch_size", 4), ("train.steps", 30))
    return Setting({"first": rows[:150]}, {"last": rows[-400:]}, keys=keys)


def shortcut(share, seed):
    """That share of the apparel reviews is positive, and of the DVD reviews negative.

    The target has 100 unseen reviews from each of the four groups.
    """
    rng, source, target = random.Random(seed), {}, {}
    for name, common in (("apparel", "1"), ("dvd", "0")):
        for label in "01":
            rows = [row for row in reviews(name, "train") if row["label"] == label]
            count = round(400 * (share if label == common else 1 - share))
            source[name] = source.get(name, []) + rng.sample(rows, count)
            unseen = [row for row in reviews(name, "test") if row["label"] == label]
            target[f"{name} {label}"] = unseen[:100]
    return Setting(source, target, keys=(("data.max_length", 40),))


SETTINGS = {
    "development": development,
    "sentences": sentences,
    "products to films": products_to_films,
    "films to products": films_to_products,
    "genres": genres,
    "questions": questions,
    "shortcut 90": functools.partial(shortcut, 0.9),
    "shortcut 98": functools.partial(shortcut, 0.98),
}
