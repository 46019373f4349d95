"""Short ARPO runs of each backbone and each task on real data.

    python -m benchmarks.real_runs FOLDER [NAME ...]

Finished runs in FOLDER are reused. It prints a Markdown table.
"""

import random
import sys

import arpo
from tests.support import EVERY_PART, ON_MINILM, SHARED

USUAL = (
    ON_MINILM
    | EVERY_PART
    | {
        "model.dtype": "bfloat16",
        "model.prefix_length": 10,
        "train.steps": 80,
        "train.batch_size": 8,
        "gate.options.window": 10,
        "gate.options.threshold": 0.05,
        "evaluation.rows": 100,
        "data.validation": 0.02,
    }
)
UCI = {
    "data.source": [
        SHARED / f"uci_sentences/{name}_labelled.txt" for name in ("amazon_cells", "imdb")
    ],
    "data.target": SHARED / "uci_sentences/yelp_labelled.txt",
}
SMOL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
WORDS = {"task.label_words": {"0": "negative", "1": "positive"}}
# Model-written, for the two tasks that have no real file.
GRADES = {"dreadful": 1, "poor": 2, "passable": 3, "good": 4, "superb": 5}
KINDS = {
    "animal": ["horse", "otter", "sparrow", "goat", "salmon", "wolf"],
    "fruit": ["pear", "mango", "cherry", "plum", "melon", "lemon"],
    "tool": ["hammer", "chisel", "spanner", "drill", "saw", "pliers"],
    "vehicle": ["tram", "lorry", "ferry", "scooter", "bus", "van"],
}


def graded(rng, things):
    words = rng.choices(list(GRADES), k=2)
    text = " and ".join(f"the {rng.choice(things)} was {word}" for word in words)
    return {"text": text, "score": sum(GRADES[word] for word in words) / 2}


def asked(rng, members):
    kinds = rng.sample(list(KINDS), 4)
    right = rng.randrange(4)
    question = f"{rng.choice(['Which is', 'Name', 'Pick'])} a kind of {kinds[right]}"
    return {
        "question": question,
        "choices": [rng.choice(KINDS[kind][members]) for kind in kinds],
        "label": right,
    }


def made(row, source, target):
    rng = random.Random(0)
    return {
        "data.source": [row(rng, source) for _ in range(400)],
        "data.target": [row(rng, target) for _ in range(100)],
    }


def files(source, target=None):
    return {
        "data.source": [SHARED / name for name in source],
        "data.target": [SHARED / target] if target else [],
    }


RUNS = {
    "MiniLM": UCI,
    "DistilBERT": UCI | {"model.name": "distilbert/distilbert-base-uncased"},
    "DistilRoBERTa": UCI | {"model.name": "distilbert/distilroberta-base"},
    "flan-t5-small": UCI | WORDS | {"model.name": FLAN},
    "GPT-2": UCI | {"model.name": "openai-community/gpt2"},
    "SmolLM2": UCI | WORDS | {"model.name": SMOL, "train.steps": 50},
    "fdu_mtl": files(["fdu_mtl/books.task.train", "fdu_mtl/dvd.task.train"], "fdu_mtl/MR.task.test")
    | {"data.validation": 0.005},
    "mnli_genres": files(["mnli_genres/train.jsonl"])
    | {"data.domain": "genre", "data.hold_out": "travel", "data.validation": 0.003},
    "rte": files(["rte/train.tsv"], "rte/dev.tsv") | {"data.validation": 0.005},
    "cola": files(["cola/in_domain_train.tsv"], "cola/out_of_domain_dev.tsv")
    | {"data.validation": 0.005},
    "boolq": files(["boolq/dev.jsonl"]) | {"data.validation": 0.03},
    "regression": made(graded, ["room", "staff", "pool"], ["plot", "cast", "score"])
    | {"task.name": "regression"},
    "multiple choice": made(asked, slice(4), slice(4, 6)),
    "xquad_en": files(["xquad_en/xquad.en.json"], "mrqa_sample/NewsQA_sample.jsonl")
    | {"data.validation": 0.05, "data.max_length": 192, "train.batch_size": 4, "train.steps": 120},
    "xquad_en, SQuAD model": files(["xquad_en/xquad.en.json"], "mrqa_sample/NewsQA_sample.jsonl")
    | {"model.name": "distilbert/distilbert-base-cased-distilled-squad", "train.lr": 1e-3}
    | {"data.validation": 0.03, "data.max_length": 192, "train.batch_size": 4, "train.steps": 24}
    | {"gate.options.threshold": 0},
    "gsm8k": files(["gsm8k/train.jsonl"], "gsm8k/test.jsonl")
    | {
        "model.name": FLAN,
        "train.steps": 30,
        "train.batch_size": 4,
        "evaluation.rows": 32,
        "data.validation": 0.001,
    }
    | {"task.options.max_new_tokens": 160, "gate.options.threshold": 0},
    "humaneval": files(["humaneval/HumanEval.jsonl.gz"])
    | {
        "model.name": SMOL,
        "train.steps": 24,
        "train.batch_size": 4,
        "data.max_length": 256,
        "data.validation": 0.1,
    }
    | {"task.options.max_new_tokens": 96, "task.run_code": True, "gate.options.threshold": 0},
}


def main(folder, *names):
    print("| Run | Scored on | Rows | Clean | Attacked |\n| --- | --- | --- | --- | --- |")
    for name in names or RUNS:
        head = {} if "model.name" in RUNS[name] else {"train.head_lr_factor": 0.2}  # MiniLM's
        metrics = (
            arpo.compose(USUAL | head | RUNS[name] | {"out": f"{folder}/{name}"}).fit().metrics
        )
        both = name.startswith("xquad_en")
        for domain, scores in (
            metrics["source"] | metrics["target"]
            if both
            else metrics["target"] or metrics["source"]
        ).items():
            keys = [key for key in scores if f"robust_{key}" in scores and key != "interval"]
            clean = ", ".join(f"{key} {scores[key]:.2f}" for key in keys)
            attacked = f"{scores['metric']} {scores['robust_' + scores['metric']]:.2f}"
            print(f"| {name} | {domain} | {scores['rows']} | {clean} | {attacked} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
