import pytest
import torch

from arpo.errors import InputError
from arpo.perturb import EmbeddingOperator, Strategy, operators

NAMES = [name for name in operators.names() if issubclass(operators.get(name), EmbeddingOperator)]
EMBEDDINGS, DIRECTION = torch.randn(2, 3, 40, 16, generator=torch.Generator().manual_seed(0))
MASK = torch.arange(40) < torch.tensor([[40], [25], [0]])


def linear(embeddings):
    return (embeddings * DIRECTION).sum()


def radius(share):
    return share * torch.stack(
        [
            row[kept].norm(dim=-1).mean().nan_to_num() * kept
            for row, kept in zip(EMBEDDINGS, MASK, strict=True)
        ]
    )


def offset(name, loss=linear, **options):
    return operators.create(name, **options)(EMBEDDINGS, loss, mask=MASK) - EMBEDDINGS


@pytest.mark.parametrize("name", NAMES)
def test_identity_mask_seed_and_global_state(name):
    state = torch.get_rng_state()
    weight = torch.ones((), requires_grad=True)
    moved = offset(name, lambda e: weight * linear(e), strength=0.2)
    assert not offset(name, strength=0).any()
    assert moved[MASK].any()
    assert not moved[~MASK].any()
    assert torch.equal(moved, offset(name, strength=0.2))
    assert weight.grad is None
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_attacks_reach_the_exact_optimum_of_a_linear_loss(name, scale):
    def loss(embeddings):
        return scale * linear(embeddings)

    unit = DIRECTION / DIRECTION.norm(dim=-1, keepdim=True)
    torch.testing.assert_close(offset(name, loss, norm="l2"), radius(0.05)[..., None] * unit)
    torch.testing.assert_close(
        offset(name, loss, norm="linf"), radius(0.05)[..., None] * DIRECTION.sign() / 4
    )


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_more_steps_do_better_on_a_curved_loss_and_stay_in_the_ball(norm):
    def loss(embeddings):
        return -(embeddings - EMBEDDINGS - 0.02 * DIRECTION).square().sum()

    one_step = offset("pgd", loss, strength=0.1, steps=1, norm=norm)
    ten_steps = offset("pgd", loss, strength=0.1, steps=10, norm=norm)
    assert loss(EMBEDDINGS + ten_steps) > loss(EMBEDDINGS + one_step)
    assert (ten_steps.norm(dim=-1) <= radius(0.1) + 1e-5).all()


def test_a_gradient_in_hand_saves_the_first_pass():
    calls = []

    def counted(embeddings):
        calls.append(1)
        return linear(embeddings)

    strategy = Strategy([operators.create("fgsm"), operators.create("pgd", steps=3)])
    with_gradient = strategy.attack(EMBEDDINGS, counted, gradient=DIRECTION)
    assert len(calls) == 3
    assert torch.equal(with_gradient, strategy.attack(EMBEDDINGS, counted))
    assert len(calls) == 3 + 4


def test_noise_and_dropout_have_the_stated_size():
    torch.testing.assert_close(
        offset("embedding_noise", None, strength=0.3).norm(dim=-1), radius(0.3)
    )
    dropped = operators.create("embedding_dropout", strength=0.25)(torch.ones(2000, 2))
    assert dropped.unique().tolist() == [0, 1]
    assert dropped.mean().item() == pytest.approx(0.75, abs=0.03)


def test_bad_input_is_named():
    with pytest.raises(InputError, match="needs a function"):
        offset("fgsm", None)
    with pytest.raises(InputError, match=r"\(3, 40, 16\) and \(3, 39\)"):
        operators.create("fgsm")(EMBEDDINGS, linear, mask=MASK[:, 1:])


def test_token_ids_are_not_embeddings():
    with pytest.raises(InputError, match="not their ids"):
        operators.create("fgsm")(EMBEDDINGS.long(), linear)


@pytest.mark.parametrize("name", NAMES)
def test_inference_mode_changes_nothing(name):
    operator = operators.create(name)
    with torch.inference_mode():
        got = operator(EMBEDDINGS.clone(), linear, mask=MASK.clone())
    assert got.equal(operator(EMBEDDINGS, linear, mask=MASK))


def test_a_loss_that_can_have_no_gradient_is_named():
    attack = operators.create("pgd")
    with torch.inference_mode():
        direction = DIRECTION.clone()
        with pytest.raises(InputError, match=r"made under torch\.inference_mode"):
            attack(EMBEDDINGS, lambda embeddings: (embeddings * direction).sum())
    with pytest.raises(InputError, match="its loss has none"):
        attack(EMBEDDINGS, torch.no_grad()(linear))
