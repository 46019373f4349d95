import pytest
import torch

from arpo.evaluation import Predictor
from arpo.models import tunings
from tests.models.test_prompted import ROWS


@pytest.mark.parametrize("tuning", [name for name in tunings.names() if name != "none"])
@pytest.mark.parametrize("family", ["distilbert", "gpt2", "t5"])
def test_every_tuning_learns_and_leaves_the_backbone_as_it_was(build, family, tuning):
    options = {"intrinsic": 50} if tuning == "projected_prefix" else {}
    trained = build(
        family, settings={"model.tuning": tuning, "model.options": options}, moved=False
    )
    model = trained.model
    batch = trained.task.encode(ROWS[1:])
    before = trained.logits(ROWS)
    start = model.trained_weights()
    optimiser = torch.optim.Adam(model.trained_parameters().values(), 3e-3)
    losses = []
    for _ in range(6):
        losses.append(trained.task.losses(trained(batch).logits, batch).mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    moved = [
        name for name, weight in model.trained_weights().items() if (weight != start[name]).any()
    ]
    assert len(moved) > len(model.head_parameters)
    if tuning not in ("attempt", "dadee"):  # only their stages reach the attention and the exits
        assert len(moved) >= 0.8 * len(start)  # one decoder position has no self-attention to learn

    fresh = Predictor.of(model.untrained(), "main")
    assert torch.equal(fresh.logits(ROWS), before)
    fresh.model.load_trained_weights(model.trained_weights())
    assert torch.equal(fresh.logits(ROWS), trained.logits(ROWS))


def test_a_prompt_trains_only_itself_and_the_head_and_shares_the_rest(build):
    assert set(build("bert").model.trained_weights()) == {
        "tuning.prompt_embeddings",
        "networks.0.classifier.weight",
        "networks.0.classifier.bias",
    }


@pytest.mark.parametrize("tuning", ["lora", "adapter", "bitfit"])
def test_a_change_to_the_body_starts_as_no_change(build, tuning):
    full, other = (
        build("t5", settings={"model.tuning": name}, moved=False) for name in ("full", tuning)
    )
    torch.testing.assert_close(other.logits(ROWS), full.logits(ROWS), atol=1e-4, rtol=1e-4)
