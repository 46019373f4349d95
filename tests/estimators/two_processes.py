"""Checks of `AcrossProcesses`, for the two processes that tests/training/test_processes.py starts.

Each compares what it gets from its share of the rows with what one process gets from them all.
"""

import copy

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from arpo.benchmarks.test_properties import NAMES, build, is_differentiable, sample, value
from arpo.errors import InputError
from arpo.estimators import HSIC, MMD, AcrossProcesses, InfoNCE, MIEstimator, MIPenalty

ROWS = 30
X, Y = sample(ROWS, 3, dtype=torch.float64)
DOMAINS = (torch.arange(ROWS) >= 11).long()  # the split at 11 leaves each process one domain
GIVEN = torch.arange(ROWS) % 2


def share(tensor, split=11):
    return tensor[:split] if distributed.get_rank() == 0 else tensor[split:]


def assert_equal_in_both(tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    first = flat.clone()
    distributed.broadcast(first, 0)
    assert flat.equal(first)


def check_component(name, encoder, shared_encoder):
    """Each process starts its critic from another seed, and must end with the first one's."""
    for others, split, offered in [
        ((DOMAINS,), 11, {}),
        ((Y, GIVEN), 23, {"dim_given": 2}),
        ((Y,), 0, {}),
        ((DOMAINS,), ROWS, {}),
    ]:
        alone = build(name, hidden=8, seed=0, **offered).double()
        local = build(name, hidden=8, seed=distributed.get_rank(), **offered).double()
        shares = [share(tensor, split) for tensor in others]
        if not is_differentiable(alone):
            got = AcrossProcesses(local)(share(X, split), *shares).estimate
            torch.testing.assert_close(got, value(alone, X, *others))
            continue
        if isinstance(alone, MIEstimator):
            alone = MIPenalty(alone, steps=1)
            local = MIPenalty(local, steps=1)
        encoder.zero_grad()
        shared_encoder.zero_grad()
        expected = alone(encoder(X), *others)
        expected.backward()
        got = AcrossProcesses(local)(shared_encoder(share(X, split)), *shares)
        got.backward()
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(shared_encoder.module.weight.grad, encoder.weight.grad)
        torch.testing.assert_close(local.state_dict(), alone.state_dict())


def check_an_estimators_own_weights():
    alone = InfoNCE(3, 3, hidden=8).double()
    shared = AcrossProcesses(InfoNCE(3, 3, hidden=8, seed=distributed.get_rank()).double())
    (alone(X, Y).loss + alone(Y, X).loss).backward()
    (shared(share(X), share(Y)).loss + shared(share(Y), share(X)).loss).backward()
    for got, expected in zip(shared.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(got.grad, expected.grad)


def check_a_critic_with_dropout():
    torch.manual_seed(distributed.get_rank())
    estimator = InfoNCE(3, 3, hidden=8).double()
    estimator.critic.embed_x.append(nn.Dropout())
    penalty = AcrossProcesses(MIPenalty(estimator))
    values = [penalty(share(X), share(Y)) for _ in range(2)]
    assert_equal_in_both([*values, *estimator.parameters()])


def check_shapes():
    rank = distributed.get_rank()
    hsic = AcrossProcesses(HSIC())
    batch = torch.stack([X, Y])
    labels = torch.stack([DOMAINS, GIVEN]).bool()
    got = hsic(share(batch.transpose(0, 1)).transpose(0, 1), share(labels.T).T)
    torch.testing.assert_close(got, HSIC()(batch, labels))
    got = hsic(share(X[:, 0]).bfloat16(), y=share(Y).float(), given=share(X))
    torch.testing.assert_close(got, HSIC()(X[:, 0].bfloat16(), Y.float(), X))
    got = AcrossProcesses(MMD())(share(X, 5), share(Y[:20], 18))
    torch.testing.assert_close(got, MMD()(X, Y[:20]))
    nothing = torch.tensor([])
    got = hsic(X, DOMAINS) if rank else hsic(nothing, nothing)
    torch.testing.assert_close(got, HSIC()(X, DOMAINS))
    assert hsic(X[:0], DOMAINS[:0]) == 0

    with pytest.raises(InputError, match=r"\(11, 1\).*\(19, 2\)"):
        hsic(share(X)[:, : rank + 1], share(Y))
    with pytest.raises(InputError, match="equally many rows"):
        hsic(share(X, 11), share(Y, 12))


def check_across_processes():
    torch.manual_seed(0)
    encoder = nn.Linear(3, 3).double()
    shared_encoder = DistributedDataParallel(copy.deepcopy(encoder))
    for name in NAMES:
        print(name, flush=True)  # the last name is the one that failed
        check_component(name, encoder, shared_encoder)
    check_an_estimators_own_weights()
    check_a_critic_with_dropout()
    check_shapes()
