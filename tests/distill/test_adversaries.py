import copy
import math

import pytest
import torch
from torch import nn

from arpo.distill import PGD, Mixture, MultiObjective, adversaries
from arpo.errors import InputError
from tests.distill.toys import linear, noise

every_adversary = pytest.mark.parametrize("name", adversaries.names())


@every_adversary
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("labels", [torch.tensor([0, 1, 2, 3, 0]), torch.eye(4)[[0, 1, 2, 3, 0]]])
def test_attacks_reach_the_radius_and_keep_to_it_and_to_the_pixel_range(name, dtype, labels):
    images = (4 * noise(5) - 1.5).clamp(0, 1).to(dtype)
    models = {"student": linear(4).to(dtype), "teacher": linear(4).to(dtype)}
    attacked = adversaries.create(name, radius=0.03, steps=3)(images, labels, **models)
    assert attacked.dtype == dtype
    assert 0.029 < (attacked.double() - images.double()).abs().max() <= 0.03 + 1e-7
    assert (attacked.min(), attacked.max()) == (0, 1)


@every_adversary
def test_inference_mode_changes_nothing(name):
    images = noise(5)
    models = {"student": linear(4), "teacher": linear(4)}
    attacked = []
    for mode in (torch.enable_grad, torch.inference_mode):
        torch.manual_seed(0)
        with mode():
            adversary = adversaries.create(name, steps=2)
            attacked.append(adversary.attack_set(images.clone(), torch.arange(5) % 4, **models))
    assert torch.equal(*attacked)


@every_adversary
def test_attacks_leave_the_model_alone_and_take_any_batch_size(name):
    student = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), linear(3))
    student[1].eval()
    before = copy.deepcopy(student.state_dict())
    for count in (0, 1, 2):
        with torch.no_grad():
            attacked = adversaries.create(name, steps=2)(
                noise(count), torch.zeros(count), student=student
            )
        assert attacked.shape == noise(count).shape
        assert attacked.isfinite().all()
    torch.testing.assert_close(student.state_dict(), before, rtol=0, atol=0)
    assert [layer.training for layer in student] == [True, False, True]
    assert all(weight.grad is None for weight in student.parameters())


@pytest.mark.parametrize("name", ["pgd", "targeted"])
def test_pgd_finds_the_closed_form_attack_on_a_linear_model(name):
    student = linear(2)
    images = noise(6)
    labels = torch.arange(6) % 2
    weights = student[1].weight.detach()
    best = images + 0.05 * (weights[1 - labels] - weights[labels]).sign().view_as(images)
    attacked = adversaries.create(name, radius=0.05)(images, labels, student=student)
    torch.testing.assert_close(attacked, best)


def test_targets_are_every_wrong_class():
    student = linear(5)
    labels = torch.full((64,), 2)
    attacked = adversaries.create("targeted", radius=0.3)(noise(64), labels, student=student)
    assert set(student(attacked).argmax(1).tolist()) == {0, 1, 3, 4}


@pytest.mark.parametrize(
    ("penalty", "student_pays", "teacher_pays"),
    [("cross_entropy", math.log(0.5), math.log(0.2)), ("hinge", math.log(0.5 / 0.3), 0)],
)
def test_the_objectives_by_hand(penalty, student_pays, teacher_pays):
    points = MultiObjective(penalty=penalty, gamma_student=2, gamma_teacher=3).objectives(
        noise(1),
        torch.tensor([2]),
        student=lambda _: torch.tensor([[0.2, 0.3, 0.5]]).log(),
        teacher=lambda _: torch.tensor([[0.7, 0.1, 0.2]]).log(),
    )
    shortfall = 2 * student_pays + 3 * teacher_pays
    assert points[0].tolist() == pytest.approx([0.65 + shortfall, 0.35 + shortfall], abs=1e-5)


def copies(count=48):
    return noise(1).expand(count, -1, -1, -1), torch.zeros(count, dtype=torch.long)


def test_the_solver_spreads_copies_of_one_image_over_more_classes_than_pgd():
    student = linear(8)
    images, labels = copies()

    def classes(attack):
        return set(student(attack(images, labels, student=student)).argmax(1).tolist()) - {0}

    solver = MultiObjective(radius=0.2, steps=20, penalty="hinge", repulsion=0)
    assert len(classes(solver)) >= len(classes(PGD(radius=0.2, steps=20))) + 2


def test_the_repulsion_parts_images_that_would_coincide():
    student = linear(8)
    images, labels = copies(16)

    def gap(repulsion):
        solver = MultiObjective(radius=0.05, steps=20, repulsion=repulsion)
        attacked = solver(images, labels, student=student)
        return torch.pdist(solver.objectives(attacked, labels, student=student)).min()

    assert gap(1) > 10 * gap(0)


def test_the_teacher_is_attacked_as_far_as_its_gamma_says():
    student = linear(4)
    teacher = linear(4)
    images, labels = copies(16)

    def teacher_loss(gamma):
        solver = MultiObjective(radius=0.05, gamma_teacher=gamma)
        attacked = solver(images, labels, student=student, teacher=teacher)
        return nn.functional.cross_entropy(teacher(attacked), labels)

    assert teacher_loss(0) + 0.1 < teacher_loss(1) < teacher_loss(10) - 0.05


def test_a_mixture_deals_the_rows_evenly():
    images = noise(12)
    mixture = Mixture(parts=[PGD(radius=0.01), PGD(radius=0.02), "pgd"], radius=0.03)
    attacked = mixture(images, torch.zeros(12), student=linear(2))
    reach = (100 * (attacked - images).abs().flatten(1).amax(1)).round()
    assert sorted(reach.tolist()) == [1] * 4 + [2] * 4 + [3] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PGD(radius=8), "as in 8 / 255"),
        (lambda: PGD(steps=0), "steps"),
        (lambda: MultiObjective(penalty="hing"), "Did you mean 'hinge'"),
        (lambda: MultiObjective(sigma=0), "sigma"),
        (lambda: Mixture(parts="pgd"), "must be a list"),
        (lambda: Mixture(parts=[PGD(radius=0.5)]), "above the mixture's"),
        (lambda: PGD()(noise(2) - 1, torch.zeros(2), student=linear()), "inside the model"),
        (lambda: PGD()(noise(2).byte(), torch.zeros(2), student=linear()), "uint8"),
        (lambda: PGD()(noise(2), torch.zeros(3), student=linear()), r"got \(3,\)"),
        (lambda: PGD()(noise(2), torch.rand(2), student=linear()), "whole numbers"),
        (lambda: PGD()(noise(2), torch.tensor([0, 5]), student=linear(3)), "from 0 to 5"),
        (lambda: PGD()(noise(2), torch.zeros(2), student=lambda x: x.detach()), "differentiable"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
