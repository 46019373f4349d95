"""A whole fit, an audit's attack and a served answer, each beside what a user would do instead.

    python -m benchmarks.jobs FOLDER [fit] [predict] [audit] [serving]

The others use the run that the first leaves in FOLDER.
"""

import os
import random
import shutil
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import arpo
from arpo.benchmarks._accuracy import timed
from benchmarks.reviews import PRODUCTS, review_sentences, reviews

BACKBONE = "intfloat/e5-small-v2"
SOURCE = {name: review_sentences(name) for name in ("amazon_cells", "yelp")}
ATTACKED_ROWS = 100
EDITS = 30


def stop_words(folder):
    """DeepWordBug leaves these alone. They are scikit-learn's, as NLTK's need a download."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    path = Path(folder, "nltk_data/corpora/stopwords/english").resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(sorted(ENGLISH_STOP_WORDS)))
    return str(path.parents[2])


def _table(*rows):
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


@torch.inference_mode()
def _embed(texts):
    """As sentence-transformers does it: sorted by length, in batches of 32."""
    tokenizer = AutoTokenizer.from_pretrained(BACKBONE)
    model = AutoModel.from_pretrained(BACKBONE)
    texts = sorted((f"query: {text}" for text in texts), key=len)
    means = []
    for start in range(0, len(texts), 32):
        batch = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
        mask = batch.attention_mask[..., None]
        means.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(means)


def _sentences(count):
    """Of product reviews, each with its review's label."""
    rows = {}
    for review in (row for name in PRODUCTS for row in reviews(name, "train")):
        for sentence in review["text"].split(" . "):
            if 5 <= len(sentence.split()) <= 20:
                rows[sentence] = {"text": sentence, "label": review["label"]}
    return random.Random(0).sample(list(rows.values()), count)


def _seconds(function, *arguments):
    """Of the processor, which with one thread is the time on an idle machine."""
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def fit(folder):
    def fitted(name, source):
        shutil.rmtree(folder / name, ignore_errors=True)
        arpo.compose({"data.source": source, "out": folder / name}).fit()

    fitted("arpo", {name: rows[:100] for name, rows in SOURCE.items()})  # pays for the imports
    lines = []
    for count in (1000, 5000):
        rows = _sentences(count)
        embedding = _seconds(_embed, [row["text"] for row in rows])
        fitting = _seconds(fitted, "sentences", rows)
        lines.append(
            [f"{count:,}", f"{embedding:.0f}", f"{fitting:.0f}", f"{fitting / embedding:.1f}"]
        )
    _table(["Sentences", "Embedding them once (s)", "A default fit (s)", "Ratio"], *lines)


def predict(folder):
    """sentence-transformers only embeds, and `predict` also respells and classifies."""
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(BACKBONE)
    run = arpo.load(folder / "arpo")
    methods = (lambda texts: peer.encode(texts, prompt="query: "), run.predict)
    texts = [row["text"] for row in _sentences(2200)]
    # In turns, as the machine's speed drifts.
    one = np.median([[_seconds(method, [text]) for method in methods] for text in texts[:200]], 0)
    many = [_seconds(method, texts[200:]) for method in methods]
    _table(
        ["Sentences", "sentence-transformers", "`predict`", "Faster by"],
        ["One", *(f"{1000 * seconds:.1f} ms" for seconds in one), f"{one[0] / one[1]:.2f}x"],
        ["2,000", *(f"{seconds:.0f} s" for seconds in many), f"{many[0] / many[1]:.2f}x"],
    )


def _exported(folder, name, **options):
    shutil.rmtree(folder / name, ignore_errors=True)
    arpo.load(folder / "arpo").export(folder / name, **options)
    return folder / name


def audit(folder):
    """Both attack the exported classifier, which has no respelling."""
    from arpo.perturb import load_textattack

    os.environ["NLTK_DATA"] = stop_words(folder)
    textattack = load_textattack()
    path = _exported(folder, "transformers", format="transformers")
    model = AutoModelForSequenceClassification.from_pretrained(path)
    tokenizer = AutoTokenizer.from_pretrained(path)
    rows = reviews("MR", "test")[:ATTACKED_ROWS]

    def deepwordbug():
        wrapper = textattack.models.wrappers.ModelWrapper

        class Victim(wrapper):  # TextAttack's wrapper pads every text to 512 tokens
            model = None

            @torch.inference_mode()
            def __call__(self, texts):
                return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits

        attack = textattack.attack_recipes.DeepWordBugGao2018.build(Victim())
        results = [attack.attack(row["text"], model.config.label2id[row["label"]]) for row in rows]
        success = textattack.attack_results.SuccessfulAttackResult
        turned = sum(isinstance(result, success) for result in results)
        return turned, sum(result.num_queries for result in results)

    seconds = {}

    def clock(stage, done, total):
        seconds.setdefault(stage, []).append(time.perf_counter())

    scores, whole = timed(
        lambda: arpo.audit(model, rows, tokenizer=tokenizer, sample=len(rows), progress=clock)
    )
    ours = scores["typo_search"]
    first, *_, last = seconds["Searching for typos"]
    assert ours["edits"] == EDITS
    (turned, queries), theirs = timed(deepwordbug)
    right = round(scores["accuracy"] * len(rows))
    _table(
        [f"{len(rows)} film sentences, {right} right", "Turned", "Queries", "Seconds"],
        ["TextAttack's DeepWordBug", turned, queries, f"{theirs:.0f}"],
        [
            "`typo_search`",
            right - round(ours["accuracy"] * len(rows)),
            ours["queries"],
            f"{last - first:.0f}",
        ],
        ["The whole audit, with the suite and PGD", "", "", f"{whole:.0f}"],
    )


def serving(folder):
    """Every model gets text that is respelt already, and tokenises it itself."""
    import onnxruntime

    run = arpo.load(folder / "arpo")
    rows = review_sentences("imdb") + reviews("MR", "test")
    texts = [row["text"] for row in rows]
    texts = run.respeller(texts) if run.respeller else texts

    def graph(name, int8):
        path = _exported(folder, name, format="onnx", int8=int8)
        tokenizer = AutoTokenizer.from_pretrained(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path / "model.onnx", options)
        names = [node.name for node in session.get_inputs()]

        def answer(text):
            tokens = tokenizer([text], truncation=True, return_tensors="np")
            return run.labels[session.run(None, {k: tokens[k] for k in names})[0].argmax()]

        return answer

    models = {"`arpo.load`": lambda text: run.predict([text])[0]}
    models |= {"ONNX": graph("onnx", False), "ONNX, int8": graph("int8", True)}
    results = {name: [] for name in models}
    for start in range(0, len(texts), 100):  # in turns, as the machine's speed drifts
        for name, answer in models.items():
            results[name] += [timed(answer, text) for text in texts[start : start + 100]]
    latency = {name: statistics.median(seconds for _, seconds in results[name]) for name in models}
    labels = [row["label"] for row in rows]
    _table(
        [f"{len(rows):,} film sentences", "Accuracy", "Median latency", "Faster by"],
        *(
            [
                name,
                f"{100 * np.mean(np.array([said for said, _ in answers]) == labels):.1f}",
                f"{1000 * latency[name]:.1f} ms",
                f"{latency['`arpo.load`'] / latency[name]:.1f}x",
            ]
            for name, answers in results.items()
        ),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = {job.__name__: job for job in (fit, predict, audit, serving)}
    for job in sys.argv[2:] or jobs:
        jobs[job](Path(sys.argv[1]))
