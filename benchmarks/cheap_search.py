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


def measure(settings):
    folder = RunFolder(settings["out"])
    if not folder.has("unseen.json"):
        metrics = arpo.compose(settings).fit().metrics
        trainer, search = trainer_of(settings), metrics["search"]
        own, unseen = trainer._losses["main"], {}
        short, work = "search.fidelity" not in settings, search["work"]
        if not short:
            histories = (folder.read_json(trial_file(n, FULL)) for n in range(metrics["trials"]))
            work = sum(own["work"] + own["shared_work"] for own in histories)
        for trial in search["trials"]:
            number = trial["number"]
            repeats_the_clean_one = (
                number not in (1, metrics["trial"]) and trial["scores"]["cost"] == 1
            )
            if (
                trial["full_scores"]
                and not repeats_the_clean_one
                and (short or number in search["front"] or number == metrics["trial"])
            ):
                trainer.model.load_trained_weights(
                    folder.read_weights(trial_file(number, "safetensors"))
                )
                unseen[number] = trial["full_scores"] | search_scores(
                    own.predictor, own.corpus.holdout
                )
        folder.write_json(
            "unseen.json",
            {"work": work, "chosen": unseen[metrics["trial"]], "models": unseen},
        )
    return folder.read_json("unseen.json")


def main(folder):
    results = {
        name: measure(SETTINGS | own | {"out": f"{folder}/{name}"})
        for name, own in SEARCHES.items()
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
