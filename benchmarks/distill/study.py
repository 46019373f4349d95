"""Trains and scores each model when a result that is not yet stored needs it."""

import random
from functools import partial

import torch
from safetensors.torch import load_file, save_file

from arpo.distill import (
    PGD,
    AutoAttack,
    BackboneTower,
    ConvTower,
    Distiller,
    ImageTextModel,
    Schedule,
    align,
    evaluate,
    image_task,
    open_pretrained,
    read_images,
)
from benchmarks.distill import recipes
from benchmarks.distill.recipes import RADIUS, SEEDS, SIZE, STUDENTS, TEACHERS
from benchmarks.distill.teacher import Remembering, drop_idle_taps

_CURVE_POINTS = 5


class Study:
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
        self.source = open_pretrained(recipes.TEXT_MODEL)
        self.text_model = self.source.load(tower=torch.nn.Identity())

    def run(self):
        for seed in SEEDS:
            self.run_students(seed)
        self.score("Teacher", 0)

    def run_students(self, seed):
        if all(self.is_scored(name, seed) for name in STUDENTS):
            return
        teacher = self.model("Teacher", 0)
        teacher.tower = Remembering(teacher.tower)
        for name in STUDENTS:
            self.score(name, seed, teacher)

    def is_scored(self, name, seed):
        return all(f"{name}/{seed}/{part}" in self.results for part in self.test_tasks)

    def score(self, name, seed, teacher=None):
        if self.is_scored(name, seed):
            return
        model = self.model(name, seed, teacher)
        for part, task in self.test_tasks.items():
            attack = PGD(radius=RADIUS, steps=10)
            if part == "seen":
                attack = AutoAttack(radius=RADIUS, steps=20, targets=2, queries=100)
            accuracies = partial(self.accuracies, model, task, attack)
            self.results.measure(f"{name}/{seed}/{part}", accuracies)

    def accuracies(self, model, task, attack):
        rows = random.Random(0).sample(range(len(task.images)), self.scaled(len(task.images)))
        sample = image_task(task.images.subset(rows), names=task.names)
        scores = evaluate(model, sample, _where_right(attack), batch_size=400)
        return {metric: round(scores[metric], 4) for metric in ("accuracy", "robust_accuracy")}

    def model(self, name, seed, teacher=None):
        """Returns the trained model of that name, from its file if there is one."""
        torch.manual_seed(seed)
        if name in TEACHERS:
            tower = drop_idle_taps(BackboneTower(recipes.TEACHER_TOWER, self.source.dimension))
        else:
            tower = ConvTower(self.source.dimension, width=recipes.STUDENT_WIDTH)
        model = ImageTextModel(tower, self.text_model.embed_texts, scale=self.text_model.scale)
        file = self.weights_folder / f"{name}-{seed}.safetensors"
        if not file.exists():
            self.start(model, name, seed)
            self.results.forget(f"{name}/{seed}")  # any stored scores were of other weights
            self.results.measure(f"{name}/{seed}", lambda: self.train(model, name, seed, teacher))
            save_file(model.tuned_state(), file)
        model.load_tuned_state(load_file(file))
        return model.eval()

    def start(self, model, name, seed):
        start = (TEACHERS | STUDENTS)[name].start
        if start:
            model.load_tuned_state(self.model(start, seed).tuned_state())
        elif name in TEACHERS:
            align(model, self.train_task, rows=self.scaled(len(self.train_task.images)))

    def train(self, model, name, seed, teacher):
        """Returns the number of steps, and the validation scores under PGD along the way."""
        recipe = (TEACHERS | STUDENTS)[name]
        steps = self.scaled(recipe.steps)
        checked_steps = {steps * (point + 1) // _CURVE_POINTS for point in range(_CURVE_POINTS)}
        attack = PGD(radius=RADIUS, steps=10)
        curve = []

        def check(done):
            if done in checked_steps:
                scores = self.accuracies(model, self.validation_task, attack)
                curve.append(scores["robust_accuracy"])

        if not recipe.objective.needs_teacher:
            teacher = None
        schedule = Schedule(steps=steps, lr=recipe.lr, augment=True, seed=seed)
        Distiller(model, self.train_task, recipe.objective, schedule, teacher=teacher).train(check)
        return {"steps": steps, "curve": curve}

    def scaled(self, count):
        return max(1, round(self.scale * count))


def _where_right(attack):
    """Wraps an attack so that it skips the images that are already misclassified."""

    def attacked(images, labels, *, student):
        with torch.no_grad():
            right = student(images).argmax(1) == labels
        return images.index_put((right,), attack(images[right], labels[right], student=student))

    return attacked
