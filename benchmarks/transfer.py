"""One source task, scored unchanged on others, and then adapted to them from a few rows.

    python -m benchmarks.transfer FOLDER [mnli] [rte] [cola] [few_shot]

It prints Markdown tables. No target chooses a template, a word, a rate or a step.
"""

import json
import statistics
from typing import NamedTuple

import arpo
from arpo.data import ReadOptions, read_file
from arpo.evaluation import Predictor, clean_scores, fixed_sample, with_target
from benchmarks._measuring import NO_EXTRAS, arguments, print_row, stored, untuned
from tests.support import SHARED

ENTAILS = "Premise: {text} Does the premise entail the hypothesis?"
USUAL = NO_EXTRAS | {
    "model.name": "google/flan-t5-small",
    "model.prefix_length": 10,
    "model.respell": False,  # only clean rows are scored
    "head.calibrate": False,  # which changes no answer
    "data.max_length": 192,  # a cut would fall on the hypothesis
    "train.keep_best": False,  # so few validation rows cannot rank two states
    "train.batch_size": 8,
    "train.lr": 0.01,
}
METHODS = {
    "Prompt": {"method": "prompt"},
    "ARPO": {"method": "arpo", "model.tuning": "split_prefix"}
    | {"loss.invariant": 0.1, "loss.specific": 0.1, "loss.orthogonality": 0.02},
}


class Data(NamedTuple):
    """`words` has the answer to `template` for each label, and `joint` stands between two texts."""

    file: str
    template: str
    words: dict[str, str]
    joint: str = ""
    reading: ReadOptions = ReadOptions()

    def rows(self):
        """A pair becomes one text, since FLAN's question comes after both."""
        return [
            {"text": f"{row.text} {self.joint} {row.pair}" if self.joint else row.text}
            | {"label": row.label}
            | ({"domain": row.domain} if self.reading.domain else {})
            for row in read_file(SHARED / self.file, self.reading).examples
        ]

    def as_source(self):
        return {
            "data.source": self.rows(),
            "data.template": self.template,
            "task.label_words": self.words,
        }

    def as_target(self, label_map=None):
        if label_map:
            return [f"data.label_map={json.dumps(label_map)}"]
        words = f"task.label_words={json.dumps(self.words)}"
        return [words, f"data.target_template={self.template}"]


NO_YES = {"0": "no", "1": "yes"}
OPTIONS = "OPTIONS: - yes - no"
MNLI = Data(
    "mnli_genres/train.jsonl",
    f"{ENTAILS} OPTIONS: - yes - it is not possible to tell - no",
    {"entailment": "yes", "neutral": "it", "contradiction": "no"},
    "Hypothesis:",
    ReadOptions(domain="genre"),
)
RTE = Data("rte/train.tsv", f"{ENTAILS} {OPTIONS}", {"0": "yes", "1": "no"}, "Hypothesis:")
COLA = Data("cola/in_domain_train.tsv", f"{{text}} Is this sentence grammatical? {OPTIONS}", NO_YES)
SOURCES = {
    "mnli": (MNLI, {"data.domain": "domain", "data.validation": 0.004, "train.steps": 100}),
    "rte": (RTE, {"data.pseudo_domains": 3, "data.validation": 0.02, "train.steps": 30}),
    "cola": (COLA, {"data.pseudo_domains": 3, "data.validation": 0.006, "train.steps": 50}),
}
TARGETS = {
    "RTE": RTE._replace(file="rte/dev.tsv"),
    "AdvGLUE QQP": Data(
        "advglue/dev.json",
        f"First question: {{text}} Do these two questions ask the same thing? {OPTIONS}",
        NO_YES,
        "Second question:",
        ReadOptions(section="qqp"),
    ),
    "Film sentiment": Data(
        "fdu_mtl/MR.task.test", f"Review: {{text}} Is this review positive? {OPTIONS}", NO_YES
    ),
}
# The paper's MNLI to QQP, RTE to SST-2 and CoLA to QQP, with the nearest files that are at hand.
PAIRS = {
    "mnli": {
        "RTE": {"entailment": "0", "neutral": "1", "contradiction": "1"},
        "AdvGLUE QQP": None,
        "Film sentiment": None,
    },
    "rte": {"Film sentiment": None},
    "cola": {"AdvGLUE QQP": None},
}
FEW_SHOT = {"RTE": "rte/train.tsv", "Film sentiment": "fdu_mtl/MR.task.train"}
SHOTS = 16
FEW_STEPS = 12


