import pytest
import torch

from tests.distill.files import save_backbones, save_captioners, save_pictures, save_tiny_models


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


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return save_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session")
def captioners(tmp_path_factory):
    return save_captioners(tmp_path_factory.mktemp("captioners"))


@pytest.fixture
def config(tiny, pictures, tmp_path):
    return {
        "out": tmp_path / "run",
        "model.name": tiny["clip"],
        "data.source": pictures / "classes",
        "train.steps": 4,
        "train.batch_size": 8,
        "train.lr": 0.01,
        "adversary.steps": 1,
        "evaluation.steps": 2,
    }
