import pytest

from arpo.spelling import Respeller


@pytest.fixture(scope="package")
def english():
    """A respeller that has seen no text."""
    return Respeller.from_texts([])
