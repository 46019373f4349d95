"""Operators that perturb texts and embeddings, and `Strategy`, which combines them."""

from arpo.perturb import _phrase, _task, _textattack_edits  # noqa: F401 (they register operators)
from arpo.perturb._base import Operator, operators
from arpo.perturb._embedding import EmbeddingOperator
from arpo.perturb._strategy import Strategy
from arpo.perturb._text import EditContext, TextOperator, WordOperator
from arpo.perturb._textattack_operator import TextAttackOperator

__all__ = [
    "EditContext",
    "EmbeddingOperator",
    "Operator",
    "Strategy",
    "TextAttackOperator",
    "TextOperator",
    "WordOperator",
    "operators",
]
