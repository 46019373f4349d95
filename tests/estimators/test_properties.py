"""The properties that the package ships, on the built-in estimators and penalties."""

import pytest
import torch

from arpo.benchmarks.test_properties import *  # noqa: F403
from arpo.benchmarks.test_properties import build
from arpo.errors import ReliabilityWarning


@pytest.mark.parametrize("name", ["hsic", "dcor"])
def test_integers_that_never_repeat_are_pointed_out(name):
    x = torch.arange(30)
    for call in (build(name), build(name).test):
        with pytest.warns(ReliabilityWarning, match=r"labels.*repeat.*\.float\(\)"):
            call(x, x)
