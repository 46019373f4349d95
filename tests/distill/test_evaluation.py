from pathlib import Path

import pytest
import torch

from arpo.distill import (
    PGD,
    AutoAttack,
    Distiller,
    ImageSet,
    Schedule,
    TeCoA,
    evaluate,
    image_task,
    read_images,
)
from arpo.errors import DataError, InputError
from tests.distill.toys import SIZE, linear, noise, toy_model

QUICK = {"steps": 10, "queries": 10}


def task_of(kind, *texts):
    """Makes a task with an image for each string, whose letters are the image's texts."""
    paths = [Path()] * len(texts)
    return image_task(ImageSet(paths, [tuple(letters) for letters in texts], kind, SIZE))


def test_risks_and_unseen_classes_by_hand():
    clean = torch.eye(3)[[0, 0, 0, 2, 2]]
    attacked = torch.eye(3)[[0, 1, 1, 2, 0]]
    assert task_of("classes", *"aabcc").scores(clean, attacked, ["a"]) == pytest.approx(
        {
            "accuracy": 0.8,
            "robust_accuracy": 0.4,  # the attack that mends the third image earns nothing
            "natural_risk": 0.2,
            "boundary_risk": 0.4,
            "robust_risk": 0.6,
            "unseen_accuracy": 2 / 3,
            "unseen_robust_accuracy": 1 / 3,
        }
    )


def test_auc_by_hand_leaves_out_a_label_that_every_image_has():
    task = task_of("labels", "az", "abz", "bz", "z")
    clean = torch.tensor([[4.0, 0, 0], [2, 1, 0], [3, 1, 0], [1, 0, 0]])
    assert task.scores(clean, -clean, []) == {"auc": 0.875, "robust_auc": 0.125}


def test_recall_by_hand_and_the_attack_faces_all_of_an_image_s_captions():
    task = task_of("captions", "ab", "c")
    clean = torch.tensor([[1.0, 5, 0], [2, 0, 3]])
    attacked = torch.tensor([[1.0, 5, 0], [4, 0, 3]])
    assert task.scores(clean, attacked, []) == pytest.approx(
        {
            "text_recall_at_1": 1,
            "robust_text_recall_at_1": 0.5,
            "image_recall_at_1": 2 / 3,
            "robust_image_recall_at_1": 2 / 3,
        }
    )
    assert task.under_attack(lambda _: clean)(None).tolist() == [[5, 0], [2, 3]]


@pytest.mark.parametrize(
    ("kind", "texts"), [("classes", "aa"), ("labels", "aa"), ("captions", ["ab"])]
)
def test_a_task_with_nothing_to_choose_is_refused(kind, texts):
    with pytest.raises(DataError):
        task_of(kind, *texts)


def test_our_pgd_and_the_ensemble_come_close_to_the_exact_robust_accuracy(pictures):
    task = image_task(read_images(pictures / "classes", size=SIZE))
    model = toy_model()
    Distiller(model, task, TeCoA(adversary=PGD(steps=1)), Schedule(steps=30, lr=0.01)).train()
    # The tower is linear, so each rival class's best attack has a closed form.
    rows = range(48)
    texts = task.classifier(model, task.names).texts
    logits = model.tower(task.images.load(rows)) @ texts.T
    weights = texts @ model.tower[1].weight
    labels = task.labels(rows)
    leads = logits[rows, labels, None] - logits
    reach = (weights[labels, None] - weights).abs().sum(2)
    for radius in (0.05, 0.06, 0.07):
        exact = (leads >= radius * reach).all(1).double().mean()
        assert 0.1 < exact < 0.9
        pgd = evaluate(model, task, PGD(radius=radius, steps=20))["robust_accuracy"]
        ensemble = evaluate(model, task, AutoAttack(radius=radius, **QUICK))["robust_accuracy"]
        assert exact <= ensemble <= pgd <= exact + 0.09
        assert ensemble <= exact + 0.03


def test_the_ensemble_gets_past_masked_gradients_within_its_radius_and_leaves_the_model_alone():
    network = linear(3)
    images = noise(16)

    def masked(pixels):
        return network(pixels.detach()) + 0 * network(pixels)

    def accuracy(attacked):
        return (network(attacked).argmax(1) == labels).double().mean()

    labels = network(images).argmax(1)
    attack = AutoAttack(radius=0.05, steps=2, queries=100)
    torch.manual_seed(1)
    attacked = attack(images, labels, student=masked)
    assert accuracy(attacked) + 0.25 < accuracy(PGD(radius=0.05)(images, labels, student=masked))
    assert (attacked - images).abs().max() <= 0.05 + 2e-6
    assert network[1].weight.grad is None
    torch.manual_seed(1)
    assert torch.equal(attack(images, labels, student=masked), attacked)


def test_the_ensemble_refuses_a_task_without_classes():
    with pytest.raises(InputError, match="one class for each image"):
        evaluate(toy_model(), task_of("captions", "ab", "c"), AutoAttack())