def fitted(args, name, settings):
    config = USUAL | settings | {"seed": args.seed, "out": args.folder / name}
    config["train.steps"] = max(1, round(args.scale * config["train.steps"]))
    return arpo.compose(config).fit()


def source_run(args, source, method):
    data, settings = SOURCES[source]
    return fitted(args, f"{source} {method}", data.as_source() | settings | METHODS[method])


def on_target(args, predictor, target, label_map=None):
    data = TARGETS[target]
    predictor, rows = with_target(predictor, data.rows(), data.as_target(label_map))
    return clean_scores(predictor, fixed_sample(rows, args.rows))


def zero_shot(args, source, method):
    def measure():
        run = source_run(args, source, "Prompt" if method == "Untuned" else method)
        model = arpo.load(run).model
        predictor = untuned(model) if method == "Untuned" else Predictor.of(model, "main")
        return {
            name: on_target(args, predictor, name, label_map)
            for name, label_map in PAIRS[source].items()
        }

    return stored(args.folder / f"{source} {method}.json", measure)


def few_shot(args, target, start):
    name = f"{target} from {start}"
    method, earlier = STARTS[start]

    def measure():
        settings = TARGETS[target]._replace(file=FEW_SHOT[target]).as_source() | method
        settings |= {"data.shots": SHOTS, "train.steps": FEW_STEPS, "data.validation": 0.002}
        if earlier:
            settings["transfer.run"] = source_run(args, "mnli", earlier).path
        model = arpo.load(fitted(args, name, settings)).model
        return on_target(args, Predictor.of(model, "main"), target)

    return stored(args.folder / f"{name}.json", measure)


# Each has its settings, and the method of the MNLI run that it starts from.
STARTS = {
    "A new prompt": ({"method": "prompt"}, None),
    "SPoT": ({"method": "spot"}, "Prompt"),
    "ARPO, DI kept": ({"method": "arpo"}, "ARPO"),
}


def _cell(scores):
    low, high = scores["interval"]
    return f"{100 * scores['accuracy']:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def _facts(scores):
    return scores["rows"], f"{100 * scores['majority']:.1f}"


def main():
    args = arguments(__doc__, [*SOURCES, "few_shot"])
    methods = ["Untuned", *METHODS]
    sources = [name for name in args.names if name in SOURCES]
    if sources:
        print_row("Source", "Target", "Scored by", "Rows", "Majority", *methods, header=True)
        lines = []
        for source in sources:
            results = [zero_shot(args, source, method) for method in methods]
            for target, label_map in PAIRS[source].items():
                line = [result[target] for result in results]
                lines.append(line)
                how = "A map" if label_map else "Words"
                print_row(source.upper(), target, how, *_facts(line[0]), *map(_cell, line))
        columns = zip(*lines, strict=True)
        means = [statistics.fmean(scores["accuracy"] for scores in column) for column in columns]
        print_row("Mean", "", "", "", "", *(f"{100 * mean:.1f}" for mean in means))
        print()
    if "few_shot" in args.names:
        print_row(f"From MNLI, with {SHOTS} rows a label", "Rows", "Majority", *STARTS, header=True)
        for target in FEW_SHOT:
            line = [few_shot(args, target, start) for start in STARTS]
            print_row(target, *_facts(line[0]), *map(_cell, line))


if __name__ == "__main__":
    main()
