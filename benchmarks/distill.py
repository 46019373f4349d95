"""MOO-AD against its baselines and ablations, on class folders of CIFAR-10.

    python -m benchmarks.distill DATA          # DATA holds train/ and test/

Each result is saved as it comes, and a second start resumes. It ends by printing the tables of
docs/distill.md. To try other settings, pass --validation and another --results: a fifth of the
training images is then scored, and the test images are not read.
"""

import argparse
import json
import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from arpo.distill import (
    PGD,
    ConvTower,
    Distillation,
    Distiller,
    ImageTextModel,
    Schedule,
    TeCoA,
    adversaries,
    evaluate,
    image_task,
    open_pretrained,
    read_images,
)

TEXT_MODEL = "google/siglip-base-patch16-224"
RADIUS, TRAINING_ATTACK_STEPS, SCORING_ATTACK_STEPS = 4 / 255, 3, 20
TEACHER_WIDTH, STUDENT_WIDTH = 64, 28
TEACHER = Schedule(steps=1500, lr=6e-3, weight_decay=0.1, augment=True, bfloat16=True)
STUDENT = Schedule(steps=400, lr=2e-2, augment=True, bfloat16=True)
TECOA_LR = 5e-3  # each method has its best of 5e-3, 1e-2 and 2e-2 on the validation images
SEEDS, ABLATION_SEEDS = (0, 1, 2), (0, 1)


def attack(name, **options):
    return adversaries.create(name, radius=RADIUS, steps=TRAINING_ATTACK_STEPS, **options)


def gammas(value):
    return attack("moo", gamma_student=value, gamma_teacher=value)


METHODS = {
    "Plain distillation": Distillation(),
    "TeCoA": TeCoA(adversary=attack("pgd")),
    "PGD distillation": Distillation(adversary=attack("pgd")),
    "MOO-AD": Distillation(adversary=attack("moo")),
}
ABLATIONS = {
    "No repulsion": attack("moo", repulsion=0),
    "gamma 0.1": gammas(0.1),
    "gamma 0.5": gammas(0.5),
    "gamma 2": gammas(2),
    "Untargeted and MOO": attack("mixture", parts=["pgd", "moo"]),
    "Targeted and MOO": attack("mixture", parts=["targeted", "moo"]),
    "Untargeted, targeted and MOO": attack("mixture"),
    "Hinges": attack("moo", penalty="hinge"),
    "Fixed class order": attack("moo", shuffle=False),
    "Temperature 4": attack("moo", temperature=4),
}


def apgd(images, labels, *, student, teacher=None, radius=RADIUS):
    """The Adversarial Robustness Toolbox's APGD on the cross-entropy, called as an adversary."""
    from art.attacks.evasion import AutoProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    victim = PyTorchClassifier(
        student,
        loss=torch.nn.CrossEntropyLoss(),
        input_shape=tuple(images.shape[1:]),
        nb_classes=student(images[:1]).shape[1],
        clip_values=(0, 1),
        device_type="cpu",
    )
    search = AutoProjectedGradientDescent(
        victim,
        eps=radius,
        eps_step=2 * radius,
        max_iter=SCORING_ATTACK_STEPS,
        nb_random_init=1,
        batch_size=len(images),
        verbose=False,
    )
    np.random.seed(int(torch.randint(2**31, ())))
    return torch.from_numpy(search.generate(images.numpy(), labels.numpy()))


