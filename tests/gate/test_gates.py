import io
import json
import math
from pathlib import Path

import pytest
import torch

from arpo.errors import InputError
from arpo.gate import DynamicGate, policies
from tests.support import python

# Task losses of MiniLM at batch size 16, recorded from real runs.
CURVES = json.loads((Path(__file__).parent / "loss_curves.json").read_text())
every = pytest.mark.parametrize("name", policies.names())
adaptive = pytest.mark.parametrize(
    ("name", "options"),
    [("dynamic", {}), ("dynamic", {"average": "window"}), ("threshold", {}), ("plateau", {})],
)
recorded = pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)


def weights(gate, losses, noise=1.0, scale=1.0):
    gradients = 1 + noise * torch.randn(len(losses), 8, generator=torch.Generator().manual_seed(0))
    return [
        gate.update(scale * loss, scale * gradient)
        for loss, gradient in zip(losses, gradients, strict=True)
    ]


def opening(gate, losses, **options):
    weights(gate, losses, **options)
    return gate.events[0].step if gate.events else math.inf


def falling(steps=400):
    return [0.1 + 0.9 * math.exp(-step / 150) for step in range(steps)]


@every
@recorded
def test_rescaling_the_loss_changes_no_decision(name, curve):
    unscaled = weights(policies.create(name), curve, scale=1)
    for scale in (1e-9, 1e6):
        assert weights(policies.create(name), curve, scale=scale) == unscaled


@adaptive
@recorded
def test_a_noisy_real_curve_opens_once_and_stays_open_when_converged(name, options, curve):
    gate = policies.create(name, **options)
    assert weights(gate, curve + curve[-50:] * 20)[-1] == 1
    assert [event.opened for event in gate.events] == [True]
    assert gate.events[0].step > 40
    assert "progress" in gate.events[0].reason


def test_hysteresis_and_dwell_stop_the_flicker_at_the_threshold():
    noise = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    hovering = [1.0] * 5 + (0.7 + 0.15 * noise).tolist()
    steady = policies.create("threshold")
    bare = policies.create("threshold", hysteresis=0, dwell=0)
    weights(steady, hovering)
    weights(bare, hovering)
    assert len(steady.events) == 1
    assert len(bare.events) > 20


@every
@recorded
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_one_bad_loss_changes_nothing(name, curve, bad):
    clean = policies.create(name)
    poisoned = policies.create(name)
    for step, loss in enumerate(curve):
        if step in (0, 30, 200):
            poisoned.update(bad, torch.full((8,), bad))
        assert poisoned.update(loss, torch.ones(8)) == clean.update(loss, torch.ones(8))


def test_a_bad_gradient_or_one_wild_loss_does_not_shut_the_gate():
    gate = DynamicGate()
    weights(gate, falling())
    assert gate.update(0.15, torch.full((8,), math.nan)) == 1
    assert gate.update(1e6, torch.full((8,), 1e9)) == 1
    unguarded = DynamicGate(winsorize=None)
    assert weights(unguarded, [*falling(), 1e6])[-1] == 0


def test_a_run_that_diverges_closes_the_gate_and_says_why():
    gate = DynamicGate()
    assert weights(gate, falling() + [1.2] * 100)[-1] == 0
    assert "fell below" in gate.events[-1].reason


def test_noisy_gradients_and_difficulty_delay_the_opening():
    when_quiet = opening(DynamicGate(threshold=0.6), falling(), noise=0.3)
    when_noisy = opening(DynamicGate(threshold=0.6), falling(), noise=5)
    assert when_quiet < when_noisy
    rough = [
        loss + (0.1 if step > 40 else 0.01) * (-1) ** step for step, loss in enumerate(falling())
    ]
    without_difficulty = opening(DynamicGate(beta=0), rough, noise=5)
    with_difficulty = opening(DynamicGate(beta=0.5), rough, noise=5)
    assert without_difficulty + 30 < with_difficulty
    assert opening(DynamicGate(beta=50, cap=0.7), rough, noise=5) < 300


def test_the_threshold_is_the_documented_formula():
    gate = DynamicGate(threshold=0.5, gamma=1.0, beta=0, window=4, average="window", warmup=8)
    for step in range(9):
        gate.update(1.0 if step < 4 else 0.1, torch.tensor([3.0 if step % 2 else -1.0]))
    # Var(g) / E[g^2] = 4 / 5
    assert f"threshold {0.5 * (1 - math.exp(-0.8)):.2f} (instability 0.80" in gate.events[0].reason


def test_schedules():
    def run(name, **options):
        return weights(policies.create(name, **options), [1.0] * 5)

    assert run("always") == [1] * 5
    assert run("never") == [0] * 5
    assert run("warmup", warmup=2) == [0, 0, 1, 1, 1]
    assert run("ramp", warmup=1, length=2) == [0, 0.5, 1, 1, 1]


def test_each_task_has_its_own_state():
    gate = DynamicGate()
    for loss in falling():
        easy = gate.update(loss, task="easy")
        hard = gate.update(1.0, task="hard")
    assert (easy, hard, [event.task for event in gate.events]) == (1, 0, ["easy"])


@every
@recorded
def test_a_saved_gate_resumes(name, curve):
    first = policies.create(name)
    second = policies.create(name)
    file = io.BytesIO()
    weights(first, curve[:45])
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert weights(first, curve[45:]) == weights(second, curve[45:])
    assert first.events == second.events


def test_processes_with_different_losses_decide_alike(tmp_path):
    code = f"""
        import os, torch.distributed as group
        from arpo.gate import DynamicGate
        rank = int(os.fork() == 0)
        group.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        gate = DynamicGate()
        for step in range(100):
            gate.update(1.0 if rank or step < 50 else 0.0)
        os.write(1, f"{{gate.events[0].step}} ".encode())
        group.barrier()
        os._exit(0)
    """
    averaged = opening(DynamicGate(), [1.0] * 50 + [0.5] * 50, noise=1e6)
    first, second = map(int, python(code, GLOO_SOCKET_IFNAME="lo").split())
    assert first == second == pytest.approx(averaged, abs=2)


def test_bad_input_is_named():
    with pytest.raises(InputError, match="one number"):
        DynamicGate().update(torch.ones(3))
    with pytest.raises(InputError, match="from 0 to 1"):
        DynamicGate(threshold=30)


def test_a_loss_that_is_no_number_is_named():
    with pytest.raises(InputError, match="loss must be a number"):
        DynamicGate().update(None)
