"""Compares MOO-AD and its variants with PGD distillation, on CIFAR-100 with 20 classes held out.

    python -m benchmarks.distill CIFAR100 CIFAR10     # each has class folders in train/ and test/

Each result is saved as it comes, and a second start resumes. It ends by printing the tables of
docs/distill.md. The variant that gets three seeds is chosen on a tenth of the training images.
"""

import argparse
import functools
import json
import random
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

from arpo.distill import (
    PGD,
    AutoAttack,
    BackboneTower,
    Distillation,
    Distiller,
    ImageTextModel,
    MultiObjective,
    Objective,
    ParetoSet,
    Schedule,
    TeCoA,
    align,
    evaluate,
    image_task,
    open_pretrained,
    read_images,
)

TEXT_MODEL = "google/siglip-base-patch16-224"
TOWER = "timm/resnet18.a1_in1k"
SIZE = 32
RADIUS = 1 / 255
SEEDS = (0, 1, 2)
TEST_SETS = {"seen": "Seen classes", "unseen": "Unseen classes", "cifar10": "CIFAR-10"}
PGD_ROWS = 1000
ENSEMBLE_ROWS = 200
# bfloat16 saves time only where the processor does not have to emulate it.
PRECISION = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "none"

CLEAN_STEPS = 600
TEACHER_STEPS = 1000
STUDENT_STEPS = 160
# With no teacher and a shorter attack, this many steps take fewer passes than any student's.
TECOA_STEPS = 400
PRETRAINING_LR = 1e-3  # of the undistilled model and the teacher
STUDENT_LR = 5e-4

# Each adversary takes four gradients through a ResNet-18 for an image. MOO-AD's two steps each go
# through both the student and the teacher.
RIVALS = {
    "PGD distillation": PGD(radius=RADIUS, steps=4),
    "MOO-AD": MultiObjective(radius=RADIUS, steps=2),
}
VARIANTS = {
    "Set of two, rivals": ParetoSet(radius=RADIUS, steps=4, members=2),
    "One adversary, rivals": ParetoSet(radius=RADIUS, steps=4, members=1),
    "Set of two, class index": ParetoSet(radius=RADIUS, steps=4, members=2, space="class_index"),
    "MOO-AD, student alone": MultiObjective(radius=RADIUS, steps=4, gamma_teacher=0),
}
DISTILLATION_ADVERSARIES = RIVALS | VARIANTS


class Clean(Objective):
    """The task's loss on clean images."""

    needs_teacher = False

    def terms(self, lesson, logits, gate):
        return {"task": lesson.loss(logits, lesson.labels).mean()}


class Results(dict):
    """A JSON file with a line for each result."""

    def __init__(self, path):
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        self.path = path

    def measure(self, key, compute):
        """Returns the stored result, or computes, times and stores it."""
        if key not in self:
            start = time.process_time()
            self[key] = compute() | {"seconds": round(time.process_time() - start, 1)}
            self.save()
            print(key, self[key], flush=True)
        return self[key]

    def forget(self, prefix):
        """Drops the result with that key, and all the results under it."""
        for key in list(self):
            if key == prefix or key.startswith(f"{prefix}/"):
                del self[key]

    def save(self):
        lines = [f"  {json.dumps(key)}: {json.dumps(result)}" for key, result in self.items()]
        partial = self.path.with_suffix(".partial")
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        partial.replace(self.path)


def step_cost(adversary):
    """Returns the cost of a distillation step, in forward passes.

    A gradient of the pixels takes about two passes, and a gradient of the weights about four.
    """
    attack_cost = 4 * 2
    cost_per_batch = 4 + 1  # the student's gradient, and the teacher's answer
    batches = 1 + getattr(adversary, "members", 1)  # the clean images, and each attacked copy
    return attack_cost + cost_per_batch * batches


def drop_idle_taps(tower):
    """Shrinks the last stage's kernels to 1 x 1, which is faster and gives the same output.

    At 32 pixels that stage sees one position, so only a kernel's centre meets any input.
    """
    images = torch.rand(2, 3, SIZE, SIZE)
    expected = tower(images)
    for layer in tower.backbone.encoder.stages[-1].modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.stride == (1, 1):
            layer.weight = torch.nn.Parameter(layer.weight[:, :, 1:2, 1:2].detach().clone())
            layer.kernel_size = (1, 1)
            layer.padding = (0, 0)
    torch.testing.assert_close(tower(images), expected, atol=1e-4, rtol=1e-4)
    return tower


