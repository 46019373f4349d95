"""`Strategy`, which applies several operators in turn."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from arpo.errors import require, unknown
from arpo.perturb._base import LEVELS, Operator
from arpo.perturb._base import operators as registered
from arpo.perturb._embedding import EmbeddingOperator
from arpo.perturb._pgd import Loss
from arpo.perturb._pool import Pool
from arpo.perturb._saliency import Saliency
from arpo.perturb._text import Row, RowLoss, TextOperator
from arpo.types import Example


class Strategy:
    """Operators applied in turn: task, phrase and token edits, then those on embeddings (Eq. 10).

    Args:
        operators: Within a level they keep this order. Those of strength 0 are left out. A dict
            gives them the names by which a run reports them, in place of their registered ones.
        pool: Rows that cross-domain operators borrow from. The default is each call's own rows.

    Example:
        >>> strategy = Strategy([operators.create("fgsm"), operators.create("span_deletion")])
        >>> list(strategy.operators), len(strategy.edit(["It broke after a week of use."]))
        (['fgsm', 'span_deletion'], 1)
    """

    def __init__(
        self,
        operators: Iterable[Operator] | Mapping[str, Operator] = (),
        *,
        pool: Iterable[Example] | None = None,
    ) -> None:
        named = by_name(operators)
        for operator in named.values():
            require(
                isinstance(operator, TextOperator | EmbeddingOperator),
                f"{operator!r} is neither a TextOperator nor an EmbeddingOperator.",
            )
            require(operator.level in LEVELS, unknown("level", operator.level, LEVELS))
        self.operators = {name: op for name, op in named.items() if op.strength > 0}
        by_level = sorted(self.operators.values(), key=lambda op: LEVELS.index(op.level))
        self.text_operators = [op for op in by_level if isinstance(op, TextOperator)]
        self.embedding_operators = [op for op in by_level if isinstance(op, EmbeddingOperator)]
        self._pool = None if pool is None else Pool(pool)

    def __len__(self) -> int:
        return len(self.text_operators) + len(self.embedding_operators)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments that build an equal strategy, apart from its pool."""
        return {"operators": dict(self.operators)}

    def edit(
        self,
        rows: Sequence[Row],
        *,
        seed: int = 0,
        loss: RowLoss | None = None,
        saliency: Sequence[Saliency] | None = None,
    ) -> list[Row]:
        """Applies the text operators. The arguments are those of `TextOperator.__call__`."""
        seeds = random.Random(f"edit {seed}")
        for operator in self.text_operators:
            rows = operator(
                rows, seed=seeds.getrandbits(32), pool=self._pool, loss=loss, saliency=saliency
            )
        return list(rows)

    def attack(
        self,
        embeddings: Tensor,
        loss: Loss | None = None,
        *,
        mask: Tensor | None = None,
        gradient: Tensor | None = None,
        seed: int = 0,
    ) -> Tensor:
        """Applies the embedding operators, with the arguments of `EmbeddingOperator.__call__`."""
        seeds = random.Random(f"attack {seed}")
        for operator in self.embedding_operators:
            embeddings = operator(
                embeddings, loss, mask=mask, gradient=gradient, seed=seeds.getrandbits(32)
            )
            gradient = None  # it is the gradient at the clean embeddings only
        return embeddings


def by_name(operators: Iterable[Operator] | Mapping[str, Operator]) -> dict[str, Operator]:
    """Keys the operators by their registered names. A repeated name gains its position."""
    if isinstance(operators, Mapping):
        return dict(operators)
    named: dict[str, Operator] = {}
    for operator in operators:
        name = registered.name_of(operator) or type(operator).__name__
        if name in named:
            name = f"{name} {len(named) + 1}"
        named[name] = operator
    return named
