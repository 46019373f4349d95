"""What every registered estimator and penalty must do. A new one is picked up by its name."""

import copy
import functools
import inspect
import random
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from arpo.errors import InputError, ReliabilityWarning
from arpo.estimators import (
    MIEstimator,
    MIPenalty,
    build_estimator,
    estimate_mi,
    independence_penalties,
    mi_estimators,
)
from arpo.kernels import RULES

NAMES = [*mi_estimators.names(), *independence_penalties.names()]
for_every_component = pytest.mark.parametrize("name", NAMES)
for_every_penalty = pytest.mark.parametrize("name", independence_penalties.names())
quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)


def build(name, width=3, **offered):
    """Returns the estimator or penalty of this name, for x and y of `width` features."""
    if name in mi_estimators:
        return build_estimator(mi_estimators.get(name), width, width, **offered).eval()
    return independence_penalties.create(name)


def value(component, *inputs):
    out = component(*inputs)
    return out.estimate if isinstance(component, MIEstimator) else out


def sample(*shape, seed=0, dtype=torch.float32):
    """Returns an x and a y that depend on each other."""
    x, noise = torch.randn(2, *shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return x, x + noise


def is_differentiable(component):
    return getattr(component, "differentiable", True)


@for_every_component
@quick
@given(
    leading=st.lists(st.integers(1, 3), max_size=2),
    rows=st.integers(12, 70),
    width=st.integers(1, 4),
)
def test_a_batch_equals_its_items(name, leading, rows, width):
    component = build(name, width)
    x, y = sample(*leading, rows, width)
    batched = value(component, x, y)
    items = zip(x.reshape(-1, rows, width), y.reshape(-1, rows, width), strict=True)
    separately = torch.stack([value(component, x_item, y_item) for x_item, y_item in items])
    assert batched.shape == tuple(leading)
    torch.testing.assert_close(batched.flatten(), separately, atol=1e-4, rtol=1e-4)


@for_every_component
def test_one_dimension_is_one_feature(name):
    component = build(name, 1)
    x, y = sample(30, 1)
    assert value(component, x[:, 0], y[:, 0]) == value(component, x, y)


@for_every_component
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_dtypes_and_autocast(name, dtype):
    component = build(name)
    x, y = (rows.to(dtype) for rows in sample(30, 3))
    expected = value(component, x.float(), y.float())
    if dtype == torch.float64:
        got = value(component.double(), x, y)
    else:
        with torch.autocast("cpu", dtype=dtype):
            got = value(component, x, y)
    assert got.dtype == (dtype if dtype == torch.float64 else torch.float32)
    torch.testing.assert_close(got.float(), expected, atol=1e-4, rtol=1e-4)


@for_every_component
def test_gradients_match_finite_differences(name):
    component = build(name).double()
    x, y = (rows.requires_grad_() for rows in sample(10, 3, dtype=torch.float64))
    if is_differentiable(component):
        assert torch.autograd.gradcheck(lambda a, b: value(component, a, b), (x, y))
        assert torch.autograd.gradgradcheck(
            lambda a, b: value(component, a, b), (x, y), fast_mode=True
        )
    else:
        assert not value(component, x, y).requires_grad


@pytest.mark.parametrize("name", independence_penalties.names())
def test_the_gradient_is_that_of_the_value_under_every_bandwidth_rule(name):
    choices = [{}]
    if "bandwidth" in inspect.signature(independence_penalties.get(name)).parameters:
        choices = [{"bandwidth": rule} for rule in RULES]
    x, y = sample(16, 3, dtype=torch.float64)
    labels = torch.arange(16) % 2
    condition = torch.arange(16) // 8
    for options in choices:
        penalty = independence_penalties.create(name, **options).double()
        for others in ((y,), (labels,), (labels, condition)):
            assert torch.autograd.gradcheck(penalty, (x.requires_grad_(), *others), fast_mode=True)


@for_every_component
def test_the_invariances_it_claims(name):
    component = build(name).double()
    x, y = sample(40, 3, dtype=torch.float64)
    rotation = torch.linalg.qr(sample(3, 3, dtype=torch.float64)[0]).Q
    order = torch.arange(40).roll(7)
    changed = {
        "shift": (x + 1000, y + 1000),
        "scale": (x * 7, y),
        "rotation": (x @ rotation, y @ rotation),
        "row_order": (x[order], y[order]),
        "swap": (y, x),
    }
    for claim in component.invariances:
        torch.testing.assert_close(
            value(component, *changed[claim]), value(component, x, y), msg=claim
        )


@for_every_component
def test_labels_on_either_side_and_as_a_condition(name):
    x = sample(48, 3)[0].requires_grad_()
    labels = torch.arange(48) % 3
    condition = torch.arange(48) // 24
    for component, inputs in [
        (build(name), (x, labels)),
        (build(name), (labels, x)),
        (build(name, dim_given=2), (x, labels, condition)),
        (build(name, dim_given=48), (x, labels, torch.arange(48))),  # every group is too small
    ]:
        result = value(component, *inputs)
        assert result.shape == ()
        assert result.isfinite()
        if is_differentiable(component):
            assert torch.autograd.grad(result, x, materialize_grads=True)[0].isfinite().all()
    assert result == 0  # from the last case


@for_every_component
def test_state_survives_a_round_trip(name):
    first = build(name, seed=1).train()
    second = build(name, seed=2).train()
    x, y = sample(20, 3)
    first(y, x)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    torch.testing.assert_close(second(x, y), first(x, y))
    torch.testing.assert_close(second.state_dict(), first.state_dict())


@for_every_component
def test_global_random_state_is_left_alone(name):
    x, y = sample(20, 3)
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    component = build(name).train()
    component(x, y)
    if name in independence_penalties:
        component.test(x, y, draws=5)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


@for_every_component
@pytest.mark.parametrize("case", ["constant", "equal rows", "mostly ties", "far from the origin"])
def test_degenerate_input_gives_finite_values_and_gradients(name, case):
    x, y = sample(20, 3)
    x = {
        "constant": torch.full_like(x, 0.1),
        "equal rows": torch.cat([x[:10], x[:10]]),
        "mostly ties": (torch.arange(20) < 2).float()[:, None].repeat(1, 3),
        "far from the origin": x + 1000,
    }[case].requires_grad_()
    component = build(name)
    result = value(component, x, y)
    assert result.isfinite()
    if is_differentiable(component):
        assert torch.autograd.grad(result, x)[0].isfinite().all()


@for_every_component
def test_unequal_row_counts_give_both_shapes(name):
    with pytest.raises(InputError, match=r"\(10, 3\) and \(9,\)"):
        build(name)(torch.ones(10, 3), torch.ones(9, dtype=torch.long))


@for_every_component
@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_a_bad_value_never_gives_a_plausible_one(name, bad):
    x, y = sample(40, 3)
    x[3, 0] = bad
    assert not value(build(name), x, y).isfinite()


@for_every_component
@pytest.mark.parametrize("size", [1, 3])
def test_a_test_or_an_estimate_refuses_groups_that_are_all_too_small(name, size):
    x = sample(60, 3)[0]
    labels = x[:, 0] > 0
    groups = torch.arange(60) // size
    if name in mi_estimators:
        measure = functools.partial(estimate_mi, estimator=name)
    else:
        measure = build(name).test
    with pytest.raises(InputError, match="No label in given has 4 rows"):
        measure(x, labels, given=groups)


@for_every_penalty
def test_a_test_takes_arrays_and_lists_as_it_takes_tensors(name):
    x = sample(40, 3, dtype=torch.float64)[0]
    labels = (x[:, 0] > 1).long()
    groups = torch.arange(40) % 2
    test = functools.partial(build(name).test, draws=9)
    expected = test(x, labels, given=groups)
    names = ["ab"[label] for label in labels]
    assert test(x.numpy(), labels.numpy(), given=groups.numpy()) == expected
    assert test(x.tolist(), names, given=groups.tolist()) == expected


@for_every_penalty
def test_a_batch_of_tests_equals_its_items(name):
    x, y = sample(2, 1, 20, 3)
    batch = build(name).test(x, y, draws=9)
    item = build(name).test(x[1, 0], y[1, 0], draws=9)
    assert batch.pvalue.shape == batch.statistic.shape == (2, 1)
    assert (batch.statistic[1, 0], batch.pvalue[1, 0]) == item
    assert torch.equal(batch.null[1, 0], item.null)


@for_every_penalty
def test_large_ids_keep_their_differences_when_cast_as_the_warning_advises(name):
    penalty = build(name)
    if "shift" not in penalty.invariances:
        pytest.skip("Its value depends on where the ids start.")
    counts = torch.arange(40)
    ids = 10**12 + counts
    labels = counts < 10
    with pytest.warns(ReliabilityWarning, match="repeat") as caught:
        build("dcor")(ids, labels)
    cast = re.search(r"pass x\.(\w+)\(\)", str(caught[0].message))[1]
    expected = penalty(counts.double(), labels)
    torch.testing.assert_close(penalty(getattr(ids, cast)(), labels), expected, rtol=1e-4, atol=0)
    from_array = penalty.test(ids.numpy(), labels, draws=1).statistic
    assert from_array == pytest.approx(float(expected), rel=1e-4)


def label_cases(name, **offered):
    """Returns the component with its inputs: on features, on labels, and within labels.

    Two of the labels to condition on have enough rows to stand alone, and the others do not.
    """
    x, y = sample(40, 3)
    labels = torch.arange(40) % 3
    condition = torch.cat([torch.arange(20) // 10, 2 + torch.arange(20) * 2 // 5])
    return [
        (build(name, **offered), x, (y,)),
        (build(name, **offered), x, (labels,)),
        (build(name, dim_given=10, **offered), x, (y, condition)),
    ]


@for_every_component
def test_compiled_equals_eager(name):
    cases = label_cases(name, critic="bilinear")  # which has the fewest weights to trace

    def values():
        return torch.stack([value(component, x, *others) for component, x, others in cases])

    component, x, _ = cases[-1]
    leaves = [x.requires_grad_(), *component.parameters()]
    torch.compiler.reset()
    got = torch.compile(values, fullgraph=True, backend="eager")()
    expected = values()
    torch.testing.assert_close(got, expected)
    if is_differentiable(component):
        torch.testing.assert_close(
            torch.autograd.grad(got.sum(), leaves, materialize_grads=True),
            torch.autograd.grad(expected.sum(), leaves, materialize_grads=True),
        )


@for_every_component
def test_vmap_equals_a_batch(name):
    for component, x, others in label_cases(name):
        batch = torch.stack([x, x.flip(0).square()])
        expected = value(component, batch, *others)
        in_dims = (None, 0) + (None,) * len(others)
        mapped = torch.vmap(value, in_dims)(component.train(), batch, *others)
        torch.testing.assert_close(mapped, expected, atol=1e-4, rtol=1e-4)


@for_every_component
def test_vmap_takes_each_items_labels_and_names_what_it_cannot_take(name):
    x, _ = sample(2, 24, 3)
    labels = torch.stack([torch.arange(24) % 3, torch.arange(24) // 8])
    mapped = torch.vmap(value, (None, 0, 0))(build(name), x, labels)
    torch.testing.assert_close(mapped, value(build(name), x, labels), atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="vmap"):
        torch.vmap(value, (None, 0, 0, 0))(build(name, dim_given=3), x, x, labels)


def as_penalty(component):
    if not is_differentiable(component):
        pytest.skip("It has no gradient, so it is never a penalty.")
    return MIPenalty(component, steps=1) if isinstance(component, MIEstimator) else component


@for_every_component
def test_func_grad_equals_backward(name):
    for component, x, others in label_cases(name):
        first = as_penalty(copy.deepcopy(component))
        second = as_penalty(copy.deepcopy(component))
        got = torch.func.grad(first)(x, *others)
        x = x.clone().requires_grad_()
        (expected,) = torch.autograd.grad(second(x, *others), x)
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(first.state_dict(), second.state_dict())


@for_every_component
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_last_batch_of_few_rows_gives_a_penalty_with_a_graph(name, rows):
    x, y = sample(rows, 3)
    x.requires_grad_()
    labels = torch.arange(rows) % 2
    for penalty, others in [
        (as_penalty(build(name)), (y,)),
        (as_penalty(build(name)), (labels,)),
        (as_penalty(build(name, dim_given=2)), (labels, labels)),
    ]:
        result = penalty(x, *others)
        assert result == 0 if rows < 2 else result.isfinite()
        assert torch.autograd.grad(result, x)[0].isfinite().all()


@for_every_component
def test_many_labels_in_a_small_batch_still_give_a_penalty(name):
    """With 77 labels and 32 rows, hardly a label has 4 rows."""
    component = build(name, 2, dim_given=77)
    has_weights = bool(list(component.parameters()))
    penalty = as_penalty(component)
    generator = torch.Generator().manual_seed(0)
    label_means = torch.randn(77, 2, generator=generator)
    moved = 0
    gain = 0.0
    for _ in range(20):
        labels = torch.randint(77, (32,), generator=generator)
        domains = torch.randint(2, (32,), generator=generator)
        noise = 0.2 * torch.randn(32, 2, generator=generator)
        unrelated = label_means[labels] + noise
        related = (unrelated + domains[:, None] * (1 + noise)).requires_grad_()
        result = penalty(related, domains, labels)
        moved += bool(torch.autograd.grad(result, related)[0].any())
        if not has_weights:
            gain += result.item() - penalty(unrelated, domains, labels).item()
    assert moved >= 12
    assert has_weights or gain > 0
