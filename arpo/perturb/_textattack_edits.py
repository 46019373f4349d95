"""The registered operators that come from TextAttack. Each loads it when it is built."""

from dataclasses import replace
from typing import Any, ClassVar

from arpo.errors import InputError, MissingDependencyError
from arpo.perturb._base import operators
from arpo.perturb._text import EditContext, TextOperator
from arpo.perturb._textattack import corpora, homoglyph_swap, load_textattack
from arpo.perturb._textattack_operator import TextAttackOperator
from arpo.types import Example

_MASKED_MODEL = "distilbert/distilroberta-base"
_MASKED_COMMIT = "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"


class _BuiltIn(TextAttackOperator):
    """An operator with a fixed transformation, which a subclass returns from `_build`."""

    _window: ClassVar[int] = 1

    def __init__(
        self, strength: float = 0.1, *, choose: str = "random", candidates: int = 4
    ) -> None:
        transformation = self._build(load_textattack().transformations)
        super().__init__(
            transformation,
            strength,
            level=self.level,
            window=self._window,
            choose=choose,
            candidates=candidates,
        )

    def _build(self, transformations: Any) -> Any:
        raise NotImplementedError


@operators.register("char_insert")
class CharInsert(_BuiltIn):
    """Inserts a random letter."""

    def _build(self, transformations: Any) -> Any:
        return transformations.WordSwapRandomCharacterInsertion()


@operators.register("char_delete")
class CharDelete(_BuiltIn):
    """Deletes a letter."""

    def _build(self, transformations: Any) -> Any:
        return transformations.WordSwapRandomCharacterDeletion()


@operators.register("char_swap")
class CharSwap(_BuiltIn):
    """Exchanges two neighbouring letters."""

    def _build(self, transformations: Any) -> Any:
        return transformations.WordSwapNeighboringCharacterSwap()


@operators.register("keyboard")
class Keyboard(_BuiltIn):
    """Replaces a letter by a neighbour on a QWERTY keyboard."""

    def _build(self, transformations: Any) -> Any:
        return transformations.WordSwapQWERTY()


@operators.register("homoglyph")
class Homoglyph(_BuiltIn):
    """Replaces a letter by one of another script that looks like it."""

    def _build(self, transformations: Any) -> Any:
        return homoglyph_swap()


@operators.register("synonym")
class Synonym(_BuiltIn):
    """Replaces a word by a WordNet synonym."""

    def _build(self, transformations: Any) -> Any:
        with corpora("wordnet"):
            return transformations.WordSwapWordNet()


@operators.register("word_order")
class WordOrder(_BuiltIn):
    """Exchanges a word with another in the same window of four words."""

    level = "phrase"
    _window = 4

    def _build(self, transformations: Any) -> Any:
        return transformations.WordInnerSwapRandom()


@operators.register("contraction")
class Contraction(_BuiltIn):
    """Turns "do not" into "don't", and the reverse."""

    level = "phrase"
    max_strength = 1.0
    _window = 32

    def _build(self, transformations: Any) -> Any:
        self._extend = transformations.WordSwapExtend()
        return transformations.WordSwapContract()

    def _options(self, text: Any, index: int) -> list[Any]:
        options = self._extend(text, [], [index])
        if " ".join(text.words[index : index + 2]) in self.transformation.reverse_contraction_map:
            # TextAttack finds a pair only if the indices count up from 0. Ours is then the last.
            options += self.transformation(text, [], range(index + 2))[-1:]
        return options


@operators.register("masked_lm")
class MaskedLM(TextAttackOperator):
    """Replaces a word by what the masked language model `model` would put there.

    `revision` is its branch, tag or commit. The default model is pinned to a commit.
    """

    level = "phrase"

    def __init__(
        self,
        strength: float = 0.1,
        *,
        model: str = _MASKED_MODEL,
        choose: str = "random",
        candidates: int = 4,
        revision: str | None = None,
    ) -> None:
        swap = load_textattack().transformations.WordSwapMaskedLM
        from transformers import AutoModelForMaskedLM, AutoTokenizer

        if not revision:
            revision = _MASKED_COMMIT if model == _MASKED_MODEL else None
        try:
            network = AutoModelForMaskedLM.from_pretrained(
                model, revision=revision, use_safetensors=True
            )
            tokenizer = AutoTokenizer.from_pretrained(model, revision=revision)
        except OSError as error:
            raise MissingDependencyError(
                f"The model {model!r} did not load. Run: hf download {model}"
            ) from error
        # TextAttack pads every input to max_length.
        transformation = swap("bae", network, tokenizer, max_length=48, max_candidates=8)
        super().__init__(
            transformation, strength, level=self.level, choose=choose, candidates=candidates
        )


@operators.register("synthetic_domain")
class SyntheticDomain(TextOperator):
    """Restyles whole texts, and gives them the domain "synthetic:<style>".

    Args:
        strength: The share of rows.
        style: The name of a word operator, or a TextAttack transformation. It is applied to every
            word.
        choose: "random" or "worst".
        candidates: How many random edits "worst" compares.
    """

    level = "task"
    max_strength = 0.5

    def __init__(
        self,
        strength: float = 0.1,
        *,
        style: Any = "char_swap",
        choose: str = "random",
        candidates: int = 4,
    ) -> None:
        super().__init__(strength, choose=choose, candidates=candidates)
        if isinstance(style, str):
            restyle = operators.create(style, strength=1.0)
            style_name = style
        else:
            restyle = TextAttackOperator(style, strength=1.0)
            style_name = type(style).__name__
        if not isinstance(restyle, TextOperator):
            raise InputError(f"style must edit text, but {style!r} moves embeddings.")
        self._restyle = restyle
        self.domain = f"synthetic:{style_name}"

    def edit(self, example: Example, context: EditContext) -> Example:
        if context.rng.random() >= self.strength:
            return example
        return replace(self._restyle.edit(example, context), domain=self.domain)
