import pytest
import torch

from arpo.benchmarks.conftest import pytest_terminal_summary, race, record  # noqa: F401


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True, scope="session")
def _two_threads():
    torch.set_num_threads(2)
