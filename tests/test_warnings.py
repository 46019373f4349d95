"""Notices have classes, which users can filter."""

import warnings

import pytest

import arpo
from arpo.errors import ConfigWarning, DataWarning


@pytest.mark.parametrize(
    ("hidden", "shown"), [(DataWarning, ConfigWarning), (ConfigWarning, DataWarning)]
)
def test_hiding_one_class_leaves_the_others(hidden, shown, toy_files, tmp_path):
    repeats_the_source = {"data.source": toy_files[0], "data.target": toy_files[:2]}
    unused_key = {"rival.threshold": 0.9}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", arpo.errors.ArpoWarning)
        warnings.simplefilter("ignore", hidden)
        arpo.compose(repeats_the_source | unused_key | {"out": tmp_path})
    assert {warning.category for warning in caught} == {shown}
