import copy

import pytest
import torch
from torch import distributions, nn
from transformers.models.clip.modeling_clip import contrastive_loss

from arpo._serialise import dumps, loads
from arpo.distill import (
    FARE,
    PGD,
    ConvTower,
    Distillation,
    Distiller,
    Lesson,
    MultiObjective,
    Schedule,
    TeCoA,
    evaluate,
    image_task,
    read_images,
)
from arpo.distill._losses import divergence, matching_loss
from arpo.errors import InputError, TrainingError
from arpo.gate import RampGate, WarmupGate
from tests.distill.toys import COLOURS, SIZE, WIDTH, noise, toy_model


@pytest.fixture
def task(pictures):
    return image_task(read_images(pictures / "classes", size=SIZE))


@pytest.fixture
def lesson():
    student, teacher = (toy_model().classifier(list(COLOURS)) for _ in range(2))
    return Lesson(noise(8), torch.arange(8) % 4, student, teacher)


def brighten(images, labels, *, student, teacher):
    return images + 0.1


def test_distillation_is_the_stated_sum(lesson):
    def kl(images):
        teacher = distributions.Categorical(logits=lesson.teacher(images))
        student = distributions.Categorical(logits=lesson.student(images))
        return distributions.kl_divergence(teacher, student).mean()

    logits = lesson.student(lesson.images)
    expected = {
        "task": nn.functional.cross_entropy(logits, lesson.labels),
        "clean": 2.5 * kl(lesson.images),
        "attacked": 0.5 * 4 * kl(lesson.images + 0.1),
    }
    torch.testing.assert_close(
        Distillation(adversary=brighten).terms(lesson, logits, 0.5), expected
    )


def test_tecoa_moves_from_the_clean_loss_to_the_attacked_one(lesson):
    clean, attacked = (
        nn.functional.cross_entropy(lesson.student(lesson.images + shift), lesson.labels)
        for shift in (0, 0.1)
    )
    terms = TeCoA(adversary=brighten).terms(lesson, lesson.student(lesson.images), 0.25)
    torch.testing.assert_close(terms, {"task": 0.75 * clean, "attacked": 0.25 * attacked})


def test_fare_finds_the_worst_drift_of_a_rank_one_tower():
    model = toy_model()
    row = torch.randn(3 * SIZE * SIZE)
    column = torch.randn(WIDTH)
    model.tower[1].weight.data = column.outer(row)
    student = model.classifier(["a", "b"])
    teacher = copy.deepcopy(model).classifier(["a", "b"])
    lesson = Lesson(noise(4), torch.zeros(4), student, teacher)
    terms = FARE(adversary=PGD(radius=0.01)).terms(lesson, student(lesson.images), 1.0)
    worst = (0.01 * row.abs().sum() * column.norm()) ** 2
    torch.testing.assert_close(terms, {"attacked": worst}, rtol=1e-3, atol=0)


def test_the_losses_of_retrieval_and_of_several_labels():
    first, second = torch.randn(2, 5, 5)
    clip = (contrastive_loss(first) + contrastive_loss(first.T)) / 2
    torch.testing.assert_close(matching_loss(first, torch.arange(5)).mean(), clip)
    coins = (distributions.Bernoulli(logits=logits) for logits in (first, second))
    expected = distributions.kl_divergence(*coins).mean(1)
    torch.testing.assert_close(divergence(first, second, torch.eye(5)), expected)


def test_robustness_passes_from_a_teacher_to_a_student_through_the_attacks(task):
    schedule = Schedule(steps=60, batch_size=24, lr=0.01)
    budget = {"radius": 0.07, "steps": 2}

    def trained(objective, teacher=None):
        torch.manual_seed(0)
        return Distiller(toy_model(), task, objective, schedule, teacher=teacher).train()

    teacher = trained(TeCoA(adversary=PGD(**budget)))
    before = teacher.tuned_state()
    plain_student = trained(Distillation(), teacher)
    robust_student = trained(Distillation(adversary=MultiObjective(**budget)), teacher)
    plain = evaluate(plain_student, task, PGD(radius=0.07))
    robust = evaluate(robust_student, task, PGD(radius=0.07))
    assert plain["accuracy"] == robust["accuracy"] == 1
    assert robust["robust_accuracy"] > plain["robust_accuracy"] + 0.2
    torch.testing.assert_close(teacher.tuned_state(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("table", "metric"), [("labels.csv", "robust_auc"), ("captions.csv", "robust_text_recall_at_1")]
)
def test_labels_and_captions_are_learnt(pictures, table, metric):
    task = image_task(read_images(pictures / table, size=SIZE))
    model = toy_model()
    attack = PGD(radius=0.02, steps=2)
    schedule = Schedule(steps=60, batch_size=8, lr=0.01)
    assert evaluate(model, task, attack)[metric] < 0.6
    Distiller(model, task, TeCoA(adversary=attack), schedule).train()
    assert evaluate(model, task, attack)[metric] > 0.95


@pytest.mark.parametrize("precision", ["none", "bfloat16"])
def test_a_resumed_training_ends_at_the_same_weights(task, precision):
    teacher = toy_model()
    saved = {}

    def trainer():
        return Distiller(
            toy_model(nn.Sequential(ConvTower(WIDTH, width=4), nn.Dropout(0.2))),
            task,
            Distillation(adversary=MultiObjective(steps=1)),
            Schedule(steps=7, batch_size=16, lr=0.01, augment=True, mixed_precision=precision),
            teacher=teacher,
            gate=RampGate(warmup=2, length=4),
        )

    whole = trainer()
    resumed = trainer()
    whole.train(lambda done: saved.update({done: whole.state_dict()}))
    resumed.load_state_dict(loads(dumps(saved[4])))
    resumed.train()
    assert resumed.history == whole.history
    torch.testing.assert_close(resumed.student.tuned_state(), saved[7]["student"], rtol=0, atol=0)


def test_no_attack_is_computed_while_the_gate_is_closed(task):
    calls = []

    def attack(images, labels, *, student, teacher):
        calls.append(len(images))
        return images

    objective = TeCoA(adversary=attack)
    Distiller(toy_model(), task, objective, Schedule(steps=5), gate=WarmupGate(warmup=3)).train()
    assert calls == [48, 48]


def test_the_rate_rises_and_then_falls_along_a_cosine():
    schedule = Schedule(steps=12, lr=2, warmup=1 / 3)
    assert [schedule.rate(step) for step in (0, 3, 4, 8)] == pytest.approx([0.5, 2, 2, 1])


def test_mistakes_are_named(task):
    model = toy_model()
    schedule = Schedule(steps=1)
    with pytest.raises(InputError, match="none was given"):
        Distiller(model, task, Distillation(), schedule)
    with pytest.raises(InputError, match="shares weights"):
        Distiller(model, task, FARE(), schedule, teacher=model)
    model.tower[1].bias.data.fill_(torch.nan)
    with pytest.raises(TrainingError, match="term was not finite in step 1"):
        Distiller(model, task, TeCoA(), schedule).train()
