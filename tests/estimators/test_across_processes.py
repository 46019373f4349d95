"""With one process. two_processes.py has the checks that need two."""

import pytest

from arpo.benchmarks.test_properties import NAMES, build, sample, value
from arpo.errors import InputError
from arpo.estimators import HSIC, AcrossProcesses


@pytest.mark.parametrize("name", NAMES)
def test_with_one_process_it_is_the_plain_call(name):
    x, y = sample(20, 3)
    component = build(name)
    result = AcrossProcesses(component)(x, y)
    assert getattr(result, "estimate", result) == value(component, x, y)


@pytest.mark.parametrize(
    ("component", "message"),
    [(HSIC, "built"), ("hsic", "built"), (AcrossProcesses(HSIC()), "again")],
)
def test_a_wrong_component_is_named(component, message):
    with pytest.raises(InputError, match=message):
        AcrossProcesses(component)
