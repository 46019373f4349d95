"""Rows for each kind of task, made from the public data sets. No label is written here."""

import csv
import gzip
import itertools
import json
import random
import re
from collections import Counter, defaultdict

from tests.support import SHARED


def _coco(name):
    with (SHARED / f"coco_sample/{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def _part(items, split):
    """Every fifth item is in the "test" split, and the others are in any other."""
    return [item for index, item in enumerate(items) if (index % 5 == 4) == (split == "test")]


def objects_in_photographs(split):
    """A caption, and which of the ten commonest objects of the training split are in its photo."""
    counts = Counter(name for row in _coco("train_labels") for name in row["labels"].split(";"))
    common = {name for name, _ in counts.most_common(10)}
    objects = {row["image"]: set(row["labels"].split(";")) for row in _coco(f"{split}_labels")}
    return [
        {"text": row["caption"], "labels": sorted(objects.get(row["image"], set()) & common)}
        for row in _coco(f"{split}_captions")
    ]


def captions_of_one_photograph(split):
    """A caption, and four more, of which one describes the same photograph."""
    rng = random.Random(0)
    captions = defaultdict(list)
    rows = []
    for row in _coco(f"{split}_captions"):
        captions[row["image"]].append(row["caption"].strip())
    for image in captions:
        others = [other for other in captions if other != image]
        for caption, right in itertools.permutations(captions[image], 2):
            if caption == right:
                continue
            choices = [right, *(rng.choice(captions[other]) for other in rng.sample(others, 3))]
            rng.shuffle(choices)
            rows.append(
                {"question": caption, "choices": choices, "answer": "ABCD"[choices.index(right)]}
            )
    return rows


def pairs_of_captions(split):
    """Two captions, and whether they describe the same photograph. Half do."""
    rows = []
    for index, row in enumerate(captions_of_one_photograph(split)):
        choice = row["choices"]["ABCD".index(row["answer"]) - index % 2]
        label = "different" if index % 2 else "same"
        rows.append({"sentence1": row["question"], "sentence2": choice, "label": label})
    return rows


def steps_of_solutions(split, most=1000):
    """A GSM8K problem, and how many lines its solution has."""
    lines = (SHARED / f"gsm8k/{split}.jsonl").read_text().splitlines()[:most]
    return [
        {"text": row["question"], "score": row["answer"].count("\n")}
        for row in map(json.loads, lines)
    ]


def questions(split):
    """XQuAD's, each with the sentence that holds its answer. Every fifth article is held out."""
    articles = json.loads((SHARED / "xquad_en/xquad.en.json").read_text())["data"]
    rows = []
    for article in _part(articles, split):
        for paragraph in article["paragraphs"]:
            text = paragraph["context"]
            cuts = [0, *(end.end() for end in re.finditer(r"(?<=[a-z)]\.) +(?=[A-Z])", text))]
            for asked in paragraph["qas"]:
                answer = asked["answers"][0]["text"]
                at = asked["answers"][0]["answer_start"]
                start = max(cut for cut in cuts if cut <= at)
                end = min((cut for cut in cuts if cut >= at + len(answer)), default=len(text))
                rows.append(
                    {"question": asked["question"], "context": text[start:end], "answers": [answer]}
                )
    return rows


def questions_as_text(split):
    return [
        {"question": f"{row['context']}\nQuestion: {row['question']}", "answer": row["answers"][0]}
        for row in questions(split)
    ]


def programs(split):
    """HumanEval's problems. Every fifth is held out."""
    lines = gzip.decompress((SHARED / "humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines()
    return [json.loads(row) for row in _part(lines, split)]
