"""`DomainInvariantProjection` beside LEACE, on embeddings of review sentences from three domains.

    pip install concept-erasure
    python -m benchmarks.erasure FOLDER

The folder keeps the embeddings and each seed's results.
"""

import argparse
import statistics
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from concept_erasure import LeaceEraser
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifierCV, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight

from arpo import DomainInvariantProjection
from benchmarks._measuring import print_row, stored

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DOMAINS = ("amazon_cells", "imdb", "yelp")
# The share of each (domain, label) group's training rows that is kept.
SETTINGS = {
    "Labels are even in each domain": np.ones((3, 2)),
    "The domain predicts the label": np.array([[1 / 9, 1], [5 / 9, 5 / 9], [1, 1 / 9]]),
}
PENALTIES = np.logspace(-1, 5, 13)


class Rows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray

    def take(self, chosen):
        return Rows(*(column[chosen] for column in self))

    @property
    def groups(self):
        return 2 * self.domains + self.labels

    @property
    def weights(self):
        return compute_sample_weight("balanced", self.groups)

    def halves(self, seed):
        numbers = np.arange(len(self.labels))
        halves = train_test_split(numbers, test_size=0.5, stratify=self.groups, random_state=seed)
        return [self.take(half) for half in halves]


@torch.no_grad()
def embed_sentences():
    import transformers

    from benchmarks.reviews import review_sentences

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)
    rows = []
    for number, domain in enumerate(DOMAINS):
        rows += [row | {"domain": number} for row in review_sentences(domain)]
    rows.sort(key=lambda row: len(tokenizer.tokenize(row["text"])))
    features = []
    for start in range(0, len(rows), 64):
        texts = [row["text"] for row in rows[start : start + 64]]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        states = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        features.append(torch.nn.functional.normalize(states.sum(1)))
    labels = np.array([int(row["label"]) for row in rows])
    domains = np.array([row["domain"] for row in rows])
    return Rows(torch.cat(features).numpy(), labels, domains)


def raw(train):
    return lambda features: features


def leace(train, within_labels=False):
    """With `within_labels`, it erases only what the label does not explain of the domain."""
    features = torch.tensor(train.features).double()
    concept = torch.eye(len(DOMAINS)).double()[train.domains]
    if within_labels:
        for label in np.unique(train.labels):
            members = torch.tensor(train.labels == label)
            features[members] -= features[members].mean(0)
            concept[members] -= concept[members].mean(0)
    eraser = LeaceEraser.fit(features, concept)
    return lambda features: eraser(torch.tensor(features).double()).float().numpy()


def label_classifier(features, train):
    return RidgeClassifierCV(PENALTIES).fit(features, train.labels, sample_weight=train.weights)


def label_score(train, first=raw):
    """Keeps only a classifier's score for the label, which is the cheapest narrow map."""
    transform = first(train)
    scaler = StandardScaler().fit(transform(train.features))
    classifier = label_classifier(scaler.transform(transform(train.features)), train)
    return lambda rows: classifier.decision_function(scaler.transform(transform(rows)))[:, None]


def projection(train, **options):
    transformer = DomainInvariantProjection(**options)
    return transformer.fit(train.features, train.labels, domains=train.domains).transform


leace_within_labels = partial(leace, within_labels=True)
METHODS = {
    "Raw features": raw,
    "LEACE": leace,
    "LEACE within labels": leace_within_labels,
    "The label's score": label_score,
    "LEACE within labels, then the score": partial(label_score, first=leace_within_labels),
    "arpo": projection,
}


def domain_accuracy(probe, seen, unseen):
    probe.fit(seen.features, seen.domains, sample_weight=seen.weights)
    return probe.score(unseen.features, unseen.domains, sample_weight=unseen.weights)


def evaluate(method, train, test, seed):
    start = time.process_time()
    transform = method(train)
    fit_seconds = time.process_time() - start
    scaler = StandardScaler().fit(transform(train.features))

    def mapped(rows):
        return rows._replace(features=scaler.transform(transform(rows.features)))

    classifier = label_classifier(mapped(train).features, train)
    is_right = classifier.predict(mapped(test).features) == test.labels
    by_group = np.bincount(test.groups, is_right) / np.bincount(test.groups)

    # Fresh probes learn from rows that the map has not seen.
    seen, unseen = test.halves(seed)
    linear = LogisticRegressionCV(Cs=[1e-3, 1e-2, 1e-1, 1], cv=3, tol=1e-3)
    mlp = MLPClassifier((64,), learning_rate_init=3e-3, max_iter=150, random_state=seed)
    decoder = RidgeCV(PENALTIES).fit(mapped(seen).features, seen.features)
    rebuilt = decoder.predict(mapped(unseen).features)
    return {
        "Features": mapped(test).features.shape[1],
        "Label": 100 * by_group.mean(),
        "Worst group": 100 * by_group.min(),
        "Linear": 100 * domain_accuracy(linear, mapped(train), mapped(unseen)),
        "Fresh linear": 100 * domain_accuracy(linear, mapped(seen), mapped(unseen)),
        "Fresh MLP": 100 * domain_accuracy(mlp, mapped(seen), mapped(unseen)),
        "Variance kept": 100 * r2_score(unseen.features, rebuilt, multioutput="variance_weighted"),
        "Fit (s)": fit_seconds,
    }


def split(rows, kept_shares, seed):
    train, test = rows.halves(seed)
    draws = np.random.default_rng(seed).random(len(train.labels))
    return train.take(draws < kept_shares[train.domains, train.labels]), test


def cell(column, values):
    mean = statistics.mean(values)
    if column in ("Features", "Variance kept"):
        return f"{mean:.0f}"
    if column == "Fit (s)":
        return f"{mean:.1f}"
    return f"{mean:.1f} ± {statistics.stdev(values):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="Results that it holds are reused.")
    parser.add_argument("--seeds", type=int, default=3, help="The number of splits, at least 2.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    embeddings = args.folder / "embeddings.npz"
    if not embeddings.exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        np.savez(embeddings, **embed_sentences()._asdict())
    rows = Rows(**np.load(embeddings))
    # A few of this encoder's features are all but 0. The probes' scaling would magnify what LEACE
    # adds to those, and so undo its erasure.
    rows = rows._replace(features=rows.features[:, rows.features.std(0) > 1e-6])

    for setting, kept_shares in SETTINGS.items():
        print(f"\n{setting}\n")
        for number, (name, method) in enumerate(METHODS.items()):
            results = []
            for seed in range(args.seeds):
                measure = partial(evaluate, method, *split(rows, kept_shares, seed), seed)
                results.append(stored(args.folder / setting / f"{name} {seed}.json", measure))
            columns = [column for column in results[0] if column != "seconds"]
            if number == 0:
                print_row("Method", *columns, header=True)
            cells = [cell(column, [result[column] for result in results]) for column in columns]
            print_row(name, *cells)


if __name__ == "__main__":
    main()
