"""The rows that cross-domain operators borrow from."""

import random
from collections import defaultdict
from collections.abc import Iterable

from arpo.types import Example


class Pool:
    """Rows to borrow from, indexed so that a draw takes constant time."""

    def __init__(self, examples: Iterable[Example]) -> None:
        by_label: dict[str | None, dict[str, list[Example]]] = defaultdict(dict)
        by_domain: dict[str, list[Example]] = defaultdict(list)
        for example in examples:
            by_label[example.label].setdefault(example.domain, []).append(example)
            by_domain[example.domain].append(example)
        self._by_label = {label: list(domains.values()) for label, domains in by_label.items()}
        self._any_label = list(by_domain.values())

    def draw(self, like: Example, rng: random.Random, *, same_label: bool) -> Example | None:
        """Returns a random row from another domain than that of `like`, if there is one."""
        domains = self._by_label.get(like.label, []) if same_label else self._any_label
        # Two draws are enough, because at most one of them is the row's domain.
        for rows in rng.sample(domains, min(2, len(domains))):
            if rows[0].domain != like.domain:
                return rng.choice(rows)
        return None
