"""Two checks on the real SigLIP, which take a few minutes on one core.

python -m benchmarks.distill_siglip DATA   # class folders in DATA/train and DATA/test
"""

import sys
from pathlib import Path

import torch
import transformers

from arpo.distill import PGD, Distiller, Schedule, TeCoA, image_task, open_pretrained, read_images

NAME = "google/siglip-base-patch16-224"


def zero_shot(source, data):
    """Five test images of each class, through our code and through the pipeline."""
    _, images = read_images(data / "test", size=source.image_size, crop=source.crops).split(0.025)
    task, rows = image_task(images), range(len(images))
    with torch.no_grad():
        ours = task.classifier(source.load(), task.names)(images.load(rows)).sigmoid()
    pipeline = transformers.pipeline("zero-shot-image-classification", model=NAME)
    answers = pipeline([str(path) for path in images.paths], candidate_labels=task.names)
    by_name = [{one["label"]: one["score"] for one in answer} for answer in answers]
    theirs = torch.tensor([[scores[name] for name in task.names] for scores in by_name])
    for who, scores in (("ours", ours), ("the pipeline", theirs)):
        print(f"Right, {who}: {(scores.argmax(1) == task.labels(rows)).sum()} of {len(rows)}")
    print(f"Largest difference of a probability: {(ours - theirs).abs().max():.1e}")
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def prompt_tuning(source, data):
    """Four training images, attacked anew before and after they are tuned on."""
    every = read_images(data / "train", size=source.image_size, crop=source.crops)
    images = every.subset(range(0, len(every), len(every) // 4))
    torch.manual_seed(0)
    task, model = image_task(images, names=every.names), source.load(prompts=20)
    attack, schedule = PGD(steps=1), Schedule(steps=6, lr=0.01, warmup=0, bfloat16=True)
    pixels, labels = images.load(range(len(images))), task.labels(range(len(images)))

    def attacked_loss(model):
        torch.manual_seed(0)
        classifier = task.classifier(model, task.names)
        with torch.no_grad(), torch.autocast("cpu"):
            return task.loss(classifier(attack(pixels, labels, student=classifier)), labels).mean()

    published, before = attacked_loss(source.load()), attacked_loss(model)
    after = attacked_loss(Distiller(model, task, TeCoA(adversary=attack), schedule).train())
    print(
        f"Cross-entropy under attack: {published:.2f} with no prompts, {before:.2f} with new "
        f"ones, {after:.2f} with tuned ones"
    )
    assert after < min(published, before)


if __name__ == "__main__":
    for check in (zero_shot, prompt_tuning):
        check(open_pretrained(NAME), Path(sys.argv[1]))
