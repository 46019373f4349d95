from functools import partial

import pytest
import torch

from arpo.errors import InputError
from arpo.kernels import bandwidth, hsic
from tests.kernels import reference
from tests.kernels.reference import assert_matches

FORMS = {
    "biased": {"unbiased": False, "normalize": False},
    "normalised": {"unbiased": False, "normalize": True},
    "unbiased": {"unbiased": True, "normalize": False},
    "both": {"unbiased": True, "normalize": True},
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def dependent(*shape, device):
    x = torch.randn(*shape)
    y = x[..., :1].tanh() * 2 + torch.randn(*shape[:-1], 11) * 0.5
    return x.to(device), y.to(device)


@forms
@pytest.mark.parametrize("kernel", ["rbf", "laplace", "imq", "linear", "distance"])
def test_values_and_all_four_gradients_match_the_definition(device, kernel, form):
    x, y = dependent(2, 70, 19, device=device)
    sigmas = [torch.tensor(s, device=device) for s in ([3.0, 5.0], [2.0, 1.5])]
    options = {"kernel_x": kernel, "kernel_y": kernel, **form}
    assert_matches(
        partial(hsic, **options), partial(reference.hsic, **options), [x, y, *sigmas], 1e-4
    )


@pytest.mark.parametrize(
    "shape", [(4, 1), (17, 3), (64, 16), (65, 9), (32, 200), (333, 33), (3, 2, 20, 8), (3, 200, 12)]
)
def test_every_edge_of_a_tile(device, shape):
    options = {"sigma_x": shape[-1] ** 0.5, "sigma_y": 3.0}
    inputs = dependent(*shape, device=device)
    assert_matches(partial(hsic, **options), partial(reference.hsic, **options), inputs, 3e-5)


@forms
def test_float64_is_exact_to_rounding(device, form):
    inputs = [t.double() for t in dependent(130, 21, device=device)]
    options = {"sigma_x": 4.0, "sigma_y": 2.0, "kernel_y": "laplace", **form}
    assert_matches(partial(hsic, **options), partial(reference.hsic, **options), inputs, 1e-11)


@forms
def test_integers_are_labels_on_either_side(device, form):
    # Float32 cannot tell these labels apart.
    classes = torch.randint(3, (2, 50), device=device)
    labels = classes + 2**40
    x = torch.randn(2, 50, 12, device=device) + classes[..., None]
    options = {"sigma_x": 3.0, "sigma_y": 3.0, **form}
    for inputs in ([x, labels], [labels, x]):
        assert_matches(partial(hsic, **options), partial(reference.hsic, **options), inputs, 3e-5)


@forms
def test_a_mask_equals_separate_calls_and_hides_nan(device, form):
    x, y = dependent(3, 90, 12, device=device)
    mask = torch.rand(3, 90, device=device) < torch.tensor([[0.2], [0.8], [2]], device=device)
    x = x.masked_fill(~mask[..., None], torch.nan)

    def separately(a, b):
        return torch.stack(
            [reference.hsic(a[i, m], b[i, m], 3.0, 2.0, **form) for i, m in enumerate(mask)]
        )

    assert_matches(lambda a, b: hsic(a, b, 3.0, 2.0, mask=mask, **form), separately, [x, y], 1e-4)


def test_masks_broadcast_over_one_set_and_small_groups_give_zero(device):
    x, y = dependent(30, 10, device=device)
    mask = torch.arange(30, device=device) < torch.tensor([[0], [3], [20]], device=device)
    values = hsic(x.requires_grad_(), y, 3.0, 2.0, True, normalize=True, mask=mask)
    want = reference.hsic(x[:20], y[:20], 3.0, 2.0, True, normalize=True).item()
    assert values.tolist() == pytest.approx([0, 0, want], abs=1e-5)
    assert not torch.autograd.grad(values[:2].sum(), x)[0].any()


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
@pytest.mark.parametrize(
    ("make", "sigma"),
    [
        (lambda: torch.randn(100, 24) + 1000, 5.0),
        (lambda: reference.far_clusters(100, 24), 0.05),
        (lambda: reference.far_clusters(100, 24, gap=1.0), 2.0),
    ],
    ids=["far from the origin", "tight clusters", "clusters within a bandwidth"],
)
def test_cancellation_reaches_neither_value_nor_gradient(device, kernel, make, sigma):
    inputs = [
        make().to(device),
        torch.randn(100, 4, device=device),
        torch.tensor(sigma, device=device),
    ]
    options = {"kernel_x": kernel}
    assert_matches(partial(hsic, **options), partial(reference.hsic, **options), inputs, 1e-4)


def test_nearly_constant_kernels_keep_their_digits(device):
    x, y = torch.randn(2, 32, 768, device=device)
    options = {"sigma_x": 47.0, "sigma_y": 47.0, "unbiased": True, "normalize": True}
    assert hsic(x, y, **options).item() == pytest.approx(
        reference.hsic(x, y, **options).item(), abs=2e-5
    )


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "laplace", "linear"])
def test_a_constant_input_normalises_to_zero(device, kernel, unbiased):
    x = torch.full((21, 12), 0.1, device=device, requires_grad=True)
    y = torch.randn(21, 5, device=device, requires_grad=True)
    value = hsic(x, y, bandwidth(x), 2.0, unbiased, kernel_x=kernel, normalize=True)
    value.backward()
    assert value == 0
    assert not x.grad.any()
    assert not y.grad.any()


