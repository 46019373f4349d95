"""What a classifier gains by training on the rows that its audit turned.

    python -m benchmarks.turned_rows FOLDER

It prints a Markdown table, and writes the turned rows to FOLDER. The review sentences are parted
into training rows, audited rows and test rows. Each classifier is logistic regression.
"""

import argparse
import json
import warnings
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import arpo
from arpo.evaluation import fixed_sample
from arpo.spelling import Respeller
from arpo.types import Example
from benchmarks._measuring import print_row
from benchmarks.respelling import SENTENCES, Encoder, read_sentences

TRAINING_ROWS = 600
AUDITED_ROWS = 200
TEST_ROWS = 200


def fitted(encoder, rows, *, respell=False):
    """Reads TF-IDF if there is no encoder."""

    def embed(texts):
        return encoder([Example(text) for text in texts])

    if encoder:
        steps = [FunctionTransformer(embed), StandardScaler(), LogisticRegression(C=0.01)]
    else:
        steps = [TfidfVectorizer(), LogisticRegression(C=10)]
    texts = [row.text for row in rows]
    if respell:
        respeller = Respeller.from_texts(texts)
        steps.insert(0, FunctionTransformer(lambda texts: respeller(list(texts))))
    return make_pipeline(*steps).fit(texts, [row.label for row in rows])


def turned_rows(model, rows, file):
    arpo.audit(model, rows, sample=0, turned=file)
    records = map(json.loads, filter(None, file.read_text("utf-8").split("\n")))
    return [Example(record["text"], record["label"]) for record in records]


def print_scores(features, training, model, rows):
    scores = arpo.audit(model, rows, sample=0)
    figures = [scores, scores["levels"]["character"], scores["levels"]["word"]]
    negation = scores["checks"]["negation"]
    print_row(
        features,
        training,
        *(f"{100 * figure['accuracy']:.1f}" for figure in figures),
        f"{negation['changed_rows']} of {negation['rows']}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", arpo.errors.ArpoWarning)

    by_text = {row.text.strip(): row.label for name in SENTENCES for row in read_sentences(name)}
    every_row = [Example(text, label) for text, label in by_text.items()]
    rows = fixed_sample(every_row, TRAINING_ROWS + AUDITED_ROWS + TEST_ROWS)
    train = rows[:TRAINING_ROWS]
    audited = rows[TRAINING_ROWS:-TEST_ROWS]
    test = rows[-TEST_ROWS:]

    columns = ("Features", "Training", "Clean", "Characters", "Words", "Negation")
    print_row(*columns, header=True)
    encoder = Encoder(folder)
    for name, features in (("TF-IDF", None), ("e5-small-v2", encoder)):
        turned = turned_rows(fitted(features, train), audited, folder / f"{name}.jsonl")
        labelled = train + audited
        models = {
            "The labelled rows": fitted(features, labelled),
            f"Those and {len(turned)} turned rows": fitted(features, labelled + turned),
            "The labelled rows, with a respeller": fitted(features, labelled, respell=True),
        }
        for training, model in models.items():
            print_scores(name, training, model, test)
    encoder.save()


if __name__ == "__main__":
    main()
