import pytest
import torch

from arpo.distill import (
    PGD,
    Distiller,
    MultiObjective,
    ParetoSet,
    Schedule,
    TeCoA,
    evaluate,
    image_task,
    read_images,
)
from tests.distill.toys import SIZE, linear, noise, toy_model


def test_members_lie_in_order_along_the_exact_front():
    # Each rival gains what the other loses on the pixels, and the right class ignores them.
    direction = torch.randn(3 * SIZE * SIZE).sign() / 10

    def student(images):
        along = (images.flatten(1) - 0.5) @ direction
        return torch.stack([0 * along + 2, along + 0.5, -along], 1)

    images = torch.full((1, 3, SIZE, SIZE), 0.5)
    radius = 0.05
    attack = ParetoSet(radius=radius, members=4, steps=400, step_size=0.001, repulsion=0)
    members = attack.attack_set(images, torch.zeros(1), student=student)
    places = (members[:, 0].flatten(1) - 0.5) @ direction
    assert (places.diff() > 0.1).all()
    assert places[0] < -0.5 * radius * direction.abs().sum() < 0
    assert places[-1] > 0.5 * radius * direction.abs().sum()


@pytest.mark.parametrize(
    ("attack", "is_order_free"),
    [(ParetoSet(radius=0.05), True), (MultiObjective(radius=0.05, gamma_student=0.1), False)],
)
def test_the_rivals_do_not_depend_on_the_order_of_the_classes(attack, is_order_free):
    student = linear(7)
    images = noise(6)
    labels = torch.arange(6)
    order = torch.randperm(7)

    def renumbered_student(images):
        return student(images)[:, order]

    torch.manual_seed(0)
    original = attack.attack_set(images, labels, student=student)
    torch.manual_seed(0)
    renumbered = attack.attack_set(images, order.argsort()[labels], student=renumbered_student)
    assert torch.allclose(original, renumbered, atol=1e-6) == is_order_free


@pytest.mark.parametrize("space", ["rivals", "class_index"])
def test_a_set_costs_the_passes_of_one_attack_and_a_call_returns_its_strongest(space):
    student = linear(5)
    images = noise(4)
    labels = torch.arange(4)
    passes = []
    student.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
    attack = ParetoSet(radius=0.05, members=3, steps=6, space=space)
    torch.manual_seed(0)
    members = attack.attack_set(images, labels, student=student)
    assert sum(passes) == 6 * 4
    assert (members - images).abs().max() <= 0.05 + 1e-7
    torch.manual_seed(0)
    strongest = attack(images, labels, student=student)

    def right_probability(batch):
        return student(batch).softmax(1)[range(4), labels]

    lowest = torch.stack([right_probability(member) for member in members]).amin(0)
    torch.testing.assert_close(right_probability(strongest), lowest)


def test_training_on_sets_makes_a_model_robust(pictures):
    task = image_task(read_images(pictures / "classes", size=SIZE))
    model = toy_model()
    objective = TeCoA(adversary=ParetoSet(radius=0.03, steps=2))
    assert evaluate(model, task, PGD(radius=0.03))["robust_accuracy"] < 0.3
    Distiller(model, task, objective, Schedule(steps=40, lr=0.01)).train()
    assert evaluate(model, task, PGD(radius=0.03))["robust_accuracy"] > 0.8
