"""What respelling does to clean rows, and what it wins back under attacks on characters.

    python -m benchmarks.respelling FOLDER

It prints Markdown tables. FOLDER gets `rewrites.tsv`, with every rewrite of a clean row for you to
read, and the encoder's features, which a second run reuses. The classifier is logistic regression
on the frozen encoder.
"""

import argparse
import difflib
import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from arpo.evaluation import Predictor, fixed_sample
from arpo.evaluation._character_attacks import ATTACKS
from arpo.models import PromptedModel, TaskSpec
from arpo.spelling import Respeller
from arpo.types import Example
from benchmarks._measuring import print_row
from tests.support import SHARED

ENCODER = "intfloat/e5-small-v2"
SENTENCES = ("amazon_cells", "imdb", "yelp")
ATTACKED_ROWS = 134  # of each kind of sentence
# Written apart from the respeller's rules, which it checks.
NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|nobody|nor|neither|without|cannot|\w+less|un(?=\w{4})|non|dis"
    r"|(?:ai|is|are|was|were|do|does|did|has|have|had|ca|wo|could|would|should|must)n'?t\b)|n't",
    re.IGNORECASE,
)


class Setting(NamedTuple):
    train: list[Example]
    unlabelled: list[Example]
    test: list[Example]


def read_jsonl(path):
    if not path.exists():
        return []
    rows = []
    for line in filter(None, path.read_text("utf-8").split("\n")):
        record = json.loads(line)
        text = record.get("text") or record["premise"]
        rows.append(Example(text, record.get("label"), pair=record.get("hypothesis")))
    return rows


def read_sentences(name):
    text = (SHARED / f"uci_sentences/{name}_labelled.txt").read_text("utf-8")
    return [Example(*line.rsplit("\t", 1)) for line in text.split("\n") if line]


def settings():
    """Each kind of review sentence is scored after training on the other two."""
    found = {}
    for name in SENTENCES:
        train = [row for other in SENTENCES if other != name for row in read_sentences(other)]
        found[name] = Setting(train, [], read_sentences(name))
    for folder in sorted(path.parent for path in (SHARED / "suite").glob("*/test.jsonl")):
        found[folder.name] = Setting(
            *(read_jsonl(folder / f"{part}.jsonl") for part in Setting._fields)
        )
    return found


class Encoder:
    """Embeds each text once."""

    def __init__(self, folder):
        task = TaskSpec("classification", {"labels": ["a", "b"]})
        model = PromptedModel.from_pretrained(ENCODER, task, tuning="none")
        self.tokenizer = model.backbone.tokenizer
        self._predictor = Predictor.of(model, "main")
        self._file = folder / "features.pt"
        self._features = {}
        if self._file.exists():
            keys, features = torch.load(self._file)
            self._features = dict(zip(keys, features.numpy(), strict=True))

    def __call__(self, rows):
        keys = [(row.text, row.pair) for row in rows]
        new = [key for key in dict.fromkeys(keys) if key not in self._features]
        if new:
            features = self._predictor.features([Example(text, pair=pair) for text, pair in new])
            self._features.update(zip(new, features["head"].numpy(), strict=True))
        return np.stack([self._features[key] for key in keys])

    def save(self):
        features = torch.from_numpy(np.stack(list(self._features.values())))
        torch.save((list(self._features), features), self._file)


class Classifier:
    def __init__(self, encoder, train):
        self._encoder = encoder
        self._label_sets = None
        labels = [row.label for row in train]
        head = LogisticRegression(C=0.01, class_weight="balanced", max_iter=300)
        if isinstance(labels[0], list):
            self._label_sets = MultiLabelBinarizer().fit(labels)
            labels = self._label_sets.transform(labels)
            head = OneVsRestClassifier(head)
        self._head = make_pipeline(StandardScaler(), head).fit(encoder(train), labels)

    def right(self, rows):
        """For each row, whether its label is found, or all its labels and no other."""
        answers = self._head.predict(self._encoder(rows))
        labels = [row.label for row in rows]
        if self._label_sets:
            return (answers == self._label_sets.transform(labels)).all(1)
        return answers == np.array(labels)

    def margins(self, rows):
        """For two labels."""
        signs = [1 if row.label == self._head.classes_[1] else -1 for row in rows]
        return torch.tensor(self._head.decision_function(self._encoder(rows)) * signs)


def respeller_of(setting, tokenizer):
    """As the `Respelling` stage builds it."""
    rows = [*setting.train, *setting.unlabelled]
    return Respeller.from_texts(rows, tokenizer).without_rare_words()


def whole_text(row):
    return f"{row.text} {row.pair or ''}"


def rewrites(row, respelt):
    typed = whole_text(row).split()
    read = whole_text(respelt).split()
    matcher = difflib.SequenceMatcher(None, typed, read, autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield " ".join(typed[start:end]), " ".join(read[new_start:new_end])


def negations(row):
    return len(NEGATION.findall(whole_text(row)))


def clean_table(all_settings, encoder, folder):
    print_row("Setting", "Rows", "Rewritten", "Negations lost", "Without", "With", header=True)
    lines = []
    for name, setting in all_settings.items():
        rows = setting.test
        respelt = respeller_of(setting, encoder.tokenizer)(rows)
        changed = [(row, new) for row, new in zip(rows, respelt, strict=True) if row != new]
        for number, (row, new) in enumerate(zip(rows, respelt, strict=True)):
            lines += [f"{name}\t{number}\t{typed}\t{read}\n" for typed, read in rewrites(row, new)]
        lost = sum(negations(new) < negations(row) for row, new in changed)
        classifier = Classifier(encoder, setting.train)
        scores = [f"{100 * classifier.right(texts).mean():.1f}" for texts in (rows, respelt)]
        print_row(name, len(rows), len(changed), lost, *scores)
    (folder / "rewrites.tsv").write_text("".join(lines), "utf-8")


def survivors(classifier, respell, rows):
    """By attack, whether each row is still right. The aimed one queries through `respell`."""

    def margins(attacked):
        return classifier.margins(respell(attacked))

    right = {"clean": classifier.right(respell(rows))}
    for name, attack in ATTACKS.items():
        right[name] = classifier.right(respell(attack(rows, margins)))
    return right | {"worst": np.all(list(right.values()), axis=0)}


def attack_table(all_settings, encoder, readers):
    """`readers` has, by name, what makes a setting's respeller."""
    print_row("", "clean", *ATTACKS, "worst", header=True)
    for reader, build in readers.items():
        results = []
        for name in SENTENCES:
            setting = all_settings[name]
            rows = fixed_sample(setting.test, ATTACKED_ROWS)
            respell = build(setting, encoder.tokenizer)
            results.append(survivors(Classifier(encoder, setting.train), respell, rows))
        shares = [np.mean([result[column] for result in results]) for column in results[0]]
        print_row(reader, *(f"{100 * share:.1f}" for share in shares))
        encoder.save()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    encoder = Encoder(folder)
    all_settings = settings()
    clean_table(all_settings, encoder, folder)
    print()
    attack_table(all_settings, encoder, {"Without": lambda *_: list, "With": respeller_of})


if __name__ == "__main__":
    main()