@pytest.mark.parametrize("kernel", ["laplace", "distance"])
def test_equal_rows_have_a_finite_gradient(device, kernel):
    x, y = dependent(20, 12, device=device)
    x[7] = x[3]
    options = {"sigma_x": 3.0, "kernel_x": kernel}
    assert_matches(partial(hsic, **options), partial(reference.hsic, **options), [x, y], 3e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_accumulate_in_float32(device, dtype):
    x, y = (t.to(dtype) for t in dependent(80, 40, device=device))
    with torch.autocast(device, dtype=dtype):
        value = hsic(x.requires_grad_(), y, 6.0, 3.0)
    value.backward()
    assert (value.dtype, x.grad.dtype) == (torch.float32, dtype)
    assert value.item() == pytest.approx(reference.hsic(x, y, 6.0, 3.0).item(), rel=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_stays_in_its_batch_item(device):
    x, y = dependent(2, 20, 12, device=device)
    x[0, 3, 1] = torch.nan
    assert hsic(x, y, 3.0, 3.0, normalize=True).isnan().tolist() == [True, False]


def test_strided_input_and_one_wanted_gradient(device):
    x = torch.randn(24, 70, device=device).T[::2]
    y = torch.randn(35, device=device)
    assert_matches(
        lambda a: hsic(a, y, 4.0), lambda a: reference.hsic(a, y[:, None], 4.0), [x], 3e-5
    )
    assert_matches(
        lambda s: hsic(x, y, s), lambda s: reference.hsic(x, y[:, None], s), [y[0].abs() + 3], 1e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: hsic(torch.ones(3, 2), torch.ones(3, 5), unbiased=True),
            r"at least 4.*\(3, 2\).*\(3, 5\)",
        ),
        (lambda: hsic(torch.ones(8, 2), torch.ones(7, 2)), r"\(8, 2\) and \(7, 2\)"),
        (lambda: hsic(torch.ones(2, 8, 2), torch.ones(3, 8, 2)), "do not broadcast"),
        (lambda: hsic(torch.ones(8), torch.ones(8), 0.0), "sigma_x must be a positive"),
        (lambda: hsic(torch.ones(8), torch.ones(8), torch.ones(3)), "does not broadcast"),
        (lambda: hsic(torch.ones(8), torch.ones(8), kernel_y="rfb"), "Did you mean 'rbf'"),
        (lambda: hsic(torch.ones(8), torch.ones(8), mask=torch.ones(7, dtype=bool)), "each row"),
        (lambda: hsic([1.0], torch.ones(1)), "must be a torch.Tensor, got list"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_infinite_row_spoils_only_its_own_item_and_only_if_it_counts():
    x, y = torch.randn(2, 2, 20, 3, generator=torch.Generator().manual_seed(0))
    x[0, 3, 0] = torch.inf
    assert hsic(x, y).isnan().tolist() == [True, False]
    assert hsic(x, y, mask=torch.arange(20) != 3).isfinite().all()