def where_right(attack):
    """Wraps an attack so that it skips the images that are already misclassified."""

    def attacked(images, labels, *, student):
        with torch.no_grad():
            right = student(images).argmax(1) == labels
        return images.index_put((right,), attack(images[right], labels[right], student=student))

    return attacked


def sampled(task, max_rows):
    """Returns a task on a fixed sample of the images. A smaller sample is part of a larger one."""
    shuffled = random.Random(0).sample(range(len(task.images)), len(task.images))
    return image_task(task.images.subset(shuffled[:max_rows]), names=task.names)


class Study:
    """Trains and scores each model when a result that is not yet stored needs it."""

    def __init__(self, cifar100, cifar10, results, weights_folder, scale):
        train = read_images(cifar100 / "train", size=SIZE)
        test = read_images(cifar100 / "test", size=SIZE)
        unseen = random.Random(0).sample(train.names, 20)
        train, validation = train.without(unseen).split(0.1)
        self.train_task = image_task(train)
        self.validation_task = image_task(validation)
        self.test_tasks = {
            "seen": image_task(test.without(unseen)),
            "unseen": image_task(test.without(self.train_task.names)),
            "cifar10": image_task(read_images(cifar10 / "test", size=SIZE)),
        }
        self.results = results
        self.weights_folder = weights_folder
        self.scale = scale
        weights_folder.mkdir(parents=True, exist_ok=True)
        self.source = open_pretrained(TEXT_MODEL)
        self.text_model = self.source.load(tower=torch.nn.Identity())
        self.model = functools.cache(self.load_or_train)

    def run(self):
        for name in ("Undistilled", "Teacher", *RIVALS):
            self.score_under_pgd(name, 0)
        best = max(VARIANTS, key=lambda name: self.validate(name, 0)["robust_accuracy"])
        finalists = (*RIVALS, best, "TeCoA")
        for seed in SEEDS:
            for name in finalists:
                self.score_under_pgd(name, seed)
        for name in finalists:
            self.score_under_ensemble(name, 0)

    def validate(self, name, seed):
        return self.score(name, seed, "validation", self.validation_task)

    def score_under_pgd(self, name, seed):
        self.validate(name, seed)
        for part, task in self.test_tasks.items():
            self.score(name, seed, f"{part}/pgd", task)

    def score_under_ensemble(self, name, seed):
        ensemble = AutoAttack(radius=RADIUS, steps=20, targets=2, queries=100)
        for part, task in self.test_tasks.items():
            self.score(name, seed, f"{part}/ensemble", task, ensemble, ENSEMBLE_ROWS)
            # PGD on the same few images shows what the ensemble adds.
            self.score(name, seed, f"{part}/pgd on those", task, rows=ENSEMBLE_ROWS)

    def score(self, name, seed, part, task, attack=None, rows=PGD_ROWS):
        key = f"{name}/{seed}/{part}"
        if key in self.results:
            return self.results[key]
        attack = attack or PGD(radius=RADIUS, steps=10)
        model = self.model(name, seed)
        sample = sampled(task, self.scaled(rows))

        def accuracies():
            scores = evaluate(model, sample, where_right(attack), batch_size=250)
            return {metric: round(scores[metric], 4) for metric in ("accuracy", "robust_accuracy")}

        return self.results.measure(key, accuracies)

    def load_or_train(self, name, seed):
        tower = drop_idle_taps(BackboneTower(TOWER, self.source.dimension))
        model = ImageTextModel(tower, self.text_model.embed_texts, scale=self.text_model.scale)
        file = self.weights_folder / f"{name}-{seed}.safetensors"
        if not file.exists():
            trainer = self.trainer(model, name, seed)

            def train():
                trainer.train()
                return {"steps": trainer.step}

            self.results.forget(f"{name}/{seed}")  # any stored scores were of other weights
            self.results.measure(f"{name}/{seed}", train)
            save_file(model.tuned_state(), file)
        model.load_tuned_state(load_file(file))
        return model.eval()

    def trainer(self, model, name, seed):
        """Gives the model its starting weights, and returns the trainer for that name."""
        if name == "Undistilled":
            align(model, self.train_task, rows=self.scaled(len(self.train_task.images)))
        else:
            model.load_tuned_state(self.model("Undistilled", 0).tuned_state())

        recipe = recipe_of(name)
        teacher = self.model("Teacher", 0) if recipe.objective.needs_teacher else None
        schedule = Schedule(
            steps=self.scaled(recipe.steps),
            lr=recipe.lr,
            augment=True,
            mixed_precision=PRECISION,
            seed=seed,
        )
        return Distiller(model, self.train_task, recipe.objective, schedule, teacher=teacher)

    def scaled(self, count):
        return max(1, round(self.scale * count))


