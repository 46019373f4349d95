"""A gradient attack goes no further than a row's margin allows."""

from unittest import mock

import pytest
import torch

from arpo.errors import ConfigError
from arpo.training._loss import TaskLoss
from tests.support import trainer_of


@pytest.fixture(scope="module")
def half_trained(toy_config, tmp_path_factory):
    """Weights that get some rows right, and some wrong."""
    out = tmp_path_factory.mktemp("run")
    trainer = trainer_of(toy_config | {"out": out, "train.steps": 3, "method": "prompt"})
    trainer.train()
    return trainer.model.trained_weights()


@pytest.fixture
def attacked(toy_config, half_trained, tmp_path_factory):
    """The margins of a step's rows before and after its attack, and how far each row moved."""

    def step(settings):
        usual = {"out": tmp_path_factory.mktemp("run"), "gate.name": "always", "train.lr": 0}
        trainer = trainer_of(toy_config | usual | settings)
        trainer.model.load_trained_weights(half_trained)
        with mock.patch.object(
            TaskLoss, "_forward", autospec=True, side_effect=TaskLoss._forward
        ) as forward:
            trainer.training_step()
        loss, batch, moved = forward.call_args.args
        predictor = loss.predictor
        start = predictor.model.embed(batch)
        with torch.no_grad():
            before, after = (
                predictor.task.margins(predictor(batch, point).logits, batch)
                for point in (start, moved)
            )
            return before, after, (moved - start).norm(dim=-1).amax(1)

    return step


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.accumulate": 2},
        {"strategy.operators.phrase_swap": 1},
        {"strategy.operators": {"fgsm": 0, "pgd": 0.1}},
    ],
)
def test_right_rows_lose_that_share_of_their_margin_and_wrong_rows_stay(attacked, settings):
    before, after, moved = attacked({"strategy.reach": 0.02} | settings)
    right = before > 0
    assert 0 < right.sum() < len(right)
    assert (after / before)[right].tolist() == pytest.approx([0.98] * right.sum(), abs=0.003)
    assert not moved[~right].any()


def test_the_radius_still_bounds_a_row_with_room_to_spare(attacked):
    before, _, far = attacked({"strategy.reach": 1e6})
    *_, unlimited = attacked({"strategy.reach": None})
    assert unlimited.all()
    torch.testing.assert_close(far, unlimited * (before > 0))


def test_noise_is_not_limited(attacked):
    operators = {"fgsm": 0, "embedding_noise": 0.1}
    assert attacked({"strategy.reach": 0.02, "strategy.operators": operators})[2].all()


@pytest.mark.parametrize("reach", [0, -1, float("nan")])
def test_a_reach_must_be_positive(attacked, reach):
    with pytest.raises(ConfigError, match=r"strategy\.reach must be above 0"):
        attacked({"strategy.reach": reach})
