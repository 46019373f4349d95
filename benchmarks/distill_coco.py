"""Scores real models before and after training on captions, retrieval and labels.

    python -m benchmarks.distill_coco DATA    # {train,val}_{captions,labels}.csv, of COCO images

So few images show only that each path works. Each result is saved as it comes, and a second start
resumes. It ends by printing the list of docs/distill.md.
"""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import torch

from arpo.distill import (
    FARE,
    PGD,
    Captioning,
    Distillation,
    Distiller,
    MultiObjective,
    Schedule,
    TeCoA,
    evaluate,
    image_task,
    open_captioner,
    open_pretrained,
    read_images,
)
from benchmarks._results import Results, parse_arguments
from benchmarks.distill.recipes import TEXT_MODEL

CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
CAPTIONER_SIZE = 384  # at 256 pixels, SmolVLM gives every image the same caption
SIGLIP_SIZE = 160  # at 112 pixels, SigLIP loses most of its recall
CAPTIONS_SCORED = 8
RADIUS = 1 / 255
TRAINING_ATTACK = PGD(radius=RADIUS, steps=1)
SCORING_ATTACK = PGD(radius=RADIUS, steps=2)


class Comparison(NamedTuple):
    """The methods that are compared on a task, and the metric that is printed for them."""

    title: str
    metric: str
    methods: tuple[str, ...]


TASKS = {
    "Captioning": Comparison("CIDEr", "cider", ("before", "TeCoA", "MOO-AD")),
    "Retrieval": Comparison(
        "text recall at 1", "text_recall_at_1", ("before", "TeCoA", "MOO-AD", "prompts", "FARE")
    ),
    "Labels": Comparison("AUC", "auc", ("before", "TeCoA")),
}


class Runs:
    """Trains and scores the methods of one task. The model of TeCoA is the teacher of MOO-AD."""

    def __init__(self, name, data, scale):
        self.is_captioning = name == "Captioning"
        self.scale = scale
        if self.is_captioning:
            self.source = open_captioner(CAPTIONER, image_size=CAPTIONER_SIZE)
        else:
            self.source = open_pretrained(TEXT_MODEL, image_size=SIGLIP_SIZE)
        kind = "labels" if name == "Labels" else "captions"
        self.train_task = self.read_task(data / f"train_{kind}.csv")
        self.scored_task = self.read_task(data / f"val_{kind}.csv")
        if self.is_captioning:
            images = self.scored_task.images
            first_images = images.subset(range(min(CAPTIONS_SCORED, len(images))))
            self.scored_task = Captioning(first_images, self.source)
        self.tecoa_model = None

    def read_task(self, table):
        images = read_images(table, size=self.source.image_size, crop=self.source.crops)
        count = min(len(images), round(self.scale * len(images)))
        images = images.subset(range(max(2, count)))
        if self.is_captioning:
            return Captioning(images, self.source)
        return image_task(images)

    @functools.cached_property
    def text_model(self):
        return self.source.load(tower=torch.nn.Identity())

    def published(self, **options):
        model = self.source.load(**options)
        if not self.is_captioning:  # the text encoder is frozen, so its work is shared
            model.embed_texts = self.text_model.embed_texts
        return model

    def trained(self, method):
        if method == "before":
            return self.published()
        if method == "MOO-AD":
            objective = Distillation(adversary=MultiObjective(radius=RADIUS, steps=1))
            teacher = self.tecoa_model or self.trained("TeCoA")
            self.tecoa_model = None  # its memory is freed after this training
        elif method == "FARE":
            objective = FARE(adversary=TRAINING_ATTACK)
            teacher = self.published()
        else:
            objective = TeCoA(adversary=TRAINING_ATTACK)
            teacher = None

        torch.manual_seed(0)
        model = self.published(prompts=8) if method == "prompts" else self.published()
        steps = 5 if self.is_captioning else 10
        schedule = Schedule(
            steps=max(1, round(self.scale * steps)),
            batch_size=2 if self.is_captioning else 8,
            prompt_lr=0.003,
        )
        Distiller(model, self.train_task, objective, schedule, teacher=teacher).train()
        if method == "TeCoA":
            self.tecoa_model = model.requires_grad_(False)
        return model

    def scores(self, method):
        scores = evaluate(self.trained(method), self.scored_task, SCORING_ATTACK, batch_size=10)
        return {metric: round(value, 4) for metric, value in scores.items()}


def summary(results):
    """Returns the Markdown list of docs/distill.md."""
    lines = []
    for name, (title, metric, methods) in TASKS.items():
        entries = []
        for method in methods:
            scores = results.get(f"{name}/{method}")
            if scores:
                entries.append(f"{method} {scores[metric]:.2f} / {scores[f'robust_{metric}']:.2f}")
        if entries:
            lines.append(f"- {name}, {title}: {'; '.join(entries)}.")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    args = parse_arguments(parser, Path(__file__).with_suffix(".json"))
    torch.set_num_threads(1)
    results = Results(args.results)
    for name in args.tasks:
        runs = Runs(name, args.data, args.scale)
        for method in TASKS[name].methods:
            results.measure(f"{name}/{method}", functools.partial(runs.scores, method))
    print(summary(results))


if __name__ == "__main__":
    main()
