"""The default search of 35 trials against full trainings, on real data.

    python -m benchmarks.cheap_search FOLDER

Both searches resume. Each one's models are then scored on source rows that neither has seen.
"""

import sys

import torch
from botorch.utils.multi_objective import Hypervolume, is_non_dominated

import arpo
from arpo.evaluation import search_scores
from arpo.runs import FULL, RunFolder, trial_file
from tests.support import EVERY_PART, ON_MINILM, SHARED, trainer_of

SETTINGS = (
    ON_MINILM
    | EVERY_PART
    | {
        "data.source": [
            SHARED / f"uci_sentences/{name}_labelled.txt" for name in ("amazon_cells", "imdb")
        ],
        "data.validation": 0.03,
        "search.holdout": 0.1,
        "search.trials": 35,
        "model.dtype": "bfloat16",
        "model.prefix_length": 10,
        "train.steps": 60,
        "train.batch_size": 8,
        "gate.options": {"window": 5, "threshold": 0.1},
        "evaluation.rows": 10,
    }
)
# A forked trial equals one from scratch, so the rival forks too, and is charged as if it did not.
SEARCHES = {"Default": {}, "20 full trainings": {"search.fidelity": 1, "search.trials": 20}}
REFERENCE = torch.tensor([0.5, 0.3, -6.0], dtype=torch.float64)  # accuracy, robustness, -cost


def volume(scores):
    values = torch.tensor(
        [[s["accuracy"], s["robustness"], -s["cost"]] for s in scores], dtype=torch.float64
    )
    return Hypervolume(REFERENCE).compute(values[is_non_dominated(values)])


def tokens_spent(folder, metrics, is_cheap):
    if is_cheap:
        return metrics["search"]["work"]
    records = (folder.read_json(trial_file(number, FULL)) for number in range(metrics["trials"]))
    return sum(record["work"] + record["shared_work"] for record in records)


def is_worth_scoring(trial, metrics, is_cheap):
    number = trial["number"]
    if not trial["full_scores"]:
        return False
    if number == metrics["trial"]:
        return True
    repeats_the_clean_one = number != 1 and trial["scores"]["cost"] == 1
    return not repeats_the_clean_one and (is_cheap or number in metrics["search"]["front"])


def measure(settings):
    folder = RunFolder(settings["out"])
    if not folder.has("unseen.json"):
        metrics = arpo.compose(settings).fit().metrics
        is_cheap = "search.fidelity" not in settings
        trainer = trainer_of(settings)
        loss = trainer.loop.losses["main"]
        unseen = {}
        for trial in metrics["search"]["trials"]:
            if is_worth_scoring(trial, metrics, is_cheap):
                weights = folder.read_weights(trial_file(trial["number"], "safetensors"))
                trainer.model.load_trained_weights(weights)
                scores = search_scores(loss.predictor, loss.corpus.holdout)
                unseen[trial["number"]] = trial["full_scores"] | scores
        work = tokens_spent(folder, metrics, is_cheap)
        chosen = unseen[metrics["trial"]]
        folder.write_json("unseen.json", {"work": work, "chosen": chosen, "models": unseen})
    return folder.read_json("unseen.json")


def main(folder):
    results = {
        name: measure(SETTINGS | keys | {"out": f"{folder}/{name}"})
        for name, keys in SEARCHES.items()
    }
    print("| Search | Tokens | Models | Hypervolume | The chosen model |\n" + "| --- " * 5 + "|")
    for name, result in results.items():
        chosen = ", ".join(f"{key} {value:.3f}" for key, value in result["chosen"].items())
        models = result["models"].values()
        print(
            f"| {name} | {result['work']:,.0f} | {len(models)} | {volume(models):.3f} | {chosen} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
