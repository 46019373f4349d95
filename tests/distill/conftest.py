import pytest
import torch

from tests.distill.files import save_pictures, save_tiny_models


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny_models(tmp_path_factory.mktemp("models"))
