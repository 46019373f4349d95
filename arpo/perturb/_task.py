"""Operators that change what a row is, and keep its label true. Strength is the share of rows."""

import re
from collections.abc import Sequence
from dataclasses import replace

from arpo.errors import require
from arpo.perturb._base import operators
from arpo.perturb._text import EditContext, TextOperator
from arpo.types import Example

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


class _Borrowing(TextOperator):
    """Combines a row with a donor from another domain. A subclass writes `_combine`."""

    level = "task"
    max_strength = 0.5
    cross_domain = True
    _same_label = True

    def edit(self, example: Example, context: EditContext) -> Example:
        if context.rng.random() >= self.strength:
            return example
        donor = context.donor(example, same_label=self._same_label)
        return example if donor is None else self._combine(example, donor, context)

    def _combine(self, example: Example, donor: Example, context: EditContext) -> Example:
        raise NotImplementedError


@operators.register("domain_swap")
class DomainSwap(_Borrowing):
    """Replaces a row by one with the same label from another domain."""

    def _combine(self, example: Example, donor: Example, context: EditContext) -> Example:
        return donor


@operators.register("domain_mixup")
class DomainMixup(_Borrowing):
    """Joins a row to one with the same label from another domain, in either order.

    Both stay whole, since cutting either could remove what decides the label.
    """

    def _combine(self, example: Example, donor: Example, context: EditContext) -> Example:
        first, second = context.rng.sample([example, donor], 2)
        pair = example.pair
        if pair:
            pair = " ".join(row.pair for row in (first, second) if row.pair)
        return replace(
            example,
            text=f"{first.text} {second.text}",
            pair=pair,
            protected=example.protected + donor.protected,
        )


@operators.register("distractor")
class Distractor(_Borrowing):
    """Adds a sentence from another domain, of any label, before or after the text.

    It is cut to half of the text's length, so the text still decides the label.
    """

    _same_label = False

    def _combine(self, example: Example, donor: Example, context: EditContext) -> Example:
        sentence = context.rng.choice(_SENTENCE_END.split(donor.text.strip()))
        max_words = len(example.text.split()) // 2
        distractor = " ".join(sentence.split()[:max_words])
        if not distractor:
            return example
        return replace(example, text=" ".join(context.rng.sample([example.text, distractor], 2)))


@operators.register("template_swap")
class TemplateSwap(TextOperator):
    """Gives a row another instruction template, out of `templates`. Each holds "{text}" once."""

    level = "task"

    def __init__(
        self,
        strength: float = 0.1,
        *,
        templates: Sequence[str] = (
            "{text}",
            "Text: {text}",
            "Classify this: {text}",
            "{text} Which label fits?",
        ),
        choose: str = "random",
        candidates: int = 4,
    ) -> None:
        super().__init__(strength, choose=choose, candidates=candidates)
        require(len(templates) > 0 and not isinstance(templates, str), "templates must be a list.")
        for template in templates:
            Example("", template=template)  # raises unless it holds "{text}" once
        self.templates = list(templates)

    def edit(self, example: Example, context: EditContext) -> Example:
        others = [template for template in self.templates if template != example.template]
        if not others or context.rng.random() >= self.strength:
            return example
        return replace(example, template=context.rng.choice(others))