class Study:
    def __init__(self, data, path, *, validation):
        images = read_images(data / "train", size=32)
        sets = images.split(0.2) if validation else (images, read_images(data / "test", size=32))
        self.train, self.scored = map(image_task, sets)
        self.source = open_pretrained(TEXT_MODEL)
        self.siglip = self.source.load()
        self.path = path
        self.results = json.loads(path.read_text()) if path.exists() else {}
        # The weights are no result, so they go where git does not look.
        self.weights = Path("runs") / path.stem
        self.weights.mkdir(parents=True, exist_ok=True)

    def run(self):
        quick = PGD(radius=RADIUS, steps=2, step_size=0.75 * RADIUS)
        teacher = self.trained("Teacher", TEACHER_WIDTH, TeCoA(adversary=quick), TEACHER)
        for seed in SEEDS:
            for name, objective in METHODS.items():
                lr = TECOA_LR if name == "TeCoA" else STUDENT.lr
                schedule = replace(STUDENT, seed=seed, lr=lr)
                student = self.trained(name, STUDENT_WIDTH, objective, schedule, teacher)
                if name == "MOO-AD" and seed == 0 and "spread" not in self.results:
                    self.save("spread", self.spread(student, teacher))
        for seed in ABLATION_SEEDS:
            for name, adversary in ABLATIONS.items():
                objective, schedule = Distillation(adversary=adversary), replace(STUDENT, seed=seed)
                self.trained(name, STUDENT_WIDTH, objective, schedule, teacher)

    def trained(self, name, width, objective, schedule, teacher=None):
        key = f"{name}/{schedule.seed}"
        file = self.weights / f"{name}-{schedule.seed}.safetensors"
        torch.manual_seed(schedule.seed)
        tower = ConvTower(self.source.dimension, width=width)
        model = ImageTextModel(tower, self.siglip.embed_texts, scale=self.siglip.scale)
        if key in self.results and file.exists():
            model.load_tuned_state(load_file(file))
            return model.eval()
        start = time.process_time()
        Distiller(model, self.train, objective, schedule, teacher=teacher).train()
        result = {"seconds": round(time.process_time() - start, 1)}
        save_file(model.tuned_state(), file)
        result |= {"parameters": sum(weight.numel() for weight in tower.parameters())}
        scores = evaluate(model, self.scored, apgd, batch_size=250)
        result |= {"clean": scores["accuracy"], "apgd": scores["robust_accuracy"]}
        if name not in ABLATIONS:
            own = PGD(radius=RADIUS, steps=SCORING_ATTACK_STEPS)
            result["pgd"] = evaluate(model, self.scored, own, batch_size=125)["robust_accuracy"]
        self.save(key, result)
        return model

    def spread(self, student, teacher):
        """What each adversary does to the same 20 batches of training images."""
        task = self.train
        models = {
            role: task.classifier(model, task.names)
            for role, model in (("student", student), ("teacher", teacher))
        }
        attacks = {"PGD": attack("pgd"), "Targeted": attack("targeted"), "MOO": attack("moo")}
        torch.manual_seed(0)
        batches = torch.randperm(len(task.images)).split(STUDENT.batch_size)[:20]
        spread = {}
        for name, adversary in (attacks | ABLATIONS).items():
            found = []
            for rows in map(torch.Tensor.tolist, batches):
                labels = task.labels(rows)
                attacked = adversary(task.images.load(rows), labels, **models)
                found.append(measure_spread(attacked, labels, models))
            spread[name] = {
                key: round(statistics.mean(one[key] for one in found), 4) for key in found[0]
            }
        return spread

    def save(self, key, result):
        self.results[key] = result
        lines = (f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in self.results.items())
        partial = self.path.with_suffix(".partial")
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        partial.replace(self.path)
        print(key, result, flush=True)


@torch.no_grad()
def measure_spread(attacked, labels, models):
    points = attack("moo").objectives(attacked, labels, **models)
    predicted = models["student"](attacked).argmax(1)
    fooled = predicted != labels
    nearest = torch.cdist(points.double(), points.double()).fill_diagonal_(torch.inf).amin(1)
    return {
        "fooled": fooled.double().mean().item(),
        "boundaries": len(torch.stack([labels, predicted], 1)[fooled].unique(dim=0)),
        "nearest": nearest.median().item(),
        "crowded": (nearest < 0.01).double().mean().item(),
    }


def tables(results):
    def cell(name, key, seeds=SEEDS):
        values = [100 * results[f"{name}/{s}"][key] for s in seeds if f"{name}/{s}" in results]
        deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.1f}{deviation}"

    def table(head, rows):
        return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])

    methods = [
        [name, *(cell(name, key) for key in ("clean", "apgd", "pgd"))]
        for name in ("Teacher", *METHODS)
    ]
    ablations = [
        [name, *(cell(name, key, ABLATION_SEEDS) for key in ("clean", "apgd"))]
        for name in ("MOO-AD", *ABLATIONS)
    ]
    spread = [
        [name, f"{own['fooled']:.1%}", f"{own['boundaries']:.1f}", f"{own['crowded']:.1%}"]
        for name, own in results["spread"].items()
        if name in ("PGD", "Targeted", "MOO", "No repulsion", "gamma 0.1", "Hinges")
    ]
    return [
        table(["Method", "Clean", "APGD-20", "PGD-20"], methods),
        table(["Variant", "Clean", "APGD-20"], ablations),
        table(["Adversary", "Fooled", "Boundaries", "Crowded"], spread),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    if arguments.validation and arguments.results == parser.get_default("results"):
        parser.error("--validation needs --results of its own")
    torch.set_num_threads(1)
    study = Study(arguments.data, arguments.results, validation=arguments.validation)
    study.run()
    print(*tables(study.results), sep="\n\n")


if __name__ == "__main__":
    main()
