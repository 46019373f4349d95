"""What label shares and unlabelled text do, where they can help and where they can harm.

    python -m benchmarks.adaptation FOLDER [CASE ...] [KEY=VALUE ...]

Each case is fitted with and without its unlabelled rows. Finished runs in FOLDER are reused.
"""

import functools
import json
import random
import shutil
import sys
import warnings
from pathlib import Path

from arpo.composer import FIT, Job
from arpo.types import no_progress
from benchmarks.reviews import PRODUCTS, review_sentences, reviews
from tests.support import SHARED

QUICK = {"evaluation": {"suite_rows": 0, "probes": False, "baseline": False}}
POLARITY = {"0": "negative", "1": "positive", "negative": "negative", "positive": "positive"}
FEELINGS = {"joy": "positive", "sadness": "negative", "anger": "negative", "fear": "negative"}


@functools.cache
def suite(setting, part):
    lines = (SHARED / "suite" / setting / f"{part}.jsonl").read_text("utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


def renamed(rows, names):
    return [row | {"label": names[row["label"]]} for row in rows if row["label"] in names]


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def skewed(rows, label, share):
    common = [row for row in rows if row["label"] == label]
    rare = [row for row in rows if row["label"] != label]
    return shuffled(common + rare[: round(len(common) * (1 - share) / share)])


def sentences(*domains):
    return renamed([row for name in domains for row in review_sentences(name)], POLARITY)


def products():
    return renamed(suite("products_to_films", "train")[:400], POLARITY)


def cola():
    lines = (SHARED / "cola/in_domain_dev.tsv").read_text("utf-8").splitlines()
    return [{"text": line.split("\t")[3]} for line in shuffled(lines)[:150]]


def rare_label():
    rows = skewed(shuffled(sentences("amazon_cells", "imdb", "yelp")), "negative", 0.95)
    return rows[:1000], rows[1000:1250], rows[1250:]


def off_topic():
    source = {name: sentences(name)[:500] for name in ("amazon_cells", "imdb")}
    return source, cola(), sentences("yelp")[:500]


def three_to_one():
    rows = shuffled(renamed(suite("emotions", "train"), FEELINGS))
    return products(), rows[300:], rows[:300]


def polar_finance():
    rows = shuffled(renamed(suite("finance", "train") + suite("finance", "test"), POLARITY))
    return products(), rows[300:], rows[:300]


def mostly_positive():
    def skewed(part):
        rows = [row for name in PRODUCTS for row in reviews(name, part)[:80]]
        common = [row for row in rows if row["label"] == "1"]
        rare = [row for row in rows if row["label"] != "1"]
        return common + rare[: round(len(common) * 15 / 85)]

    return {"films": reviews("MR", "train")[:1000]}, skewed("train"), skewed("test")


# Each gives the source, the unlabelled rows and the target.
CASES = {
    "rare_label": rare_label,
    "off_topic": off_topic,
    "three_to_one": three_to_one,
    "polar_finance": polar_finance,
    "mostly_positive": mostly_positive,
}


def figures(metrics):
    (scores,) = metrics["target"].values()
    log_loss = scores["calibration"]["log_loss"]
    return f"{100 * scores['accuracy']:.1f} / {100 * scores['f1']:.1f} / {log_loss:.2f}"


def main(folder, *arguments):
    warnings.simplefilter("ignore")
    overrides = FIT.parse_overrides(item for item in arguments if "=" in item)
    names = [item for item in arguments if "=" not in item]
    backbones = {}  # so that each row is embedded once
    print("| Case | No unlabelled text | With it | Self-training |\n| --- | --- | --- | --- |")
    for name in names or CASES:
        source, unlabelled, target = CASES[name]()
        config = QUICK | {"data.source": source, "data.target": target}
        texts = {"data.unlabelled": [{"text": row["text"]} for row in unlabelled]}
        plain = Job(config, {"out": Path(folder, name, "plain")}, overrides, backbones=backbones)
        tuned = plain.fit()
        out = {"out": Path(folder, name, "adapted")}
        job = Job(config, texts, out, overrides, backbones=backbones)
        # Tuning does not read the unlabelled rows, so the second run takes over the first's.
        with job._claimed() as claimed:
            job._pipeline.build(claimed, no_progress)
            shutil.copytree(tuned.path / "trials", claimed.path / "trials", dirs_exist_ok=True)
        runs = [tuned.metrics, job.fit().metrics]
        record = runs[1]["stages"]["main"]["self_training"]
        outcome = "Kept" if record["used"] else f"Dropped: {record['reason']}"
        print(f"| `{name}` | {figures(runs[0])} | {figures(runs[1])} | {outcome} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
