"""Leaves out the perturbation operators that the rows cannot support."""

from collections.abc import Mapping

from arpo.data import Corpus
from arpo.errors import ConfigWarning, notify
from arpo.perturb import Operator


def usable_operators(
    operators: Mapping[str, Operator], corpora: Mapping[str, Corpus]
) -> dict[str, Operator]:
    """An operator that mixes domains needs a task with two of them."""
    for corpus in corpora.values():
        if len({row.domain for row in corpus.train}) > 1:
            return dict(operators)
    idle = [name for name, operator in operators.items() if operator.cross_domain]
    if idle:
        notify(
            f"Left out the operator(s) {', '.join(idle)}. The source has only one domain.",
            ConfigWarning,
        )
    return {name: operator for name, operator in operators.items() if name not in idle}
