"""Each kind of task and each family of model, on real data, before and after tuning.

    python -m benchmarks.real_runs FOLDER [NAME ...]

It prints a Markdown table. The HumanEval row runs the code that the model writes.
"""

import arpo
from arpo.evaluation import Predictor, clean_scores, fixed_sample
from benchmarks import task_data
from benchmarks._measuring import NO_EXTRAS, arguments, print_row, stored, untuned
from tests.support import SHARED

E5 = "intfloat/e5-small-v2"
FLAN = "google/flan-t5-small"
T5 = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
WORDS = {"task.label_words": {"0": "negative", "1": "positive"}}
# Only clean answers are scored, and the last step is kept.
USUAL = NO_EXTRAS | {"model.respell": False, "head.calibrate": False, "train.keep_best": False}
USUAL |= {"model.tuning": "lora"}


def files(*names):
    *sources, target = (SHARED / name for name in names)
    return lambda: {"data.source": sources, "data.target": target}


def made(rows, source="train", target="test"):
    return lambda: {"data.source": rows(source), "data.target": rows(target)}


def run(what, data, model, steps, batch, settings=None):
    usual = {"model.name": model, "train.steps": steps, "train.batch_size": batch}
    return what, data, USUAL | usual | (settings or {})


SENTIMENT = "Sentiment, Amazon and IMDb to Yelp"
UCI = files(*(f"uci_sentences/{name}_labelled.txt" for name in ("amazon_cells", "imdb", "yelp")))
RUNS = {
    "encoder": run(SENTIMENT, UCI, E5, 20, 16),
    "encoder_decoder": run(SENTIMENT, UCI, T5, 40, 16, WORDS | {"train.lr": 5e-3}),
    "causal": run(
        SENTIMENT, UCI, GPT2, 30, 16, WORDS | {"data.template": "Review: {text}\nThe sentiment is"}
    ),
    "pairs": run(
        "Pairs: are two COCO captions of one photograph?",
        made(task_data.pairs_of_captions, target="val"),
        E5,
        40,
        16,
    ),
    "multi_label": run(
        "Multi-label: COCO's objects, from a caption",
        made(task_data.objects_in_photographs, target="val"),
        E5,
        30,
        16,
        {"data.multi_label": True, "head.calibrate": True},
    ),
    "regression": run(
        "Regression: the lines of a GSM8K solution",
        made(task_data.steps_of_solutions),
        E5,
        12,
        16,
        {"task.name": "regression"},
    ),
    "multiple_choice": run(
        "Choice of four: COCO captions of one photograph",
        made(task_data.captions_of_one_photograph, target="val"),
        E5,
        30,
        8,
    ),
    "extractive_qa": run(
        "Extractive QA: XQuAD, in the answer's sentence", made(task_data.questions), E5, 40, 16
    ),
    "generation": run(
        "Generation: the same answers, written",
        made(task_data.questions_as_text),
        SMOL,
        40,
        4,
        {"task.name": "generation", "task.options.max_new_tokens": 12}
        | {"data.template": "{text}\nAnswer:"},
    ),
    "gsm8k": run(
        "Generation: GSM8K",
        files("gsm8k/train.jsonl", "gsm8k/test.jsonl"),
        FLAN,
        24,
        4,
        {"task.options.max_new_tokens": 160},
    ),
    "humaneval": run(
        "Code: HumanEval",
        made(task_data.programs),
        SMOL,
        12,
        4,
        {"task.options.max_new_tokens": 96, "task.run_code": True, "data.max_length": 256},
    ),
}
# No model here solves these, so the loss is what shows learning. Writing answers is slow.
BY_LOSS = ("gsm8k", "humaneval")
LOSS_ROWS = 100
WRITTEN_ROWS = 16


def measure(name, args):
    _, data, keys = RUNS[name]
    config = data() | keys | {"seed": args.seed}
    config["train.steps"] = max(1, round(args.scale * config["train.steps"]))
    job = arpo.compose(config | {"out": args.folder / name})
    trainer = job.train()
    most = min(args.rows, LOSS_ROWS) if name in BY_LOSS else args.rows
    rows = fixed_sample(trainer.corpora["main"].target, most)

    def scores(predictor):
        if name not in BY_LOSS:
            return clean_scores(predictor, rows)
        loss = -float(predictor.margins(rows).mean())
        return clean_scores(predictor, rows[:WRITTEN_ROWS]) | {"loss": loss, "loss_rows": len(rows)}

    return {
        "steps": config["train.steps"],
        "untuned": scores(untuned(trainer.model)),
        "tuned": scores(Predictor.of(trainer.model, "main")),
    }


def main():
    args = arguments(__doc__, RUNS)
    columns = "Steps x rows", "Scored rows", "Metric", "Guessing", "Untuned", "Tuned", "Seconds"
    print_row("Task", "Model", *columns, header=True)
    for name in args.names:
        what, _, keys = RUNS[name]
        result = stored(args.folder / f"{name}.json", lambda name=name: measure(name, args))
        before = result["untuned"]
        after = result["tuned"]
        metric = after["metric"]
        print_row(
            what,
            keys["model.name"].split("/")[1],
            f"{result['steps']} x {keys['train.batch_size']}",
            after["rows"],
            metric,
            f"{after['majority']:.2f}" if "majority" in after else "",
            f"{before[metric]:.2f}",
            f"{after[metric]:.2f}",
            f"{result['seconds']:.0f}",
        )
        if "loss" in after:
            losses = f"{before['loss']:.2f}", f"{after['loss']:.2f}"
            print_row("", "", "", after["loss_rows"], "loss a token", "", *losses, "")


if __name__ == "__main__":
    main()