class Recipe(NamedTuple):
    objective: Objective
    steps: float
    lr: float


def recipe_of(name):
    if name == "Undistilled":
        return Recipe(Clean(), CLEAN_STEPS, PRETRAINING_LR)
    if name == "Teacher":
        return Recipe(TeCoA(adversary=PGD(radius=RADIUS, steps=2)), TEACHER_STEPS, PRETRAINING_LR)
    if name == "TeCoA":
        return Recipe(TeCoA(adversary=PGD(radius=RADIUS, steps=1)), TECOA_STEPS, STUDENT_LR)
    # An adversary that costs more to learn from gets fewer steps.
    adversary = DISTILLATION_ADVERSARIES[name]
    steps = STUDENT_STEPS * step_cost(PGD()) / step_cost(adversary)
    return Recipe(Distillation(adversary=adversary), steps, STUDENT_LR)


def table(results):
    """Returns the two Markdown tables of docs/distill.md."""
    return f"{pgd_table(results)}\n\n{ensemble_table(results)}"


def pgd_table(results):
    header = ["Model", "Steps", "Seeds", "Validation, PGD"]
    for title in TEST_SETS.values():
        header += [f"{title}, clean", "PGD"]
    rows = []
    for name in ("Undistilled", "Teacher", "TeCoA", *DISTILLATION_ADVERSARIES):
        trainings = stored(results, [f"{name}/{seed}" for seed in SEEDS])
        if not trainings:
            continue
        row = [name, str(trainings[0]["steps"]), str(len(trainings))]
        row.append(percent(results, name, "validation"))
        for part in TEST_SETS:
            row.append(percent(results, name, f"{part}/pgd", "accuracy"))
            row.append(percent(results, name, f"{part}/pgd"))
        rows.append(row)
    return markdown(header, rows)


def ensemble_table(results):
    header = ["Model", *(f"{title}, PGD / ensemble" for title in TEST_SETS.values())]
    rows = []
    for name in ("TeCoA", *DISTILLATION_ADVERSARIES):
        if not percent(results, name, "seen/ensemble"):
            continue
        row = [name]
        for part in TEST_SETS:
            under_pgd = percent(results, name, f"{part}/pgd on those")
            under_ensemble = percent(results, name, f"{part}/ensemble")
            row.append(f"{under_pgd} / {under_ensemble}")
        rows.append(row)
    return markdown(header, rows)


def stored(results, keys):
    return [results[key] for key in keys if key in results]


def percent(results, name, part, metric="robust_accuracy"):
    """Returns a metric's mean over the seeds, with the standard deviation if there are several."""
    scores = stored(results, [f"{name}/{seed}/{part}" for seed in SEEDS])
    values = [100 * score[metric] for score in scores]
    if not values:
        return ""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def parse_arguments(parser, script):
    """Adds the options that both distillation benchmarks have, and parses the command line."""
    parser.add_argument("--results", type=Path, default=Path(script).with_suffix(".json"))
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies steps and images.")
    args = parser.parse_args()
    if args.scale != 1 and args.results == parser.get_default("results"):
        parser.error("--scale needs a separate --results file")
    return args


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar100", type=Path)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("--weights", type=Path, default=Path("runs"), help="Keeps the models.")
    args = parse_arguments(parser, __file__)
    torch.set_num_threads(1)
    results = Results(args.results)
    weights_folder = args.weights / f"{args.results.stem}, scale {args.scale:g}"
    Study(args.cifar100, args.cifar10, results, weights_folder, args.scale).run()
    print(table(results))


if __name__ == "__main__":
    main()
