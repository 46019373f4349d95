from arpo.composer import DISTILL
from arpo.optim import PRECISIONS


def test_the_config_allows_only_known_precisions():
    assert set(DISTILL.keys["train.mixed_precision"].metadata["within"]) <= set(PRECISIONS)
