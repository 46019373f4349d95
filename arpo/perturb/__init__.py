"""Operators that perturb texts and embeddings, and `Strategy`, which combines them."""

from arpo.perturb import _phrase, _task, _textattack_edits  # noqa: F401 (they register operators)
from arpo.perturb._base import Operator, operators
from arpo.perturb._embedding import EmbeddingOperator
from arpo.perturb._pgd import Loss as Loss
from arpo.perturb._pgd import ascend as ascend
from arpo.perturb._pgd import loss_gradient as loss_gradient
from arpo.perturb._pgd import random_offset as random_offset
from arpo.perturb._pgd import token_radius as token_radius
from arpo.perturb._strategy import Strategy
from arpo.perturb._strategy import by_name as by_name
from arpo.perturb._text import EditContext, TextOperator, WordOperator
from arpo.perturb._textattack import build_recipe as build_recipe
from arpo.perturb._textattack import corpora as corpora
from arpo.perturb._textattack import harmless as harmless
from arpo.perturb._textattack import load_textattack as load_textattack
from arpo.perturb._textattack import seeded_globally as seeded_globally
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
